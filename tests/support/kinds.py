"""One healthy host of each kind of card, with a running server and room for another."""

from tests.support import scenarios as s
from tests.support.scenarios import A40_12Q, CLASS_1G, GPU, T4_4Q, TYPE_1G, VF0, VF1, VF2

THREE = [VF0, VF1, VF2]


def _with_mdevs(card, kind, name):
    mdevs = [s.mdev(number, vf, kind) for number, vf in enumerate(THREE, 1)]
    servers = [s.server(1, "running", [VF0], [1])]
    return s.host({kind: THREE}, {name: THREE}, [card], mdevs=mdevs, servers=servers)


def mig():
    return _with_mdevs(s.gpu(s.SEVEN[:3]), TYPE_1G, CLASS_1G)


def time_sliced():
    return _with_mdevs(s.gpu([], card="a40"), A40_12Q, "VGPU")


def t4():
    return s.host(
        {T4_4Q: [GPU]},
        [{"class": "VGPU", "vfs": [GPU], "total": 4}],
        [s.gpu([], card="t4")],
        mdevs=[s.mdev(1, GPU, T4_4Q)],
        servers=[s.server(1, "running", [GPU], [1])],
    )


def vfio(**more):
    return s.without_mdevs(
        dict.fromkeys(THREE, TYPE_1G), servers=[s.guest(1, "running", VF0)], **more
    )


def vfio_of_others():
    """Another tool gives its VFs their types."""
    return vfio(types={})


ALL = {each.__name__: each for each in (mig, time_sliced, t4, vfio, vfio_of_others)}
