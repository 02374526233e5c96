"""Seeded worlds of every kind."""

import contextlib
import random

from nova_mig.model.address import PciAddress
from nova_mig.model.intents import Drain, Reslice
from nova_mig.rules.host.layouts import requests
from nova_mig.rules.slices import solver
from tests.support import generate, layouts
from tests.support import scenarios as s
from tests.support.scenarios import A40_12Q, CLASS_1G, GPU, TYPE_1G, TYPE_2G
from tests.support.world import World

TYPES = {"1g": s.TYPE_1G, "2g": s.TYPE_2G, "3g": s.TYPE_3G, "4g": s.TYPE_4G, "7g": s.TYPE_7G}
PLAIN = layouts.every_layout(tuple(solver.plain(layouts.CARDS["a100-pcie-40gb"])))


def sliced(rng):
    return World(generate.scenario(rng, rng.random() < 0.5))


def sharing(rng):
    """Time-sliced cards, T4s, and slices that carry several vGPUs."""
    return World(generate.scenario(rng, rng.random() < 0.5, generate.SHARING))


def without_mdevs(rng):
    card, kinds = rng.choice(
        [
            (s.gpu(), [TYPE_1G, TYPE_1G, TYPE_2G]),
            (s.gpu([], card="a40"), [A40_12Q, A40_12Q, "nvidia-564"]),
            (s.gpu(s.GFX[:2], card=s.RTX), [s.RTX_8Q, s.RTX_12Q]),
        ]
    )
    vfs, machine = s.ALL[:8], World(s.without_mdevs(card=card)).machine
    for vf in rng.sample(vfs, rng.randint(0, 8)):
        with contextlib.suppress(OSError):
            machine.create(vf, rng.choice(kinds), vf)
    had = {str(v.parent): v.type.id for v in machine.vgpus.values()}
    named = [vf for vf in had if rng.random() < 0.3]
    servers = [s.guest(n, rng.choice(["running", "stopped"]), vf) for n, vf in enumerate(named)]
    servers += [s.server(9, "building", [GPU])] * (rng.random() < 0.2)
    wanted = {vf: rng.choice(kinds) for vf in vfs if rng.random() < 0.8}
    mapping = {kind: [vf for vf in wanted if wanted[vf] == kind] for kind in kinds}
    offered = [vf for vf in vfs if rng.random() < 0.8]
    providers = [{"class": CLASS_1G, "card": GPU, "total": max(1, len(offered), len(servers))}]
    return World(s.without_mdevs(had, mapping, offered, card, servers=servers, providers=providers))


def mapped_once(rng):
    """One A100 with any layout, on which some slices have servers."""
    slices = sorted(rng.choice(PLAIN))
    vfs = {kind: list(addresses) for kind, addresses in s.MAP_ONCE.items()}
    mdevs, servers, providers = [], [], []
    for number, place in enumerate(slices, 1):
        kind = TYPES[place.profile[:2]]
        vf = vfs[kind].pop(rng.randrange(len(vfs[kind])))
        state = rng.choice([None, None, None, "running", "running", "stopped", "building"])
        providers.append({"class": s.CLASSES[kind], "vfs": [vf]})
        if state in ("running", "stopped") or rng.random() < 0.7:
            mdevs.append(s.mdev(number, vf, kind, defined=rng.random() < 0.5))
        if state:
            servers.append(s.server(number, state, [vf], [number] * (state != "building")))
    cards, release = [s.gpu(map(str, slices))], rng.choice([25, 29, 34])
    return World(
        s.host(s.MAP_ONCE, providers, cards, mdevs=mdevs, servers=servers, nova_release=release)
    )


def ask(world, wanted):
    result = world.assess()
    answer = requests.to_layout(result, result.view.cards[GPU], wanted)
    if isinstance(answer, Reslice):
        world.intents = world.intents.with_(GPU, answer)
    return answer


def being_resliced(rng):
    world = mapped_once(rng)
    while not isinstance(ask(world, solver.counts(rng.choice(PLAIN))), Reslice):
        world = mapped_once(rng)
    return world


def drained(rng):
    world = rng.choice([mapped_once, sharing])(rng)
    world.intents = world.intents.with_(GPU, Drain(PciAddress(GPU), ()))
    return world


KINDS = (sliced, sharing, without_mdevs, being_resliced, drained)


def of_any_kind(seed):
    return KINDS[seed % len(KINDS)](random.Random(seed))
