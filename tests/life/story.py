"""A base for tests that tell one story of a host. The oracle watches these too."""

import functools
from pathlib import Path

import testtools

from nova_mig.model.address import PciAddress
from tests.life import births
from tests.life.host import Birth, NovaConf, OurConf, layout_of
from tests.life.life import Life
from tests.support import scenarios as s

GPU = PciAddress(s.GPU)
VFS = births.vfs_of(GPU, 16)
ONE_G, TWO_G, THREE_G = VFS[0], VFS[7], VFS[10]  # On a card that is mapped once.
HALVES = ["3g.20gb@0", "3g.20gb@4"]
AGENT, APPLY, UPDATE = ("run", "agent"), ("run", "apply"), ("nova_update",)
DATA = Path(__file__).parents[1] / "data"


def mapped_once(layout=s.MIXED, release=34, refresh=300, **options):
    nova, spare = NovaConf(classes=dict(s.CLASSES), refresh=refresh), iter(VFS)
    nova.types = {kind: [next(spare) for _ in vfs] for kind, vfs in s.MAP_ONCE.items()}
    return Birth(release, [s.gpu(layout)], nova, OurConf(options))


def without_mdevs(name, kind=s.A40_12Q, number=4, card=("a40", ()), reported=True, **options):
    nova = NovaConf(passed=dict.fromkeys(VFS[:number], name), reported=reported)
    gpu = s.gpu(list(card[1]), s.GPU, card[0], mdevs=False)
    return Birth(34, [gpu], nova, OurConf(options, {kind: VFS[:number]}))


halves = functools.partial(without_mdevs, "CUSTOM_HALF", s.TYPE_3G, 2, ("a100-pcie-40gb", HALVES))


def servers(*parents):
    steps = ((("claim", number, vf), ("build", number)) for number, vf in enumerate(parents, 1))
    return [event for pair in steps for event in pair]


class Story(testtools.TestCase):
    def install(self, birth):
        self.life = Life(birth)
        self.addCleanup(self.life.close)
        self.host = self.life.host

    def begin(self, birth, *events):
        """On a host that is repaired, and whose Nova has long started."""
        self.install(birth)
        return self.tell(APPLY, ("nova_restart",), ("wait", 600), APPLY, *events)

    def tell(self, *events):
        for event in events:
            self.life.do(event)
        return self.life.runs.last

    @property
    def slices(self):
        return [name for name, _ in layout_of(self.host.machine.cards[0])]

    @property
    def types(self):
        return {vgpu.type.id for vgpu in self.host.machine.vgpus.values()}

    def assert_all_can_start(self, number):
        started = [self.host.can_start(server) for server in self.host.servers.values()]
        self.assertEqual([True] * number, started)

    def codes(self):
        return {found["code"] for found in self.tell(("run", "audit")).json["findings"]}
