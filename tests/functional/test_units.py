"""The shipped units under a real systemd, with their hardening."""

from nova_mig.lab import paths
from tests.support import checkout, depth, inside, systemd
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import ALL, GPU

AGENT, BOOT = "nova-mig-agent", "nova-mig-boot"
# A dynamic user must get at the checkout and its Python, and this lab has no Nova. Its mounts
# are private, so what systemd mounts for LoadCredential does not reach a unit.
_OPEN_UP = checkout.in_spite_of("mount -t tmpfs -o mode=755 own /root", "/root")
_FOR_THE_LAB = """[Service]
ProtectHome=read-only
Environment=OS_CLIENT_CONFIG_FILE=/etc/nova-mig/clouds.yaml
Environment="FLAGS=--placement-only --floor 4g.20gb:1"
"""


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


@depth.slow_only
class Timers(AgentTest):
    def test_balance_and_quota_sync_keep_a_record_as_dynamic_users(self):
        self.start({**s.mapped_once(), "keystone": "password"}, publish=True, accept_layouts=True)
        self.start_agent()
        self.pass_by()
        self.nova_mig("install")
        script = f"""cd /etc/nova-mig; sed s/lab/nova-mig/ {paths.CLOUDS} >clouds.yaml
            printf '[project admin]\\n{s.CLASS_1G} = 1\\n' >quota.conf
            {_OPEN_UP}
            rm -f /etc/.pwd.lock  # It leads to the machine's, and systemd needs one to write to.
            for unit in balance quota; do
                mkdir /etc/systemd/system/nova-mig-$unit.service.d
                echo '{_FOR_THE_LAB}' >/etc/systemd/system/nova-mig-$unit.service.d/home.conf
            done"""
        self.assertEqual("", self.lab.run("sh", "-ec", script).stderr)
        self.lab.call(systemd.start)
        self.addCleanup(self.lab.call, systemd.stop)
        self.until(
            lambda: self.lab.run("systemctl", "is-active", "multi-user.target").returncode == 0
        )
        for unit in ("nova-mig-balance", "nova-mig-quota"):
            done = self.lab.run("systemctl", "start", unit)
            told = self.lab.run("systemctl", "status", unit).stdout
            self.assertEqual(0, done.returncode, told + self.lab.call(systemd.LOG.read_text))
        entries = self.report("history", "--fleet").json["entries"]
        self.assertEqual(
            {("balance", "done"), ("quota sync", "done")},
            {(entry["command"], entry["result"]) for entry in entries},
        )
