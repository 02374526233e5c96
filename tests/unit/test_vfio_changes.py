"""Draining and re-slicing a card without mdevs, with claims landing at any moment."""

import random
from collections import Counter
from pathlib import Path

from nova_mig.model.goals import Goals, LayoutGoals
from nova_mig.model.host import Domain
from nova_mig.model.intents import CardVgpus, Drain, Intents, Reslice
from nova_mig.model.layout import Declared
from nova_mig.output import generated
from nova_mig.rules.host.config import generate
from nova_mig.rules.host.config.pci_lines import Choices
from nova_mig.rules.host.layouts import declarations, requests
from nova_mig.rules.host.layouts.requests import Refusal
from nova_mig.rules.slices import notation, solver
from nova_mig.systems.storage import stored
from tests.support import depth, hosts
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.scenarios import CLASS_1G, GPU, TYPE_1G, TYPE_2G, VF0, VF1, VF2
from tests.support.site import WorldSite
from tests.support.world import World
from tests.unit.test_vfio import FULL, types


class Host(World):
    """A healthy one, with an operator and a Nova who act on it."""

    def __init__(self, release=34, **more):
        super().__init__(s.without_mdevs(FULL, nova_release=release, **more))
        self.stands_for, self.numbers = {CLASS_1G: TYPE_1G}, iter(range(100, 10**6))
        self.restart_nova()

    def ask(self, request, *arguments):
        result = self.assess()
        answer = request(result, result.view.cards[GPU], *arguments)
        if not isinstance(answer, Refusal):
            self.intents = self.intents.with_(GPU, answer)
        return answer

    def target(self, words):
        profiles = self.observe().gpus[0].hardware.profiles
        return notation.counts(profiles, notation.slices([words]))

    def take_new_lines(self):
        made = generate.generate(self.assess().view, Choices())
        for lines in made.passthrough:
            if not lines.vf_types.items() <= types(self).items():
                continue  # The command then warns against a restart.
            if lines.meaning != "as it was":
                kind = Counter(lines.vf_types.values()).most_common(1)[0][0]
                assert self.stands_for.setdefault(lines.resource_class, kind) == kind, lines
            self.restart_nova(generated.nova_conf(made))

    def free_vfs(self):
        taken = {vf for domain in self.domains for vf in domain.devices}
        vfs = self.assess().view.vfs.values()
        return [vf.address for vf in vfs if vf.passthrough and vf.address not in taken]

    def arriving(self):
        return sorted(set(self.claims) - {domain.uuid for domain in self.domains})

    def claim(self):
        if self.offers[GPU].free:
            self.claims.append(s.server_id(next(self.numbers)))
            self.offers[GPU].consumers.append(self.claims[-1])

    def arrive(self, rng):
        for uuid in self.arriving()[:1]:
            vf = (rng.choice(self.free_vfs()),)
            self.machine.vgpus[vf[0]].open = True
            self.domains.append(Domain(uuid, "g", True, False, (), (), None, None, vf, vf))

    def leave(self):
        for domain in self.domains[:1]:
            self.machine.vgpus[domain.devices[0]].open = False
            self.domains.remove(domain)
            self.claims.remove(domain.uuid)
            self.offers[GPU].consumers.remove(domain.uuid)

    def unserved(self):
        """The VFs that Nova could give a server now, and that lack the vGPU of their class."""
        offer, vgpus = self.offers[GPU], self.machine.vgpus
        wanted = self.stands_for[offer.resource_class]
        vfs = self.free_vfs() if offer.free or self.arriving() else []
        return [
            vf
            for vf in vfs
            if not (vf in vgpus and vgpus[vf].type.id == wanted and vgpus[vf].can_start)
        ]


class Invariant(RuleTest):
    def operate(self, rng, host):
        drain = host.intents.drain(GPU)
        layout = rng.choice(
            [solver.counts(rng.choice(hosts.PLAIN)), host.target(f"1g.5gb:{rng.randint(1, 7)}")]
        )
        what = rng.choice(["set", "set", "toward", "drain", "undrain", "declare", "lines", "lines"])
        if what == "set" and not drain:
            host.ask(requests.to_layout, layout)
        elif what == "toward":
            host.ask(requests.to_layout_or_drain, layout, None, "")
        elif what == "drain":
            host.ask(requests.to_drain)
        elif what == "undrain" and drain:
            host.ask(requests.to_undrain, drain)
        elif what == "declare":
            goals = LayoutGoals((Declared("x", tuple((str(k), n) for k, n in layout.items())),))
            host.intents = declarations.intend(host.assess(), goals)
        elif what == "lines":
            host.take_new_lines() if rng.random() < 0.8 else host.restart_nova()
        return what

    def carry_out(self, rng, host, story):
        site, kill_at = WorldSite(host), rng.choice([None, None, rng.randrange(30)])

        def moment(what):
            self.assertEqual([], host.unserved(), (story, what))
            if (dice := rng.random()) < 0.04:
                host.claim()
            elif dice < 0.12:
                host.arrive(rng)
            elif dice < 0.2:
                host.leave()
            site.moments.append(what)
            if len(site.moments) == kill_at:
                site.stop.set()

        site.moment = moment
        outcome = site.run()
        moment("the end")
        self.assertEqual([], outcome.failures, story)
        return outcome.taken

    def test_it_holds_after_every_step(self):
        taken = Counter()
        for seed in range(depth.size(quick=6, usual=40, slow=800)):
            rng = random.Random(seed)
            host, story = Host(rng.choice([31, 34])), [seed]
            for _ in range(8):
                story.append(self.operate(rng, host))
                taken.update(step.action.value for step in self.carry_out(rng, host, story))
        self.assertLessEqual({"fence", "remove", "destroy", "create", "pin", "lift"}, set(taken))


class Reslicing(RuleTest):
    def test_one_edit_and_one_restart(self):
        host = Host()
        host.ask(requests.to_layout, host.target("2g.10gb:3"))
        host.apply()
        self.assertEqual((dict.fromkeys([VF0, VF1, VF2], TYPE_2G), {}), (types(host), host.free()))
        self.assert_findings(host, ("device-spec-stale", GPU))
        host.restart_nova()
        host.apply()
        self.assertEqual({}, host.free())
        host.take_new_lines()
        host.apply()
        self.assertEqual({"CUSTOM_PCI_MIG_2G_10GB": 3}, host.free())
        self.assert_findings(host)

    def test_a_busy_card_names_its_servers_and_can_be_drained_toward_the_layout(self):
        host = Host(servers=[s.guest(1, "running", VF0)])
        target = host.target("3g.20gb:2")
        self.assertIn(s.server_id(1), host.ask(requests.to_layout, target).reason)
        host.ask(requests.to_layout_or_drain, target, None, "")
        host.apply()
        self.assertEqual((FULL, {}), (types(host), host.free()))
        host.leave()
        host.apply()
        self.assertEqual((dict.fromkeys([VF0, VF1], s.TYPE_3G), {}), (types(host), host.free()))
        self.assertEqual((), host.intents.drains)

    def test_a_server_that_arrives_first_ends_a_change_that_needs_an_idle_card(self):
        """An audit can look before the agent has turned the change back."""
        for vf in (VF0, VF2):
            host = Host(servers=[s.guest(1, "running", vf)])
            idle = Host()
            idle.ask(requests.to_layout, idle.target("1g.5gb:2"))
            host.intents = idle.intents
            plan = host.assess().plan
            self.assertEqual((), plan.violations)
            self.assertNotIn("destroy", [step.action.value for step in plan.steps])
            host.apply()
            self.assertEqual((FULL, {CLASS_1G: 2}), (types(host), host.free()))

    def test_a_declared_layout_and_keep_free_say_what_does_work(self):
        for goals in (
            LayoutGoals(declared=(Declared("[layout_all]", (("3g.20gb", 2),)),)),
            LayoutGoals(keep_free=(("3g.20gb", 1),)),
        ):
            host = Host()
            host.goals = Goals(layouts=goals)
            self.assertIn("layout set", self.finding(host, "layout-refused").fix)
            self.assertEqual(Intents(), declarations.intend(host.assess(), goals))

    def test_a_card_that_nova_does_not_report_cannot_be_fenced(self):
        host = World(
            s.without_mdevs(FULL, mapping="[pci]\n" + s.device_spec([VF0, VF1]), providers=[])
        )
        for request in (requests.to_drain, lambda *given: requests.to_layout(*given, {})):
            self.assertIn("cannot be fenced", Host.ask(host, request).reason)

    def test_intents_version_2(self):
        """The sample stands for what a released version wrote. Never regenerate it."""
        loaded = stored.INTENTS.load(Path(__file__).parents[1] / "data/intents-2.json")
        (drain,), (vgpus,) = loaded.drains, loaded.vgpus
        self.assertEqual(("new fans", "3g.20gb:2"), (drain.reason, notation.spell(drain.toward)))
        listed = tuple(FULL.items())
        self.assertEqual(CardVgpus(GPU, ((VF0, TYPE_2G),), listed, ((CLASS_1G, TYPE_1G),)), vgpus)


class Draining(RuleTest):
    def test_an_older_placement_gets_only_the_free_vfs_reserved(self):
        for release, reserved in ((31, [2, 3]), (32, [3, 3])):
            host = Host(release, servers=[s.guest(1, "running", VF0)])
            host.ask(requests.to_drain)
            for expected in reserved:
                host.apply()
                self.assertEqual((expected, FULL), (host.offers[GPU].reserved, types(host)))
                host.leave()
            host.ask(requests.to_undrain, host.intents.drain(GPU))
            host.apply()
            self.assertEqual({CLASS_1G: 3}, host.free())

    def test_one_from_before_the_upgrade_holds(self):
        before = World(s.host(gpus=[s.gpu(s.SEVEN[:3])]))
        drain = Host.ask(before, requests.to_drain)
        self.assertIsInstance(drain, Drain)
        host = Host()
        host.intents = before.intents
        host.apply()
        self.assertEqual({}, host.free())
        self.assertIsInstance(host.ask(requests.to_undrain, drain), Reslice)
        host.apply()
        self.assertEqual({CLASS_1G: 3}, host.free())
