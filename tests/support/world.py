"""A scenario in memory, on the lab's model of the driver, for tests of the pure rules."""

import functools
import itertools
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace

from nova_mig.conf import options
from nova_mig.lab import scenario as scenarios
from nova_mig.model.address import PciAddress
from nova_mig.model.goals import NO_GOALS
from nova_mig.model.gpu import Vgpu
from nova_mig.model.host import Domain, Host, Unchecked
from nova_mig.model.intents import Intents
from nova_mig.model.last_seen import LastSeen
from nova_mig.model.nova import NovaCompute, ProviderFiles
from nova_mig.model.placement import Inventory, Provider, Retired, Tree
from nova_mig.model.step import Action, SliceOn, WholeCard
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.frameworks import vfio
from nova_mig.systems.nova import nova_conf
from tests.life.arithmetic import Reading
from tests.support import cards
from tests.support.site import WorldSite

NOW = 1_800_000_000.0


@functools.lru_cache(maxsize=64)
def read_config(text):
    with tempfile.NamedTemporaryFile(suffix=".conf") as stream:
        stream.write(text.encode())
        stream.flush()
        return nova_conf.read([("--config-file", stream.name)], {}).config


@functools.lru_cache(maxsize=64)
def read_options(text):
    with tempfile.NamedTemporaryFile("w") as stream:
        print(text, file=stream, flush=True)
        return options.load([stream.name])


@dataclass
class Offer:
    resource_class: str
    total: int
    reserved: int = 0
    consumers: list = field(default_factory=list)
    traits: tuple = ()
    aggregates: tuple = ()
    birth: str = ""  # A provider that Nova makes anew has another UUID.

    @property
    def free(self):
        return max(0, self.total - self.reserved - len(self.consumers))


class World:
    def __init__(self, document):
        self.scenario = scenario = scenarios.from_document(document)
        self.machine = scenarios.build_machine(scenario)
        self.config = read_config(scenario.nova_conf)
        self.now, self.retired, self.excluded = NOW, [], ()
        self.last_seen, self.intents = LastSeen(), Intents()
        self.started_at = self.started_with = None
        self.manager_runs = True
        self.half_made, self.goals, self.starting = set(), NO_GOALS, False
        self.placement_up, self.provider_files, self.uuids = (
            True,
            ProviderFiles(),
            itertools.count(),
        )
        self.definitions = {(str(m.uuid), m.vf): m.type for m in scenario.mdevs if m.defined}
        self.offers = {
            vf: Offer(
                p.resource_class, p.total, p.reserved, [], p.traits, tuple(map(str, p.aggregates))
            )
            for p in scenario.providers
            for vf in p.names("")
        }
        self.whole = {p.card for p in scenario.providers}  # Those of Nova's PCI tracker.
        self.vf_types = read_options(scenario.nova_mig_conf or "").vf_types
        self.claims = [str(server.uuid) for server in scenario.servers]
        self.domains = []
        for server in scenario.servers:
            uuid, names = str(server.uuid), tuple(sorted(map(str, server.mdevs)))
            running = server.state == "running"
            for vf in server.holds:
                self.offers[vf].consumers.append(uuid)
            for name in (*names, *server.devices) if running else ():
                self.machine.vgpus[name].open, self.machine.vgpus[name].vm = True, uuid
            if server.state != "building":
                domain = Domain(uuid, "guest", running, False, names, names * running)
                devices = server.devices
                self.domains.append(
                    replace(domain, devices=devices, live_devices=devices * running)
                )

    def observe(self):
        active = {
            (name, v.parent): v.type.id for name, v in self.machine.vgpus.items() if v.card.mdevs
        }
        mdevs = tuple(
            Vgpu(*key, kind, key in active, key in self.definitions, key in self.definitions)
            for key, kind in sorted({**self.definitions, **active}.items())
        )
        providers = tuple(self._provider(vf, offer) for vf, offer in sorted(self.offers.items()))
        release = self.scenario.nova_release
        tree = Tree(
            "root",
            self.scenario.host,
            tuple(p for p in providers if p.vf not in self.whole),
            tuple(self.retired),
            cards=tuple(p for p in providers if p.vf in self.whole),
            consumers=tuple(self.claims),
        )
        ours = [
            pair
            for pair in zip(self.machine.cards, self.scenario.gpus, strict=True)
            if pair[0].product.vendor_id == "10de"
        ]
        enabled = {group.type for group in self.config.groups}
        host = Host(
            name=self.scenario.host,
            observed_at=self.now,
            nova=NovaCompute(
                ("nova.conf",),
                self.config,
                release,
                None,
                self.started_at,
                self.started_with,
                self.starting,
                provider_files=self.provider_files,
            ),
            gpus=tuple(cards.read(card, enabled, spec.fault) for card, spec in ours),
            other_parents=tuple(
                c.address for c in self.machine.cards if c.product.vendor_id != "10de"
            ),
            mdevs=mdevs,
            domains=tuple(self.domains),
            can_define=True,
            tree=tree if self.placement_up else None,
            excluded=tuple(map(PciAddress, self.excluded)),
            unchecked=() if self.placement_up else (Unchecked("Placement", "down"),),
            last_seen=self.last_seen,
            intents=self.intents,
            vf_types=self.vf_types,
            half_made=tuple(self.half_made),
            manager_runs=self.manager_runs,
        )
        return vfio.as_mdevs(host)

    def _provider(self, vf, offer):
        capacity = offer.total - offer.reserved
        filled = any(vgpu.parent == vf for vgpu in self.machine.vgpus.values())
        is_read = any(card.address == vf for card in self.machine.cards) or (
            filled and not capacity
        )
        total = offer.total if is_read else None  # As the observer reads it.
        held = Inventory(offer.resource_class, capacity, len(offer.consumers), total)
        name = f"{self.scenario.host}_{vf.libvirt_name}"
        consumers = tuple(sorted(set(offer.consumers)))
        amounts = tuple((c, n) for c, n in Counter(offer.consumers).items() if n > 1)
        labels = offer.traits, offer.aggregates
        return Provider(name + offer.birth, name, vf, (held,), consumers, *labels, amounts)

    def judge(self, host, force=False):
        return assess(host, replace(self.goals, force=force))

    def assess(self, force=False):
        return self.judge(self.observe(), force)

    def take(self, step):
        """Does as it is told. Only the driver's own refusals raise."""
        target, action = step.target, step.action
        if isinstance(target, SliceOn | WholeCard):
            self._change_card(step)
        if action in (Action.RESTORE, Action.PIN):
            self.machine.create(target.vf, target.type, target.uuid)
        if action in (Action.RESTORE, Action.PIN, Action.DEFINE) and target.defined:
            self.definitions[target.uuid, target.vf] = target.type
        if action is Action.UNDEFINE:
            self.definitions = {k: v for k, v in self.definitions.items() if k[0] != target.uuid}
        elif action is Action.REMOVE:
            self.machine.remove(self.machine.vgpus[target.uuid])
        elif action is Action.FENCE:
            offer = self.offers[target.vf]
            offer.reserved = max(0, offer.total - (len(offer.consumers) if step.spares_use else 0))
        elif action is Action.LIFT:
            offer = self.offers[target.vf]
            if offer.consumers or offer.total <= step.most:
                offer.reserved = max(0, offer.total - max(step.most, len(offer.consumers)))
        elif action is Action.LABEL:
            offer = self.offers[target.vf]
            offer.traits = tuple(sorted({*offer.traits, *step.added.traits} - step.dropped.traits))
        elif action is Action.RETIRE:
            del self.offers[target.vf]
            self.retired.append(Retired(target.uuid, "retired", target.vf, self.now, False, ()))
        elif action is Action.DELETE:
            self.retired.remove(target)

    def _change_card(self, step):
        card = next(card for card in self.machine.cards if card.address == step.vf)
        self.half_made.update([card.address] if step.rebuilds else [])
        if step.action is Action.ENABLE_MIG:
            card.mig = True
        elif step.action is Action.ENABLE_VFS:
            self.machine.set_vfs(card, True)
        else:
            self._slice(card, step.action, step.target)

    def _slice(self, card, action, target):
        profile = next(p for p in card.product.profiles if p.id == target.place.profile_id)
        there = [i for i in card.instances if (i.profile, i.start) == (profile, target.place.start)]
        if action is Action.CREATE:
            (there or [card.add_instance(profile, target.place.start)])[0].fill()
        else:
            assert not any(vgpu.instance is there[0] for vgpu in card.vgpus), target
            card.destroy_compute(there[0])
            card.destroy_instance(there[0])

    def apply(self, force=False, take=None):
        """By the real executor. Returns the number of plans that it took."""
        outcome = WorldSite(self, take).run(functools.partial(self.judge, force=force))
        assert not outcome.failures, outcome.failures
        assert not outcome.after.steps, (
            f"the plans do not end: {list(map(str, outcome.after.steps))}"
        )
        return outcome.rounds

    @property
    def reading(self):
        return Reading(self.config.groups, self.scenario.nova_release)

    def nova_update(self):
        """By a model that shares nothing with our rules."""
        host, reading = self.observe(), self.reading
        available = {v.address: dict(v.available) for g in host.gpus if not g.vfio for v in g.vfs}
        for vf, total in reading.totals(available, [(m.vf, m.type) for m in host.mdevs]).items():
            old = self.offers.get(vf)
            if total:
                old = old or Offer("", 0, birth=str(next(self.uuids)))
                name, entries = (
                    f"{self.scenario.host}_{vf.libvirt_name}",
                    self.provider_files.entries,
                )
                added = (trait for e in entries if e.identity == name for trait in e.traits)
                self.offers[vf] = replace(
                    old,
                    resource_class=reading.of(vf)[1],
                    total=total,
                    reserved=0,
                    traits=tuple(sorted({*old.traits, *added})),
                )
            elif old and not old.consumers and self.scenario.nova_release >= 29:
                del self.offers[vf]

    def restart_nova(self, text=None):
        """Its PCI tracker writes another class or total, and that ends a fence."""
        self.config = self.config if text is None else read_config(text)
        self.started_at, self.started_with = self.now, self.config
        view = self.assess().view
        for card in view.vfio_cards:
            classes = [vf.resource_class for vf in view.on(card) if vf.passthrough]
            old = self.offers.pop(card.address, Offer("", 0))
            if classes:
                new = Offer(classes[0], len(classes), 0, old.consumers)
                is_same = (old.resource_class, old.total) == (new.resource_class, new.total)
                self.offers[card.address] = old if is_same else new
                self.whole.add(card.address)

    def reboot(self, slices=True):
        """With slices, the host's own units have brought those back."""
        for card in self.machine.cards:
            card.vgpus.clear()
            if not slices:
                self.machine.set_vfs(card, False)
        self.domains = [
            replace(d, running=False, live_mdevs=(), live_devices=()) for d in self.domains
        ]

    def free(self):
        free = Counter()
        for offer in self.offers.values():
            free[offer.resource_class] += offer.free
        return dict(+free)
