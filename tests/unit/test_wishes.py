"""Declared layouts, mig-parted files and elastic slicing."""

import json
import random
from collections import Counter
from dataclasses import replace

from nova_mig.conf import mig_parted, options
from nova_mig.errors import BadInput
from nova_mig.model.goals import LayoutGoals
from nova_mig.model.layout import Declared
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.layouts import declarations
from nova_mig.rules.slices import elastic, notation
from tests.bench import elastic as replay
from tests.support import scenarios as s
from tests.support.scenarios import GPU, GPU2
from tests.support.world import World
from tests.unit.test_files import FileTest
from tests.unit.test_reslice import PLAIN
from tests.unit.test_solver import A100, at

PARTED = """version: v1
mig-configs:
  all-disabled:
    - {devices: all, mig-enabled: false}
  mixed:
    - {devices: all, mig-enabled: true, mig-devices: {"7g.40gb": 1}}
    - device-filter: [0x20B710DE, "0x20B510DE"]
      devices: [1]
      mig-enabled: true
      mig-devices: {"2G.12GB": 2}
"""


def two_cards():
    return World(s.host(s.MAP_ONCE, {}, [s.gpu(), s.gpu([], GPU2, "a30")]))


def wanted(world, declared):
    found, findings = declarations.declared_layouts(world.assess(), LayoutGoals(declared))
    return {key: notation.spell(value) for key, value in found.items()}, [f.code for f in findings]


class DeclaredLayouts(FileTest):
    def test_an_address_beats_the_first_pattern(self):
        text = (
            "[layout_all]\ngpus = *a100*, *A30\nslices = 7g.40gb\n"
            "[layout_one]\ngpus = 00000000:81:00.0\nslices = MIG 1g.6gb:2, 2g.12gb\n"
        )
        declared = options.load([self.write("nova-mig.conf", text)]).declared()
        found, _ = wanted(two_cards(), declared)
        self.assertEqual({GPU: "7g.40gb", GPU2: "2g.12gb 1g.6gb:2"}, found)

    def test_one_that_cannot_be_changes_nothing(self):
        for slices in ((("1g.6gb", 1),), (("7g.40gb", 2),)):
            declared = [Declared("[layout_x]", slices, (GPU,))]
            self.assertEqual(({}, ["layout-invalid"]), wanted(two_cards(), declared))

    def test_a_wrong_address_lists_the_cards(self):
        declared = [Declared("[layout_x]", (), ("0000:43:00.0", "*H100*"))]
        (found,) = declarations.unknown_cards(two_cards().assess(), declared)
        self.assertIn(GPU2, found.message)

    def test_it_names_the_servers_that_it_waits_for(self):
        declared = [Declared("[layout_x]", (("7g.40gb", 1),))]
        found, (finding,) = declarations.declared_layouts(
            World(s.mapped_once()).assess(), LayoutGoals(declared)
        )
        self.assertEqual(({GPU: at("3g.20gb@4")}, (s.server_id(1),)), (found, finding.servers))

    def test_a_mig_parted_file_as_people_save_it(self):
        path = self.write("p.yaml", PARTED.replace("\n", "\r\n").encode("utf-8-sig"))
        found, _ = wanted(two_cards(), mig_parted.load(path, "mixed"))
        self.assertEqual({GPU: "7g.40gb", GPU2: "2g.12gb:2"}, found)
        self.assertEqual(({}, []), wanted(two_cards(), mig_parted.load(path, "all-disabled")))

    def test_subsystems_long_names_and_a_config_map(self):
        world = two_cards()
        seen = world.observe()
        seen = replace(seen, gpus=tuple(replace(g, subsystem=0x145F10DE) for g in seen.gpus))
        for subsystem, expected in (("0x145F10DE", ["3g.20gb:2"]), ("0x153310DE", [])):
            entry = {"devices": "all", "mig-enabled": True, "mig-devices": {"3c.3g.20gb": 2}}
            entry["device-filter"] = f"0x20F110DE:{subsystem}"
            inner = json.dumps({"version": "v1", "mig-configs": {"a": [entry]}})
            path = self.write(
                "p.yaml", json.dumps({"kind": "ConfigMap", "data": {"c.yaml": inner}})
            )
            goals = LayoutGoals(mig_parted.load(path, None))
            found = declarations.declared_layouts(assess(seen), goals)[0]
            self.assertEqual(expected, list(map(notation.spell, found.values())))

    def test_what_layout_show_writes_declares_the_present(self):
        world = two_cards()
        path = self.write("p.yaml", mig_parted.dump(enumerate(world.observe().gpus)))
        self.assertEqual(({}, []), wanted(world, mig_parted.load(path, None)))
        self.assertEqual(2, len(mig_parted.load(path, None)))

    def test_mistakes_in_it(self):
        for text, config, words in (
            (PARTED, None, "one of all-disabled, mixed"),
            (PARTED.replace("v1", "v2"), "mixed", "only v1"),
            (PARTED.replace("mig-devices", "mig-device"), "mixed", "mig-device"),
            (PARTED.replace("devices: all", "devices: some"), "mixed", "not all or"),
            ("a: [", "mixed", "p.yaml:1"),
        ):
            path = self.write("p.yaml", text)
            self.assertIn(words, str(self.assertRaises(BadInput, mig_parted.load, path, config)))


class Elastic(FileTest):
    def decide(self, world, keep, old=None):
        result = world.assess()
        every = [(gpu.address, x.place) for gpu in result.host.gpus for x in gpu.hardware.slices]
        young = frozenset(() if old is None else set(every) - set(old))
        found = declarations.elastic_layouts(result, LayoutGoals((), notation.slices(keep), young))
        return {key: notation.spell(value) for key, value in found.items()}

    def test_priority_decides_who_gets_the_idle_space(self):
        world = World(s.mapped_once())
        self.assertEqual({GPU: "4g.20gb 3g.20gb"}, self.decide(world, ["4g.20gb", "1g.5gb"]))
        self.assertEqual({}, self.decide(world, ["1g.5gb", "4g.20gb"]))
        self.assertEqual({}, self.decide(world, ["7g.40gb"]))

    def test_young_slices_stay_and_so_does_what_nova_cannot_offer(self):
        self.assertEqual({}, self.decide(World(s.mapped_once()), ["4g.20gb"], old=[]))
        self.assertEqual({}, self.decide(World(s.mapped_once()), ["1g.10gb"]))

    def test_it_comes_to_rest_and_moves_no_busy_slice(self):
        rng, changed = random.Random(2008883), 0
        for _ in range(150):
            keep = [(name, rng.randint(1, 3)) for name in rng.sample(sorted(replay.LIMITS), 3)]
            cards = [rng.choice(PLAIN) for _ in range(3)]
            busy = [frozenset(p for p in sorted(card) if rng.random() < 0.4) for card in cards]
            for _ in range(4):
                rooms = {
                    n: elastic.ElasticCard(
                        A100, c, b, Counter(p.profile for p in c - b), replay.LIMITS
                    )
                    for n, (c, b) in enumerate(zip(cards, busy, strict=True))
                }
                if not (decided := elastic.decide(rooms, keep)):
                    break
                changed += 1
                for number, layout in decided.items():
                    self.assertTrue(busy[number] <= layout and layout in PLAIN)
                    cards[number] = layout
            self.assertEqual({}, decided)
        self.assertGreater(changed, 50)
