"""nova-mig boot after a simulated reboot."""

import subprocess
from pathlib import Path

from nova_mig.lab.cards import products
from tests.support import depth, inside
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import GPU, GPU2, TYPE_1G, VF0, VF1, VF2, VF3

STATE = Path("/var/lib/nova-mig/last-seen.json")


def serving(**more):
    return s.pinned(servers=[s.server(1, "running", [VF1, VF2], [2, 3])], **more)


def boot_until(words, action):
    """Acts once the unit has said these words."""
    with subprocess.Popen(["nova-mig", "boot"], stderr=subprocess.PIPE, text=True) as unit:
        said = ""
        while words not in said and (line := unit.stderr.readline()):
            said += line
        action()
        return said + unit.stderr.read(), unit.wait()


def own_units():
    subprocess.check_call(["sriov-manage", "-e", GPU])
    for index, start in ((0, 0), (0, 1), (1, 2)):
        inside.make_slice(index, start)


def boot_beside_an_nvml_client():
    client = inside.nvml()
    client.__enter__()
    return boot_until("unbindLock", lambda: client.__exit__(None, None, None))


class Boot(AgentTest):
    def reboot(self, document, **options):
        self.start(document, **options)
        self.assertIn("nova-mig-boot.service is not enabled", self.nova_mig("apply").err)
        self.before = self.state()
        self.control("reboot")
        self.assertEqual({}, self.lab.call(inside.mdevs))

    def assert_server_starts(self):
        self.assertEqual(0, self.lab.call(inside.domain, 1, "create"))

    def test_the_agents_record_restores_everything_without_placement(self):
        far = s.vf(0, GPU2)
        big = next(k.id for k in products()["h100-pcie-80gb"].types if k.name.endswith("1-10C"))
        cards = [s.gpu(), s.gpu(["1g.10gb@5"], GPU2, "h100-pcie-80gb")]
        document = serving(mapping={**s.USUAL, big: [far]}, gpus=cards, nova_release=29)
        self.start(document, restore_hardware=True)
        self.start_agent()
        self.until(lambda: self.metric("passes_total") and self.state().on(far))
        self.stop_agent()
        before = self.state()
        self.control("reboot")
        self.start_agent()  # It must not forget the layout of a card that it finds wiped.
        self.until_logged("Found gpu-not-ready")
        self.stop_agent()
        self.control("stop", "placement")
        result = self.report("boot", status=1)
        self.assertEqual(["Placement"], [entry["subject"] for entry in result.json["unchecked"]])
        actions = [step["action"] for step in result.json["steps"]]
        served = ["enable-vfs", *["create"] * 4, "restore", "restore"]
        self.assertEqual([*served, "enable-mig", "enable-vfs", "create", *["pin"] * 3], actions)
        self.assertEqual(before.mdevs, self.lab.call(inside.mdevs))
        self.assertEqual(s.MIXED, self.lab.call(inside.slices))
        self.assertEqual(["1g.10gb@5"], self.lab.call(inside.slices, GPU2))
        self.assert_server_starts()
        self.control("start", "placement")
        self.nova_mig("boot")
        self.assertEqual(before.mdevs, self.state().mdevs)

    @depth.slow_test
    def test_sriov_manage_is_tried_again(self):
        self.reboot(serving(), restore_hardware=True)
        said, status = self.lab.call(boot_beside_an_nvml_client)
        self.assertEqual((0, True), (status, "trying again" in said), said)
        self.assert_server_starts()

    @depth.slow_test
    def test_it_waits_for_the_hosts_own_units_and_takes_their_layout(self):
        self.reboot(s.host(servers=[s.server(1, "stopped", [VF1, VF2], [2, 3])]), boot_wait=8)
        said, status = self.lab.call(boot_until, "Waiting for the VFs and slices", own_units)
        self.assertEqual(0, status, said)
        self.assert_server_starts()
        self.set_options(restore_hardware=True)
        self.nova_mig("boot")
        self.assertEqual(["1g.5gb@0", "1g.5gb@1", "2g.10gb@2"], self.lab.call(inside.slices))
        state = self.state()
        self.assertEqual((None, set(state.mdevs)), (state.on(VF3), state.definitions))

    def test_vfs_are_never_enabled_under_slices(self):
        servers = [s.server(1, "stopped", [VF1], [2])]
        self.reboot(s.host(servers=servers), restore_hardware=True)
        self.lab.call(inside.make_slice, 0, 6)
        result = self.report("boot", status=3)
        self.assertIn("would erase", result.err)
        self.assertEqual(["1g.5gb@6"], self.lab.call(inside.slices))
        (missing,) = [f for f in result.json["findings"] if f["code"] == "mdev-missing"]
        self.assertIn("outage of the whole host", missing["message"])
        self.assertEqual({s.mdev_id(2)}, self.state().definitions)

    @depth.slow_test
    def test_observe_mode_changes_nothing_and_a_damaged_record_costs_only_idle_slices(self):
        self.reboot(serving(), restore_hardware=True, mode="observe")
        self.nova_mig("boot", status=3)
        self.assertEqual([], self.lab.call(inside.slices))
        self.set_options(restore_hardware=True)
        self.lab.call(STATE.write_text, '{"version": 1, "last_se')
        self.assertIn(f"{STATE}: damaged", self.nova_mig("boot").err)
        self.assertEqual({s.mdev_id(2), s.mdev_id(3)}, set(self.state().mdevs))
        self.assertEqual(2, len(self.lab.call(inside.slices)))

    def test_a_newer_record_is_left_alone_and_an_enabled_unit_ends_the_warning(self):
        self.start(s.host({TYPE_1G: [VF0]}, {s.CLASS_1G: [VF0]}))
        unit = "/etc/systemd/system/multi-user.target.wants/nova-mig-boot.service"
        self.lab.run("install", "-D", "/dev/null", unit)
        self.lab.call(STATE.parent.mkdir)
        self.lab.call(STATE.write_text, '{"version": 2}')
        said = self.nova_mig("apply").err
        self.assertEqual((1, 0), (said.count("Upgrade nova-mig"), said.count("at boot")))
        self.assertEqual('{"version": 2}', self.lab.call(STATE.read_text))
