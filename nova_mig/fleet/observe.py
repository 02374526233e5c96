"""Reads a cloud into one frozen value. A part that fails is unchecked, and the rest goes on."""

import contextlib
import logging
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from nova_mig.errors import BadInput, Unavailable
from nova_mig.model.channel import CardProvider
from nova_mig.model.cloud import Candidates, Cloud, Flavor, Node, Server, StrayAllocation
from nova_mig.model.host import Unchecked
from nova_mig.model.pci import Alias
from nova_mig.model.placement import Provider
from nova_mig.rules.fleet.audit import cards, hosts, specs
from nova_mig.systems.linux.timer import SYSTEM_TIMER, Timer
from nova_mig.systems.openstack.card_providers import of_cards
from nova_mig.systems.openstack.cloud_api import CloudApi
from nova_mig.systems.openstack.compute_api import Compute
from nova_mig.systems.openstack.fleet_placement import FleetPlacement
from nova_mig.systems.openstack.http import NotFound
from nova_mig.systems.openstack.provider_names import retired_aggregate

LOG = logging.getLogger(__name__)
T = TypeVar("T")
_LEAST_SKEW_SECONDS = 60
_GRACE_SECONDS = 2
_FEW_HOSTS = 10  # Up to here, asking for each host's servers beats listing all.


def _with_card_providers(cloud: Cloud, card_providers: Sequence[CardProvider]) -> Cloud:
    by_host = defaultdict(list)
    for provider in sorted(card_providers, key=lambda provider: provider.card):
        by_host[provider.host].append(provider)
    nodes = tuple(
        replace(node, card_providers=tuple(by_host.pop(node.name)))
        if node.name in by_host
        else node
        for node in cloud.nodes
    )
    hostless = tuple(provider for own in by_host.values() for provider in own)
    return replace(cloud, nodes=nodes, hostless_card_providers=hostless)


class FleetObserver:
    def __init__(
        self,
        api: CloudApi,
        progress: Callable[[str], None],
        aliases: Mapping[str, Alias] | None = None,
        timer: Timer = SYSTEM_TIMER,
    ) -> None:
        self.api, self.timer, self._skew = api, timer, 0.0
        self._aliases = None if aliases is None else dict(aliases)
        self.placement = FleetPlacement(api.placement, progress)
        self.compute = Compute(api, progress)
        self._progress = progress
        self._unchecked: list[Unchecked] = []

    def attempt(self, subject: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except Unavailable as error:
            self._unchecked.append(Unchecked(subject, str(error)))
        except (AttributeError, KeyError, TypeError):
            self._unchecked.append(Unchecked(subject, "the answer has another form than usual."))
        return None

    @property
    def unchecked(self) -> tuple[Unchecked, ...]:
        return tuple(self._unchecked)

    def now(self) -> float:
        """By Placement's clock, since wishes expire and reports age by the cloud's."""
        return self.timer.now() + self._skew

    def _compare_clocks(self) -> None:
        theirs = self.api.placement.clock
        if theirs is not None and abs(theirs - self.now()) > _LEAST_SKEW_SECONDS:
            self._skew = theirs - self.timer.now()
            LOG.warning(
                "nova-mig: this machine's clock is %.0f minutes %s Placement's, which counts. "
                "Set the one that is wrong.",
                abs(self._skew) / 60,
                "behind" if self._skew > 0 else "ahead of",
            )

    def trees(
        self, names: Sequence[str] = (), aggregates: Sequence[str] = (), *, lone_roots: bool = False
    ) -> Cloud:
        self._progress("Reading Placement.")
        now = self.timer.now()
        cloud = self.attempt("Placement", lambda: self._trees(now, names, aggregates, lone_roots))
        cloud = replace(cloud or Cloud(now, whole=False), unchecked=self.unchecked)
        self._compare_clocks()
        return self._with_aliases(replace(cloud, observed_at=now + self._skew))

    def _with_aliases(self, cloud: Cloud) -> Cloud:
        if self._aliases is None:
            return cloud
        aliased = frozenset(a.resource_class for a in self._aliases.values() if a.resource_class)
        nodes = tuple(replace(node, aliased=aliased) for node in cloud.nodes)
        return replace(cloud, nodes=nodes, aliases=self._aliases)

    def all_trees(self, *, lone_roots: bool = False) -> Cloud:
        """For a command that can do nothing without them."""
        earlier = len(self._unchecked)
        cloud = self.trees(lone_roots=lone_roots)
        for entry in cloud.unchecked[earlier:]:
            raise Unavailable(f"could not check {entry.subject}: {entry.reason}")
        return cloud

    def again(self, nodes: Sequence[Node]) -> Cloud:
        """Those hosts as they are now. Their offers are read before their reports."""
        now, reader = self.now(), self.placement.card_providers
        trees = self.placement.some((node.uuid for node in nodes), is_quiet=True)
        fresh = Cloud(now, False, tuple(trees))
        found = []
        for provider in (provider for node in nodes for provider in node.card_providers):
            with contextlib.suppress(NotFound):
                found.append(reader.again(provider))
        return self._with_aliases(_with_card_providers(fresh, found))

    def _trees(
        self, now: float, names: Sequence[str], aggregates: Sequence[str], lone_roots: bool
    ) -> Cloud:
        if not (names or aggregates):
            nodes, listed, card_providers = self.placement.everything(lone_roots=lone_roots)
            if not nodes:
                raise Unavailable("it has no provider at all. Check the region.")
            return _with_card_providers(
                Cloud(now, True, tuple(nodes), tuple(self.placement.retired(listed))),
                card_providers,
            )
        nodes = self.placement.some(sorted(set(self.roots(names, aggregates))))
        markers = [retired_aggregate(node.name) for node in nodes]
        listed = [
            provider
            for start in range(0, len(markers), 50)
            for provider in self.placement.providers(
                member_of=f"in:{','.join(markers[start : start + 50])}"
            )
            if not provider.parent_provider_uuid
        ]
        own, reader = of_cards(listed), self.placement.card_providers
        card_providers = list(reader.from_summaries(own, reader.in_bulk() if own else {}))
        return _with_card_providers(
            Cloud(now, False, tuple(nodes), tuple(self.placement.retired(listed))), card_providers
        )

    def roots(self, names: Sequence[str], aggregates: Sequence[str]) -> Iterator[str]:
        for name in names:
            # Placement takes an empty name for no filter.
            if not (name and (found := self.placement.providers(name=name))):
                raise BadInput(f"Placement has no host {name}. Use its hypervisor's full name.")
            yield found[0].root_provider_uuid
        for name in aggregates:
            if not (found := self.placement.providers(member_of=self._aggregate(name))):
                raise BadInput(f"the aggregate {name} has no provider in Placement. Check it.")
            yield from (provider.root_provider_uuid for provider in found)

    def _aggregate(self, name: str) -> str:
        try:
            return str(uuid.UUID(name))
        except ValueError:
            known = {found.name: found.uuid for found in self.compute.aggregates()}
        if name not in known:
            raise BadInput(f"Nova has no aggregate {name}. It has: {', '.join(known) or 'none'}.")
        return known[name]

    def with_hosts(self, cloud: Cloud) -> Cloud:
        """Adds what Nova says of them: whether they are up, their zones and their aggregates."""
        hypervisors = self.attempt("compute nodes", self.compute.hypervisors)
        if hypervisors is None:
            return cloud
        aggregates = self.attempt("aggregates", self.compute.aggregates)
        return replace(cloud, hypervisors=hypervisors, aggregates=aggregates)

    def hosts_with_room(self, ways: Sequence[Mapping[str, int]]) -> frozenset[str] | None:
        """The roots that would give CPU and RAM in any of those ways. A disk may be shared."""
        found = [
            self.placement.able_to_give({name: n for name, n in way.items() if name != "DISK_GB"})
            for way in ways
        ]
        return None if None in found else frozenset().union(*filter(None, found))

    def candidates(self, flavor: Flavor) -> Candidates:
        first, *more = (
            self.placement.candidates(specs.query(flavor, self._aliases, root))
            for root in specs.ways_on_the_root(flavor)
        )
        for other in more:
            first = Candidates(
                first.roots | other.roots, first.complete and other.complete, first.refusal
            )
        return first

    def with_totals(self, cloud: Cloud) -> Cloud:
        """A fence hides the size of a provider that stands for a whole card."""

        def sized(providers: tuple[Provider, ...]) -> tuple[Provider, ...]:
            return tuple(
                self.placement.with_totals(p) if p.vf == p.vf.first_on_bus and not p.free else p
                for p in providers
            )

        nodes = (replace(node, vfs=sized(node.vfs), pci=sized(node.pci)) for node in cloud.nodes)
        return replace(cloud, nodes=tuple(nodes))

    def complete(self, cloud: Cloud) -> Cloud:
        """Adds what Nova says."""
        if not cloud.nodes:
            return cloud
        self._progress("Reading Nova.")
        cloud = replace(
            cloud,
            hypervisors=self.attempt("compute nodes", self.compute.hypervisors),
            servers=self.attempt("servers", lambda: self._servers(cloud)),
        )
        if cloud.whole:
            cloud = replace(
                cloud,
                flavors=self.attempt("flavors", self.compute.flavors),
                classes=self.attempt("classes", self.placement.classes),
                traits=self.attempt("traits", self.placement.custom_traits),
            )
        if cloud.servers is not None and cloud.hypervisors is not None:
            known = cloud
            cloud = self.attempt("allocations", lambda: self._allocations(known)) or cloud
        return replace(cloud, unchecked=self.unchecked)

    def _servers(self, cloud: Cloud) -> tuple[Server, ...]:
        if cloud.whole or len(cloud.nodes) > _FEW_HOSTS:
            return self.compute.servers()
        found = {s.uuid: s for node in cloud.nodes for s in self.compute.servers(node.name)}
        return tuple(found.values())  # Nova takes the name for a pattern, which others may match.

    def _allocations(self, cloud: Cloud) -> Cloud:
        """Allocations cost a request for each provider, so only a host that is off gets them."""
        known, on = specs.vf_classes(cloud), defaultdict(list)
        for server in cloud.servers or ():
            on[server.node].append(server)
        strays: list[StrayAllocation] = []
        without_slices: list[Server] = []
        for node in cloud.nodes:
            servers = on[node.name]
            concerned = any(cards.of(node)) or any(specs.slices(s.flavor, known) for s in servers)
            if concerned and not hosts.adds_up(node, servers, known):
                self._progress(f"Reading the allocations on {node.name}.")
                held = self._look_closer(cloud, node, {s.uuid for s in servers}, strays)
                on_cards = {n for c in cards.of(node) if c.pci for n in c.providers[0].classes}
                for server in (server for server in servers if server.settled):
                    devices = specs.devices(server.flavor, cloud.aliases).elements()
                    due = specs.slices(server.flavor, known)
                    due.update(name for name in devices if name in on_cards)
                    if not due <= held[server.uuid] and self._still_lacks(server, due):
                        without_slices.append(server)
        if strays:  # Nova ends a server or a migration a moment before it frees the allocation.
            time.sleep(_GRACE_SECONDS)
        return replace(
            cloud, strays=tuple(filter(self._stays, strays)), without_slices=tuple(without_slices)
        )

    def _look_closer(
        self, cloud: Cloud, node: Node, here: set[str], strays: list[StrayAllocation]
    ) -> defaultdict[str, Counter[str]]:
        """Returns what each consumer holds. The cloud moves, so each suspect is read again."""
        held: defaultdict[str, Counter[str]] = defaultdict(Counter)
        hypervisor = (cloud.hypervisors or {}).get(node.uuid)
        for provider in (p for card in cards.of(node) for p in card.providers if p.allocated):
            for consumer, amounts in self.placement.allocations(provider.uuid).items():
                held[consumer].update(amounts)
                if consumer in here:
                    continue
                server = self.compute.server(consumer)
                if server and (server.moving or server.node == node.name):
                    continue
                source = hypervisor.service_host if hypervisor else node.name
                if not server and consumer in self.compute.migrating_from(source):
                    continue
                strays.append(StrayAllocation(consumer, node.name, provider, server))
        return held

    def _stays(self, stray: StrayAllocation) -> bool:
        held = stray.provider.uuid in self.placement.held_by(stray.consumer)
        return held and self.compute.server(stray.consumer) == stray.server

    def _still_lacks(self, server: Server, due: Counter[str]) -> bool:
        held = sum(map(Counter, self.placement.held_by(server.uuid).values()), Counter[str]())
        return not due <= held and self.compute.server(server.uuid) == server
