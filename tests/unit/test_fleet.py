"""The rules of the fleet audit, of explain and of quotas."""

import csv
import io
from collections import Counter
from dataclasses import replace

from nova_mig.conf import shares
from nova_mig.errors import BadInput
from nova_mig.lab.cards import products
from nova_mig.model.address import PciAddress
from nova_mig.model.cloud import Hypervisor, Limits, Share
from nova_mig.model.labels import VERIFIED
from nova_mig.model.pci import Alias
from nova_mig.model.placement import Inventory, Retired
from nova_mig.output import fleet
from nova_mig.rules.fleet.audit import explain, quota, survey
from nova_mig.rules.fleet.audit.cards import FleetCard
from nova_mig.rules.slices.notation import as_class
from nova_mig.systems.openstack.provider_names import parse_retired_name, retired_name
from tests.support import layouts
from tests.support import scenarios as s
from tests.support.clouds import NOW, cloud_of, flavor, node, provider, seven
from tests.support.scenarios import CLASS_1G, CLASS_3G, VF0, VF1, VF2
from tests.support.world import World
from tests.unit.test_files import FileTest

ONE_G = flavor(**{f"resources__{CLASS_1G}": 1})


def codes(cloud, refresh=300):
    return sorted(found.code for _, found in survey.survey(cloud, {}, [], refresh).findings)


class Audit(FileTest):
    def test_cards_are_judged_one_by_one(self):
        self.assertEqual([], codes(cloud_of(node("a", *seven(), *seven(s.GPU2)))))
        self.assertEqual(
            ["capacity-impossible"], codes(cloud_of(node("a", *seven(), provider(s.ALL[9]))))
        )
        fenced = provider(s.ALL[9], capacity=0)
        self.assertEqual(["provider-fenced"], codes(cloud_of(node("a", *seven(), fenced))))

    def test_memory_counts_too_and_no_true_layout_is_blamed(self):
        halves = [provider(VF0, CLASS_3G), provider(VF1, CLASS_3G), provider(VF2)]
        label = ["CUSTOM_NOVA_MIG_CARD_NVIDIA_A100_PCIE_40GB", VERIFIED]
        for offered in (halves, seven(resource_class="CUSTOM_MIG_1G_10GB", traits=label)):
            self.assertEqual(["capacity-impossible"], codes(cloud_of(node("a", *offered))))
        for card, profiles in layouts.CARDS.items():
            label = [f"CUSTOM_NOVA_MIG_CARD_{as_class(products()[card].name)}"]
            for layout, *_ in layouts.by_target(profiles).values():
                classes = (f"CUSTOM_MIG_{as_class(place.profile)}" for place in layout)
                offered = (provider(s.vf(n), c, traits=label) for n, c in enumerate(classes))
                self.assertIsNone(FleetCard(s.GPU, tuple(offered)).surplus, (card, layout))

    def test_the_fix_for_one_group_takes_its_traits_along(self):
        wanted = flavor(**{f"resources__{CLASS_1G}": 2, f"trait__{VERIFIED}": "required"})
        cloud = cloud_of(node("a", *seven(traits=[VERIFIED])), flavors=(wanted,))
        ((_, found),) = survey.survey(cloud, {}, [], 300).findings
        self.assertRegex(found.fix, f"before 33.* set --property resources:{CLASS_1G}=1 --")
        cloud = replace(cloud, nodes=(replace(cloud.nodes[0], traits=("OWNER_NOVA",)),))
        ((_, found),) = survey.survey(cloud, {}, [], 300).findings
        self.assertRegex(found.fix, f"unset.* trait:{VERIFIED} .* set.*trait_gpu1:{VERIFIED}=req")

    def test_a_trait_beats_the_class_and_with_neither_it_says_so(self):
        plain = [provider(vf, "VGPU") for vf in (VF0, VF1, VF2)]
        self.assertEqual(["capacity-unjudged"], codes(cloud_of(node("a", *plain))))
        plain[0] = replace(plain[0], traits=(VERIFIED, "CUSTOM_NOVA_MIG_PROFILE_3G_20GB"))
        self.assertEqual(
            ["capacity-impossible", "provider-unverified"], codes(cloud_of(node("a", *plain)))
        )

    def test_flavors(self):
        host, pair = node("a", *seven()), {f"resources{n}__{CLASS_1G}": 1 for n in (1, 2)}
        for expected, specs in (
            ([], {f"resources__{CLASS_1G}": 1}),
            (["flavor-unsatisfiable"], {f"resources__{CLASS_1G}": 2}),
            (["flavor-unsatisfiable"], pair),
            (["flavor-several-slices"], {**pair, "group_policy": "none"}),
            (["flavor-unoffered"], {f"resources__{CLASS_1G}": 1, "trait__CUSTOM_X": "required"}),
            (["class-unrequested", "flavor-unoffered"], {f"resources__{CLASS_3G}": 1}),
            (["class-unrequested", "flavor-unoffered"], {"resources__CUSTOM_NVIDIA_474": 1}),
        ):
            self.assertEqual(expected, codes(cloud_of(host, flavors=(flavor(**specs),))), specs)
        self.assertEqual([], codes(cloud_of(host, flavors=(), whole=False)))

    def test_a_retired_provider_is_left_behind_only_after_its_wait(self):
        def retired(age, host="a", wait=601):
            vf, since, until = PciAddress(VF0), NOW - age, wait and NOW - age + wait
            name = retired_name(host, vf, since, until)
            self.assertEqual((vf, since, until), parse_retired_name(name))
            found = Retired("r", name, vf, since, False, (), until)
            self.assertEqual(host, survey.host_of(found))
            return cloud_of(node("a"), retired=(found,))

        self.assertEqual([], codes(retired(800)))
        self.assertEqual(["retired-left"], codes(retired(1000)))
        self.assertEqual([], codes(retired(1000), refresh=3600))
        self.assertEqual([], codes(retired(7000, wait=7201), refresh=1))
        self.assertEqual(["retired-left"], codes(retired(8000, wait=7201), refresh=None))
        self.assertEqual([], codes(retired(10**6, wait=None)))
        self.assertEqual([], codes(retired(10**6), refresh=0))
        self.assertEqual(["retired-left"], codes(retired(400, "gone", None), refresh=0))

    def test_real_capacity_needs_every_host_that_offers_the_class(self):
        seen = {"a": World(s.sixteen_for_seven()).assess()}
        first = node("a", *(provider(vf, "VGPU") for vf in s.ALL))
        result = survey.survey(cloud_of(first), seen, [], 300)
        self.assertEqual([(16, 7)], [(c.advertised, c.real) for c in survey.add_up(result.cards)])
        self.assertIn("capacity-overstated", [found.code for _, found in result.findings])
        both = survey.survey(cloud_of(first, node("b", provider(VF0, "VGPU"))), seen, [], 300)
        self.assertIsNone(survey.add_up(both.cards)[0].real)

    def test_a_name_is_no_formula_and_no_shell_word(self):
        name = "=cmd|' /C x'!A0; rm"
        result = survey.survey(cloud_of(node(name, *seven(), provider(s.ALL[9]))), {}, [], 300)
        for by in (None, "host", "card"):
            rows = list(csv.reader(io.StringIO(fleet.as_csv(result, by))))
            self.assertIn(f"'{name}", rows[1])
        self.assertIn("ssh -- '=cmd|'\"'\"' /C", result.findings[0][1].fix)


class Explain(FileTest):
    def last(self, cloud, wanted=ONE_G, limits=None):
        stage = list(explain.stages(cloud, wanted, limits or {}))[-1]
        return stage.name, stage.fits

    def test_it_stops_at_the_first_thing_that_fails(self):
        host = node("a", *seven())
        down = {"a": Hypervisor("a", "a", "a", up=False, enabled=True)}
        gold = flavor(**{f"resources1__{CLASS_1G}": 1, "trait1__CUSTOM_GOLD": "required"})
        self.assertEqual(("class", 0), self.last(cloud_of(node("a", provider(VF0, CLASS_3G)))))
        self.assertEqual(
            ("class", 0), self.last(cloud_of(host), flavor(**{f"resources__{CLASS_1G}": 2}))
        )
        self.assertEqual(("traits", 0), self.last(cloud_of(host), gold))
        self.assertEqual(("free slices", 0), self.last(cloud_of(node("a", *seven(used=1)))))
        self.assertEqual(("MEMORY_MB", 0), self.last(cloud_of(node("a", *seven(), ram=4000))))
        self.assertEqual(("services", 0), self.last(cloud_of(host, hypervisors=down)))
        self.assertEqual(
            (f"quota of {CLASS_1G}", 0), self.last(cloud_of(host), limits={CLASS_1G: (2, 2)})
        )

    def test_a_flavor_larger_than_any_host_and_pinned_cores(self):
        cloud = cloud_of(node("a", *seven()))
        self.assertEqual("size", list(explain.stages(cloud, ONE_G, {}, set()))[-1].name)
        pinned = replace(cloud.nodes[0], inventories=(Inventory("PCPU", 64, 0, None),))
        wanted = flavor(ram=0, **{f"resources__{CLASS_1G}": 1, "hw__cpu_policy": "dedicated"})
        last = self.last(cloud_of(pinned), wanted, {"VCPU": (20, 20)})
        self.assertEqual(("quota of VCPU", 0), last)

    def test_how_many_more_fit(self):
        cloud = cloud_of(node("a", *seven(), ram=9000), node("b", *seven()))
        pair = flavor(**{f"resources1__{CLASS_1G}": 1, f"resources2__{CLASS_1G}": 1})
        self.assertEqual((9, 5), (self.last(cloud)[1], self.last(cloud, pair)[1]))
        self.assertEqual(3, self.last(cloud, limits={CLASS_1G: (4, 1), "servers": (-1, 0)})[1])

    def test_a_vfs_trait_counts_only_in_the_group_of_its_resource(self):
        cloud = cloud_of(node("a", provider(VF0, traits=["CUSTOM_GOLD"])))
        for suffix, fits in (("", 1), ("1", 0)):
            wanted = flavor(
                **{f"resources{suffix}__{CLASS_1G}": 1, "trait__CUSTOM_GOLD": "required"}
            )
            self.assertEqual(fits, self.last(cloud, wanted)[1])


class WithoutMdevs(FileTest):
    PCI = "CUSTOM_PCI_MIG_1G_5GB"
    ALIASES = {"small": Alias("small", PCI)}  # noqa: RUF012
    BY_ALIAS = flavor(pci_passthrough__alias="small:1")

    def host(self, name=PCI, capacity=7, used=0, **more):
        card = provider(s.GPU, name, capacity, used)
        return replace(node("v", **more), pci=(card,), other_classes={name}, children=(card.uuid,))

    def fixes(self, *nodes, **more):
        found = survey.survey(cloud_of(*nodes, **more), {}, [], 300).findings
        return {finding.code: finding.fix for _, finding in found}

    def test_a_flavor_that_names_the_class_gets_no_device(self):
        fixes = self.fixes(
            self.host(CLASS_1G), flavors=(ONE_G,), aliases={"a": Alias("a", CLASS_1G)}
        )
        self.assertIn("pci_passthrough:alias=a:1", fixes.pop("flavor-no-device"))
        self.assertEqual({}, fixes)
        mixed = (node("a", *seven()), self.host(CLASS_1G))
        self.assertIn("--class-rule", self.fixes(*mixed, flavors=(ONE_G,))["flavor-no-device"])
        self.assertNotIn("resources:", self.fixes(*mixed, flavors=())["class-unrequested"])

    def test_aliases_are_judged_only_with_the_file(self):
        self.assertEqual({}, self.fixes(self.host(), flavors=(self.BY_ALIAS,)))
        self.assertEqual(
            {}, self.fixes(self.host(), flavors=(self.BY_ALIAS,), aliases=self.ALIASES)
        )
        fixes = self.fixes(self.host(), flavors=(self.BY_ALIAS,), aliases={})
        self.assertEqual({"flavor-unoffered", "class-unrequested"}, set(fixes))

    def test_the_hosts_findings(self):
        self.assertEqual(["provider-fenced"], codes(cloud_of(self.host(capacity=0, used=1))))
        self.assertNotIn(
            "agent", self.fixes(self.host("CUSTOM_PCI_10DE_20F1"))["capacity-unjudged"]
        )
        self.assertEqual([], codes(cloud_of(self.host("CUSTOM_PCI_8086_1520"))))
        gone = self.host()
        self.assertIn(gone.pci[0].uuid, self.fixes(gone, hypervisors={})["node-gone"])

    def test_explain_follows_the_alias_and_only_nova_34_limits_it(self):
        for traits, fits in (([], 5), (["OWNER_NOVA"], 1)):
            cloud = cloud_of(self.host(used=2, traits=traits), aliases=self.ALIASES)
            stages = explain.stages(cloud, self.BY_ALIAS, {self.PCI: (3, 2)})
            self.assertEqual(fits, list(stages)[-1].fits)


class Quota(FileTest):
    def plan(self, cloud, now, shrink=False, percent=100):
        limits = Limits({CLASS_1G: 0}, {("p", CLASS_1G): ("row", now)})
        writes = quota.plan(
            [Share("p", CLASS_1G, percent, True)], {}, quota.supply(cloud), limits, shrink=shrink
        )
        return [(write.after, write.held) for write in writes]

    def test_shrinking_takes_a_flag_and_a_fence_never_does_it(self):
        self.assertEqual([(7, True)], self.plan(cloud_of(node("a", *seven())), 14))
        self.assertEqual([(7, False)], self.plan(cloud_of(node("a", *seven())), 14, shrink=True))
        fenced = cloud_of(node("a", *seven()), node("b", *seven(capacity=0)))
        self.assertEqual([], self.plan(fenced, 14, shrink=True))

    def test_a_first_limit_waits_for_a_capacity_that_can_be_trusted(self):
        for offered, held in (
            (seven(), False),
            (seven(capacity=0), True),
            ([], True),
            (map(provider, s.ALL), True),
        ):
            have = quota.supply(cloud_of(node("a", *offered)))
            writes = quota.plan([Share("p", CLASS_1G, 100, True)], {}, have, Limits(), shrink=False)
            self.assertEqual({held}, {write.held for write in writes})

    def test_false_capacity_grows_nothing(self):
        self.assertEqual([], self.plan(cloud_of(node("a", *map(provider, s.ALL))), 7))

    def test_a_share_rounds_down_exactly(self):
        have = quota.Supply(Counter({CLASS_1G: 1000}), Counter({CLASS_1G: 1000}), Counter())
        writes = quota.plan([Share("p", CLASS_1G, 32.3, True)], {}, have, Limits(), shrink=False)
        self.assertEqual(
            [(None, quota.OPEN), ("p", 323)], [(write.project, write.after) for write in writes]
        )

    def test_the_file_as_people_save_it(self):
        text = f"[Project a]\r\n{CLASS_1G.lower()} = 12.5 % # half\r\n[registered]\r\nVGPU=-1\r\n"
        found = shares.load(self.write("q.conf", text.encode("utf-8-sig")))
        self.assertEqual(
            [Share("1", CLASS_1G, 12.5, True)], shares.resolve(found, {"1": ("a", "a@d")})
        )
        self.assertEqual({"VGPU": -1}, found.defaults)
        self.assertRaises(BadInput, shares.resolve, found, {"1": ("a",), "2": ("a",)})
        for line in (f"{CLASS_1G} = 101%", f"{CLASS_1G} = half", "gpu = 1", f"{CLASS_1G} = 1,5%"):
            error = self.assertRaises(
                BadInput, shares.load, self.write("q.conf", f"[project a]\n{line}")
            )
            self.assertIn("q.conf:2:", str(error))
