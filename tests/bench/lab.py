"""A lab's start and three of Nova's updates, against one import of Nova's libvirt driver."""

import statistics
import sys

from tests.bench.audit import timed
from tests.support.checkout import ROOT

_IMPORT = "import nova.objects; nova.objects.register_all(); import nova.virt.libvirt.driver"
_UPDATES = ("sh", "-ec", "for _ in 1 2 3; do nova-mig-lab nova-update; done")


def measure():
    lab = ("nova-mig-lab", "run", ROOT / "examples/bug-2008883.yaml", "--", *_UPDATES)
    pairs = [
        (timed(lab)[0], timed([sys.executable, "-Wignore", "-c", _IMPORT])[0]) for _ in range(5)
    ]
    seconds, baseline = map(statistics.median, zip(*pairs, strict=True))
    yield (
        seconds < 3 * baseline,
        f"a lab and three updates: {seconds:.1f} s, {seconds / baseline:.2f} imports of Nova's "
        "libvirt driver (target 3)",
    )
