"""balance and availability under a real Nova, with the intervals as they are shipped."""

import functools
import subprocess
import sys
import time

from nova_mig.fleet import demand
from nova_mig.fleet.availability import SPEC
from tests.cloud import lifecycle, three_hosts
from tests.cloud.three_hosts import HOSTS
from tests.support import cli, depth, inside, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest

LAB = "--os-cloud=lab"
OPTIONS = "[DEFAULT]\npublish = true\naccept_layouts = true\n"


def start_the_timer():
    loop = f"while true; do nova-mig balance --yes {LAB}; sleep 15; done"
    subprocess.Popen(["sh", "-c", loop], stdout=sys.stderr)


def refusals():
    """Each is a flavor's name, and whether it is a resize."""
    observer = three_hosts.Ground().observer
    found = demand.recent(observer, observer.all_trees())
    return sorted((each.flavor.name, each.is_resize) for each in found if each.found_no_host)


@depth.slow_only
class Demand(CloudTest):
    TIMEOUT = 1800

    def test_ten_refused_builds_succeed_three_minutes_later(self):
        document = three_hosts.scenario(s.MAP_ONCE, ["7g.40gb@0"])
        for host in (document, *document["others"]):
            host["nova_conf"] += "\n[DEFAULT]\nupdate_resources_interval = 0\n"
            host["nova_mig_conf"] = OPTIONS
        self.start(document)
        call = self.lab.call
        call(inside.OPTIONS.write_text, OPTIONS)
        self.start_agent()
        call(three_hosts.start_the_other_agents)
        call(servers.add_flavor, "7g", s.CLASS_7G)
        self.until(
            lambda: (
                str(call(cli.nova_mig, "audit", "--fleet", LAB, "--format=json").json).count(
                    "'accepts'"
                )
                == 3
            ),
            300,
        )
        call(servers.add_flavor, "1g", s.CLASS_1G)
        refused = [call(functools.partial(servers.launch, "1g", name=f"s{n}")) for n in range(10)]
        began = time.monotonic()
        self.assertEqual({"ERROR"}, {call(servers.settled, each)["status"] for each in refused})
        call(start_the_timer)
        self.until(lambda: call(servers.offered, s.CLASS_1G) >= 10, 180)
        print(
            f"From the last refusal to ten offers: {time.monotonic() - began:.0f} s",
            file=sys.stderr,
        )
        time.sleep(max(0, began + 180 - time.monotonic()))
        self.assertEqual(["ACTIVE"] * 10, [call(servers.build, "1g")["status"] for _ in refused])

    def test_each_kind_of_refusal_is_read_and_the_spec_upsets_no_move(self):
        self.start(
            three_hosts.scenario(s.MAP_ONCE, ["1g.5gb@0", "2g.10gb@2"]), **three_hosts.OPTIONS
        )
        call = self.lab.call
        self.start_agent()
        call(three_hosts.start_the_other_agents)
        for size, name in (("1g", s.CLASS_1G), ("2g", s.CLASS_2G), ("7g", s.CLASS_7G)):
            call(servers.add_flavor, size, name)
        self.until(lambda: call(three_hosts.are_at_rest), 180)
        self.assertEqual([3, 3], [call(servers.offered, c) for c in (s.CLASS_1G, s.CLASS_2G)])
        self.nova_mig("availability", "--publish", LAB)
        server = call(functools.partial(servers.build, "1g", host=HOSTS[0]))
        self.assertEqual("3", server["flavor"]["extra_specs"][SPEC])
        server = server["id"]
        self.nova_mig("availability", "--publish", LAB)
        self.assertEqual(HOSTS[1], call(lifecycle.move, server, "migrate", {"host": HOSTS[1]}))
        call(lifecycle.move, server, "resize", {"flavorRef": "2g"})
        self.assertEqual([], call(refusals))

        call(servers.act, server, "resize", {"flavorRef": "7g"})
        self.until(lambda: call(refusals) == [("2g", True)])
        call(servers.delete, call(servers.build, "7g")["id"])
        shelved = call(servers.build, "1g")["id"]
        call(servers.act, shelved, "shelve")
        self.until(lambda: call(servers.offered, s.CLASS_1G) == 3)
        for _ in range(3):
            call(servers.build, "1g")
        call(servers.act, shelved, "unshelve")
        self.until(lambda: call(refusals) == [("1g", False), ("2g", True), ("7g", False)])
