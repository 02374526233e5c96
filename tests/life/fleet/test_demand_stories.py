"""How balance follows what users ask for, and what availability tells them."""

import random
from collections import Counter

from tests.life import births
from tests.life.fleet.compute import FAST, FLAVORS
from tests.life.fleet.story import CloudStory, host, once
from tests.life.host import layout_of
from tests.life.tenants import Tenants
from tests.support import depth
from tests.support import scenarios as s

WHOLE, SPEC = ["7g.40gb@0"], "nova_mig:available"
PLAIN = ("m1", "m2", "m3", "m7")


class Story(CloudStory):
    def balance(self, *flags):
        done = self.run_("balance", "--yes", *flags)
        self.cloud.rest()
        return done

    def free(self, flavor, *numbers):
        nodes = [self.cloud.nodes[number - 1] for number in numbers] or self.cloud.nodes
        offers = (Tenants(node.host, node.nova).offers().values() for node in nodes)
        return Counter(name for own in offers for name in own)[FLAVORS[flavor].resource_class]

    def refuse(self, flavor, number, **more):
        for index in range(number):
            self.assertIsNone(self.nova.create(flavor, **{"user": f"u{index}", **more}))
        return list(self.nova.hostless.values())[-number:]


class Following(Story):
    def whole_cards(self, *hosts):
        self.born(*(hosts or [host(WHOLE)] * 4))
        self.only_flavors(*PLAIN)

    def test_one_pass_serves_a_burst_says_why_and_the_next_is_quiet(self):
        self.whole_cards(*[host(WHOLE, WHOLE)] * 4)
        self.refuse("m1", 18)
        lines = self.balance().out.splitlines()
        self.assertGreaterEqual(self.free("m1"), 36)
        self.assertIn("for 1g.5gb:7: 18 requests for 1g.5gb found no host.", lines[0])
        again = self.balance("--quiet")
        self.assertEqual("", again.out + again.err)
        self.assert_untouched(again)

    def test_bare_cards_are_filled_only_with_what_a_flavor_asks_for(self):
        self.born(*[host([])] * 3, host(s.SEVEN))
        self.only_flavors("m1", "m2", "v3", "m7-fast")
        self.balance()
        cards = [layout_of(node.host.machine.cards[0]) for node in self.cloud.nodes]
        self.assertEqual([7] * 4, [sum(int(name[0]) for name, _ in card) for card in cards])

    def test_with_any_of_novas_side_unread_nothing_changes(self):
        self.whole_cards()
        for words in ("/flavors", "/servers/detail", "/os-aggregates"):
            done = self.run_("balance", "--yes", status=1, spoil=once(words, "request lost"))
            self.assert_untouched(done)

    def test_the_slices_beside_a_stopped_server_count_as_free(self):
        self.whole_cards(host(s.SEVEN), host(WHOLE))
        self.only_flavors("m1", "m7")
        self.nova.switch(self.build("m1", 1), "SHUTOFF")
        self.cloud.rest()
        found = self.report("balance")
        rows = {row["profile"]: (row["busy"], row["free"]) for row in found["profiles"]}
        self.assertEqual(((1, 6), []), (rows["1g.5gb"], found["gpus"]))

    def test_demand_is_met_in_its_zone_and_by_its_trait(self):
        self.born(host(s.SEVEN), host(WHOLE, zone="west"), host(WHOLE, is_fast=True), host(WHOLE))
        self.only_flavors("m1", "m1-fast", "m7")
        self.refuse("m1", 3, zone="west"), self.refuse("m1-fast", 2)
        self.assertIn("found no host in west", self.balance().out)
        self.assertEqual([7, 7, 0], [self.free("m1", number) for number in (2, 3, 4)])

    def test_and_by_its_aggregate(self):
        self.born(host(s.SEVEN), host(WHOLE), host(WHOLE))
        self.only_flavors("m1", "m7")
        self.cloud.api.specs["m1"]["aggregate_instance_extra_specs:course"] = "yes"
        row = {"uuid": "a", "name": "a", "hosts": ["gpu3"], "metadata": {"course": "yes"}}
        self.nova.aggregates.append(row)
        self.balance()
        self.assertEqual([0, 0, 7], [self.free("m1", number) for number in (1, 2, 3)])

    def test_cards_out_of_service_are_no_supply(self):
        def disable(node):
            node.enabled = False

        for close in (
            disable,
            lambda node: self.cloud.on_host(node, "drain", s.GPU),
            lambda node: node.host.machine.cards[0].fail("reset-needed"),
            lambda node: self.run_("make-room", "1g.5gb", "--count=7", "--yes"),
        ):
            self.whole_cards(host(s.SEVEN), host(WHOLE))
            close(self.cloud.nodes[0])
            self.cloud.rest()
            self.refuse("m1", 2, nodes=self.cloud.nodes[1:])
            self.balance()
            self.assertGreaterEqual(self.free("m1", 2), 2)

    def unmet(self, profile="1g.5gb"):
        rows = self.report("balance")["profiles"]
        return next(row["unmet"] for row in rows if row["profile"] == profile)

    def test_a_build_that_lacked_cpu_or_quota_is_no_demand(self):
        self.whole_cards(host(WHOLE, WHOLE, cpus=1), host(WHOLE, zone="west"))
        self.build("m7", 1)
        self.refuse("m1", 3, zone="nova")
        over, gone = self.refuse("m1", 2, zone="west")
        for server in (over, gone):
            server.actions[0]["events"][0]["details"] = "Quota exceeded"
        gone.status = "DELETED"
        self.assertEqual(0, self.unmet())
        self.refuse("m1", 1)[0].status = "DELETED"
        self.assertEqual(1, self.unmet())

    def test_a_failed_unshelve_is_demand(self):
        self.whole_cards()
        (server,) = self.refuse("m1", 1)
        server.status, server.created, server.actions = "SHELVED_OFFLOADED", 0, []
        self.assertEqual(0, self.unmet())
        self.nova.fail(server, "unshelve")
        self.assertEqual(1, self.unmet())

    def test_one_users_loop_leaves_room_for_the_others(self):
        self.whole_cards(*[host(WHOLE, WHOLE)] * 4)
        self.refuse("m1", 100, user="loop"), self.refuse("m1", 1)
        self.balance()
        self.assertIn(self.free("m1"), range(35, 50))
        self.assertGreater(self.free("m7"), 0)

    def test_a_request_that_is_made_anew_counts_once(self):
        self.whole_cards()
        for server in self.refuse("m1", 20, user="loop", name="job"):
            server.status = "DELETED"
        self.assertEqual(1, self.unmet())


class Available(Story):
    def rows(self, *flags, **more):
        found = self.report("availability", *flags, **more)["flavors"]
        return {(row["flavor"], row["zone"]): (row["now"], row["possible"]) for row in found}

    def test_now_is_just_the_number_that_then_build(self):
        for seed in range(depth.size(quick=15, usual=15, slow=150)):
            rng = random.Random(seed)
            kinds = [*births.LAYOUTS, "vfio", "t4", "time-sliced"]
            self.born(
                *(
                    host(
                        rng.choice(kinds),
                        zone=rng.choice(["east", "west"]),
                        cpus=rng.choice([1, 2, 16]),
                        is_fast=rng.random() < 0.5,
                    )
                    for _ in range(3)
                )
            )
            names = [name for name, flavor in FLAVORS.items() if not flavor.has_disk]
            for name in rng.choices(names, k=4):
                self.nova.create(name)
            rng.choice(self.cloud.nodes).enabled = rng.random() < 0.6
            self.cloud.rest()
            rows = self.rows(f"--aliases={self.cloud.aliases}")
            for (name, zone), (now, _) in rows.items():
                if name in names:
                    built = list(iter(lambda: self.nova.create(name, zone=zone), None))  # noqa: B023
                    self.assertEqual(len(built), now or 0, (seed, name, zone))
                    for server in built:
                        self.nova.delete(server)

    def test_possible_counts_only_idle_space_that_may_change(self):
        self.born(host(), host(cpus=2), host(WHOLE), host("vfio"))
        self.only_flavors("m1", "m7", "v3", "m1-disk")
        self.run_("make-room", "m7", "--yes", "--host=gpu3.test")
        aliases = f"--aliases={self.cloud.aliases}"
        expected = {"m1": (4, 9), "m7": (1, 3), "v3": (2, 2), "m1-disk": (None, None)}
        self.assertEqual(expected, {name: row for (name, _), row in self.rows(aliases).items()})
        self.assertEqual((None, None), self.rows()["v3", "nova"])

    def test_a_forbidden_trait_that_placement_lacks_stops_every_build(self):
        self.born(host())
        self.cloud.api.specs["m1"][f"trait:{FAST}"] = "forbidden"
        self.assertEqual((0, 0), self.rows()["m1", "nova"])

    def test_it_publishes_differences_and_never_a_stale_figure(self):
        self.born(host(), host(zone="west"))
        self.only_flavors("m1", "m3")
        specs = self.cloud.api.specs
        specs["plain"] = {SPEC: "3"}
        self.run_("availability", "--publish")
        self.assertEqual(["4", "2", None], [own.get(SPEC) for own in specs.values()])
        self.build("m3", 1)
        writes = [r for r in self.run_("availability", "--publish").requests if r[0] != "GET"]
        self.assertEqual([{"extra_specs": {SPEC: "1"}}], [body for *_, body in writes])
        for away in ("/resource_providers", "/os-hypervisors", "/traits"):
            self.run_("availability", "--publish")
            rows = self.rows("--publish", status=1, spoil=once(away, "request lost"))
            self.assertEqual({(None, None)}, set(rows.values()))
            self.assertEqual(["unknown"] * 2, [specs[name][SPEC] for name in ("m1", "m3")])
        self.run_("availability", "--withdraw")
        self.assertNotIn(SPEC, str(specs))

    def test_no_form_names_a_host_a_server_or_a_project(self):
        self.born(host(), host())
        server = self.build("m3", 1)
        self.cloud.silent.add(self.cloud.nodes[1])
        self.cloud.pass_time(2000)
        for form in ("text", "json", "html", "prometheus"):
            said = self.run_("availability", f"--format={form}").out
            self.assertIn("m3", said)
            self.assertNotRegex(said, f"gpu[12]|physics|{server.uuid}")
