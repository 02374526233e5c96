"""The four accounts of a host, joined by VF. It decides what is busy and what is ours."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import TYPE_PREFIX, Vgpu
from nova_mig.model.host import Domain, Host
from nova_mig.model.labels import NO_LABELS, Labels
from nova_mig.model.last_seen import SeenLabels
from nova_mig.model.nova import Mapping
from nova_mig.model.pci import DeviceSpec
from nova_mig.model.placement import Provider
from nova_mig.rules.host.join import cards, labelling, pci_classes, pins
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.offers import Offer
from nova_mig.rules.nova import pci

NO_MAPPING = Mapping({}, None, {})


@dataclass(frozen=True)
class VfState:
    address: PciAddress
    card: Card
    available: dict[str, int] | None  # None if sysfs has no such mdev parent.
    type: str | None  # None if nova.conf does not map it.
    resource_class: str
    mdevs: tuple[Vgpu, ...]
    provider: Provider | None
    domains: tuple[Domain, ...]  # Those that name one of its mdevs.
    opened: bool  # The driver says that a guest runs on it.
    excluded: bool
    drained: bool
    passthrough: DeviceSpec | None = None  # The entry by which Nova offers it as a PCI device.
    labels: Labels = NO_LABELS  # The operator's, which its provider has or will be given.
    lost_labels: Labels = NO_LABELS  # Those among them that went with a former provider.
    # The rest is for vendor-specific VFIO, where a VF has no provider of its own.
    former: Provider | None = None  # The one from when it had mdevs.
    possible_owners: tuple[str, ...] = ()  # Those for whom Nova may have claimed its vGPU.

    @property
    def has_mdevs(self) -> bool:
        return self.card.has_mdevs

    @property
    def is_card(self) -> bool:
        """A card without SR-IOV is its own mdev parent, and holds many."""
        return self.address == self.card.address and self.available is not None

    @property
    def allocated(self) -> bool:
        return self.provider is not None and self.provider.allocated

    @property
    def busy(self) -> bool:
        """Safety rule 1."""
        return self.allocated or bool(self.domains or self.possible_owners) or self.opened

    @property
    def active(self) -> Vgpu | None:
        return next((mdev for mdev in self.mdevs if mdev.active), None)

    @property
    def actives(self) -> tuple[Vgpu, ...]:
        return tuple(mdev for mdev in self.mdevs if mdev.active)

    def serves(self, uuids: Collection[str]) -> bool:
        return any(mdev.uuid in uuids for mdev in self.actives)

    @property
    def servers(self) -> tuple[str, ...]:
        named = tuple(domain.uuid for domain in self.domains)
        return named or (self.provider.consumers if self.provider else self.possible_owners)

    @property
    def changeable(self) -> bool:
        """Its mdevs may change, and its provider may be retired."""
        return self.card.state in cards.WORKABLE and not self.excluded

    @property
    def is_offered(self) -> bool:
        """nova.conf gives it a class."""
        return bool(self.type if self.has_mdevs else self.passthrough)

    @property
    def reported_by_nova(self) -> bool:
        """Nova reports it: it exists, is mapped, and supports its type."""
        return self.type in (self.available or ())

    @property
    def can_hold(self) -> int:
        """How many servers could have it as it is now."""
        more = (
            0 if self.active and not self.is_card else (self.available or {}).get(self.type or "")
        )
        return sum(mdev.type == self.type for mdev in self.actives) + (more or 0)

    @property
    def tells_its_type(self) -> bool:
        """Whether its server got the mapped type. Another class shows that it did not."""
        return not self.has_mdevs or bool(self.type and self.right_class)

    @property
    def right_class(self) -> bool:
        return self.provider is not None and self.provider.classes == (self.resource_class,)


class JoinedHost:
    def __init__(self, host: Host, mapping: Mapping, approved_vfs: Collection[str] = ()) -> None:
        self.approved_vfs = approved_vfs
        # Nova's max_instances counts mdevs, which a type under VFIO no longer has.
        typed = {
            host.wanted_types.get(vf.address) for gpu in host.gpus if gpu.vfio for vf in gpu.vfs
        }
        caps = {kind: cap for kind, cap in mapping.caps.items() if kind not in typed}
        self.host, self.mapping = host, replace(mapping, caps=caps)
        self.pci_providers = {p.vf: p for p in host.tree.cards} if host.tree else {}
        self.cards = cards.survey(host, mapping)
        self.domains = host.domains or ()
        self.named = {uuid for domain in self.domains for uuid in domain.mdevs}
        self.vfio_cards = [card for card in self.cards.values() if not card.has_mdevs]
        self._twins: dict[str, list[Vgpu]] = defaultdict(list)
        for mdev in host.mdevs:
            self._twins[mdev.uuid].append(mdev)
        self.local_servers = {domain.uuid for domain in self.domains}
        self._takeable: dict[str, bool] = {}
        self._former_classes: dict[PciAddress, set[str]] = {}
        self.vfs = self._join()
        self.mdev_vfs = {address: vf for address, vf in self.vfs.items() if vf.has_mdevs}
        self._on: dict[PciAddress, list[VfState]] = defaultdict(list)
        for vf in self.vfs.values():
            self._on[vf.card.address].append(vf)
        self.offers = list(self._offers())
        self._offers_on: dict[PciAddress, list[Offer]] = defaultdict(list)
        for offer in self.offers:
            self._offers_on[offer.card.address].append(offer)

    def _offers(self) -> Iterator[Offer]:
        for vf in self.vfs.values():
            if vf.provider:
                yield Offer(vf.provider, vf.card, (vf,), vf.busy, spares_use=vf.is_card)
        for card in self.vfio_cards:
            if provider := self.pci_providers.get(card.address):
                vfs = tuple(self.on(card))
                busy = provider.allocated or any(vf.domains for vf in vfs)
                spares_use = pci.fence_stops_migrations(self.host)
                yield Offer(provider, card, vfs, busy, spares_use=spares_use)
        for vf in self.vfs.values():
            if vf.former:
                yield Offer(vf.former, vf.card, (vf,), vf.former.allocated, left_over=True)

    def _join(self) -> dict[PciAddress, VfState]:
        host, mapping, nova = self.host, self.mapping, self.host.nova
        parents = {vf.address: dict(vf.available) for gpu in host.gpus for vf in gpu.vfs}
        providers = {p.vf: p for p in host.tree.providers} if host.tree else {}
        mdevs = defaultdict(list)
        for mdev in host.mdevs:
            if mdev.vf:
                mdevs[mdev.vf].append(mdev)
        opened = {uuid for gpu in host.gpus if gpu.hardware for uuid in gpu.hardware.open_mdevs}
        users = defaultdict(list)  # The position of each domain that names an mdev or a device.
        for number, domain in enumerate(self.domains):
            for name in (*domain.mdevs, *domain.devices):
                users[name].append(number)
        unmanaged = {*host.excluded, *host.other_parents}
        joined = {}
        typed = {*host.wanted_types, *filter(None, map(PciAddress.parse, self.named))}
        for address in sorted({*parents, *providers, *mdevs, *typed, *cards.listed_vfs(mapping)}):
            key = host.card_of(address)
            card = self.cards.get(key) or Card(key, None, Readiness.UNMAPPED)
            uuids = {mdev.uuid for mdev in mdevs[address]}
            numbers = sorted({number for name in (address, *uuids) for number in users[name]})
            joined[address] = VfState(
                address=address,
                card=card,
                available=parents.get(address),
                type=self._type(address, card),
                resource_class=mapping.class_of(address),
                mdevs=tuple(mdevs[address]),
                provider=providers.get(address),
                domains=tuple(self.domains[number] for number in numbers),
                opened=bool(uuids & opened),
                drained=bool(host.intents and host.intents.drain(key)),
                excluded=card.state is Readiness.FOREIGN
                or address in unmanaged
                or key in unmanaged,
                passthrough=pci.spec_for(nova.config, nova.release, card.gpu, address),
            )
        seen = {item.vf: item for item in host.last_seen.labels}
        for vf in (vf for vf in list(joined.values()) if vf.type and vf.has_mdevs):
            joined[vf.address] = self._labelled(vf, seen.get(vf.address))
        for card in self.vfio_cards:
            vfs = [vf for vf in joined.values() if vf.card is card]
            joined.update((vf.address, vf) for vf in self._without_mdevs(card, vfs))
        return joined

    def _labelled(self, vf: VfState, seen: SeenLabels | None) -> VfState:
        own = labelling.on_provider(self.host, vf.provider, seen)
        labels = own | labelling.in_files(self.host, vf.address, vf.provider)
        is_another = vf.provider is None or (seen is not None and seen.provider != vf.provider.uuid)
        is_known = seen and seen.type == vf.type and self.host.tree
        lost = seen.labels - labels if seen and is_known and is_another else NO_LABELS
        return replace(vf, labels=labels | lost, lost_labels=lost) if labels or lost else vf

    def _without_mdevs(self, card: Card, vfs: list[VfState]) -> Iterator[VfState]:
        possible_owners = self._possible_owners(card, vfs)
        running = sum(vf.address in domain.live_devices for vf in vfs for domain in vf.domains)
        stranger = card.hardware is not None and card.hardware.nameless_guests > running
        # If only Placement shows the card, any of its VFs may be the one on offer.
        unknown = card.address in self.pci_providers and not any(vf.passthrough for vf in vfs)
        bound = pci_classes.bound_types(self, card, vfs)
        for vf in vfs:
            spec = vf.passthrough if vf.available is not None else None
            name = pci.class_of(spec, card.gpu) if spec and card.gpu else ""
            yield replace(
                vf,
                type=(bound or self.host.wanted_types).get(vf.address),
                resource_class=name,
                passthrough=spec,
                provider=None,
                former=vf.provider,
                # An empty VF can only gain a vGPU, which its claimant needs.
                possible_owners=possible_owners if vf.active and (spec or unknown) else (),
                opened=stranger and vf.active is not None,
            )

    def _possible_owners(self, card: Card, vfs: list[VfState]) -> tuple[str, ...]:
        """Only Nova's database says which VF it has claimed, until a domain names it."""
        settled = {domain.uuid for domain in self.domains if not domain.arriving}
        found = set(self.host.tree.consumers if self.host.tree else ()) - settled
        if provider := self.pci_providers.get(card.address):
            users = [d.uuid for vf in vfs for d in vf.domains if d.uuid in provider.consumers]
            found.update(set(provider.consumers) - set(users))
            if not found and sum(held.used for held in provider.inventories) > len(users):
                found.update(provider.consumers)
        return tuple(sorted(found))

    def _type(self, address: PciAddress, card: Card) -> str | None:
        kind = self.mapping.type_of(address)
        if address in self.mapping.listed:
            return kind
        # The type without addresses passes over a card that does not support it.
        if card.state is Readiness.READY and card.hardware and not card.hardware.type(kind):
            return None
        return None if card.state is Readiness.UNMAPPED else kind

    def on(self, card: Card) -> list[VfState]:
        return self._on.get(card.address, [])

    def servers_on(self, card: Card) -> tuple[str, ...]:
        """Those that have some of it, or an allocation there."""
        found = {
            server for vf in self.on(card) if vf.provider or vf.domains for server in vf.servers
        }
        found.update(
            server for offer in self.offers_on(card) for server in offer.provider.consumers
        )
        found.update(
            d.uuid for d in self.domains for vf in d.devices if vf.first_on_bus == card.address
        )
        return tuple(sorted(found))

    def offers_on(self, card: Card) -> list[Offer]:
        return self._offers_on.get(card.address, [])

    def twins(self, uuid: str) -> list[Vgpu]:
        """The mdev and the definitions that have this UUID."""
        return self._twins.get(uuid, [])

    def is_open(self, vf: VfState) -> bool:
        """Whether it is ours to say if the VF gets a slice."""
        free = vf.changeable and not vf.busy and all(map(self.may_take, vf.mdevs))
        return vf.reported_by_nova and free and not vf.is_card

    def card_type(self, card: Card) -> str | None:
        """Without mdevs, the one type that the card's class stands for."""
        vfs = self.on(card)
        offered = [vf for vf in vfs if vf.passthrough]
        for kinds in (
            [vf.type for vf in offered],
            [vf.type for vf in vfs],
            [vf.active.type for vf in offered or vfs if vf.active],
        ):
            if tally := Counter(filter(None, kinds)):
                held = {vf.active.type for vf in vfs if vf.active and vf.domains}
                return max(sorted(tally), key=lambda kind: (tally[kind], kind in held))
        return None

    def former_classes(self, card: Card) -> set[str]:
        """Those by which flavors ask for another type than the card is to have."""
        if card.address not in self._former_classes:
            kind, meanings = self.card_type(card), pci_classes.meanings(self, card).items()
            is_known = kind or card.address in self.host.vgpus_by_card
            self._former_classes[card.address] = {
                n for n, meant in meanings if is_known and meant != kind
            }
        return self._former_classes[card.address]

    def is_time_sliced(self, card: Card) -> bool:
        """It is mapped for that, whether or not it has its VFs yet."""
        if card.hardware is None or card.hardware.mig:
            return False
        kinds = (card.hardware.type(vf.type) for vf in self.on(card))
        return any(kind and kind.profile_id is None for kind in kinds)

    def orphan(self, vf: VfState) -> Provider | None:
        """The VF's provider, if nova.conf does not map it and no server needs it."""
        if vf.former:
            idle = not vf.former.allocated and self.mapping.type_of(vf.address) is None
            return vf.former if idle else None
        return vf.provider if vf.type is None and not vf.busy else None

    @cached_property
    def _all_ready(self) -> bool:
        states = {card.state for card in self.cards.values()}
        return Readiness.READY in states and states.isdisjoint(
            (Readiness.NOT_READY, Readiness.UNREADABLE)
        )

    def is_ours(self, mdev: Vgpu) -> bool:
        """Safety rule 5."""
        vf = self.vfs[mdev.vf] if mdev.vf else None
        if vf and not vf.changeable:
            return False
        if vf and mdev.vfio and vf.card.address in self.host.recorded_vgpus:
            return True
        if vf and mdev.vfio:  # One that is offered and not listed has another keeper.
            return vf.card.state is Readiness.READY and bool(vf.type or not vf.passthrough)
        if vf and not vf.has_mdevs:
            return mdev.type.startswith(TYPE_PREFIX)
        if vf and (vf.card.state is Readiness.READY or vf.provider):
            return True
        if pins.is_pin(self.host.name, mdev):
            return True
        gone = not mdev.active and (vf is None or vf.available is None)
        return gone and mdev.type.startswith(TYPE_PREFIX) and self._all_ready

    def may_take(self, mdev: Vgpu) -> bool:
        """libvirt undefines a UUID on all its VFs at once, so each must be able to lose it."""
        uuid = mdev.uuid
        if uuid not in self._takeable:
            spare = all(map(self._can_spare, self.twins(uuid)))
            self._takeable[uuid] = spare and uuid not in self.named
        return self._takeable[uuid]

    def cannot_start(self, mdev: Vgpu) -> bool:
        """Whether a boot has left this UUID defined, inactive, and named by no domain."""

        def is_doomed(twin: Vgpu) -> bool:
            vf = self.vfs[twin.vf] if twin.vf else None
            unready = vf is not None and vf.card.state is Readiness.NOT_READY and not vf.excluded
            ours = self.is_ours(twin) or (unready and twin.type.startswith(TYPE_PREFIX))
            return ours and not twin.active

        return mdev.uuid not in self.named and all(map(is_doomed, self.twins(mdev.uuid)))

    def _can_spare(self, mdev: Vgpu) -> bool:
        vf = self.vfs[mdev.vf] if mdev.vf else None
        if vf and vf.busy:
            # A spare definition beside the server's own mdev only inflates Nova's count.
            served = vf.serves(self.named)
            if vf.is_card:  # Unless a server that is being built there may be given it.
                served = self.local_servers.issuperset(vf.provider.consumers if vf.provider else ())
            return served and not mdev.active and self.is_ours(mdev)
        return self.is_ours(mdev)
