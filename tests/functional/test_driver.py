"""What NVIDIA's driver and its scripts really do, by their source and by reports from hosts."""

import json
import subprocess
import time
from pathlib import Path

from nova_mig.agent.quarantine import Quarantine
from nova_mig.conf import options
from nova_mig.errors import BadInput
from nova_mig.host.observe import Observer
from nova_mig.lab import cloud, hardware, paths
from tests.functional.test_boot import serving
from tests.functional.test_faults import children_in_the_driver
from tests.support import cli, depth, inside
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.lab import LabTest
from tests.support.scenarios import (
    CLASS_1G,
    CLASS_3G,
    GPU,
    GPU2,
    TYPE_1G,
    TYPE_2G,
    TYPE_3G,
    VF0,
    VF1,
    VF2,
    VF3,
)

DOUBLE = "nvidia-1063"  # H100L-1-24C, on a 1g.24gb slice.
FAR = s.vf(0, GPU2)
THREE_CARDS = (GPU, "0000:61:00.0", GPU2)


def h100(slices, servers=(), **more):
    card = s.gpu(slices, card="h100-nvl", **more)
    mdevs = [s.mdev(1, VF0, DOUBLE, holds=0)] if servers else []
    return s.host(
        {DOUBLE: [VF0, VF1]}, {"VGPU": [VF0, VF1]}, [card], mdevs=mdevs, servers=list(servers)
    )


def run_until(words, action, *command):
    """Acts once the command has said these words."""
    with subprocess.Popen(["nova-mig", *command], stderr=subprocess.PIPE, text=True) as process:
        said = ""
        while words not in said and (line := process.stderr.readline()):
            said += line
        result = action()
        return said + process.stderr.read(), process.wait(), result


class Multiprocessors(AgentTest):
    def test_a_new_slice_gets_them_all(self):
        gpus = [s.gpu([], card="h100-nvl"), s.gpu([], GPU2, "b200")]
        self.start(s.host("", {}, gpus))
        self.nova_mig("layout", "set", GPU, "1g.24gb")
        self.nova_mig("layout", "set", GPU2, "1g.45gb")
        found = [list(self.lab.call(inside.multiprocessors, gpu).values()) for gpu in (GPU, GPU2)]
        self.assertEqual([[26], [30]], found)

    def test_an_idle_slice_is_mended_and_a_busy_one_once_it_is_free(self):
        server = s.server(1, "running", [VF0], [1])
        self.start(h100(["1g.24gb@0", "1g.24gb@2"], [server], undersized=[0, 2]))
        (busy,) = [f for f in self.report("apply").json["findings"] if f["severity"] != "info"]
        self.assertEqual(("slice-incomplete", False), (busy["code"], busy["automatic"]))
        self.assertIn("16 of its 26", busy["message"])
        self.assertEqual({0: 16, 2: 26}, self.lab.call(inside.multiprocessors))
        self.lab.call(inside.domain, 1, "destroy")
        self.assertEqual([], self.report("apply").json["steps"])
        self.lab.call(inside.domain, 1, "undefine")
        self.lab.call(cloud.placement, "DELETE", f"/allocations/{s.server_id(1)}")
        self.start_agent()
        self.until(lambda: self.lab.call(inside.multiprocessors) == {0: 26, 2: 26})

    def test_a_refusal_leaves_the_slice_as_it_was(self):
        self.start(h100(["1g.24gb@0"], undersized=[0], quirks=["refuses-sms"]))
        self.nova_mig("apply", status=1)
        self.assertEqual({0: 16}, self.lab.call(inside.multiprocessors))
        self.assertEqual({"VGPU": 1}, self.state().free)


def refusals_of_sriov_manage(seconds):
    """As another unit would meet them. Disabling VFs that are off changes nothing."""
    refusals, give_up = 0, time.monotonic() + seconds
    while time.monotonic() < give_up:
        try:
            hardware.request("vfs", GPU, "off").close()
        except BadInput:
            refusals += 1
        time.sleep(0.002)
    return refusals


def refusals_during_a_boot():
    return run_until("Waiting for", lambda: refusals_of_sriov_manage(4), "boot")[2]


def slow_units():
    for gpu in THREE_CARDS:
        time.sleep(5)
        subprocess.check_call(["sriov-manage", "-e", gpu])
        inside.make_slice(0, 0, gpu)


def boot_beside_slow_units():
    return run_until("Waiting for", slow_units, "boot")[:2]


def set_beside_an_nvml_client():
    client = inside.nvml()
    client.__enter__()
    leave = lambda: client.__exit__(None, None, None)  # noqa: E731
    return run_until("trying again", leave, "layout", "set", GPU, "7g.40gb")[:2]


def log_sriov_manage():
    program = paths.PROGRAMS / "sriov-manage"
    program.write_text(program.read_text().replace("exec ", 'echo "$@" >>/run/calls; exec '))
    Path("/run/calls").touch()


class Vfs(AgentTest):
    def reboot(self, document, **options):
        self.start(document, **options)
        self.nova_mig("apply")
        self.control("reboot")

    @depth.slow_test
    def test_a_card_without_vfs_is_not_kept_open_by_the_boot_unit_or_the_agent(self):
        gpus = [s.gpu(s.SEVEN[:1]), s.gpu(s.SEVEN[:1], GPU2)]
        self.reboot(
            s.host({TYPE_1G: [VF0, FAR]}, {CLASS_1G: [VF0, FAR]}, gpus), boot_wait=6, interval=0.1
        )
        self.lab.run("sriov-manage", "-e", GPU2)
        self.assertEqual(0, self.lab.call(refusals_during_a_boot))
        self.start_agent()
        self.until_logged(f"Found gpu-not-ready at {GPU}")
        self.assertEqual(0, self.lab.call(refusals_of_sriov_manage, 4))

    @depth.slow_test
    def test_the_wait_goes_on_while_cards_come_up_one_after_another(self):
        gpus = [s.gpu(s.SEVEN[:1], address) for address in THREE_CARDS]
        vfs = [s.vf(0, address) for address in THREE_CARDS]
        servers = [s.server(1, "stopped", [FAR], [1])]
        self.reboot(s.host({TYPE_1G: vfs}, {CLASS_1G: vfs}, gpus, servers=servers), boot_wait=13)
        said, status = self.lab.call(boot_beside_slow_units)
        self.assertEqual((0, s.mdev_id(1)), (status, self.state().on(FAR)), said)

    @depth.slow_test
    def test_sriov_manage_is_judged_by_what_it_leaves(self):
        quirks = ["sriov-unbinds", "sriov-does-nothing", "sriov-too-early"]
        self.reboot(serving(gpus=[s.gpu(quirks=quirks)]), restore_hardware=True)
        self.assertEqual(3, self.nova_mig("boot").err.count("trying again"))
        self.assertEqual(0, self.lab.call(inside.domain, 1, "create"))

    def test_vfs_without_types_get_no_slices(self):
        self.reboot(serving(gpus=[s.gpu(quirks=["sriov-too-early"])]), restore_hardware=True)
        self.set_options(restore_hardware=True, boot_wait=1)
        self.lab.run("sriov-manage", "-e", GPU)
        self.assertIn("offer no vGPU type", self.nova_mig("boot", status=3).err)
        self.lab.call(paths.NOVA_CONF.write_text, self.without_a_mapping())
        self.assertIn("offer no", self.nova_mig("layout", "set", GPU, "7g.40gb", status=3).err)
        self.assertEqual([], self.lab.call(inside.slices))

    def without_a_mapping(self):
        return self.lab.call(paths.NOVA_CONF.read_text).partition("[devices]")[0]

    def test_a_t4_needs_none(self):
        document = s.host({s.T4_4Q: [GPU]}, {"VGPU": [GPU]}, [s.gpu([], card="t4")])
        self.reboot(document, restore_hardware=True)
        self.lab.call(log_sriov_manage)
        self.assertNotIn("Could not", self.nova_mig("boot").err)
        self.assertEqual("", self.lab.call(Path("/run/calls").read_text))


class MigMode(AgentTest):
    def test_a_card_in_use_is_tried_again_and_needs_no_reset(self):
        self.start(s.host("", {}, [s.gpu([], mig=False, vfs=False)]))
        said, status = self.lab.call(set_beside_an_nvml_client)
        self.assertEqual((0, False), (status, "reset" in said), said)

    def test_a_profile_need_not_be_named_as_its_type(self):
        self.start(s.host("", {}, [s.gpu([], card="gb200", mig=False)]))
        self.assertIn("no profile 5g", self.nova_mig("layout", "set", GPU, "5g.5gb", status=2).err)
        self.nova_mig("layout", "set", GPU, "1g.23gb")
        self.assertEqual(1, len(self.lab.call(inside.slices)))

    def test_r470_gets_the_names_that_later_drivers_give(self):
        gpus = [s.gpu([], quirks=["r470"]), s.gpu([], GPU2, "a100-pcie-80gb", quirks=["r470"])]
        self.start(s.host("", {}, gpus))
        self.nova_mig("layout", "set", GPU, "1g.5gb:6", "1g.5gb+me")
        self.nova_mig("layout", "set", GPU2, "7g.80gb")


class Libvirt(AgentTest):
    def listed(self):
        return self.lab.run("virsh", "nodedev-list", "--cap", "mdev").stdout.count("mdev_")

    def test_an_mdev_that_it_missed_is_announced_again(self):
        cards = [
            s.gpu(quirks=["libvirt-misses"] * 2),
            s.gpu(s.SEVEN[:1], GPU2, quirks=["libvirt-misses"]),
        ]
        self.start(s.host({TYPE_1G: [VF0, FAR]}, {CLASS_1G: [VF0, FAR]}, cards, nova_release=29))
        self.lab.call(inside.make_mdev, 1, VF0, TYPE_1G)
        self.lab.call(inside.make_mdev, 2, VF2, TYPE_2G)
        self.assertIn("mdev-unlisted", self.report("audit", status=3).codes("error"))
        self.report("apply")
        self.assertEqual((2, 2), (self.listed(), len(self.state().mdevs)))

    def test_no_pin_stays_that_nova_cannot_see(self):
        card = s.gpu(quirks=["libvirt-misses"] * 99)
        self.start(s.host({TYPE_1G: [VF0]}, {CLASS_1G: [VF0]}, [card]), libvirt_timeout=4)
        self.assertIn("Restart libvirtd", self.nova_mig("apply", status=1).err)
        self.assertEqual({}, self.state().mdevs)

    def test_vfs_that_keep_nvidias_driver_need_version_10(self):
        self.start(s.without_mdevs(card=s.gpu(s.SEVEN[:3], vf_driver="nvidia")))
        self.assertIn("libvirt-too-old", self.report("audit", status=3).codes("error"))
        checks = json.loads(self.nova_mig("doctor", "--format=json", status=1).out)["checks"]
        (failed,) = (check["detail"] for check in checks if check["result"] == "failed")
        self.assertIn("libvirt 10.0", failed)

    def test_and_the_folder_by_which_it_knows_a_vfio_driver(self):
        card = s.gpu(s.SEVEN[:3], vf_driver="nvidia", quirks=["no-vfio-dev"])
        self.start(s.without_mdevs({VF0: TYPE_1G}, card=card))
        self.assertIn("vfio-dev-missing", self.report("audit", status=3).codes("error"))
        checks = self.report("doctor", status=1).json["checks"]
        self.assertIn("vfio-dev", {check["check"] for check in checks if check["result"] != "ok"})


class Reads(AgentTest):
    def test_guests_that_start_and_stop_and_time_sliced_vfs(self):
        shared = s.gpu([], GPU2, "a40", mdevs=False, vgpus={FAR: s.A40_4Q}, quirks=["guest-stops"])
        gpus = [s.gpu(quirks=["guest-starts", "guest-stops"]), shared]
        servers = [s.server(1, "running", [VF0], [1]), s.server(2, "running", [VF1], [2])]
        self.start(s.pinned(gpus=gpus, servers=servers))
        host = self.nova_mig("snapshot").json["host"]
        first, second = (gpu["hardware"] for gpu in host["gpus"])
        self.assertEqual([s.mdev_id(1), s.mdev_id(2)], first["open_mdevs"])
        self.assertEqual((0, 0), (first["nameless_guests"], second["nameless_guests"]))

    def test_one_card_that_holds_the_drivers_lock_is_one_outage(self):
        gpus = [s.gpu(), s.gpu(s.SEVEN, GPU2, fault="jam")]
        self.start(s.pinned(gpus=gpus), gpu_timeout=2, fence_unreadable_after=3600)
        before = self.state()
        self.start_agent()
        for _ in range(2):
            findings = self.report("apply", status=1).json["findings"]
        self.assertEqual(["gpu-unreadable"] * 2, [finding["code"] for finding in findings])
        self.assertIn("one sick card", findings[0]["message"])
        self.stop_agent()
        self.until(lambda: self.lab.call(children_in_the_driver) == len(gpus))
        self.assertEqual(before.mdevs, self.state().mdevs)
        self.control("fault", GPU2, "none")
        self.set_options()
        self.report("audit")
        self.until(lambda: not self.lab.call(children_in_the_driver))

    def test_a_repair_frees_a_slice_whose_id_an_old_mdev_holds(self):
        mdevs = [s.mdev(1, VF0, TYPE_1G, holds=4)]
        self.start(
            s.host(
                {TYPE_1G: [VF0], TYPE_3G: [VF3]}, {CLASS_1G: [VF0], CLASS_3G: [VF3]}, mdevs=mdevs
            )
        )
        self.report("apply")
        self.assertEqual({CLASS_1G: 1, CLASS_3G: 1}, self.state().free)


def seen_with_and_without_memory():
    """What the agent's observer sees and what a new one does, before a change of mode and after."""
    agents = Observer(options.load([]), Quarantine(lambda: None).read)
    pairs = []
    for command in (["status"], ["status"], ["layout", "set", GPU, "7g.40gb"]):
        assert cli.nova_mig(*command).status in (0, 3)
        pairs.append((agents.observe().gpus, Observer(options.load([])).observe().gpus))
    return pairs


class Types(LabTest):
    def test_those_that_the_agent_remembers_are_the_drivers(self):
        self.start(s.host(s.MAP_ONCE, {}, [s.gpu([], mig=False)]))
        pairs = self.lab.call(seen_with_and_without_memory)
        self.assertEqual([fresh for _, fresh in pairs], [kept for kept, _ in pairs])
        self.assertNotEqual(pairs[1][1][0].hardware.mig, pairs[2][1][0].hardware.mig)
