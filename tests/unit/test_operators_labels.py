"""Traits, aggregates and provider.yaml, by which operators steer flavors to VFs."""

import copy
import itertools
import json
import random
from collections import Counter

from hypothesis import example, given

from nova_mig.model.address import PciAddress
from nova_mig.model.nova import ProviderFiles
from nova_mig.model.provider_config import ProviderEntry
from nova_mig.rules.host.plan import last_seen
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import ALL, GPU, TYPE_2G, TYPE_3G
from tests.support.world import World
from tests.unit.test_config import ConfigTest
from tests.unit.test_properties import seeded, seeds

HALVES = ["3g.20gb@0", "3g.20gb@4"]
GOLD, BLUE, RACK = "CUSTOM_GOLD", "CUSTOM_BLUE", "a0000000-0000-4000-8000-000000000000"


def host(labels, slices=HALVES, vfs=ALL, **more):
    """One type on every VF. labels has those of some providers."""
    providers = [
        {
            "class": "VGPU",
            "vfs": [vf],
            "traits": [name for name in labels.get(vf, ()) if name != RACK],
            "aggregates": [name for name in labels.get(vf, ()) if name == RACK],
        }
        for vf in vfs
    ]
    return s.host({TYPE_3G: []}, providers, **{"gpus": [s.gpu(slices)], **more})


def in_files(traits):
    names = {f"{s.HOST}_{PciAddress(vf).libvirt_name}": each for vf, each in traits.items()}
    return ProviderFiles(
        "", tuple(ProviderEntry(n, tuple(t), (), "p.yaml") for n, t in names.items())
    )


def settle(world):
    for _ in range(2):
        world.apply()
        world.nova_update()
    return {vgpu.parent for vgpu in world.machine.vgpus.values()}


def places(world, required):
    """How many servers that need these labels could boot, one after the other."""
    machine, booted = copy.deepcopy(world.machine), 0
    for vf, offer in world.offers.items():
        if offer.free and set(required) <= {*offer.traits, *offer.aggregates}:
            try:
                if not any(vgpu.parent == vf for vgpu in machine.vgpus.values()):
                    machine.create(vf, TYPE_3G, vf)
                booted += 1
            except OSError:
                pass
    return booted


class Places(RuleTest):
    def test_slices_go_to_labelled_providers_and_nothing_is_lost(self):
        for label in (GOLD, RACK):
            world = World(host({ALL[5]: [label], ALL[6]: [label]}))
            self.assertEqual({ALL[5], ALL[6]}, settle(world))
            self.assert_findings(world)

    def test_the_file_counts_where_the_provider_is_gone(self):
        mdevs = [s.mdev(n, ALL[n], TYPE_3G) for n in (0, 1)]
        world = World(host({}, vfs=ALL[:2], mdevs=mdevs))
        world.provider_files = in_files({ALL[9]: [GOLD]})
        self.assertTrue(self.finding(world, "labels-lost").automatic)
        self.assertEqual({ALL[0], ALL[9]}, settle(world))
        self.assertEqual(1, places(world, [GOLD]))
        self.assert_findings(world)

    def test_each_set_keeps_a_share_and_the_loss_stays_on_record(self):
        world = World(host({ALL[2]: [GOLD], ALL[3]: [GOLD], ALL[7]: [BLUE], ALL[8]: [BLUE]}))
        self.assertEqual({ALL[2], ALL[7]}, settle(world))
        found = self.assert_findings(world, ("labels-lost", ALL[2]), ("labels-lost", ALL[7]))
        self.assertIn("1 of their 2 places", found[0].message)
        world.offers[ALL[7]].traits += (GOLD,)
        self.assert_findings(world, ("labels-lost", ALL[7]))
        world.last_seen = last_seen.without_lost_labels(world.assess())
        self.assert_findings(world)

    def test_a_label_on_every_provider_is_no_loss(self):
        world = World(host({vf: [GOLD] for vf in ALL}))
        settle(world)
        self.assert_findings(world)

    def test_a_build_moves_no_slice(self):
        world = World(host({}, HALVES))
        world.provider_files = in_files(
            {ALL[0]: [GOLD], ALL[1]: [GOLD], ALL[2]: [BLUE], ALL[3]: [BLUE]}
        )
        for vf in sorted(settle(world)):
            world.offers[vf].consumers.append(s.server_id(ALL.index(vf)))
            self.assert_steps(world)

    def random_world(self, rng):
        cards = [
            s.gpu(HALVES[: rng.randint(0, 2)], card) for card in (GPU, s.GPU2)[: rng.randint(1, 2)]
        ]
        vfs = [s.vf(n, card["address"]) for card in cards for n in range(5)]
        labels = {vf: rng.sample([GOLD, BLUE, RACK], rng.choice([0, 0, 1, 1, 2])) for vf in vfs}
        present = [vf for vf in vfs if rng.random() < 0.85]
        pinned = [
            s.vf(n, card["address"])
            for card in cards
            for n in rng.sample(range(5), rng.randint(0, len(card["slices"])))
        ]
        mdevs = [s.mdev(n, vf, TYPE_3G) for n, vf in enumerate(pinned)]
        held = [n for n, vf in enumerate(pinned) if vf in present and rng.random() < 0.3]
        servers = [s.server(n, "running", [pinned[n]], [n]) for n in held]
        release = rng.choice([25, 34])
        world = World(
            host(
                labels, vfs=present, gpus=cards, mdevs=mdevs, servers=servers, nova_release=release
            )
        )
        filed = {vf: [t for t in labels[vf] if t != RACK] for vf in vfs if rng.random() < 0.4}
        world.provider_files = in_files({vf: traits for vf, traits in filed.items() if traits})
        return world

    @seeded
    @given(seeds)
    @example(92155)  # A deleted provider's labels from the file are part of a pinned one's.
    @example(1821)  # A set's second slice serves more flavors on a VF with a further label.
    @example(67108863)  # A set that is well served on one card leaves the other to its rival.
    @example(14786)  # A set that could not boot at all takes no more than one place from another.
    def test_no_request_loses_a_place_that_it_could_have_kept(self, seed):
        """Against every other way to hand out the idle slices."""
        world = self.random_world(random.Random(seed))
        requests = [r for n in (1, 2) for r in itertools.combinations([GOLD, BLUE, RACK], n)]
        before = {request: places(world, request) for request in requests}
        view = world.assess().view
        idle = {
            vf.address: {*vf.labels.traits, *vf.labels.aggregates}
            for vf in view.vfs.values()
            if not vf.busy
        }
        chosen = settle(world) & set(idle)
        self.assertEqual((), world.assess().steps)

        def worth(vfs):
            """The sets of labels that have a place, and each request's places of old."""
            kept = Counter({frozenset(idle[vf]): 1 for vf in vfs if idle[vf]})
            kept.update(
                {r: min(before[r], sum(set(r) <= idle[vf] for vf in vfs)) for r in requests}
            )
            return kept

        for request in requests:
            self.assertGreaterEqual(places(world, request), worth(chosen)[request])
        lost = any(worth(chosen)[request] < before[request] for request in requests)
        self.assertTrue(not lost or self.all_of(world, "labels-lost"))
        for given_up, other in itertools.product(chosen, set(idle) - chosen):
            if given_up.first_on_bus == other.first_on_bus:
                swapped = worth(chosen - {given_up} | {other})
                gains = any(swapped[request] > worth(chosen)[request] for request in requests)
                self.assertFalse(gains and swapped >= worth(chosen), (given_up, other))

    def all_of(self, world, code):
        return [found for found in world.assess().findings if found.code == code]


class Names(ConfigTest, RuleTest):
    def host(self, trait, kind):
        providers = [{"class": "VGPU", "vfs": [ALL[0]], "traits": [trait]}]
        return s.host(s.conf({kind: [ALL[0]]}, classes={}), providers)

    def test_a_trait_that_names_another_type(self):
        for trait in (
            "CUSTOM_NVIDIA_475",
            "CUSTOM_MIG_2G_10GB",
            "CUSTOM_2G10GB",
            "CUSTOM_A100_2_10C",
        ):
            self.assertIn(trait, self.finding(self.host(trait, TYPE_3G), "trait-stale").message)
            codes = [found.code for found in World(self.host(trait, TYPE_2G)).assess().findings]
            self.assertNotIn("trait-stale", codes)

    def test_check_sees_it_coming(self):
        conf = self.write("nova.conf", s.conf({TYPE_3G: [ALL[0]]}, classes={}))
        document = self.host("CUSTOM_NVIDIA_475", TYPE_2G)
        self.assertNotIn("trait-stale", self.run_on(document, "check").out)
        self.assertIn("trait-stale", self.run_on(document, "check", conf).out)

    def test_check_takes_a_provider_file(self):
        entry = {"identification": {"uuid": "$COMPUTE_NODE"}, "traits": {"additional": [GOLD]}}
        for version, status in (("1.0", 0), (1.0, 3)):
            text = json.dumps({"meta": {"schema_version": version}, "providers": [entry]})
            result = self.run_on(s.pinned(), "check", self.write("p.yaml", text), status=status)
            self.assertEqual(bool(status), "in quotes" in result.out)


class Amounts(RuleTest):
    def t4(self, allocated, attached):
        mdevs = [s.mdev(n, GPU, s.T4_4Q) for n in range(1, attached + 2)]
        servers = [s.server(1, "running", [GPU] * allocated, range(2, attached + 2))]
        servers.append(s.server(2, "running", [GPU], [1]))
        providers = [{"class": "VGPU", "vfs": [GPU], "total": 4}]
        return s.host(
            {s.T4_4Q: []}, providers, [s.gpu([], card="t4")], mdevs=mdevs, servers=servers
        )

    def test_on_a_card_without_vfs(self):
        self.assert_findings(self.t4(2, 2))
        for amounts, code in (((2, 1), "server-without-gpu"), ((1, 2), "mdev-unallocated")):
            (found,) = self.assert_findings(self.t4(*amounts), (code, GPU))
            self.assertEqual((s.server_id(1),), found.servers)

    def test_a_migration_helps_two_groups_only_from_nova_33(self):
        servers, mdevs = [s.server(1, "running", ALL[:2], [1])], [s.mdev(1, ALL[0], TYPE_3G)]
        for release, words in ((32, "first request group"), (33, "shelve")):
            document = host({}, vfs=ALL[:2], mdevs=mdevs, servers=servers, nova_release=release)
            self.assertIn(words, self.finding(document, "server-without-gpu").fix)
