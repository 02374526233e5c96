"""One card of two real compute hosts asks for a reset."""

from tests.cloud import lifecycle
from tests.cloud.test_cloud import OTHER, OTHERS_LOG
from tests.support import depth, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest
from tests.support.scenarios import CLASS_1G, GPU, HOST


@depth.slow_only
class SickCard(CloudTest):
    TIMEOUT = 1200

    def test_every_build_lands_on_the_other_until_it_is_well(self):
        text, card = s.conf(s.MAP_ONCE), s.gpu(s.SEVEN[:4])
        options = "[DEFAULT]\npublish = true\ninterval = 2\nnova_start_wait = 0\n"
        other = {"host": OTHER, "gpus": [card], "nova_conf": text, "nova_mig_conf": options}
        self.start(s.host(text, {}, [card], others=[other], cloud=True), publish=True)
        call = self.lab.call
        self.start_agent()
        call(lifecycle.start_agent_on, OTHER, OTHERS_LOG)
        call(servers.add_flavor, "1g", CLASS_1G)
        call(servers.add_flavor, "7g", s.CLASS_7G)
        self.until(lambda: "Cleared slice-unpinned" in call(OTHERS_LOG.read_text))
        self.until(lambda: call(servers.offered, CLASS_1G) == 8)
        first = call(lifecycle.build, "1g", CLASS_1G, HOST)

        self.control("fault", GPU, "reset-needed")
        self.until(lambda: call(servers.offered, CLASS_1G) == 4)
        built = [call(lifecycle.build, "1g", CLASS_1G) for _ in range(4)]
        hosts = {call(servers.show, server)["OS-EXT-SRV-ATTR:host"] for server in built}
        self.assertEqual({OTHER}, hosts)
        self.assertIn("No valid host", call(servers.build, "1g")["fault"]["message"])
        self.assertIn(
            "gpu-sick", self.report("audit", "--fleet", "--os-cloud=lab", status=3).codes()
        )
        call(lifecycle.check, first)

        self.control("fault", GPU, "none")
        again = call(lifecycle.build, "1g", CLASS_1G)
        self.assertEqual(HOST, call(servers.show, again)["OS-EXT-SRV-ATTR:host"])
        self.assertEqual(set(), self.report("audit", "--fleet", "--os-cloud=lab").codes())
