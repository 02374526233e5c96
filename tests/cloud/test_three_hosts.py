"""The contract that the cloud in memory keeps, on the real one; and make-room killed there."""

import itertools
import sys

from nova_mig.lab import cloud
from tests.cloud import lifecycle, three_hosts
from tests.cloud.three_hosts import HOSTS
from tests.life.fleet import contract
from tests.support import cli, depth, doomed_command, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest

LAB = "--os-cloud=lab"


def add_flavor_for(host):
    """A whole card that only this host can give."""
    trait, url = (
        f"CUSTOM_AT_{HOSTS.index(host)}",
        f"/resource_providers/{cloud.provider_uuid(host)}",
    )
    cloud.placement("PUT", f"/traits/{trait}")
    found = cloud.placement("GET", f"{url}/traits")
    cloud.placement("PUT", f"{url}/traits", {**found, "traits": [*found["traits"], trait]})
    servers.add_flavor(host, s.CLASS_7G)
    servers.api(
        "POST", f"/flavors/{host}/os-extra_specs", {"extra_specs": {f"trait:{trait}": "required"}}
    )


class ThreeHosts(CloudTest):
    TIMEOUT = 5400

    def test_the_contract_holds(self):
        self.start(three_hosts.scenario({s.TYPE_1G: s.ALL[:3]}, s.SEVEN[:3]))
        self.lab.call(three_hosts.set_up)
        self.until(lambda: self.lab.call(servers.offered, s.CLASS_1G) == 9)
        for name in contract.ALL:
            self.lab.call(three_hosts.check, name)

    @depth.slow_test
    def test_a_rerun_finishes_two_moves_after_a_kill_at_each_step(self):
        """Both servers go back and forth between the two hosts of their zone."""
        self.start(three_hosts.scenario(s.MAP_ONCE, s.SEVEN[:2]), publish=True, accept_layouts=True)
        call = self.lab.call
        self.start_agent()
        call(three_hosts.start_the_other_agents)
        call(three_hosts.set_up)
        self.until(lambda: call(servers.offered, s.CLASS_1G) == 6)
        for host in HOSTS[:2]:
            call(add_flavor_for, host)
        both = [call(lifecycle.build, "1g", s.CLASS_1G, HOSTS[0]) for _ in range(2)]
        for step in itertools.count(1):
            here, there = HOSTS[(step - 1) % 2], HOSTS[step % 2]
            words = ("make-room", here, "--migrate=cold", "--hold=0", LAB)
            self.until(lambda: self.moves(words) == 2)  # noqa: B023
            command = (sys.executable, doomed_command.__file__, str(step), *words, "--yes")
            first = self.lab.run(*command, timeout=900)
            if first.returncode == 0:
                break
            self.assertEqual(-9, first.returncode, first.stderr)
            again = self.lab.call(cli.nova_mig, *words, "--yes")
            self.assertEqual(0, again.status, (step, again))
            for server in both:
                found = call(servers.show, server)
                self.assertEqual(
                    ("ACTIVE", there), (found["status"], found["OS-EXT-SRV-ATTR:host"])
                )
                moved = call(servers.api, "GET", f"/os-migrations?instance_uuid={server}")
                self.assertEqual(["confirmed"] * step, [m["status"] for m in moved["migrations"]])
            self.assertEqual(1, call(servers.offered, s.CLASS_7G))
            self.until(lambda: "_WISH" not in str(self.state().providers))
        self.assertEqual(12, step)

    def moves(self, words):
        return len(self.lab.call(cli.nova_mig, *words, "--format=json").json.get("moves", ()))
