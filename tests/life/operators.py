"""What an operator does to the host without nova-mig. No edit touches a VF that a server has."""

import contextlib
import json
import re
import uuid

from nova_mig.lab.gpu import Card
from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Wish
from nova_mig.rules.channel import numbers
from tests.life import births
from tests.life.host import layout_of, make_slice
from tests.life.oracle import STANDARD_TRAIT, Labels, hand_set
from tests.support.scenarios import HOST

_MDEVCTL = re.compile(r"mdevctl (\w+) -u ([-\w]+)(?: -p ([\w:.]+) -t ([-\w]+))?")


class Operator:
    def __init__(self, host, nova, oracle):
        self._host, self._nova, self._oracle = host, nova, oracle

    def _servers_on(self, card):
        return [server for server in self._host.servers.values() if server.card is card]

    def label(self, vf, tier):
        if (provider := self._host.provider(vf)) and self._host.card(vf):
            aggregates = {str(uuid.UUID(int=tier))} if tier % 2 else set()
            traits = provider.traits | {f"CUSTOM_TIER{tier}", STANDARD_TRAIT}
            provider.set_labels(traits, provider.aggregates | aggregates)

    def unlabel(self, vf):
        """Labels that nova-mig has yet to put back are not his to see."""
        provider, owed = self._host.provider(vf), self._oracle.owed.get(vf, Labels(0, set(), 0))
        if provider and owed.traits <= provider.traits:
            provider.set_labels(provider.traits - hand_set(provider), ())
            self._oracle.owed.pop(vf, None)

    def remap(self, vf, kind):
        """Gives an idle VF another of the enabled types, or none."""
        host, types = self._host, self._host.nova_conf.types
        is_held = any(server.parent == vf for server in host.servers.values())
        if is_held or [vf] in types.values() or (kind and kind not in types) or not host.card(vf):
            return
        for name, vfs in types.items():
            types[name] = [other for other in vfs if other != vf] + [vf] * (name == kind)
        self._oracle.owed.pop(vf, None)

    def set_options(self, options):
        self._host.our_conf.options = dict(options)
        self._oracle.asked.update(card.address for card in self._host.machine.cards if options)

    def declare(self, address, slices):
        if (card := self._host.card(address)) and card.product.profiles:
            self._host.our_conf.layouts = {address: slices} if slices else {}
            self._oracle.asked.add(address)

    def retype(self, address, kind):
        """Lists a time-sliced card without mdevs for another type, and leaves nova.conf."""
        card, lists = self._host.card(address), self._host.our_conf.vf_types
        if card and not (card.mdevs or card.product.profiles) and self._host.nova_conf.reported:
            kept = {
                k: [vf for vf in vfs if vf not in card.possible_vfs] for k, vfs in lists.items()
            }
            kept[kind] = kept.get(kind, []) + births.vfs_of(address, births.A40_TYPES[kind])
            self._host.our_conf.vf_types = {name: vfs for name, vfs in kept.items() if vfs}

    def take_lines(self, address, generated):
        """Those that config generate has printed for an idle card without mdevs."""
        host, card = self._host, self._host.card(address)
        specs = map(json.loads, re.findall("(?m)^device_spec = (.*)", generated["nova_conf"]))
        lines = {PciAddress(spec["address"]): spec["resource_class"] for spec in specs}
        lines = {vf: name for vf, name in lines.items() if vf in card.possible_vfs}
        for kind, vfs in re.findall(r"\[type_(.*)]([^[]*)", generated["nova_mig_conf"]):
            for name in (name for vf, name in lines.items() if vf in vfs):
                host.promises.setdefault(name, kind)
        passed = host.nova_conf.passed
        others = {vf: passed[vf] for vf in passed if vf not in card.possible_vfs}
        host.nova_conf.passed = others | lines if lines else passed

    def wish(self, address, layout, purpose):
        host, card = self._host, self._host.card(address)
        provider = host.placement.named(f"nova-mig-card:{HOST}_{address}")
        if not (provider and provider.inventories and card and card.product.profiles):
            return
        ids = {profile.name: profile.id for profile in card.product.profiles}
        pieces = (piece.split("@") for piece in layout)
        slices = tuple((int(start), ids[name]) for name, start in pieces)
        key, until = provider.generation + 1, host.now + 1800
        wish = Wish(key, numbers.fingerprint(card.uuid), until, slices, purpose)
        held = {name: fields["total"] for name, fields in provider.inventories.items()}
        provider.set_inventories(
            {k: {"total": n} for k, n in numbers.with_wish(held, wish).items()}
        )
        self._oracle.asked.add(address)

    def move_card(self, card):
        """While the host is off, another card is fitted, and this one gets the next bus."""
        host, old = self._host, card.address
        bus = f"{old[:5]}{int(old[5:7], 16) + 1:02x}"
        moved = Card(
            card.product, PciAddress(bus + old[7:]), vfs=False, mig=card.mig, driver="nvidia"
        )
        moved.uuid = card.uuid
        host.machine.cards[host.machine.cards.index(card)] = moved
        for server in self._servers_on(card):
            server.card = moved
        for kind, vfs in host.nova_conf.types.items():
            renamed = (PciAddress(bus + vf[7:]) if vf[:7] == old[:7] else vf for vf in vfs)
            host.nova_conf.types[kind] = list(renamed)
        host.our_conf.layouts.pop(old, None)
        if host.our_conf.options.get("exclude_addresses") == old:
            host.our_conf.options["exclude_addresses"] = moved.address
        self._oracle.drained.discard(old)
        self._oracle.owed = {vf: it for vf, it in self._oracle.owed.items() if vf[:7] != old[:7]}
        return moved

    def run_units(self, card, layout):
        """The host's own, which give a card its VFs and these slices."""
        self._host.machine.set_vfs(card, True)
        for name, start in layout if card.product.profiles else ():
            make_slice(card, name, int(start))
        return layout_of(card)

    def follow(self, advice):
        """Runs the mdevctl commands in it. One that fails leaves the server without its mdev."""
        host = self._host
        for verb, name, parent, kind in _MDEVCTL.findall(advice):
            if verb == "undefine":
                host.undefine(name)
            elif verb == "stop":
                host.machine.remove(host.machine.vgpus[name])
            elif verb == "define":
                host.definitions[name, PciAddress(parent)] = kind, True
            elif verb == "start":
                stored = (
                    key[1:] + held[:1] for key, held in host.definitions.items() if key[0] == name
                )
                parent, kind = (parent, kind) if parent else next(stored, (None, None))
                with contextlib.suppress(OSError):
                    host.machine.create(PciAddress.parse(parent or ""), kind, name)
