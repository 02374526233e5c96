"""One card as a plan would leave it, step by step. The safety check reads this."""

from collections import Counter
from dataclasses import replace

from nova_mig.model.address import PciAddress
from nova_mig.model.gpu import Slice, Vgpu, VgpuType
from nova_mig.model.placement import Provider
from nova_mig.model.step import Action, SliceOn, Step
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join import pools
from nova_mig.rules.host.join.cards import Card, Readiness
from nova_mig.rules.host.join.host_state import HostState
from nova_mig.rules.host.join.offers import Offer
from nova_mig.rules.host.join.state import VfState


class Ledger:
    def __init__(self, state: HostState, card: Card) -> None:
        self.state, self.card, self.hardware = state, card, card.hardware
        self.vfs, self.offers = state.view.on(card), state.view.offers_on(card)
        self.active = {vf.address: list(vf.actives) for vf in self.vfs}
        self.defined = {(m.uuid, m.vf) for vf in self.vfs for m in vf.mdevs if m.defined}
        self.capacity = {offer.provider.uuid: offer.provider.capacity for offer in self.offers}
        self.fenced = {offer.provider.uuid for offer in self.offers if offer.is_fenced}
        self.made: set[PciAddress | None] = set()  # The VFs on which the plan has made a vGPU.
        own = state.allotted.pools_on(card)
        self._doubtful = {m.uuid for pool in own.values() if pool.renew for m in pool.idle}
        # Slices that the driver does not give out, though no vGPU is known to have them.
        self._unseen = Counter({key: pool.seats - pool.supply for key, pool in own.items()})
        self._spread = {profile for (_, profile, _), pool in own.items() if pool.is_spread}
        self._awaited = self._awaited_by_servers()
        self.sheltered = [lost.type for lost in state.allotted.missing if lost.refuge is card]
        actives = (vgpu for vf in self.vfs for vgpu in vf.actives)
        self._in_use = card.hardware.sizes_in_use(actives) if card.hardware else Counter()

    def _awaited_by_servers(self) -> dict[str, tuple[VfState, str]]:
        """The vGPUs that servers lack: by UUID where a domain names one, and else by VF."""
        allotted = self.state.allotted
        found = {
            lost.uuid: (lost.vf, lost.type)
            for lost in allotted.missing
            if lost.vf and lost.vf.card is self.card and lost.type and not lost.obstacle
        }
        named = {vf.address for vf, _ in found.values()}
        # Of two claims that cannot share a card, either may win, so the allotment decides.
        for vf in sorted(self.vfs, key=lambda vf: vf.address not in allotted.granted):
            claimed = vf.allocated and vf.reported_by_nova and not (vf.active or vf.is_card)
            if (
                claimed
                and vf.type
                and vf.address not in named
                and vf.address not in allotted.capped
            ):
                found[vf.address] = vf, vf.type
        return found

    def take(self, step: Step) -> None:
        target = step.target
        if isinstance(target, Vgpu) and target.vf:
            self._change_vgpu(step.action, target, self.active[target.vf])
        elif isinstance(target, SliceOn):
            self._change_slice(step.action, target)
        elif isinstance(target, Provider) and step.action is Action.LIFT:
            self.capacity[target.uuid] = max(target.used, min(target.total or step.most, step.most))
            self.fenced.discard(target.uuid)
        elif isinstance(target, Provider) and step.action in (Action.FENCE, Action.RETIRE):
            self.capacity[target.uuid] = target.used if step.spares_use else 0
            self.fenced.add(target.uuid)

    def _change_vgpu(self, action: Action, vgpu: Vgpu, active: list[Vgpu]) -> None:
        if action is Action.REMOVE:
            active[:] = [other for other in active if other.uuid != vgpu.uuid]
            self._doubtful.discard(vgpu.uuid)
        elif action in (Action.PIN, Action.RESTORE):
            active.append(vgpu)
            self.made.add(vgpu.vf)
            self._awaited.pop(vgpu.uuid, None)
            self._awaited.pop(vgpu.vf or "", None)
        if action in (Action.PIN, Action.RESTORE, Action.DEFINE) and vgpu.defined:
            self.defined.add((vgpu.uuid, vgpu.vf))

    def undefine(self, uuid: str) -> None:
        """libvirt does that on all VFs at once, of whichever card."""
        self.defined = {key for key in self.defined if key[0] != uuid}

    def _change_slice(self, action: Action, target: SliceOn) -> None:
        assert self.hardware
        place = target.place
        slices = [piece for piece in self.hardware.slices if piece.place != place]
        if action is Action.CREATE:
            slices.append(
                Slice(
                    -1, place.profile_id, place.profile, place.start, place.size, True, None, None
                )
            )
        if len(slices) != len(self.hardware.slices):
            self._unseen.clear()
        units = max(self.hardware.memory_units, place.start + place.size)
        self.hardware = replace(self.hardware, slices=tuple(slices), memory_units=units)

    def type(self, name: str | None) -> VgpuType | None:
        return self.hardware.type(name) if self.hardware else None

    def held(self) -> list[VgpuType]:
        """The types of the vGPUs that exist."""
        kinds = (self.type(vgpu.type) for vgpus in self.active.values() for vgpu in vgpus)
        return list(filter(None, kinds))

    def promised(self) -> list[VgpuType]:
        """Those too that servers still lack, as far as there is room."""
        kinds = self.held()
        for name in (*(name for _, name in self._awaited.values()), *self.sheltered):
            if (kind := self.type(name)) and self.room(name, kinds):
                kinds.append(kind)
        return kinds

    def awaits(self, vf: VfState) -> bool:
        return any(waiting is vf for waiting, _ in self._awaited.values())

    def room(self, name: str | None, beside: list[VgpuType]) -> int:
        kind = self.type(name)
        return self.hardware.room_for(kind, beside, self._in_use) if self.hardware and kind else 0

    def unseen(self, name: str | None) -> int:
        key = pools.key(self.card, name)
        return self._unseen[key] if key else 0

    def is_uncertain(self, name: str | None) -> bool:
        """Whether the driver withholds room on the type's slices, from any size of vGPU."""
        kind = self.type(name)
        profiles = {profile for (_, profile, _), number in self._unseen.items() if number}
        return kind is not None and kind.profile_id in profiles | self._spread

    def is_sound(self, vgpu: Vgpu, held: list[VgpuType]) -> bool:
        """Whether a server could start on it: it has not lost its slice, as far as can be told."""
        if vgpu.uuid in self._doubtful or not (kind := self.type(vgpu.type)):
            return False
        others = list(held)
        others.remove(kind)
        return vgpu.vf in self.made or self.room(vgpu.type, others) > 0

    def is_open(self, offer: Offer) -> bool:
        return self.capacity[offer.provider.uuid] > offer.spared

    def false_offers(self) -> list[Offer]:
        """Those that could be fenced, and that would send a server where it cannot start."""
        on_offer = [offer for offer in self.offers if offer.may_fence and self.is_open(offer)]
        if not on_offer:
            return []
        held, promised = self.held(), self.promised()
        return [offer for offer in on_offer if not self._is_true(offer, held, promised)]

    def _is_true(self, offer: Offer, held: list[VgpuType], promised: list[VgpuType]) -> bool:
        """An offer on an empty VF is added to what is promised."""
        if offer.left_over or self.card.state is Readiness.NOT_READY or self.card.closed:
            return False
        if offer.is_by_card:
            return self._is_true_of_the_card(offer, held)
        (vf,) = offer.vfs
        if vf.drained or not vf.changeable:
            return not vf.drained
        kind, active = self.type(vf.type), self.active[vf.address]
        capped = vf.address in self.state.allotted.capped and vf.address not in self.made
        if not (kind and vf.reported_by_nova and vf.right_class) or capped:
            return False
        sound = sum(vgpu.type == vf.type and self.is_sound(vgpu, held) for vgpu in active)
        room = max(0, self.room(vf.type, promised) - self.unseen(vf.type))
        if not vf.is_card:
            room = 0 if active else min(room, 1)
            promised.extend([kind] * room)
        return self.capacity[offer.provider.uuid] <= sound + room

    def _is_true_of_the_card(self, offer: Offer, held: list[VgpuType]) -> bool:
        view = self.state.view
        if any(vf.drained for vf in offer.vfs):
            return False
        if not vfio.is_kept(view, self.card):
            return not vfio.why_false_now(view, offer)
        offered = any(vf.passthrough for vf in offer.vfs)
        return offered and not (vfio.false_classes(view, self.card) or self.unserved(held))

    def unserved(self, held: list[VgpuType]) -> list[VfState]:
        """Without mdevs, the VFs that Nova can hand out and that lack a vGPU of the card's type."""
        kind = self.state.view.card_type(self.card)
        return [
            vf
            for vf in vfio.free_vfs(self.state.view, self.card)
            if not any(v.type == kind and self.is_sound(v, held) for v in self.active[vf.address])
        ]
