"""Draws the next few events of a life. They mostly come in their usual order, and not always."""

from collections import Counter

from tests.life import births

_WANTED = [
    "7g.40gb",
    "3g.20gb:2",
    "1g.5gb:3",
    "3g.20gb,2g.10gb,1g.5gb:2",
    "4g.20gb,3g.20gb",
    "none",
]
_PASSES = [("run", "agent"), ("run", "agent"), ("run", "apply")]


def _maybe(rng, share, *events):
    return list(events) if rng.random() < share else []


def _card(rng, life):
    return rng.choice(life.host.machine.cards)


def _new_number(life):
    return len(life.story) + 1


def beginning(rng, life):
    yield from _maybe(rng, 0.9, rng.choice(_PASSES))
    yield ("nova_restart",)
    yield from _maybe(rng, 0.8, rng.choice(_PASSES), ("nova_update",))
    for _ in range(rng.choice([0, 1, 2, 8, 8])):
        yield from _arrival(rng, life, 0.9)
    yield from _maybe(rng, 0.7, rng.choice(_PASSES))


def _arrival(rng, life, built):
    if offers := life.tenants.offers():
        number = _new_number(life)
        yield "claim", number, rng.choice(sorted(offers))
        yield from _maybe(rng, built, ("build", number))


def tenant(rng, life):
    for _ in range(rng.randint(1, 4)):
        if not life.host.servers or rng.random() < 0.35:
            yield from _arrival(rng, life, 0.7)
        else:
            name = rng.choice(["build", "stop", "start", "migrate", "delete", "delete"])
            yield name, rng.choice(sorted(life.host.servers))


def nova(rng, life):
    usual = ("nova_update",) if life.nova.conf == life.host.nova_conf else ("nova_restart",)
    yield rng.choice([usual, usual, usual, ("nova_restart",)])
    yield from _maybe(rng, 0.5, ("wait", rng.choice([5, 60, 700, 700, 4000])))


def _upset(rng, life):
    if rng.random() > 0.3:
        return
    offers, after = sorted(life.tenants.offers()), rng.choice([0, 1, 1, 2, 3, 5, 8])
    claims = [("claim", _new_number(life), rng.choice(offers))] * 2 if offers else []
    meddling = ("meddle", after, rng.choice([("nova_update",), *claims]))
    yield rng.choice([("kill", after), meddling, ("garble", rng.randrange(24))])


def repair(rng, life):
    yield from _maybe(rng, 0.1, ("agent_restart",))
    yield from _upset(rng, life)
    seldom = [("audit",), ("status",), ("clean", "--yes"), ("apply", "--layouts")]
    seldom += [("audit",), ("clean", "--yes"), ("apply", "--forget-labels")]
    yield rng.choice(_PASSES) if rng.random() < 0.6 else ("run", *rng.choice(seldom))


def change_control(rng, life):
    saving = [("run", "plan", "--out", "PLAN", *_maybe(rng, 0.2, "--layouts"))]
    yield from saving if (is_early := rng.random() < 0.5) else ()
    yield from tenant(rng, life)
    yield from () if is_early else saving
    yield "run", "apply", "--plan", "PLAN"


def reslice(rng, life):
    card, wanted = _card(rng, life), rng.choice(_WANTED)
    commands = [("drain", card.address), ("undrain", card.address)]
    if card.product.profiles:
        setting = ("layout", "set", card.address, *wanted.split(","))
        commands += [setting, (*setting, "--drain"), (*setting, "--drain")]
    if card.address in life.oracle.drained:
        commands += [("undrain", card.address)] * 3
    if life.host.our_conf.options.get("accept_layouts") and rng.random() < 0.7:
        yield "run", "agent"
        yield "wish", card.address, rng.choice(births.LAYOUTS), rng.choice([0, 7])
        yield "run", "agent"
    else:
        yield from _upset(rng, life)
        yield "run", *rng.choice(commands), *_maybe(rng, 0.05, "--dry-run")
    yield from _maybe(rng, 0.6, ("nova_update",))


def edit(rng, life):
    host, card = life.host, _card(rng, life)
    offered = [vf for vf in card.possible_vfs if card.mdevs and host.provider(vf)]
    edits = [("set_options", births.options(rng))]
    if offered:
        vf, kinds = rng.choice(offered), {life.nova.reading.of(vf)[0] for vf in card.possible_vfs}
        edits += [("label", vf, rng.randint(1, 2))] * 4 + [("unlabel", vf), ("remap", vf, None)]
        edits += [("remap", vf, None), ("remap", vf, rng.choice(sorted(kinds, key=str)))]
    if card.product.profiles:
        edits += [("declare", card.address, rng.choice([None, *_WANTED]))]
    elif not card.mdevs:
        edits += [("retype", card.address, rng.choice(sorted(births.A40_TYPES)))] * 3
    if not card.mdevs:
        edits += [("align", card.address)]
    elif len(host.machine.cards) > 1:
        edits += [("set_options", {"exclude_addresses": card.address})]
    yield rng.choice(edits)
    if life.nova.conf != host.nova_conf:
        yield from _maybe(rng, 0.8, ("nova_restart",))
    yield from _maybe(rng, 0.5, rng.choice(_PASSES))


def trouble(rng, life):
    failing = ["placement", "placement", "libvirt", "disk", "disk", _card(rng, life).address]
    files = [(name, text) for name in ("intents.json", "last-seen.json") for text in ("{", None)]
    yield ("fail", rng.choice(failing)) if rng.random() < 0.7 else ("damage", *rng.choice(files))
    yield from rng.choice([repair, repair, reslice, reboot])(rng, life)
    yield from _maybe(rng, 0.8, ("recover",))


def sickness(rng, life):
    """Most of it ends by itself, and the card must then come back."""
    card = _card(rng, life).address
    yield from _maybe(rng, 0.3, ("sicken", card, "r550"))
    kinds = ["reset-needed", "xid:79", "xid:119", "xid:13", "xid:94", "manager", "no-iommu"]
    yield "sicken", card, rng.choice(kinds)
    yield rng.choice(_PASSES)
    for draw in rng.sample([tenant, nova, repair, reslice, edit, reboot], 2):
        yield from draw(rng, life)
    yield from _maybe(rng, 0.8, rng.choice(_PASSES), ("heal",))


def reboot(rng, life):
    units = rng.choice(["none", "none", "vfs", "faithful", "faithful", rng.choice(births.LAYOUTS)])
    yield "reboot", units, *_maybe(rng, 0.15, _card(rng, life).address)
    yield from _upset(rng, life) if rng.random() < 0.4 else ()
    yield from _maybe(rng, 0.93, ("boot",))
    yield ("nova_restart",)
    yield from _maybe(rng, 0.7, ("run", "agent"))
    yield from (("start", number) for number in list(life.host.servers) if rng.random() < 0.7)


def rest(rng, life):
    yield ("settle",)


WEIGHTS = Counter(
    {tenant: 6, nova: 4, repair: 4, reslice: 4, edit: 4, reboot: 2, trouble: 2}
    | {sickness: 2, change_control: 1, rest: 1}
)
