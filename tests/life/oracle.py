"""What must hold around each write, after each run, and once the host has settled.

It reads the model of the driver, the providers and the servers, and none of our rules.
"""

import contextlib
from collections import namedtuple

from tests.life import room
from tests.life.births import OPAQUE
from tests.life.host import layout_of

STANDARD_TRAIT = "HW_GPU_API_VULKAN"
Facts = namedtuple(
    "Facts", "kept has_room has_room_for_domains vgpus false_offers slices providers"
)
Labels = namedtuple("Labels", "type traits aggregates")


class Fault(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds, rule, detail):
    if not holds:
        raise Fault(rule, detail)


def hand_set(provider):
    return {trait for trait in provider.traits if "_TIER" in trait or trait == STANDARD_TRAIT}


class Oracle:
    def __init__(self, host, nova):
        self._host, self._nova = host, nova
        self.asked = set()  # The cards for which someone has asked for other slices.
        self.drained = set()  # Those whose drain was accepted, and that nothing may end.
        self.owed = {}  # By VF, the labels that our own changes may have cost.
        self.has_lost_files = False
        self._retired_at = {}
        self._has_seen_opaque = False  # What that class gives, and it still has the record.

    @property
    def _cards(self):
        excluded = self._host.our_conf.options.get("exclude_addresses")
        return [card for card in self._host.machine.cards if card.address != excluded]

    def _is_knowable(self, server):
        """Whether anything that nova-mig can read tells what the server needs."""
        if server.vgpu and server.recorded:
            return True
        is_named = server.card.mdevs or (self._host.nova_conf.reported and not self.has_lost_files)
        return not self._host.down & {"placement", "libvirt"} and is_named and not server.stranded

    def _needs(self, card, claims=True):
        waiting = (s for s in room.waiting(self._host, card) if claims or s.vgpu)
        return [server.type for server in waiting if server.sound and self._is_knowable(server)]

    def _may_serve_a_claim(self, card, made):
        """Without mdevs only Nova knows a claim's VF, and it fills none. So any is a fair guess."""
        if card.mdevs:
            return False
        claimed = {server.type for server in room.waiting(self._host, card) if not server.vgpu}
        free = room.free_vfs(self._host, self._nova, card)
        return any(vf in free and kind in claimed for vf, kind in made)

    def is_locked_out(self, card):
        """Whether a server is back on another layout, where its slice may be in the way."""
        has_servers = any(
            s.card is card and s not in room.waiting(self._host, card)
            for s in self._host.servers.values()
        )
        return has_servers and not room.has_room(card, self._needs(card))

    def _kept(self):
        host, defined = self._host, {uuid for uuid, _ in self._host.definitions}
        for server in host.servers.values():
            provider = host.provider(server.parent)
            has = {
                "vGPU": server.vgpu in host.machine.vgpus,
                "slice": host.can_start(server),
                "definition": server.vgpu in defined,
                "provider": provider
                and provider.parent
                and server.consumer in provider.allocations,
                "claimed vGPU": server.sound
                and not server.vgpu
                and room.idle_on(host, server.parent, server.type)
                and "placement" not in host.down,
            }
            yield from ((server.number, what) for what, held in has.items() if held)

    def _false_offers(self, card):
        """Nothing but our record tells what an opaque class promises. vfio.rst names this."""
        host = self._host
        free = room.free_vfs(host, self._nova, card)
        count = room.false_offers(host, self._nova, card)
        if OPAQUE in free.values() and not self._has_seen_opaque:
            return min(count, sum(not host.vgpus_on(vf) for vf in free))
        return count

    def _facts(self, card):
        host = self._host
        return Facts(
            set(self._kept()),
            card and room.has_room(card, self._needs(card)),
            card and room.has_room(card, self._needs(card, claims=False)),
            card and {(vgpu.parent, vgpu.type.id) for vgpu in card.vgpus},
            card and self._false_offers(card),
            card and set(layout_of(card)),
            {key: provider.parent for key, provider in host.placement.providers.items()},
        )

    @contextlib.contextmanager
    def watching(self, what, card, provider):
        """Around one write, to that card or that provider."""
        host = self._host
        if provider:
            require("OWNER_CYBORG" not in provider.traits, "another service's provider", what)
            card = host.card_behind(provider)
        require(card is None or card in self._cards, "an excluded card", what)
        before, waited = self._facts(card), card and room.waiting(host, card)
        had_servers = provider and provider.allocations
        yield
        after = self._facts(card)
        require(
            before.kept <= after.kept, "a server is harmed", f"{what}: {before.kept - after.kept}"
        )
        self._check_retirement(what, before.providers, after.providers)
        if card is None:
            return
        serves = had_servers or len(room.waiting(host, card)) < len(waited)
        if self._may_serve_a_claim(card, after.vgpus - before.vgpus):
            keeps_room = after.has_room_for_domains >= before.has_room_for_domains
        else:
            keeps_room = after.has_room >= before.has_room
        require(keeps_room or serves, "awaited room is given away", what)
        is_watched = self._nova.conf and "placement" not in host.down and not serves
        require(after.false_offers <= before.false_offers or not is_watched, "a false offer", what)
        if before.slices - after.slices:
            options = host.our_conf
            is_asked = card.address in self.asked or "keep_free" in options.options or waited
            require(is_asked or options.layouts, "a slice goes unasked", what)
            self.owe_labels(card)

    def _check_retirement(self, what, before, after):
        now, nova = self._host.now, self._nova
        self._retired_at.update({key: now for key in after if before.get(key) and not after[key]})
        for key in before.keys() - after.keys():
            require(not before[key], "a provider is deleted in Nova's tree", what)
            since = self._retired_at.get(key)
            if since and nova.conf and nova.started_at <= since:
                require(now >= since + 2 * nova.conf.refresh, "deleted too early", what)

    def owe_labels(self, card):
        for vf in card.possible_vfs if card.mdevs and "placement" not in self._host.down else ():
            if (provider := self._host.provider(vf)) and hand_set(provider):
                kind = self._nova.reading.of(vf)[0]
                self.owed[vf] = Labels(kind, hand_set(provider), set(provider.aggregates))

    def lose_files(self):
        self.has_lost_files, self._has_seen_opaque = True, False
        self.owed.clear()
        self.drained.clear()
        for server in self._host.servers.values():
            server.recorded = False

    def after_a_clean_audit(self):
        host = self._host
        blind = host.down - {"disk"} or any(card.fault for card in self._cards)
        require(not blind, "clean though unseen", host.down)
        for card in self._cards:
            require(
                host.takes_guests(card) or not self._offers(card),
                "clean though no server starts",
                card.address,
            )
        for server in host.servers.values():
            lacks = server.vgpu and server.vgpu not in host.machine.vgpus
            require(
                not (lacks and server.card in self._cards), "clean though a vGPU is missing", server
            )

    def after_a_whole_pass(self):
        """It was undisturbed and saw every system, and Nova runs with its files or not at all."""
        host = self._host
        for card in (card for card in self._cards if not card.mdevs):
            require(not self._false_offers(card), "an empty or wrong VF is offered", card.address)
        opaque = [vf for vf, name in host.nova_conf.passed.items() if name == OPAQUE]
        if opaque and "disk" not in host.down:
            given = {vgpu.type.id for vf in opaque for vgpu in host.vgpus_on(vf)}
            is_whole = all(map(host.vgpus_on, opaque)) and given == {host.promises[OPAQUE]}
            self._has_seen_opaque |= is_whole and self._is_on_offer(opaque[0])

    def _offers(self, card):
        providers = filter(None, map(self._host.provider, (card.address, *card.possible_vfs)))
        return [provider.name for provider in providers if provider.free]

    def after_a_look_at_sick_cards(self):
        """By a whole pass that could read its files."""
        for card in self._cards:
            is_honest = self._host.takes_guests(card) or not self._offers(card)
            require(is_honest, "a card that starts no server is offered", self._offers(card))

    def _is_on_offer(self, vf):
        provider = self._host.provider(vf)
        return bool(provider and provider.free)

    def after_a_boot(self):
        """Its cards and libvirt answered, and it or the host's units were to make the slices."""
        host = self._host
        for card in self._cards:
            own = [server for server in host.servers.values() if server.card is card]
            if not all(s.sound and self._is_knowable(s) and not s.stranded for s in own):
                continue
            for server in own:
                require(not server.vgpu or host.can_start(server), "a server is not back", server)
            lacking = room.without_a_seat(card, self._needs(card))
            require(not lacking, "a claim has no slice after the boot", lacking)

    def once_settled(self, drained, reslices):
        """Takes the cards that nova-mig shows as drained, and those that its file is re-slicing."""
        host, nova = self._host, self._nova
        endless = [card.address for card in self._cards if card.address in reslices]
        require(not endless, "a re-slice never ends", endless)
        ended = {card.address for card in self._cards} & self.drained - drained
        require(not ended, "a drain has ended unasked", ended)
        for card in self._cards:
            for server in (server for server in host.servers.values() if server.card is card):
                require(not server.vgpu or host.can_start(server), "a server cannot start", server)
            lacking = room.without_a_seat(card, self._needs(card))
            require(not lacking, "a claim has no slice", lacking)
            if card.mdevs:
                require(
                    not room.false_offers(host, nova, card), "a false offer stays", card.address
                )
            if card.address in drained:
                require(not self._offers(card), "a drained card is offered", card.address)
            elif card.mdevs or not self.has_lost_files:
                hidden = room.unoffered(host, nova, card)
                require(not hidden, "what can boot is not offered", hidden)
        self.after_a_whole_pass()
        for vf, owed in self.owed.items():
            provider = host.provider(vf) if host.card(vf) in self._cards else None
            if provider and nova.reading.of(vf)[0] == owed.type:
                are_back = owed.traits <= provider.traits and owed.aggregates <= provider.aggregates
                require(are_back, "labels are lost", f"{vf}: {owed}")
