"""A host of the real cloud goes from mdevs to VFIO, as the manual has it."""

import re

from nova_mig.lab import paths
from nova_mig.lab.stack import control
from tests.cloud import lifecycle
from tests.support import depth, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest
from tests.support.scenarios import CLASS_1G, GPU, TYPE_1G, TYPE_3G

ALIASES = ("--os-cloud=lab", f"--aliases={control.NOVA_CONF}")


def replace_mapping(text):
    before = re.split(r"\[(devices|pci)\]", paths.NOVA_CONF.read_text())[0]
    paths.NOVA_CONF.write_text(before + text)
    aliases = re.findall("^alias = .*\n", text, re.MULTILINE)
    control.NOVA_CONF.write_text(f"{control.NOVA_CONF.read_text()}\n[pci]\n{''.join(aliases)}")


def build(flavor, resource_class, kind):
    servers.until(lambda: servers.offered(resource_class), f"the wait for {resource_class}")
    found = servers.build(flavor)
    assert (found["status"], servers.errors(found["id"])) == ("ACTIVE", []), found
    assert list(servers.vfs_and_types(found).values()) == [kind], found
    return found["id"]


@depth.slow_only
class Move(CloudTest):
    TIMEOUT = 1800

    def take_lines(self, printed):
        """Returns the flavor's name."""
        self.lab.call(replace_mapping, printed["nova_conf"])
        self.nova_mig("config", "check", paths.NOVA_CONF)
        self.control("restart", "nova-api")
        self.control("restart", "nova-compute")
        (command,) = printed["flavors"]
        small = re.sub("--vcpus.*--disk 40", f"--ram 64 --id {command.split()[-1]}", command)
        done = self.lab.run("sh", "-c", f"OS_CLOUD=lab {small}")
        self.assertEqual(0, done.returncode, done.stderr)
        return command.split()[-1]

    def assert_no_host(self, flavor):
        found = self.lab.call(servers.build, flavor)
        self.assertIn("No valid host was found", found["fault"]["message"])
        self.assertEqual([], self.lab.call(servers.delete, found["id"]))

    def test_it_builds_is_drained_is_resliced_and_builds_again(self):
        self.start(s.host(providers={}, cloud=True), restore_hardware=True)
        call = self.lab.call
        self.start_agent()
        self.until(lambda: len(self.state().mdevs) == 4)
        call(servers.add_flavor, "old", CLASS_1G)
        old = call(lifecycle.build, "old", CLASS_1G)
        preview = self.report_of("config", "move", status=3)
        self.assertEqual([old], preview["gpus"][0]["servers"])
        self.nova_mig("drain", "--all", "--reason", "move to VFIO")
        self.assertEqual([], call(servers.delete, old))
        self.nova_mig("config", "move")

        self.stop_agent()
        self.control("reboot", "--driver=vfio")
        self.lab.run("nova-mig", "boot")
        self.control("start", "nova-compute")
        self.start_agent()
        self.assert_no_host("old")
        self.nova_mig(*preview["commands"]["after"][0].split()[1:], status=3)
        small = self.take_lines(self.report_of("config", "generate"))
        first = call(build, small, "CUSTOM_PCI_MIG_1G_5GB", TYPE_1G)
        self.until(lambda: not self.lab.run("nova-mig", "audit").returncode)
        self.assertEqual(6, self.report("explain", small, *ALIASES).json["fits"])
        self.assert_no_host("old")

        self.nova_mig("drain", GPU)
        self.assert_no_host(small)
        self.assertEqual(set(), self.report("audit", "--fleet", *ALIASES).codes("error"))
        self.nova_mig("undrain", GPU)
        second = call(build, small, "CUSTOM_PCI_MIG_1G_5GB", TYPE_1G)

        self.assertIn(first, self.nova_mig("layout", "set", GPU, "3g.20gb:2", status=3).err)
        self.nova_mig("layout", "set", GPU, "3g.20gb:2", "--drain")
        self.assertEqual([], call(servers.delete, first, second))
        self.until(lambda: "device-spec-stale" in self.lab.run("nova-mig", "audit").stdout)
        self.until(lambda: "layout-unfinished" not in self.lab.run("nova-mig", "audit").stdout)
        self.assert_no_host(small)
        half = self.take_lines(self.report_of("config", "generate"))
        for _ in range(2):
            call(build, half, "CUSTOM_PCI_MIG_3G_20GB", TYPE_3G)
        self.assert_no_host(half)
        self.assertEqual(set(), self.report("audit").codes())
        self.assertNotRegex(self.log(), "Could not|Traceback")

    def report_of(self, *words, status=0):
        return self.nova_mig(*words, "--format=json", status=status).json
