"""Random hosts, as years of re-slicing and editing leave them."""

import contextlib
import itertools
from collections import Counter

from nova_mig.lab import cards, gpu
from nova_mig.model.address import PciAddress
from tests.support import scenarios as s

_CARDS = ("a100-pcie-40gb", "a100-pcie-40gb", "a30", "h100-pcie-80gb")
SHARING = ("a40", "t4", "t4", s.RTX, s.RTX, "a100-pcie-40gb")
_SHARED_TYPES = {
    "2235": [s.A40_12Q, s.A40_12Q, s.A40_12Q, "nvidia-564"],
    "1eb8": [s.T4_4Q, s.T4_4Q, s.T4_8Q],
    "2bb5": [s.RTX_8Q, "nvidia-1557", s.RTX_12Q],
}
_VFS = 9  # Of each card, so that mdevs, providers and the mapping meet often.


def _class(kind):
    return "CUSTOM_" + kind.upper().replace("-", "_")


def _card(rng, address, name):
    card = gpu.Card(
        cards.products()[name], PciAddress(address), vfs=True, mig=True, driver="nvidia"
    )
    plain = [profile for profile in card.product.profiles if "+" not in profile.name]
    plain = card.product.profiles[2:3] if name == s.RTX else plain
    for _ in range(rng.randint(0, 4 if name == s.RTX else 12) if plain else 0):
        profile = rng.choice([plain[0], plain[0], *plain[:-1]])
        with contextlib.suppress(gpu.NoRoom):
            card.add_instance(profile, rng.choice(profile.starts)).fill()
    return card


def _kinds(card):
    """The types of its slices, and its smallest whether or not there is a slice for it."""
    if kinds := _SHARED_TYPES.get(card.product.device_id):
        return kinds
    profiles = {card.product.profiles[0].id, *(i.profile.id for i in card.instances)}
    return [kind.id for kind in card.product.types if kind.profile_id in profiles]


def _mapping(rng, machine):
    listed = {}
    for card in machine.cards:
        for vf in card.parents[: rng.choice([0, 3, 6, _VFS, _VFS])]:
            if rng.random() < 0.85:
                listed[vf] = rng.choice(_kinds(card))
    default = rng.choice(_kinds(machine.cards[0])) if not listed or rng.random() < 0.2 else None
    return {vf: kind for vf, kind in listed.items() if kind != default}, default


class _Builder:
    def __init__(self, rng, conflicts):
        self.rng, self.conflicts, self.numbers = rng, conflicts, itertools.count(1)
        self.mdevs, self.providers, self.servers = [], [], []

    def create(self, machine, vf, kind, **more):
        number = next(self.numbers)
        try:
            machine.create(vf, kind, s.mdev_id(number), backed=more.get("backed", True))
        except OSError:
            return None
        self.mdevs.append(s.mdev(number, vf, kind, defined=self.rng.random() < 0.4, **more))
        return number

    def server(self, machine, vf, kind, resource_class):
        rng = self.rng
        state = rng.choice(["running", "running", "stopped", "building", "rebooted"])
        number = self.create(machine, vf, kind)
        if number is None:
            return False
        if state in ("building", "rebooted"):  # The slice stays set aside in the builder's model.
            lost = self.mdevs.pop()
            if state == "rebooted" and lost["defined"]:
                self.mdevs.append({**lost, "active": False})
        holds = [] if self.conflicts and state != "building" and rng.random() < 0.2 else [vf]
        named = [] if state == "building" else [number]
        self.servers.append(s.server(number, state.replace("rebooted", "stopped"), holds, named))
        reserved = int(rng.random() < 0.1)
        self.providers.append({"class": resource_class, "vfs": [vf], "reserved": reserved})
        return True

    def merge_providers(self):
        held = Counter(vf for server in self.servers for vf in server["holds"])
        merged = {}
        for provider in sorted(self.providers, key=lambda p: "total" in p):
            merged.setdefault(provider["vfs"][0], provider)
        for vf, provider in merged.items():
            if vf == vf.first_on_bus:
                provider["total"] = total = max(held[vf], self.rng.choice([2, 4, 5]))
                provider["reserved"] = total * bool(provider["reserved"])
        self.providers = list(merged.values())

    def leftovers(self, machine, card, vf, kind, resource_class):
        rng = self.rng
        other = rng.choice(_kinds(card))
        if rng.random() < 0.35:
            self.create(
                machine,
                vf,
                kind if kind and rng.random() < 0.7 else other,
                backed=rng.random() < 0.85 or card.product.device_id in _SHARED_TYPES,
            )
        if rng.random() < 0.1:
            self.mdevs.append(s.mdev(next(self.numbers), vf, other, defined=True, active=False))
        if rng.random() < (0.8 if kind else 0.3):
            name = resource_class if rng.random() < 0.8 else _class(other)
            total = rng.choice([1] * 9 + [2])
            reserved = total if rng.random() < 0.15 else 0
            self.providers.append(
                {"class": name, "vfs": [vf], "total": total, "reserved": reserved}
            )


def scenario(rng, conflicts=False, models=_CARDS):
    """With conflicts, servers can be in states that only a person can mend."""
    names = [rng.choice(models) for _ in range(rng.randint(1, 2))]
    machine = gpu.Machine([_card(rng, *pair) for pair in zip((s.GPU, s.GPU2), names, strict=False)])
    listed, default = _mapping(rng, machine)
    groups = {
        kind: [vf for vf in listed if listed[vf] == kind] for kind in sorted({*listed.values()})
    }
    groups.update({default: []} if default else {})
    release = rng.choice([25, 29, 34] if len(groups) > 1 and not default else [29, 34])
    builder, used = _Builder(rng, conflicts), dict.fromkeys(groups, 0)
    for card in machine.cards:
        # A card without VFs gets several servers and leftovers, and one provider.
        for vf in card.vfs[:_VFS] or [card.address] * 3:
            kind = listed.get(vf, default if default in _kinds(card) else None)
            name = _class(kind) if vf in listed else "VGPU"
            had = rng.choice(_kinds(card)) if conflicts and rng.random() < 0.3 else kind
            held_as = name if had == kind else _class(had)
            if had and rng.random() < 0.25 and builder.server(machine, vf, had, held_as):
                used[had] = used.get(had, 0) + 1
            else:
                builder.leftovers(machine, card, vf, kind, name)
    builder.merge_providers()
    caps = {
        kind: max(1, (0 if conflicts else used[kind]) + rng.randint(0, 2))
        for kind in groups
        if release >= 29 and rng.random() < 0.25 and models is _CARDS
    }
    return {
        "host": s.HOST,
        "nova_release": release,
        "gpus": [
            s.gpu([f"{i.profile.name}@{i.start}" for i in card.instances], str(card.address), name)
            for card, name in zip(machine.cards, names, strict=True)
        ],
        "nova_conf": s.conf(groups, caps, {kind: _class(kind) for kind in groups}),
        **_plain(
            {"mdevs": builder.mdevs, "providers": builder.providers, "servers": builder.servers}
        ),
    }


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, str) else value
