"""Three real compute hosts are patched in turn, and one dies."""

from pathlib import Path

import fixtures

from tests.cloud import maintenance, three_hosts
from tests.cloud.maintenance import FOLDER, PATCHED
from tests.cloud.three_hosts import HOSTS
from tests.functional.test_ansible import install_collection
from tests.support import cli, depth, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest

LAB = "--os-cloud=lab"
TYPES = {"1g": s.TYPE_1G, "2g": s.TYPE_2G, "3g": s.TYPE_3G}


@depth.slow_only
class Maintenance(CloudTest):
    TIMEOUT = 3600

    def born(self, slices):
        self.start(three_hosts.scenario(s.MAP_ONCE, slices), **three_hosts.OPTIONS)
        self.lab.call(maintenance.start_agents)

    def play(self, *flags, status=0):
        settings = {**self.environment, "ANSIBLE_PIPELINING": 1, "ANSIBLE_REMOTE_TMP": "/run/tmp"}
        done = self.lab.run(
            "env",
            *(f"{key}={value}" for key, value in settings.items()),
            "ansible-playbook",
            f"--inventory={FOLDER}/inventory.json",
            "nova_mig.deploy.maintain",
            *flags,
            timeout=2400,
        )
        self.assertEqual(status, done.returncode, done.stdout[-6000:] + done.stderr)
        return done.stdout

    def test_the_playbook_takes_three_hosts_through_a_reboot_each(self):
        self.environment = install_collection(Path(self.useFixture(fixtures.TempDir()).path))
        self.born(s.MIXED)
        call, expected = self.lab.call, {}
        call(maintenance.write_inventory)
        for size, number, status in (
            ("1g", 0, "SHUTOFF"),
            ("3g", 0, "ACTIVE"),
            ("2g", 1, "SHUTOFF"),
            ("3g", 1, "ACTIVE"),
            ("1g", 2, "ACTIVE"),
            ("2g", 2, "ACTIVE"),
        ):
            server = call(maintenance.build, size, HOSTS[number])
            expected[server] = status, [TYPES[size]]
            if status == "SHUTOFF":
                call(servers.act, server, "os-stop")
        first, running, *_, last = expected

        call(servers.act, last, "lock")
        call(maintenance.on, HOSTS[0], f"nova-mig-lab guest {running} 470.82.01")
        said = self.play("--check", "-enova_mig_new_driver=580.126.09", status=2)
        for words in (first, "It is locked", f"Server {running}", "guest driver 470.82.01"):
            self.assertIn(words, said)
        self.assertEqual(2, said.count("failed=1"), said)
        self.assertEqual(HOSTS, call(maintenance.enabled_hosts))
        call(servers.act, last, "unlock")

        call((FOLDER / f"{HOSTS[1]}.fails").touch)
        self.play(status=2)
        self.assertEqual([HOSTS[0], HOSTS[2]], call(maintenance.enabled_hosts))
        call((FOLDER / f"{HOSTS[1]}.fails").unlink)
        self.play()
        self.assertEqual([*HOSTS[:2], *HOSTS[1:]], call(PATCHED.read_text).split())
        self.assertEqual(expected, {s: call(maintenance.state_of, s)[1:] for s in expected})
        self.assertEqual(HOSTS, call(maintenance.enabled_hosts))
        for host in HOSTS:
            call(maintenance.on, host, "nova-mig audit")
        self.assertEqual(set(), self.report("audit", "--fleet", LAB).codes())

    def test_the_printed_steps_bring_a_dead_hosts_servers_back(self):
        """One of them needs a slice that must first be made."""
        self.born(s.MIXED)
        call, dead = self.lab.call, HOSTS[2]
        for host in HOSTS[:2]:
            call(maintenance.build, "3g", host)
        lost = {size: call(maintenance.build, size, dead) for size in ("3g", "1g")}
        call(maintenance.kill, dead)

        def advice():
            found = call(cli.nova_mig, "audit", "--fleet", LAB, "--format=json")
            self.assertEqual(3, found.status, found)
            return [f for f in found.json["findings"] if f["severity"] == "error"]

        down, *stranded = advice()
        self.assertEqual(("node-down", set(lost.values())), (down["code"], set(down["servers"])))
        for found in stranded:
            call(
                maintenance.on,
                HOSTS[0],
                f"export OS_CLOUD=lab; {found['fix'].partition('run: ')[2]}",
            )
        for size, server in lost.items():
            # Nova ends the task a moment before it records the new host.
            self.until(
                lambda key=server: call(servers.settled, key)["OS-EXT-SRV-ATTR:host"] != dead
            )
            self.assertEqual(("ACTIVE", [TYPES[size]]), call(maintenance.state_of, server)[1:])
        self.assertNotIn("server-stranded", str(call(cli.nova_mig, "audit", "--fleet", LAB)))
