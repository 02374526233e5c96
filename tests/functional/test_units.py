"""The shipped units under a real systemd, with their hardening."""

from tests.support import depth, inside, systemd
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import ALL, GPU

AGENT, BOOT = "nova-mig-agent", "nova-mig-boot"


@depth.slow_only
class Units(AgentTest):
    def log(self):
        return self.lab.call(systemd.LOG.read_text)

    def show(self, unit, *names):
        found = self.lab.call(systemd.show, unit)
        return [found.get(name) for name in names]

    def test_a_boot_and_the_agents_whole_life(self):
        options = {"restore_hardware": True, "nova_start_wait": 3}
        self.start(s.mapped_once(), **options)
        self.nova_mig("apply")
        before = self.state()
        self.control("reboot")
        self.nova_mig("install")
        self.lab.call(systemd.enable, AGENT, BOOT, "nova-compute")
        self.lab.call(systemd.start)
        self.addCleanup(self.lab.call, systemd.stop)
        self.until(lambda: self.show(AGENT, "ActiveState") == ["active"])
        self.assertEqual(
            ["active", "success"], self.show(BOOT, "ActiveState", "Result"), self.log()
        )
        (ended,) = self.show(BOOT, "ExecMainExitTimestampMonotonic")
        (begun,) = self.show("nova-compute", "ExecMainStartTimestampMonotonic")
        self.assertLess(int(ended), int(begun))
        self.assertEqual(
            (sorted(before.mdevs.values()), s.MIXED),
            (sorted(self.state().mdevs.values()), self.lab.call(inside.slices)),
        )
        self.assertEqual(0, self.lab.call(inside.domain, 1, "create"))

        pid, fed = self.show(AGENT, "MainPID", "WatchdogTimestampMonotonic")
        status = self.lab.call(systemd.run, "cat", f"/proc/{pid}/status")
        for line in ("NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000408280006"):
            self.assertIn(line, status)
        self.lab.call(inside.remove_mdev, self.state().on(ALL[7]))
        self.until(lambda: self.state().on(ALL[7]))

        layout = f"[layout_halves]\ngpus = {GPU}\nslices = 4g.20gb, 3g.20gb\n"
        self.set_options(interval=1, groups=layout, **options)
        self.lab.call(systemd.run, "/bin/systemctl", "reload", AGENT)
        self.until(lambda: self.state().on(ALL[12]))
        self.assertEqual(["4g.20gb@0", "3g.20gb@4"], self.lab.call(inside.slices))
        self.until(lambda: self.show(AGENT, "StatusText") == ["Errors: 0."])
        now = self.show(AGENT, "MainPID", "WatchdogTimestampMonotonic")
        self.assertEqual((pid, True), (now[0], int(now[1]) > int(fed)))

        self.lab.call(systemd.run, "/bin/systemctl", "stop", AGENT)
        ending = self.show(AGENT, "ActiveState", "Result", "ExecMainStatus", "NRestarts")
        self.assertEqual(["inactive", "success", "0", "0"], ending)
        self.assertNotRegex(self.log(), "Could not|Cannot check|Traceback")
