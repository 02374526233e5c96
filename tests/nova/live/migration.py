"""make-room --migrate live, through Nova's API, conductor, compute managers and driver."""

from tests.nova.live.harness import OTHER
from tests.nova.live.served import Served

# isort: split
import subprocess
import tempfile

import fixtures
from nova.tests.fixtures.libvirt import VIR_DOMAIN_JOB_UNBOUNDED

from tests.support import scenarios as s
from tests.support.scenarios import CLASS_1G, CLASS_7G

# The lab's own QEMU is too old. So the agent is told of the one that Nova's fake hypervisor has.
AGENT = """
from nova_mig.cmd import agent
from nova_mig.systems.libvirt.libvirtd import Libvirt
Libvirt.qemu_version = lambda self: 8_002_002
agent.main([])
"""


class Migration(Served):
    VERSIONS = (10_000_000, 8_002_002)

    def migrate(self, domain, destination, params, flags):
        """What the two libvirt daemons would do."""
        if self.fails:
            return domain.fail_job()
        self.connections[OTHER].createXML(params["destination_xml"], 0)
        self.real.lookupByUUIDString(domain.UUIDString()).destroy()
        return domain.complete_job()

    def make_room(self, status):
        command = ["nova-mig", "make-room", "7g.40gb", "--yes", "--migrate=live", "--os-cloud=lab"]
        with tempfile.TemporaryFile("w+") as output:
            running = subprocess.Popen(command, stdout=output, stderr=output)
            self.until(lambda: self.update_beside_changes() or running.poll() is not None)
            output.seek(0)
            said = output.read()
        self.assertEqual(status, running.returncode, said + self.agent_log())
        return said

    def layout(self):
        return self.nova_mig("layout", "show")["gpus"][0]["layout"]

    def test_a_failed_one_leaves_all_as_it_was_and_the_next_frees_the_card(self):
        stub = lambda *arguments, **named: self.migrate(*arguments, **named)  # noqa: E731
        self.useFixture(
            fixtures.MonkeyPatch("nova.tests.fixtures.libvirt.Domain.migrateToURI3", stub)
        )
        self.start_other_host(s.TYPE_1G)
        self.start_nova(s.MAP_ONCE)
        self.serve_the_api()
        self.nova_mig("apply")
        self.update()
        server, before = self.boot(CLASS_1G), self.layout()
        self.start_agent("python", "-c", AGENT, publish=True, accept_layouts=True, settle_time=0.5)
        dry_run = ["nova-mig", "make-room", "7g.40gb", "--migrate=live", "--os-cloud=lab"]
        self.until(lambda: subprocess.run(dry_run, capture_output=True).returncode == 0)

        self.fails = True
        self.assertIn("ended as", self.make_room(status=1))
        self.until(lambda: self.update_beside_changes() or self.layout() == before)
        self.assertEqual(s.HOST, self.show(server)["OS-EXT-SRV-ATTR:host"])
        self.assert_has_its_gpu(server)

        self.fails = False
        # The fake domain would go on telling of the failed job.
        self.connections[s.HOST].lookupByUUIDString(server)._job_type = VIR_DOMAIN_JOB_UNBOUNDED
        self.until(lambda: subprocess.run(dry_run, capture_output=True).returncode == 0)
        self.assertIn(f"Moved {server}", self.make_room(status=0))
        self.assertEqual("completed", self.migrations(server)[0])
        self.assertEqual(OTHER, self.show(server)["OS-EXT-SRV-ATTR:host"])
        self.assert_has_its_gpu(server)
        self.boot(CLASS_7G)
