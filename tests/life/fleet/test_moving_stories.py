"""Which servers make-room moves, and where."""

from dataclasses import replace

from tests.life.fleet.compute import Flavor
from tests.life.fleet.story import WHOLE, CloudStory, host
from tests.life.host import layout_of
from tests.life.tenants import Tenants
from tests.support import scenarios as s


def moves(report):
    return {move["server"]: move["to"] for move in report["moves"]}


class Choosing(CloudStory):
    def test_it_moves_those_that_its_dry_run_has_named(self):
        one, two = self.two_in_the_way()
        self.nova.switch(two, "SHUTOFF")
        shown = self.run_("make-room", "m7")
        self.assert_untouched(shown)
        for server, rest in ((one, "ACTIVE, cold. That restarts it."), (two, "SHUTOFF, cold.")):
            words = f"Move {server.uuid} from gpu1.test to gpu2.test.\n  Project physics, zone nova"
            self.assertIn(f"{words}, {rest}\n", shown.out)
        done = self.report("make-room", "m7", "--yes", "--migrate=cold")
        self.assertEqual([(2, "ACTIVE"), (2, "SHUTOFF")], self.where(one, two))
        self.assertEqual({("cold", "done")}, {(m["kind"], m["state"]) for m in done["moves"]})
        self.assertEqual((1, "ACTIVE"), *self.where(self.build("m7", 1)))

    def test_live_takes_no_stopped_server_and_needs_no_confirmation(self):
        one, two = self.two_in_the_way()
        live = ("make-room", "7g.40gb", "--migrate=live", "--yes")
        self.nova.switch(two, "SHUTOFF")
        self.assertIn("SHUTOFF, so Nova cannot migrate it live", self.run_(*live, status=3).err)
        self.nova.switch(two, "ACTIVE")
        self.assertNotIn("confirmResize", str(self.run_(*live).requests))
        self.assertEqual([(2, "ACTIVE")] * 2, self.where(one, two))

    def refused(self, words, *more):
        command = self.run_(*(more or WHOLE), "--yes", status=3)
        self.assertIn(words, command.err)
        self.assert_untouched(command)

    def test_nothing_moves_for_a_flavor_that_no_host_can_boot(self):
        self.two_in_the_way()
        self.refused("lacks the trait CUSTOM_FAST", "make-room", "m7-fast", "--migrate=cold")

    def test_nor_for_one_that_would_have_no_cpu_even_then(self):
        self.born(host(s.MIXED, s.MIXED, cpus=1), host())
        server, _ = self.build("m1", 1), self.build("m1", 2, locked=True)
        self.refused("there is no way", "make-room", "m7", "--count=2", "--migrate=cold")
        self.run_("make-room", "m7", "--yes", "--migrate=cold")
        self.assertEqual([(2, "ACTIVE"), (1, "ACTIVE")], self.where(server, self.build("m7", 1)))

    def test_nor_for_one_that_no_quota_allows(self):
        self.two_in_the_way()
        row = {"resource_name": f"class:{s.CLASS_7G}", "default_limit": 0}
        self.nova.keystone.lists["registered_limits"].append(row)
        self.refused("every project's limit", "make-room", "m7", "--migrate=cold")

    def test_nor_out_of_its_zone(self):
        self.two_in_the_way(zone="west")
        self.refused("nowhere in their zones")

    def test_nor_to_a_host_that_is_disabled(self):
        self.two_in_the_way()
        self.cloud.nodes[1].enabled = False
        self.refused("there is no way")

    def test_one_that_must_stay_keeps_the_others_in_place(self):
        one, two = self.two_in_the_way()
        self.refused("It is excluded", *WHOLE, f"--exclude=server-{two.number}")
        self.refused("--max-moves is 1", *WHOLE, "--max-moves=1")
        self.refused("there is no way", *WHOLE, "--host=gpu1.test")
        two.flavor = replace(two.flavor, has_disk=True)
        self.refused("another device")
        two.flavor, two.group = replace(two.flavor, has_disk=False), self.nova.group("affinity")
        self.refused("affinity group")
        one.group = two.group = self.nova.group("anti-affinity")
        self.refused("there is no way")

    def test_a_flavors_aggregates_and_a_projects_count(self):
        one, two = self.two_in_the_way(host())
        theirs = {"filter_tenant_id": "chemistry"}
        self.nova.aggregates.append(
            {"uuid": "a", "name": "a", "hosts": ["gpu2"], "metadata": theirs}
        )
        self.assertEqual({one.uuid: "gpu3.test", two.uuid: "gpu3.test"}, moves(self.report(*WHOLE)))
        theirs["filter_tenant_id2"] = "physics"
        self.assertIn("gpu2.test", moves(self.report(*WHOLE)).values())

    def test_a_scope_is_what_all_its_flags_allow(self):
        self.born(host(zone="east"), host(zone="west"), host(zone="west"))
        for flags, name in (
            (["--zone=east"], "gpu1.test"),
            (["--zone=west", "--host=gpu1.test", "--host=gpu3.test"], "gpu3.test"),
        ):
            for command in (WHOLE, ("balance", "--floor=7g.40gb:1")):
                self.assertEqual([name], [c["host"] for c in self.report(*command, *flags)["gpus"]])
        for flags in (["--zone=north"], ["--zone=east", "--host=gpu2.test"], ["--exclude=nobody"]):
            self.run_(*WHOLE, *flags, status=2)
        self.run_("balance", "--zone=east", "--placement-only", status=2)

    def test_a_server_without_mdevs_moves_cold_and_live(self):
        for way in ("cold", "live"):
            self.born(host("vfio", is_fast=True), host("vfio"))
            free, locked = self.build("v3", 1), self.build("v3", 1, locked=True)
            words = ("make-room", "v3-fast", f"--aliases={self.cloud.aliases}", f"--migrate={way}")
            self.assertIn("keeps that for 60 minutes", self.run_(*words, "--yes").out)
            self.assert_only_a_hold_is_left("gpu1.test")
            self.assertEqual([(2, "ACTIVE"), (1, "ACTIVE")], self.where(free, locked))
            self.assertEqual((1, "ACTIVE"), *self.where(self.build("v3-fast", 1)))


class Explaining(CloudStory):
    def destinations(self, server, status=0):
        found = self.report("explain", "--server", server.uuid, status=status)["destinations"]
        return {each["host"]: each for each in found}

    def test_it_has_the_planners_reasons(self):
        self.born(host(), host(), host(zone="west"), host("t4"))
        server = self.build("m1", 1)
        found = self.destinations(server)
        self.assertEqual(["gpu2.test"], [name for name in found if found[name]["cold"]])
        self.assertIn("zone west", found["gpu3.test"]["why"])
        server.flavor = replace(server.flavor, has_disk=True)
        self.assertIn("another device", self.destinations(server, 3)["gpu2.test"]["why"])

    def test_a_source_that_cannot_be_read_denies_no_cold_move(self):
        self.born(host(), host())
        server = self.build("m1", 1)
        self.cloud.nodes[0].host.machine.cards[0].fault = "lost"
        self.cloud.pass_time(300)
        there = self.destinations(server)["gpu2.test"]
        self.assertEqual((True, False), (there["cold"], there["live"]))
        self.assertIn("cannot be read", there["why"])

    def test_servers_of_shared_cards_have_destinations_too(self):
        for kind in ("t4", "time-sliced"):
            self.born(host(kind), host(kind))
            name = min(
                Tenants(self.cloud.nodes[0].host, self.cloud.nodes[0].nova).offers().values()
            )
            self.nova.flavors["shared"] = Flavor("shared", "", name)
            self.assertTrue(self.destinations(self.build("shared", 1))["gpu2.test"]["cold"])


class Meanwhile(CloudStory):
    """Rule F2, for what changes after the plan was made."""

    def before_the_first_move(self, change, words):
        servers = self.two_in_the_way()
        command = self.begin(*WHOLE, "--yes").finish(until=self.wishes)
        command.go_on()
        change(*servers)
        command.finish()
        self.assertIn(words, command.err)
        self.assertEqual((True, []), (command.status != 0, self.nova.migrations))
        self.cloud.rest()
        self.assertEqual({}, self.wishes())
        layout = layout_of(self.cloud.nodes[0].host.machine.cards[0])
        self.assertEqual(sorted(s.MIXED), [f"{name}@{start}" for name, start in layout])

    def test_the_second_server_is_locked(self):
        self.before_the_first_move(lambda one, two: setattr(two, "locked", True), "It is locked")

    def test_one_that_was_shown_as_stopped_is_started(self):
        servers = self.two_in_the_way()
        self.nova.switch(servers[1], "SHUTOFF")
        command = self.begin(*WHOLE, "--yes").finish(until=self.wishes)
        self.nova.switch(servers[1], "ACTIVE")
        self.assertIn("It has been started", command.finish().err)
        self.assertEqual([], self.nova.migrations)

    def test_its_destination_is_taken(self):
        def take(one, two):
            self.nova.create("m3", nodes=self.cloud.nodes[1:])

        self.before_the_first_move(take, "has landed")

    def test_a_server_lands_on_the_wanted_space(self):
        def land(one, two):
            self.nova.create("m2", nodes=self.cloud.nodes[:1])

        self.before_the_first_move(land, "has landed")

    def test_the_destination_is_disabled(self):
        def disable(one, two):
            self.cloud.nodes[1].enabled = False

        self.before_the_first_move(disable, "out of service")

    def test_one_that_is_deleted_needs_no_move(self):
        one, two = self.two_in_the_way()
        command = self.begin(*WHOLE, "--yes", "--format=json").finish(until=self.wishes)
        self.nova.delete(two)
        states = {move["server"]: move["state"] for move in command.finish().json["moves"]}
        self.assertEqual((0, {one.uuid: "done", two.uuid: "skipped"}), (command.status, states))

    def test_where_nova_refuses_its_reason_is_shown_and_another_host_tried(self):
        servers = self.two_in_the_way(host(), cell=2)
        said = self.run_(*WHOLE, "--yes").err
        self.assertIn("Compute host gpu2 could not be found. Trying another destination.", said)
        self.assertEqual([(3, "ACTIVE")] * 2, self.where(*servers))
        self.cloud.rest()
        self.assert_only_a_hold_is_left("gpu1.test")

    def test_so_is_the_schedulers(self):
        servers = self.two_in_the_way()
        servers[0].pinned_zone = servers[1].pinned_zone = "one that the API does not show"
        self.assertIn("No valid host was found", self.run_(*WHOLE, "--yes", status=1).err)
        self.assertEqual([(1, "ACTIVE")] * 2, self.where(*servers))
