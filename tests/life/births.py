"""The hosts with which a life begins. Default options are the most common."""

from nova_mig.model.address import PciAddress
from tests.life.host import Birth, NovaConf, OurConf
from tests.support import scenarios as s

PROFILES = {
    s.TYPE_1G: "1g.5gb",
    s.TYPE_2G: "2g.10gb",
    s.TYPE_3G: "3g.20gb",
    s.TYPE_4G: "4g.20gb",
    s.TYPE_7G: "7g.40gb",
}
LAYOUTS = [
    s.MIXED,
    s.MIXED,
    ["7g.40gb@0"],
    ["3g.20gb@0", "3g.20gb@4"],
    ["4g.20gb@0", "2g.10gb@4", "1g.5gb@6"],
    ["2g.10gb@0", "2g.10gb@2", "3g.20gb@4"],
    ["1g.5gb@0", "1g.5gb@1", "1g.5gb@2"],
]
A40_24Q, T4_TYPES = "nvidia-565", [s.T4_8Q, s.T4_4Q]
A40_TYPES = {s.A40_12Q: 4, A40_24Q: 2}  # With how many the card holds.
CLASSES = {**s.CLASSES, s.A40_12Q: "CUSTOM_A40_12Q", A40_24Q: "CUSTOM_A40_24Q"}
OPAQUE = "CUSTOM_LARGE"  # A class whose name tells nothing of its type.
_OPTIONS = [
    *[{}] * 6,
    {"restore_hardware": True},
    {"restore_hardware": False},
    {"keep_free": "3g.20gb:1,1g.5gb:1", "hold_down": 0},
    {"keep_free": "7g.40gb:1", "hold_down": 0},
    {"publish": True, "accept_layouts": True},
    {"publish": True, "accept_layouts": True, "restore_hardware": True},
]


def vfs_of(address, number):
    return [PciAddress(s.vf(index, address)) for index in range(number)]


def options(rng):
    return dict(rng.choice(_OPTIONS))


def draw(rng, *, only_usual=False):
    """only_usual leaves out what a lab's scenario cannot hold."""
    kinds = [mapped_once] * 4 + [_mapped_exactly, _time_sliced, _t4, _vfio_mig, _vfio_time_sliced]
    kinds += [_vfio_mig, _vfio_time_sliced]
    chosen = [rng.choice(kinds) for _ in range(rng.choice([1, 1, 1, 2]))]
    has_vfio = bool({_vfio_mig, _vfio_time_sliced}.intersection(chosen))
    nova, ours = NovaConf(refresh=rng.choice([300, 300, 3600])), OurConf(options(rng))
    addresses = map(PciAddress, (s.GPU, s.GPU2))
    gpus = [add(rng, address, nova, ours) for add, address in zip(chosen, addresses, strict=False)]
    release = 34 if has_vfio or only_usual else rng.choice([25, 29, 34])
    if release == 25 and len(nova.types) == 1:  # It would read no group, and map every VF.
        release = 29
    has_cyborg = has_vfio and not only_usual and rng.random() < 0.2
    nova.reported = not has_cyborg
    theirs = next((gpu["address"] for gpu in gpus if gpu.get("mdevs") is False), None)
    return Birth(release, gpus, nova, ours, theirs if has_cyborg else None)


def _map(nova, kind, vfs):
    nova.types.setdefault(kind, []).extend(vfs)
    nova.classes.update({kind: CLASSES[kind]} if kind in CLASSES else {})


def mapped_once(rng, address, nova, ours):
    spare = iter(vfs_of(address, 16))
    for kind, vfs in s.MAP_ONCE.items():
        _map(nova, kind, [next(spare) for _ in vfs])
    return s.gpu(rng.choice(LAYOUTS), str(address))


def _mapped_exactly(rng, address, nova, ours):
    layout, types = rng.choice(LAYOUTS), {name: kind for kind, name in PROFILES.items()}
    for piece, vf in zip(layout, vfs_of(address, len(layout)), strict=True):
        _map(nova, types[piece.partition("@")[0]], [vf])
    return s.gpu(layout, str(address))


def _time_sliced(rng, address, nova, ours):
    vfs = vfs_of(address, 8)
    _map(nova, s.A40_12Q, vfs[: rng.choice([4, 6])])
    if rng.random() < 0.5:
        _map(nova, A40_24Q, vfs[6:])
    return s.gpu([], str(address), "a40")


def _t4(rng, address, nova, ours):
    _map(nova, rng.choice(T4_TYPES), [address])
    return s.gpu([], str(address), "t4")


def _offer(rng, address, nova, ours, kind, number):
    vfs = vfs_of(address, number)
    is_opaque = OPAQUE not in nova.passed.values() and rng.random() < 0.3
    nova.passed.update(dict.fromkeys(vfs, OPAQUE if is_opaque else CLASSES[kind]))
    ours.vf_types.setdefault(kind, []).extend(vfs)


def _vfio_mig(rng, address, nova, ours):
    kind, layout = rng.choice([(s.TYPE_3G, LAYOUTS[3]), (s.TYPE_1G, LAYOUTS[6])])
    _offer(rng, address, nova, ours, kind, len(layout))
    return s.gpu(layout, str(address), mdevs=False)


def _vfio_time_sliced(rng, address, nova, ours):
    _offer(rng, address, nova, ours, *rng.choice(list(A40_TYPES.items())))
    return s.gpu([], str(address), "a40", mdevs=False)


SHARED = {"t4": _t4, "time-sliced": _time_sliced}
