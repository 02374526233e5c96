"""Nova's own driver accepts what config generate prints, and offers what config check foretold."""

import json
import random
from collections import Counter
from pathlib import Path

from nova_mig.lab import paths
from nova_mig.rules.slices import solver
from tests.nova.test_live import PYTHON, release
from tests.support import depth, layouts
from tests.support import scenarios as s
from tests.support.lab import LabTest

# Slices that several vGPUs share are not supported.
CARDS = [name.replace("-", "_") for name in layouts.CARDS if not name.startswith("rtx")]


@depth.one_test_for_each(depth.sample(CARDS, 1))
class Generated(LabTest):
    def check_beside_an_a100_on(self, card):
        card = card.replace("_", "-")
        full = sorted(map(sorted, solver.maximal(layouts.CARDS[card], solver.NOTHING)))
        second = s.gpu(map(str, random.Random(card).choice(full)), s.GPU2, card)
        mdevs, servers = [s.mdev(1, s.VF4, s.TYPE_1G)], [s.server(1, "stopped", [], [1])]
        cards = [s.gpu(), second]
        self.start(s.host("", {}, cards, mdevs=mdevs, servers=servers, nova_release=release()))
        base, files, forecasts = self.lab.call(paths.NOVA_CONF.read_text), [], []
        for flags in ([], ["--map-once"], ["--map-once", "--class-rule=*A100*=CUSTOM_A_{profile}"]):
            files.append(paths.ROOT / f"{len(files)}.conf")
            text = self.nova_mig("config", "generate", *flags).out
            self.lab.call(files[-1].write_text, base + text)
            # The server has no allocation, which is the one error.
            report = self.nova_mig("config", "check", files[-1], "--format=json", status=3)
            self.assertEqual({"mdev-unallocated"}, report.codes("error"))
            forecasts.append(
                +Counter({row["class"]: row["after"] for row in report.json["forecast"]})
            )

        done = self.lab.run(PYTHON, "-I", Path(__file__).with_name("oracle.py"), *files)
        self.assertEqual(0, done.returncode, done.stderr)
        for forecast, answer in zip(forecasts, json.loads(done.stdout)[1], strict=True):
            offered = Counter()
            for _, resource_class, total in answer.values():
                offered[resource_class] += total
            self.assertEqual(+offered, forecast)
            self.assertGreater(offered.total(), 3)
