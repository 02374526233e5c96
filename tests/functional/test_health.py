"""Sick cards, guests and a pending removal, through NVML, the kernel log and the agent."""

import json
import subprocess
from pathlib import Path

from nova_mig.lab import paths
from nova_mig.model.labels import VERIFIED
from tests.support import depth, inside, kinds
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.checkout import ROOT
from tests.support.scenarios import GPU, VF0

SERVER, KMSG = s.server_id(1), Path("/dev/kmsg")


def begin_to_remove(uuid):
    subprocess.Popen(["sh", "-c", f"echo 1 >/sys/bus/mdev/devices/{uuid}/remove"])


@depth.one_test_for_each(sorted({"t4", "vfio", *depth.sample(kinds.ALL, 1)}))
class EveryKind(AgentTest):
    def check_the_agent_keeps_a_sick_card_off_offer(self, kind):
        self.start(kinds.ALL[kind](), publish=True)
        self.start_agent()
        self.pass_by()
        before = self.state()
        self.control("guest", SERVER, "550.90.07", "--licence=throttled")
        self.control("fault", GPU, "xid:95")
        self.until(lambda: self.metric("gpu_sick") and not self.offered())
        self.control("nova-update")
        self.until(lambda: not self.offered())
        self.assertEqual(1, self.metric("guest_info", driver="550.90.07", licence="throttled"))
        self.assertEqual(1, self.metric("gpu_xid", xid="95"))
        self.assertRegex(self.nova_mig("status").out, r"(?s)off\s+offer.*550.90.07 +throttled")
        fleet = ("audit", "--fleet", "--placement-only", "--os-cloud=lab")
        self.until(lambda: "gpu-sick" in self.lab.run("nova-mig", *fleet).stdout)
        self.assertNotIn(VERIFIED, str(self.state().providers))
        self.assertEqual(1, self.report("doctor", status=1).out.count("Xid 95"))
        self.assertEqual(before.mdevs, self.state().mdevs)

        self.control("fault", GPU, "none")
        self.until(lambda: self.offered() == self.offered(before))
        self.assertTrue(self.lab.call(inside.domain, 1, "isActive"))
        self.stop_agent()
        self.assertNotIn("Could not", self.log())

    def offered(self, state=None):
        free = (state or self.state()).free
        return {name: number for name, number in free.items() if "NOVA_MIG" not in name}


class Reads(AgentTest):
    def codes(self, status):
        return self.report("audit", status=status).codes()

    def test_without_a_recovery_action_the_log_decides(self):
        document = kinds.time_sliced()
        document["gpus"][0]["quirks"] = ["r550", "rows-pending"]
        self.start(document)
        self.control("fault", GPU, "xid:31")
        self.assertEqual({"gpu-degraded"}, self.codes(0))
        self.control("fault", GPU, "xid:119")
        self.assertEqual({"gpu-sick"}, self.codes(3))
        self.lab.call(KMSG.write_text, "")
        self.assertEqual({"gpu-sick"}, self.codes(3))
        self.control("fault", GPU, "none")
        self.assertEqual({"gpu-degraded"}, self.codes(0))
        self.lab.call(KMSG.unlink)
        self.assertEqual({"gpu-degraded"}, self.codes(0))

    def test_a_removal_that_waits_for_the_guest_is_left_alone_and_then_undone(self):
        self.start(kinds.mig())
        self.nova_mig("apply")
        self.lab.call(begin_to_remove, s.mdev_id(1))
        self.until(lambda: s.mdev_id(1) not in self.lab.call(inside.mdevs))
        self.assertEqual({"mdev-removing"}, self.codes(3))
        self.assertEqual([], self.report("apply", status=3).json["steps"])
        self.lab.call(inside.domain, 1, "destroy")
        folder = Path("/sys/bus/pci/devices", VF0, s.mdev_id(1))
        self.until(lambda: not self.lab.call(folder.exists))
        self.nova_mig("apply")
        self.assertEqual(0, self.lab.call(inside.domain, 1, "create"))


_SETTING_UP = {
    "bug-2008883": "nova-mig apply",
    "mapped-once": "true",
    "new-host": f"nova-mig layout set {GPU} 3g.20gb:2; nova-mig config generate --map-once >>$C",
    "time-sliced": "nova-mig config generate --vgpu-type A40-12Q --vgpu-type T4-4Q >>$C",
    "vfio": "g='nova-mig config generate --vgpu-type L40S-12Q'; $g --nova-mig-conf >/run/own; "
    "cat /run/own >>/etc/nova-mig/nova-mig.conf; nova-mig apply; $g >>$C",
}


@depth.one_test_for_each(depth.sample(_SETTING_UP, 2))
class Healthy(AgentTest):
    def check_nothing_warns_of_the_example(self, name):
        """Once it is set up as the manual says."""
        self.start(ROOT / f"examples/{name}.yaml")
        script = f"""
            C={paths.NOVA_CONF}; {_SETTING_UP[name]}
            nova-mig install; systemctl enable nova-mig-boot
            nova-mig-lab restart nova-compute; nova-mig-lab nova-update; nova-mig apply"""
        done = self.lab.run("sh", "-ec", script)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        for flags in ((), ("--fleet", "--placement-only", "--os-cloud=lab")):
            self.assertEqual(set(), self.report("audit", *flags).codes())
        checks = json.loads(self.lab.run("nova-mig", "doctor", "--format=json").stdout)["checks"]
        self.assertEqual([], [check for check in checks if check["result"] != "ok"])
