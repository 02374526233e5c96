"""Real builds, by an unmodified Nova with all of its services."""

import contextlib
from pathlib import Path

import libvirt

from nova_mig.lab import paths
from tests.cloud import lifecycle
from tests.support import depth, inside, servers
from tests.support import scenarios as s
from tests.support.agent import CloudTest
from tests.support.scenarios import ALL, CLASS_1G, CLASS_2G, CLASS_3G, CLASS_4G, GPU, HOST, TYPE_1G

ROOT = Path(__file__).parents[2]
OTHER = "gpu2.test"
OTHERS_LOG = paths.ROOT / "other-agent.log"
RESTARTS = 20


def active(flavor):
    (found,) = servers.api("GET", f"/servers?flavor={flavor}&status=ACTIVE")["servers"]
    return found["id"]


class Demo(CloudTest):
    TIMEOUT = 1200

    def test_the_bug_and_its_repair_as_the_readme_shows_them(self):
        self.start(ROOT / "examples/cloud.yaml")
        done = self.lab.run(str(ROOT / "tools/demo"), "cloud", timeout=600)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        readme = (ROOT / "README.rst").read_text()
        shown = (
            readme.partition("tools/demo cloud``")[2].partition("::\n\n")[2].partition("\n\n")[0]
        )
        lines = [line[4:] for line in shown.splitlines() if line.strip() != "..."]
        self.assertGreater(len(lines), 5)
        real = iter(done.stdout.splitlines())
        self.assertEqual([], [line for line in lines if line not in real], done.stdout)

        flavors = self.lab.call(servers.api, "GET", "/flavors")["flavors"]
        server = self.lab.call(active, next(f["id"] for f in flavors if f["name"] == "mig-3g"))
        self.start_agent()
        for operation in {lifecycle.suspend, *depth.sample(lifecycle.ON_ONE_HOST, 1)}:
            self.lab.call(operation, server)
        self.stop_agent()


@depth.slow_only
class Reboot(CloudTest):
    TIMEOUT = 1200

    def test_a_full_card_of_mixed_slices_comes_back_with_no_option_set(self):
        text = s.conf(s.MAP_ONCE) + "[DEFAULT]\nresume_guests_state_on_host_boot = true\n"
        self.start(s.host(text, {}, cloud=True))
        call, sizes = self.lab.call, {"1g": CLASS_1G, "2g": CLASS_2G, "3g": CLASS_3G}
        call(inside.OPTIONS.write_text, "")
        self.start_agent()
        for name, resource_class in sizes.items():
            call(servers.add_flavor, name, resource_class)
        self.until(lambda: len(self.state().mdevs) == 4)
        built = [call(lifecycle.build, name, sizes[name]) for name in ("1g", "1g", "2g", "3g")]
        mdevs = self.state().mdevs
        self.stop_agent()
        self.control("reboot")
        self.nova_mig("boot")
        self.control("start", "nova-compute")
        for server in built:
            self.until(lambda server=server: call(is_running, server))
            call(lifecycle.check, server)
        self.assertEqual(mdevs, self.state().mdevs)


def is_running(server):
    with contextlib.closing(libvirt.open("qemu:///system")) as connection:
        return connection.lookupByUUIDString(server).isActive()


@depth.slow_only
class Lifecycle(CloudTest):
    TIMEOUT = 3600

    def test_no_operation_fails_beside_the_agent(self):
        text = s.conf(s.MAP_ONCE) + "[DEFAULT]\nresume_guests_state_on_host_boot = true\n"
        other = {"host": OTHER, "gpus": [s.gpu(["3g.20gb@0"])], "nova_conf": text}
        self.start(s.host(text, {}, others=[other], cloud=True))
        self.lab.call(inside.OPTIONS.write_text, "[DEFAULT]\nrestore_hardware = true\n")
        call = self.lab.call
        self.start_agent()
        call(lifecycle.start_agent_on, OTHER, OTHERS_LOG)
        for name, resource_class in (
            ("1g", CLASS_1G),
            ("2g", CLASS_2G),
            ("3g", CLASS_3G),
            ("4g", CLASS_4G),
        ):
            call(servers.add_flavor, name, resource_class)
        self.until(lambda: len(self.state().mdevs) == 4)
        self.until(lambda: call(servers.offered, CLASS_3G) == 2)

        half = call(lifecycle.build, "3g", CLASS_3G, HOST)
        for operation in lifecycle.ON_ONE_HOST:
            call(operation, half)
        self.assertEqual(OTHER, call(lifecycle.migrate, half, OTHER))
        self.assertEqual(HOST, call(lifecycle.migrate, half, HOST))
        small = call(lifecycle.build, "1g", CLASS_1G)
        self.assertEqual(HOST, call(lifecycle.resize, small, "2g"))
        self.assertEqual([], call(servers.delete, small))

        self.nova_mig("layout", "set", GPU, "4g.20gb", "3g.20gb")
        large = call(lifecycle.build, "4g", CLASS_4G)
        self.assertEqual([], call(servers.delete, large))
        self.nova_mig("layout", "set", GPU, "1g.5gb:2", "2g.10gb", "3g.20gb")
        small = call(lifecycle.build, "2g", CLASS_2G)

        # This leaves a 1g slice free, on which a stale mdev can be made at each restart.
        call(inside.edit_nova_conf, ",".join(ALL[:7]), ALL[0])
        self.control("restart", "nova-compute")
        self.until(lambda: len(self.state().mdevs) == 3)
        for number in range(RESTARTS):
            call(lifecycle.restart_nova_compute, number, ALL[15], TYPE_1G)
            call(lifecycle.check, half)
        self.until(lambda: not self.state().on(ALL[15]))

        self.stop_agent()
        log = self.log()
        self.control("reboot")
        self.nova_mig("boot")
        self.control("start", "nova-compute")
        self.start_agent()
        for server in (half, small):
            call(lifecycle.check, server)
        call(lifecycle.build, "1g", CLASS_1G)
        for text in (log, self.log(), call(OTHERS_LOG.read_text)):
            self.assertNotRegex(text, "Could not|Traceback")
        self.assertEqual(set(), self.report("audit").codes("error"))
        self.assertEqual(0, call(servers.on, OTHER, "nova-mig", "audit").returncode)
