"""The agent beside virtqemud and virtnodedevd, as on RHEL 9 and later."""

import time

from nova_mig.systems.libvirt.libvirt_events import devices_uri
from tests.functional import test_agent, test_agent_faults
from tests.support import depth, inside
from tests.support import scenarios as s
from tests.support.scenarios import CLASS_1G, TYPE_1G, VF0

_MAIN = {
    "repair": test_agent.Service.test_it_observes_then_repairs_and_then_is_quiet,
    "events": test_agent.Service.test_events_and_edits_start_a_pass_at_once,
    "sigterm": test_agent.Service.test_sigterm_finishes_the_step,
    "build": test_agent.Service.test_a_build_puts_off_mdevs_but_no_fence,
    "hang": test_agent_faults.Outages.test_a_card_that_hangs_is_fenced_in_time_and_comes_back,
}


class Modular(test_agent_faults.FaultTest):
    def start(self, scenario, **options):
        super().start({**scenario, "libvirt": "modular"}, **options)


@depth.one_test_for_each(sorted({"repair", *depth.sample(_MAIN, 1)}))
class MainTests(Modular):
    def check_the_agents_test_of(self, name):
        _MAIN[name](self)


class NodeDevices(Modular):
    def test_their_uri_keeps_the_way_and_the_secret(self):
        for uri, wanted in {
            "qemu:///system": "nodedev:///system",
            "qemu+tcp://qemu/system?authfile=/qemu": "nodedev+tcp://qemu/system?authfile=/qemu",
            "qemu:///system?socket=/virtqemud-sock": "nodedev:///system?socket=/virtnodedevd-sock",
        }.items():
            self.assertEqual(wanted, devices_uri(uri))

    def test_events_go_on_after_virtnodedevd_has_restarted(self):
        """No timer starts a pass here, so only an event can."""
        document = s.pinned(servers=[s.server(1, "stopped", [VF0], [1])])
        self.start(document, interval=3600, label_providers=False)
        self.start_agent()
        self.until(lambda: self.metric("passes_total", result="good"))
        for times in (1, 2):
            self.restart_virtnodedevd()
            self.until_quiet()
            self.lab.call(inside.remove_mdev, s.mdev_id(1))
            self.until_logged("Cleared mdev-missing", times)
            self.assertEqual(s.mdev_id(1), self.state().on(VF0))
        self.stop_agent()

    @depth.slow_test
    def test_virtqemud_outlives_many_such_restarts(self):
        """With device events relayed by it, it crashed about once in 25."""
        self.start(s.pinned(), interval=3600)
        self.start_agent()
        for _ in range(75):
            self.restart_virtnodedevd()
        self.nova_mig("audit")

    def restart_virtnodedevd(self):
        before = self.metric("passes_total", result="good")
        self.control("restart", "virtnodedevd")
        self.until(lambda: self.metric("passes_total", result="good") > before)

    def until_quiet(self):
        passes = None
        while passes != (passes := self.metric("passes_total")):
            time.sleep(2)

    def test_advice_names_the_daemon_that_runs(self):
        card = s.gpu(quirks=["libvirt-misses"] * 99)
        self.start(s.host({TYPE_1G: [VF0]}, {CLASS_1G: [VF0]}, [card]), libvirt_timeout=4)
        self.lab.call(inside.make_mdev, 1, VF0, TYPE_1G)
        said = self.report("audit", status=3).out
        self.assertEqual((True, False), ("restart virtnodedevd" in said, "libvirtd" in said))
        self.control("stop", "virtnodedevd")
        self.assertIn("virtqemud and virtnodedevd", self.nova_mig("audit", status=1).err)
