"""A cloud in memory: several hosts with their real agents, under one Nova and one Placement."""

import contextlib
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from nova_mig.model.address import PciAddress
from tests.life import births
from tests.life.fleet.api import Api
from tests.life.fleet.compute import FAST, VFIO_CLASS, Compute, Node
from tests.life.fleet.placement import Placement
from tests.life.host import Birth, Clock, Host, NovaConf, OurConf
from tests.life.nova import Nova
from tests.life.runs import Runs
from tests.support import scenarios as s

_OPTIONS = {"publish": True, "accept_layouts": True, "nova_start_wait": 0, "agent_build_wait": 0}
_UNWATCHED = SimpleNamespace(watching=lambda *write: contextlib.nullcontext())
_BEAT_SECONDS = 240
_ALIASES = f"""[pci]
alias = {{"name": "vgpu", "resource_class": "{VFIO_CLASS}", "live_migratable": "yes"}}
alias = {{"name": "nvme", "vendor_id": "8086", "product_id": "0a54"}}
"""


@dataclass(frozen=True)
class HostBirth:
    cards: tuple  # Each is a mapped-once A100's slices, or vfio, t4 or time-sliced.
    zone: str = "nova"
    cell: int = 1
    cpus: int = 16
    is_fast: bool = False
    release: int = 34
    driver: str = "580.126.09"
    accepts_drains: bool = True
    is_reported: bool = True  # Nova's report_in_placement.


def _birth(spec):
    nova, ours, gpus, rng = (
        NovaConf(tags={"live_migratable": "yes"}, reported=spec.is_reported),
        OurConf({**_OPTIONS, "accept_drains": spec.accepts_drains}),
        [],
        random.Random(0),
    )
    for card, address in zip(spec.cards, map(PciAddress, (s.GPU, s.GPU2)), strict=False):
        if card == "vfio":
            vfs = births.vfs_of(address, 2)
            nova.passed.update(dict.fromkeys(vfs, VFIO_CLASS))
            ours.vf_types.setdefault(s.TYPE_3G, []).extend(vfs)
            gpus.append(s.gpu(births.LAYOUTS[3], str(address), mdevs=False))
        elif isinstance(card, str):
            gpus.append(births.SHARED[card](rng, address, nova, ours))
        else:
            gpus.append({**births.mapped_once(rng, address, nova, ours), "slices": list(card)})
    return Birth(spec.release, gpus, nova, ours)


class MemoryCloud:
    def __init__(self, specs, seed=0):
        self._folder = tempfile.TemporaryDirectory()
        self.folder, self.clock, self.placement = Path(self._folder.name), Clock(), Placement()
        self.nodes, self.agents, self._seen = [], {}, {}
        for number, spec in enumerate(specs, 1):
            host = Host(_birth(spec), f"gpu{number}.test", self.placement, self.clock)
            host.root.set_inventories(
                {"VCPU": {"total": spec.cpus}, "MEMORY_MB": {"total": 1 << 20}}
            )
            host.root.traits.update([FAST] * spec.is_fast)
            host.driver, host.versions = spec.driver, (10_000_000, 8_002_002)
            node = Node(host, Nova(host), spec.zone, spec.cell)
            (self.folder / host.name).mkdir()
            self.nodes.append(node)
            self.agents[node] = Runs(host, node.nova, _UNWATCHED, self.folder / host.name)
            self.agents[node].command("apply")
            node.nova.start()
        self.compute = Compute(self.nodes, self.placement, self.clock, random.Random(seed))
        self.api, self.aliases = Api(self.compute), self.folder / "nova-api.conf"
        self.aliases.write_text(_ALIASES)
        self.placement.usages = self.compute.used
        self.silent = set()  # The hosts whose agents do not run.
        self.rest()

    def close(self):
        self._folder.cleanup()

    def reboot(self, node):
        """The host's own units bring back no VF and no slice."""
        node.nova.stop()
        self.agents[node].power_off()
        node.host.machine.reset()
        self.on_host(node, "boot")
        node.nova.start()

    def reports(self, node=None):
        prefix = f"nova-mig-card:{node.name}_" if node else "nova-mig-card:"
        return [p for p in self.placement.providers.values() if p.name.startswith(prefix)]

    def _facts(self, node):
        tree = [p for p in self.placement.providers.values() if p.root == node.host.root.uuid]
        providers = [
            (p.uuid, p.generation, len(p.allocations)) for p in (*tree, *self.reports(node))
        ]
        servers = [(s.number, s.vgpu, s.running) for s in node.host.servers.values()]
        sick = [card.is_sick for card in node.host.machine.cards]
        return providers, servers, sick, self.clock.now // _BEAT_SECONDS

    def agent_pass(self, node):
        """False if nothing has changed since one that did nothing, which is then left out."""
        facts = self._facts(node)
        if node in self.silent or self._seen.get(node) == facts:
            return False
        self.agents[node].agent_pass()
        self._seen[node] = None if self.agents[node].writes else facts
        return True

    def pass_time(self, seconds=10):
        """Everything takes one turn. False if all was at rest."""
        self.clock.now += seconds
        before = [m.status for m in self.compute.migrations]
        self.compute.tick()
        acted = [self.agent_pass(node) for node in self.nodes]
        for node, has_acted in zip(self.nodes, acted, strict=True):
            if has_acted or node in self.silent:
                self._update(node)
        return any(acted) or before != [m.status for m in self.compute.migrations]

    def _update(self, node):
        """That undoes the fences of mdevs, and the agent soon sets them again."""
        tree = [p for p in self.placement.providers.values() if p.root == node.host.root.uuid]
        fenced = [p for p in tree if any(held["reserved"] for held in p.inventories.values())]
        node.nova.update()
        if any(provider.free and provider.uuid in self.placement.providers for provider in fenced):
            self.agent_pass(node)
            self.agent_pass(node)

    def on_host(self, node, *words):
        self._seen.pop(node, None)
        return self.agents[node].command(*words)

    def rest(self):
        for _ in range(30):
            if not self.pass_time(1):
                return
        raise AssertionError("the cloud never comes to rest")
