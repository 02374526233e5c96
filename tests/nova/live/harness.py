"""Nova's own API, scheduler, conductor and compute manager, on the lab's host and Placement.

It runs inside the lab under any Nova's Python, and nova-mig runs beside it as it is installed.
"""

import nova.tests.functional  # It patches eventlet in, so it comes first.

# isort: split
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import fixtures
import nova.conf
from nova import context
from nova.tests.fixtures import libvirt as fake
from nova.tests.functional import fixtures as functional
from nova.tests.functional.libvirt import base

from tests.nova.live import bridge
from tests.support import scenarios as s

OTHER = "other.test"
NOVA_CONF = Path("/etc/nova/nova.conf")
AGENT_LOG = Path("/run/nova-mig-lab/agent.log")


def use_the_labs_placement(fixture, set_up=functional.PlacementFixture.setUp):
    fixture.use_intercept = False
    set_up(fixture)
    fixture.endpoint = os.environ["NOVA_MIG_LAB_PLACEMENT"]


def libvirt_name(vf):
    return "pci_" + vf.replace(":", "_").replace(".", "_")


class Harness(base.ServersTestBase):
    microversion = "latest"
    ADMIN_API = True
    CAST_AS_CALL = False
    VERSIONS = (None, None)  # Of libvirt and QEMU. None is the oldest that this Nova allows.

    def setUp(self):
        set_up = f"{functional.__name__}.PlacementFixture.setUp"
        self.useFixture(fixtures.MonkeyPatch(set_up, use_the_labs_placement))
        super().setUp()
        disks = "nova.virt.libvirt.LibvirtDriver._get_instance_disk_info"  # A resize reads them.
        self.useFixture(fixtures.MockPatch(disks, return_value=[]))
        self.useFixture(fixtures.MockPatch("os.rename"))
        self.flags(allow_resize_to_same_host=True, ram_allocation_ratio=1.0)
        self.context, self.connections, self.flavors = context.get_admin_context(), {}, {}
        self.lab_conf = NOVA_CONF.read_text()
        # Nova makes its own root provider.
        listed = self.placement.get(f"/resource_providers?name={s.HOST}")
        (root,) = listed.body["resource_providers"]
        self.placement.delete(f"/resource_providers/{root['uuid']}")
        subprocess.check_call(["rm", "-f", "/run/nova-mig-lab/nova/compute_id"])
        self.set_options()

    def _setup_services(self):
        self.flags(api_paste_config=f"{sys.prefix}/etc/nova/api-paste.ini", group="wsgi")
        super()._setup_services()

    def _get_connection(self, *args):
        """A restart keeps the hypervisor."""
        name = args[-1]
        if name not in self.connections:
            self.connections[name] = super()._get_connection(*args[:-3], *self.VERSIONS, name)
            if name == s.HOST:
                self.real = self.useFixture(bridge.Bridge(self.connections[name])).real
        return self.connections[name]

    def _map(self, mapping, classes):
        self.flags(enabled_mdev_types=list(mapping), group="devices")
        nova.conf.devices.register_dynamic_opts(nova.conf.CONF)
        for kind, vfs in mapping.items():
            self.flags(device_addresses=vfs, mdev_class=classes[kind], group=f"mdev_{kind}")

    def start_other_host(self, kind="nvidia-11"):
        """Somewhere to migrate to, with Nova's own fake GPU."""
        mapping = {kind: ["0000:81:00.0"], "nvidia-12": ["0000:81:01.0"]}
        self._map(mapping, {kind: s.CLASS_1G, "nvidia-12": "CUSTOM_UNUSED"})
        names = ["mdev_" + s.mdev_id(100 + number).replace("-", "_") for number in range(4)]
        mdevs = {n: fake.FakeMdevDevice(n, kind, "pci_0000_81_00_0") for n in names}
        cards = fake.HostPCIDevicesInfo(num_pci=0, num_pfs=0, num_vfs=0, num_mdevcap=2)
        for card in cards.devices.values():  # So that it offers just these four.
            card.pci_device = re.sub(r"(?<=<availableInstances>)\d+", "0", card.pci_device)
            card.pci_device = card.pci_device.replace("nvidia-11", kind)
        self.start_compute(OTHER, pci_info=cards, mdev_info=fake.HostMdevDevicesInfo(mdevs))

    def start_nova(self, mapping, refresh=300):
        """Starts or restarts nova-compute on the lab's host, with this nova.conf."""
        if s.HOST in self.computes:
            self.computes.pop(s.HOST).stop()
            del self.compute_rp_uuids[s.HOST]
        cache = f"[compute]\nresource_provider_association_refresh = {refresh}\n"
        NOVA_CONF.write_text(self.lab_conf + s.conf(mapping) + cache)
        subprocess.check_call(["nova-mig-lab", "restart", "nova-compute"])
        self.flags(resource_provider_association_refresh=refresh, group="compute")
        self._map(mapping, s.CLASSES)
        self.start_compute(s.HOST, pci_info=fake.HostPCIDevicesInfo(num_pfs=0, num_vfs=0))
        self.manager = self.computes[s.HOST].manager

    def update(self):
        """Nova's periodic update, without the net that swallows its failures."""
        self.manager.rt.update_available_resource(self.context, s.HOST)

    def update_beside_changes(self):
        """With that net, since one update can list an mdev that the agent then removes."""
        self.manager._update_available_resource_for_node(self.context, s.HOST)

    def expire_cache(self):
        times = self.manager.reportclient._association_refresh_time
        for provider in times:
            times[provider] -= 10_000

    def flavor(self, resource_class=None, trait=None, memory=256):
        key = (resource_class, trait, memory)
        if key not in self.flavors:
            specs = {f"resources1:{resource_class}": "1"} if resource_class else {}
            specs.update({f"trait1:{trait}": "required"} if trait else {})
            self.flavors[key] = self._create_flavor(
                vcpu=1, memory_mb=memory, disk=1, ephemeral=0, extra_spec=specs or None
            )
        return self.flavors[key]

    def until(self, condition):
        give_up = time.monotonic() + 120
        while not condition():
            self.assertLess(time.monotonic(), give_up, self.agent_log())
            time.sleep(0.2)

    def settled(self, server):
        """Its status, once nothing is being done to it."""
        self.until(lambda: not self.show(server)["OS-EXT-STS:task_state"])
        return self.show(server)["status"]

    def show(self, server):
        return self.api.get_server(server)

    def launch(self, *flavor, host=s.HOST):
        body = self._build_server(flavor_id=self.flavor(*flavor), networks="none", host=host)
        return self.api.post_server({"server": body})["id"]

    def outcome(self, server):
        self.until(lambda: self.show(server)["status"] != "BUILD")
        return self.settled(server)

    def boot(self, *flavor, host=s.HOST):
        server = self.launch(*flavor, host=host)
        self.assertEqual("ACTIVE", self.outcome(server), self.show(server).get("fault"))
        self.assert_has_its_gpu(server)
        return server

    def act(self, server, status, **action):
        self.api.post_server_action(server, action)
        self.until(lambda: self.settled(server) in (status, "ERROR"))
        self.assertEqual(status, self.show(server)["status"], self.show(server).get("fault"))

    def confirm(self, server, source):
        self.flags(host=source)  # The driver takes its host from the options, which all share.
        self.act(server, "ACTIVE", confirmResize=None)
        self.until(lambda: "confirmed" in self.migrations(server)[:1])
        self.assert_has_its_gpu(server)

    def migrations(self, server):
        found = self.api.api_get(f"/os-migrations?instance_uuid={server}").body["migrations"]
        return [m["status"] for m in sorted(found, key=lambda m: -m["id"])]

    def delete(self, server):
        self.api.delete_server(server)
        self.until(lambda: server not in [found["id"] for found in self.api.get_servers()])
        self.until(lambda: not self.held(server))

    def assert_ordinary_build(self):
        self.delete(self.boot())

    def providers(self):
        """Each VF's provider."""
        tree = f"/resource_providers?in_tree={self.compute_rp_uuids[s.HOST]}"
        found = self.placement.get(tree, version="1.14").body["resource_providers"]
        names = {f"{s.HOST}_{libvirt_name(vf)}": vf for vf in s.ALL}
        return {names[p["name"]]: p["uuid"] for p in found if p["name"] in names}

    def part(self, vf, name):
        url = f"/resource_providers/{self.providers()[vf]}/{name}"
        return self.placement.get(url, version="1.26").body[name]

    def offers(self):
        """The class that each VF offers, used or not."""
        return {
            vf: name
            for vf in self.providers()
            for name, held in self.part(vf, "inventories").items()
            if held["total"] > held["reserved"]
        }

    def held(self, consumer):
        return self.placement.get(f"/allocations/{consumer}").body["allocations"]

    def vf_of(self, server):
        (vf,) = [vf for vf, uuid in self.providers().items() if uuid in self.held(server)]
        return vf

    def mdevs(self):
        """The type and UUID on each VF."""
        found = [(p.resolve(), p / "mdev_type") for p in Path("/./sys/bus/mdev/devices").iterdir()]
        return {path.parent.name: (kind.resolve().name, path.name) for path, kind in found}

    def assert_has_its_gpu(self, server):
        shown = self.show(server)
        wanted = [key[11:] for key in shown["flavor"]["extra_specs"] if key.startswith("resources")]
        host = shown["OS-EXT-SRV-ATTR:host"]
        named = bridge.mdevs_of(self.connections[host].lookupByUUIDString(server))
        self.assertEqual(len(wanted), len(named))
        if wanted and host == s.HOST:
            kind, uuid = self.mdevs()[self.vf_of(server)]
            self.assertEqual((wanted, named), ([s.CLASSES[kind]], [uuid]))
            self.assertTrue(self.real.lookupByUUIDString(server).isActive())

    def set_options(self, **options):
        lines = [f"{key} = {value}" for key, value in {"interval": 2, **options}.items()]
        Path("/etc/nova-mig/nova-mig.conf").write_text("\n".join(["[DEFAULT]", *lines, ""]))

    def nova_mig(self, *arguments, status=0):
        done = subprocess.run(["nova-mig", *arguments, "--format=json"], capture_output=True)
        self.assertEqual(status, done.returncode, (done.stdout + done.stderr).decode())
        return json.loads(done.stdout)

    def errors(self):
        findings = self.nova_mig("plan")["findings"]
        return {finding["code"] for finding in findings if finding["severity"] == "error"}

    def start_agent(self, *command, **options):
        self.set_options(**options)
        with open(AGENT_LOG, "a") as log:
            agent = subprocess.Popen(command or ["nova-mig-agent"], stderr=log)
        self.addCleanup(agent.wait)
        self.addCleanup(agent.terminate)
        self.until(lambda: "Started" in self.agent_log())

    def agent_log(self):
        return AGENT_LOG.read_text() if AGENT_LOG.exists() else ""
