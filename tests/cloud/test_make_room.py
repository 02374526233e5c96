"""make-room, explain --server, balance and usage, on two real compute hosts."""

import csv
import io

from tests.cloud import lifecycle
from tests.cloud.test_cloud import OTHER, OTHERS_LOG
from tests.support import background, cli, depth, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest
from tests.support.scenarios import CLASS_3G, CLASS_7G, HOST

LAB = "--os-cloud=lab"


class MakeRoom(CloudTest):
    TIMEOUT = 1800

    def layouts(self):
        done = self.lab.call(cli.nova_mig, "audit", "--fleet", LAB, "--format=json")
        return {host["host"]: host["gpus"][0].get("slices") for host in done.json["hosts"]}

    def until_one_is_busy_on_each(self):
        self.until(
            lambda: (
                [sum(p["busy"] for p in each or ()) for each in self.layouts().values()] == [1, 1]
            )
        )

    def test_a_7g_build_finds_no_host_until_a_server_has_moved(self):
        text, card = s.conf(s.MAP_ONCE), s.gpu(["3g.20gb@4", *s.SEVEN[:2]])
        options = (
            "[DEFAULT]\npublish = true\naccept_layouts = true\ninterval = 2\nnova_start_wait = 0\n"
        )
        other = {"host": OTHER, "gpus": [card], "nova_conf": text, "nova_mig_conf": options}
        self.start(
            s.host(text, {}, [card], others=[other], cloud=True), publish=True, accept_layouts=True
        )
        call = self.lab.call
        self.start_agent()
        call(lifecycle.start_agent_on, OTHER, OTHERS_LOG)
        call(servers.add_flavor, "3g", CLASS_3G)
        call(servers.add_flavor, "7g", CLASS_7G)
        self.until(lambda: call(servers.offered, CLASS_3G) == 2)
        halves = [call(lifecycle.build, "3g", CLASS_3G, host) for host in (HOST, OTHER)]
        call(servers.offered, CLASS_7G)
        failed = call(servers.build, "7g")
        self.assertIn("No valid host was found", failed["fault"]["message"])
        self.until_one_is_busy_on_each()
        self.assertIn(
            "too few free", self.nova_mig("explain", "--server", halves[0], LAB, status=3).out
        )
        demand = {row["profile"]: row for row in self.report("balance", LAB).json["profiles"]}
        self.assertEqual((1, 2), (demand["7g.40gb"]["unmet"], demand["3g.20gb"]["busy"]))
        self.assertIn("--migrate", self.nova_mig("make-room", "7g", "--yes", LAB, status=3).err)
        self.nova_mig("make-room", "7g", "--migrate=live", LAB, status=3)
        for action in ("lock", "unlock"):
            for server in halves:
                call(servers.api, "POST", f"/servers/{server}/action", {action: None})
            status = 3 if action == "lock" else 0
            said = self.nova_mig("make-room", "7g", "--migrate=cold", LAB, status=status).err
            self.assertEqual(action == "lock", "is locked" in said)

        self.nova_mig("make-room", "7g", "--yes", "--migrate=cold", "--hold=0", LAB)
        whole = call(servers.build, "7g")["id"]
        for server in (whole, *halves):
            call(lifecycle.check, server)

        if depth.SLOW:
            self.again_with_a_kill(whole, failed, halves)
        rows = csv.DictReader(io.StringIO(self.nova_mig("usage", LAB, "--format=csv").out))
        found = {row["class"]: (row["servers"], row["no_host"]) for row in rows}
        self.assertEqual({CLASS_3G: ("2", "0"), CLASS_7G: (str(1 + depth.SLOW), "1")}, found)
        self.assertEqual(set(), self.report("audit", "--fleet", LAB).codes("error"))
        for log in (self.log(), call(OTHERS_LOG.read_text)):
            self.assertNotRegex(log, "Could not|Traceback")

    def again_with_a_kill(self, whole, failed, halves):
        """The other way round, and while the server is on its way."""
        call = self.lab.call
        self.assertEqual([], call(servers.delete, whole, failed["id"]))
        self.until(lambda: sum(p["busy"] for each in self.layouts().values() for p in each) == 2)
        self.nova_mig("make-room", "3g.20gb", "--yes", "--hold=0", LAB)
        hosts = {call(servers.show, server)["OS-EXT-SRV-ATTR:host"] for server in halves}
        self.assertIn("1 host", self.nova_mig("explain", "--server", halves[0], LAB).out)
        call(lifecycle.migrate, halves[0], *({HOST, OTHER} - hosts))
        self.until_one_is_busy_on_each()
        command = ("make-room", "7g.40gb", "--yes", "--migrate=cold", LAB)
        call(background.start, "nova-mig", *command)
        self.until(lambda: any(call(servers.show, each)["status"] != "ACTIVE" for each in halves))
        call(background.kill)
        self.assertIn("Following the migration", self.nova_mig(*command).err)
        for server in (call(servers.build, "7g")["id"], *halves):
            call(lifecycle.check, server)
