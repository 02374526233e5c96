"""A quota of compute units, a hold for a project, and usage, under a real Nova."""

import csv
import io
import shlex
import subprocess
import time
from pathlib import Path

from nova_mig.lab import keystone, paths
from nova_mig.lab.stack import compute
from nova_mig.model.labels import HELD
from nova_mig.model.nova import UNITS_CLASS
from tests.cloud import lifecycle, test_demand
from tests.functional.test_fleet import add_project
from tests.support import depth, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest

LAB = "--os-cloud=lab"
PROVIDER_YAML = Path("/etc/nova/provider_config/units.yaml")


def shell(line):
    subprocess.run(["sh", "-ec", f"export OS_CLOUD=lab; {line}"], check=True, capture_output=True)


def build_as(project, flavor):
    """Returns the server, or Nova's refusal."""
    fields = {"name": flavor, "flavorRef": flavor, "imageRef": servers.image(), "networks": "none"}
    reply = keystone.session(project_name=project).post(
        f"{paths.COMPUTE_URL}/servers",
        json={"server": fields},
        headers={"OpenStack-API-Version": "compute 2.95"},
        raise_exc=False,
    )
    return servers.settled(reply.json()["server"]["id"]) if reply.ok else reply.text


def add_tenants(*names):
    for name in names:
        add_project(name)
        shell(f"openstack role add --project {name} --user admin member")


def restart_nova_compute():
    compute.SERVICE.stop()
    compute.SERVICE.start()
    compute.SERVICE.wait()


@depth.slow_only
class Shares(CloudTest):
    TIMEOUT = 1800

    def born(self, slices, **options):
        document = s.host(s.conf(s.MAP_ONCE), {}, [s.gpu(slices)], cloud=True)
        self.start(document, publish=True, accept_layouts=True, **options)
        self.start_agent()
        return self.lab.call

    def built(self, project, flavor):
        """As a user would, who tries again while there is no host."""
        for _ in range(12):
            found = self.lab.call(build_as, project, flavor)
            self.assertIsInstance(found, dict)
            if found["status"] == "ACTIVE":
                return found["id"]
            time.sleep(10)
            self.lab.call(servers.delete, found["id"])
        raise AssertionError(found)

    def test_seven_units_in_any_mix_while_balance_runs(self):
        call = self.born(s.SEVEN)
        call(PROVIDER_YAML.parent.mkdir)
        call(PROVIDER_YAML.write_text, self.nova_mig("config", "generate", "--provider-yaml").out)
        call(restart_nova_compute)
        for line in self.nova_mig("config", "generate", "--map-once", "--units").out.splitlines():
            name = shlex.split(line)[-1]
            call(shell, f"{line} --id {name} --vcpus 1 --ram 64 --disk 1")
        call(add_tenants, "physics")
        call(Path("/etc/nova-mig/quota.conf").write_text, f"[project physics]\n{UNITS_CLASS} = 7\n")
        self.nova_mig("quota", "sync", LAB)
        self.assertEqual(set(), self.report("audit", "--fleet", LAB).codes("error"))
        call(test_demand.start_the_timer)
        both = [self.built("physics", flavor) for flavor in ("mig-4g-20gb", "mig-3g-20gb")]
        self.assertRegex(
            call(build_as, "physics", "mig-1g-5gb"),
            f"Quota exceeded.*{UNITS_CLASS}|{UNITS_CLASS}.*is over",
        )
        call(servers.delete, *both)
        self.built("physics", "mig-7g-40gb")

    def test_a_projects_hold_lasts_through_a_reboot_and_its_server_outlasts_it(self):
        call = self.born(["7g.40gb@0"], restore_hardware=True)
        call(add_tenants, "physics", "students")
        call(servers.add_flavor, "3g", s.CLASS_3G, 1)  # Without a disk it is for admins alone.
        self.until(
            lambda: "keeps_holds" in self.nova_mig_output("audit", "--fleet", "--format=json")
        )
        hold = ("make-room", "3g", "--project=physics", "--count=2", "--yes", LAB)
        call(shell, self.nova_mig(*hold, status=3).err.rpartition("Run: ")[2])
        own = self.report(*hold).json["holds"][0]
        self.stop_agent()
        self.control("reboot")
        self.nova_mig("boot")
        self.control("start", "nova-compute")
        self.assertEqual("ERROR", call(build_as, "students", "3g")["status"])
        self.start_agent()
        self.assertIn("could not be found", call(build_as, "students", own["flavor"]))
        server = self.built("physics", own["flavor"])
        self.nova_mig("hold", "release", own["id"], LAB)
        self.until(lambda: HELD not in str(self.state().providers))
        call(lifecycle.shelve, server)
        self.built("students", "3g")
        self.assertNotIn(own["flavor"], str(call(servers.api, "GET", "/flavors?is_public=None")))

    def nova_mig_output(self, *words):
        return self.lab.run("nova-mig", *words, LAB).stdout

    def test_usage_follows_a_resize_a_shelve_and_a_deletion(self):
        call = self.born(s.MIXED)
        for name, resource_class in (("1g", s.CLASS_1G), ("2g", s.CLASS_2G), ("3g", s.CLASS_3G)):
            call(servers.add_flavor, name, resource_class)
        real = {s.CLASS_1G: 2, s.CLASS_2G: 1, s.CLASS_3G: 1}
        self.until(lambda: {name: call(servers.offered, name) for name in real} == real)
        began, seconds = {}, {}

        def begin(server, resource_class):
            began[server] = resource_class, time.time()

        def end(server):
            resource_class, since = began.pop(server)
            seconds[server, resource_class] = (
                seconds.get((server, resource_class), 0) + time.time() - since
            )

        sizes = (("1g", s.CLASS_1G), ("1g", s.CLASS_1G), ("2g", s.CLASS_2G))
        resized, shelved, deleted = (call(lifecycle.build, *size) for size in sizes)
        for server, (_, resource_class) in zip((resized, shelved, deleted), sizes, strict=True):
            begin(server, resource_class)
        time.sleep(90)
        call(lifecycle.resize, resized, "3g")
        end(resized), begin(resized, s.CLASS_3G)
        call(servers.act, shelved, "shelve")
        end(shelved)
        call(servers.delete, deleted)
        end(deleted)
        time.sleep(120)
        call(servers.act, shelved, "unshelve")
        begin(shelved, s.CLASS_1G)
        time.sleep(60)
        end(resized), end(shelved)
        rows = csv.DictReader(
            io.StringIO(self.nova_mig("usage", "--by-server", "--format=csv", LAB).out)
        )
        found = {(row["server"], row["class"]): float(row["slice_hours"]) * 3600 for row in rows}
        self.assertEqual(seconds.keys(), found.keys())
        for key, expected in seconds.items():
            self.assertAlmostEqual(expected, found[key], delta=60)
