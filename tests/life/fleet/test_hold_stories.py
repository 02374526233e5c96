"""Holds, for anyone or for one project, and the quotas beside them."""

from dataclasses import replace

from tests.life.fleet.compute import FLAVORS, HELD, UNITS
from tests.life.fleet.story import WHOLE, CloudStory, host, once
from tests.life.host import layout_of
from tests.support import scenarios as s

YES = ("make-room", "7g.40gb", "--yes")
ONE, HALVES = ["7g.40gb@0"], ["3g.20gb@0", "3g.20gb@4"]


def losing(*request):
    return lambda method, url, _: (method, url) == request and "request lost"


class Holds(CloudStory):
    def assert_minutes(self, *expected):
        for minutes, held in zip(expected, self.minutes_held(), strict=True):
            self.assertAlmostEqual(minutes, held, delta=3)

    def test_two_admins_get_a_slice_each(self):
        self.born(host(), host())
        held = [self.report(*YES, admin=admin)["holds"][0]["host"] for admin in ("alice", "bob")]
        self.assertEqual(["gpu1.test", "gpu2.test"], held)
        self.assert_untouched(self.run_(*YES, "--hold=0", admin="carol", status=3))

    def test_a_second_request_gets_another_slice_and_a_rerun_the_same(self):
        self.born(host(), host())
        first, again, second = (self.report(*YES, f"--hold={n}")["holds"][0] for n in (900, 900, 5))
        self.assertEqual(first, again)
        self.assertNotEqual(first["host"], second["host"])
        self.assertIn(first["id"], self.run_(*YES, "--reason=another", status=3).err)
        self.assert_minutes(5, 900)

    def test_it_is_listed_and_ends_by_release_by_its_time_or_by_its_owner(self):
        self.born(host())
        for end in (
            lambda key: self.run_("hold", "release", key.upper(), admin="bob"),
            lambda key: self.cloud.pass_time(3700),
            lambda key: self.assertIn("Nothing is held", self.run_(*YES, "--hold=0").out),
        ):
            self.run_(*YES, "--reason=a talk")
            (hold,) = self.holds()
            self.assertEqual(
                ("7g.40gb", "alice as admin", "a talk"),
                (hold["profile"], hold["owner"], hold["reason"]),
            )
            self.assertIn("Why: a talk", self.run_("hold", "list").out)
            end(hold["id"])
            self.cloud.rest()
            self.assertNotIn("_HOLD", str([p.inventories for p in self.cloud.reports()]))
        self.run_("hold", "release", hold["id"], status=2)

    def test_it_covers_its_slices_and_not_their_card(self):
        self.born(host(ONE))
        self.run_("make-room", "m3", "--yes", "--hold=900")
        self.run_("make-room", "m2", "--yes", admin="bob")
        self.run_("balance", "--yes", "--floor=1g.5gb:7")
        self.cloud.rest()
        names = sorted(name for name, _ in layout_of(self.cloud.nodes[0].host.machine.cards[0]))
        self.assertEqual(["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"], names)
        self.assert_minutes(60, 900)

    def test_each_slice_leaves_it_when_its_server_comes(self):
        for card in (HALVES, "vfio"):
            self.born(host(card))
            self.run_("make-room", "3g.20gb", "--count=2", "--yes")
            for left in ([1], []):
                self.build("v3" if card == "vfio" else "m3", 1)
                self.assertEqual(left, [hold["slices"] for hold in self.holds()])

    def test_that_server_can_then_be_moved_out_of_anothers_way(self):
        self.born(host(ONE), host(ONE))
        self.run_("make-room", "m3", "--yes", "--hold=900", "--host=gpu1.test")
        server = self.build("m3", 1)
        self.run_("make-room", "m1", "--yes", "--hold=0", "--host=gpu2.test")
        self.build("m1", 2, locked=True)
        self.run_(*WHOLE, "--yes", admin="bob")
        self.assertEqual([(2, "ACTIVE")], self.where(server))

    def test_a_stopped_server_that_might_have_its_slice_does_not_end_it(self):
        for is_swapped in (False, True):
            self.born(host(HALVES))
            first, second = self.cloud.nodes[0].host.machine.cards[0].vgpus
            if is_swapped:
                first.instance_id, second.instance_id = second.instance_id, first.instance_id
            server = self.build("m3", 1)
            self.run_("make-room", "m3", "--yes")
            self.nova.switch(server, "SHUTOFF")
            self.cloud.rest()
            self.assert_minutes(60)

    def test_it_ends_when_root_re_slices_its_space(self):
        self.born(host(ONE))
        self.run_(*YES, "--hold=900")
        (node,) = self.cloud.nodes
        self.cloud.on_host(node, "layout", "set", s.GPU, "3g.20gb")
        self.cloud.rest()
        self.assertEqual(([], 1), (self.holds(), len(node.host.machine.cards[0].instances)))
        self.run_(*YES, "--no-wait", admin="bob")
        self.cloud.rest()
        self.assertEqual(["bob as admin"], [hold["owner"] for hold in self.holds()])

    def test_it_lasts_through_a_drain_and_a_reboot_that_loses_its_slice(self):
        self.born(host(HALVES))
        self.run_(*YES)
        (node,) = self.cloud.nodes
        for words in (("drain", s.GPU), ("undrain", s.GPU), ("layout", "set", s.GPU, "none")):
            self.assertEqual(0, self.cloud.on_host(node, *words).status)
            self.cloud.rest()
        node.host.our_conf.options.update(restore_hardware=True)
        self.cloud.reboot(node)
        self.cloud.rest()
        self.assertEqual([("7g.40gb", 0)], list(layout_of(node.host.machine.cards[0])))
        self.assert_minutes(60)

    def test_a_saved_plan_holds_no_other_slice_than_it_has_shown(self):
        self.born(host("vfio"), host("vfio"))
        words, path = ("make-room", "3g.20gb", "--count=2"), self.cloud.folder / "plan.json"
        self.assertEqual("gpu1.test", self.report(*words, f"--out={path}")["gpus"][0]["host"])
        server = self.build("v3", 1)
        self.assert_untouched(self.run_(*words, f"--plan={path}", "--yes", status=3))
        self.nova.delete(server)
        self.cloud.rest()
        self.run_(*words, f"--plan={path}", "--yes")
        self.assert_only_a_hold_is_left("gpu1.test")

    def test_keep_free_leaves_it(self):
        self.born(host(ONE))
        self.run_(*YES)
        (node,) = self.cloud.nodes
        node.host.our_conf.options.update(keep_free="1g.5gb:1", hold_down=0)
        self.cloud.agents[node].stop_agent()
        for seconds, slices in ((300, "7g.40gb"), (3600, "1g.5gb")):
            self.cloud.pass_time(seconds)
            self.assertEqual(slices, layout_of(node.host.machine.cards[0])[0][0])

    def test_a_failed_run_of_the_same_admin_costs_it_nothing(self):
        self.born(host())
        self.run_(*YES, "--hold=900")
        self.cloud.silent.update(self.cloud.nodes)
        self.run_(*YES, "--hold=900", "--wait=30", status=1)
        self.assert_minutes(900)

    def test_nor_is_its_slice_cut_up_for_a_destination(self):
        self.born(host(is_fast=True), host(), host())
        server, _ = self.build("m1", 1), self.build("m1", 3, locked=True)
        self.run_("make-room", "m7", "--yes", "--hold=900")
        self.run_("make-room", "m7-fast", "--yes", "--migrate=cold")
        self.assertEqual(((3, "ACTIVE"), 2), (*self.where(server), len(self.holds())))

    def test_without_waiting_it_lasts_as_long_as_was_asked(self):
        self.born(host())
        self.run_(*YES, "--no-wait", "--hold=5")
        self.assert_minutes(5)

    def test_one_that_could_not_be_written_is_not_promised(self):
        self.born(host())
        lost = lambda method, url, body: "HOLD_0_ID'" in str(body) and "request lost"  # noqa: E731
        self.assertEqual([], self.report(*YES, spoil=lost, status=1)["holds"])

    def test_one_that_comes_between_a_look_and_a_wish_is_not_taken(self):
        for card in (HALVES, "vfio"):
            self.born(host(card))
            both = ("make-room", "3g.20gb", "--count=2", "--yes")
            late = self.begin(*both)
            late.go_on(until=lambda late=late: late.out)
            self.run_(*both, admin="bob")
            self.assertEqual(3, late.finish().status, late.err)
            self.assertEqual(["bob as admin"], [hold["owner"] for hold in self.holds()])

    def test_no_server_is_moved_where_it_could_take_anothers_held_slice(self):
        self.born(host(), host(("3g.20gb@0", "1g.5gb@4"), ("3g.20gb@0", "1g.5gb@4")))
        self.build("m3", 1)
        for _ in range(2):
            self.build("m1", 2, locked=True)
        self.assertEqual(1, len(self.report(*WHOLE)["moves"]))
        self.run_("make-room", "3g.20gb", "--yes", "--host=gpu2.test", admin="bob")
        self.assertIn("the slice that is held", self.run_(*WHOLE, status=3).err)

    def test_the_clouds_clock_counts(self):
        for skew, words in ((3600, "60 minutes ahead of"), (-3600, "60 minutes behind")):
            self.born(host())
            self.assertIn(words, self.run_(*YES, "--hold=30", skew=skew).err)
            self.assert_minutes(30)


class ForAProject(CloudStory):
    def hold(self, project, *flags, flavor="m3"):
        found = self.report("make-room", flavor, f"--project={project}", "--yes", *flags)
        return found["holds"][0]["flavor"]

    def fit(self, flavor):
        built = list(iter(lambda: self.nova.create(flavor), None))
        for server in built:
            self.nova.delete(server)
        return len(built)

    def test_each_project_can_have_its_own_slices_and_no_others(self):
        self.born(host(ONE), host(ONE))
        physics, students = self.hold("physics", "--count=2"), self.hold("students")
        self.assertEqual({physics: ["physics"], students: ["students"]}, self.cloud.api.access)
        self.assertEqual([0, 2, 1], list(map(self.fit, ("m3", physics, students))))

    def test_a_public_server_beside_it_does_not_cost_it_its_slice(self):
        """Either slice can be behind the VF that is not the project's."""
        for project, other in (("physics", 0), ("students", 1)):
            self.born(host(HALVES))
            own = self.hold(project)
            cards = self.cloud.nodes[0].host.machine.cards
            first, second = cards[0].vgpus
            if other:
                first.instance_id, second.instance_id = second.instance_id, first.instance_id
            self.build("m3", 1)
            self.run_("make-room", "m1", status=3)
            self.run_("balance", "--yes", "--floor=1g.5gb:1")
            self.cloud.rest()
            self.assertEqual([0, 1], [self.fit("m3"), self.fit(own)])

    def test_it_lasts_through_a_reboot_that_loses_the_slice_and_its_provider(self):
        self.born(host(ONE))
        own, (node,) = self.hold("physics"), self.cloud.nodes
        self.cloud.on_host(node, "layout", "set", s.GPU, "7g.40gb")
        node.nova.update()
        self.assertEqual(0, self.fit(own))
        self.cloud.rest()
        self.assertEqual([0, 1], [self.fit("m3"), self.fit(own)])
        node.host.our_conf.options.update(restore_hardware=True)
        self.cloud.reboot(node)
        self.assertEqual(0, self.fit("m3"))
        self.cloud.rest()
        self.assertEqual([0, 1], [self.fit("m3"), self.fit(own)])

    def test_keep_free_keeps_another_slice_for_everyone_else(self):
        self.born(host(ONE))
        own, (node,) = self.hold("physics"), self.cloud.nodes
        node.host.our_conf.options.update(keep_free="3g.20gb:1", hold_down=0)
        self.cloud.agents[node].stop_agent()
        self.cloud.pass_time(300)
        self.cloud.rest()
        self.assertEqual([1, 2], [self.fit("m3"), self.fit(own)])

    def test_the_agent_watches_closely_for_its_provider_but_not_for_ever(self):
        self.born(host(ONE))
        self.hold("physics")
        (node,), waits = self.cloud.nodes, []
        agent = self.cloud.agents[node]
        self.cloud.on_host(node, "layout", "set", s.GPU, "7g.40gb")
        node.nova.update()
        node.nova.stop()
        for seconds in (0, 100, 100):
            self.cloud.clock.now += seconds
            agent.agent_pass()
            waits.append(agent.next_pass)
        self.assertEqual([1, 1, 5], waits)

    def test_after_its_end_its_servers_can_move_and_its_flavor_goes(self):
        for end in (
            lambda: self.run_("hold", "release", self.holds()[0]["id"]),
            lambda: (self.cloud.pass_time(3700), self.run_("clean", "--yes")),
            lambda: (self.cloud.pass_time(3700), self.run_("balance", "--yes", "--max-cards=0")),
        ):
            self.born(host(HALVES), host())
            server = self.build(self.hold("physics", "--count=2"), 1)
            self.run_("clean", "--yes")
            self.assertEqual(1, len(self.cloud.api.access))
            end()
            self.cloud.rest()
            self.assertEqual(({}, 2), (self.cloud.api.access, self.fit("m3")))
            self.run_("vacate", "gpu1.test", "--migrate=cold", "--yes")
            self.assertEqual([(2, "ACTIVE")], self.where(server))

    def test_it_is_refused_while_another_flavor_could_take_the_slice(self):
        self.born(host())
        del self.cloud.api.specs["m3-fast"][f"trait:{HELD}"]
        done = self.run_("make-room", "m3", "--project=physics", "--yes", status=3)
        self.assertIn(f"flavor set --property=trait:{HELD}=forbidden -- m3-fast", done.err)
        self.assert_untouched(done)
        self.hold("physics", flavor="m1")
        del self.cloud.api.specs["m1"][f"trait:{HELD}"]
        found = self.report("audit", "--fleet")["findings"]
        self.assertEqual(["m1"], [f["subject"] for f in found if f["code"] == "hold-evaded"])

    def test_and_where_it_cannot_be_kept(self):
        self.born(host("vfio"))
        words = ("make-room", "v3", "--project=physics", f"--aliases={self.cloud.aliases}")
        self.assertIn("whose traits Nova replaces", self.run_(*words, status=3).err)
        for words in (("3g.20gb", "--project=physics"), ("m3", "--project=nobody")):
            self.run_("make-room", *words, status=2)

    def test_a_failure_leaves_no_hold_and_a_lost_answer_one_flavor(self):
        self.born(host(ONE))
        self.cloud.silent.update(self.cloud.nodes)
        self.run_("make-room", "m3", "--project=physics", "--yes", "--wait=30", status=1)
        self.assertEqual([], self.holds())
        self.cloud.silent.clear()
        self.cloud.rest()
        for words in ("'flavor'", "extra_specs", "addTenantAccess"):
            spoil = once(words, "answer lost", "POST")
            self.run_("make-room", "m3", "--project=physics", "--yes", spoil=spoil)
            self.assertEqual([["physics"]], list(self.cloud.api.access.values()))
            self.run_("hold", "release", self.holds()[0]["id"])
            self.cloud.rest()

    def test_nor_does_a_flavor_that_nova_will_not_make_or_delete_get_out_of_step(self):
        self.born(host(ONE))
        words = ("make-room", "m3", "--project=physics", "--yes")
        self.run_(*words, spoil=losing("POST", "/flavors"), status=1)
        self.assertEqual([], self.holds())
        self.cloud.rest()
        own = self.hold("physics")
        release = ("hold", "release", self.holds()[0]["id"])
        self.run_(*release, spoil=losing("DELETE", f"/flavors/{own}"), status=1)
        self.run_(*release)
        self.assertEqual(([], {}), (self.holds(), self.cloud.api.access))

    def test_it_outlasts_many_slow_moves(self):
        self.born(host(s.SEVEN), host(s.SEVEN))
        for number in (1, 1, 1, 1, 1, 2, 2):
            self.build("m1", number, locked=number == 2)
        advance, clock = self.nova._advance, self.cloud.clock
        self.nova._advance = lambda move: clock.now - move.began < 360 or advance(move)
        own = self.hold("physics", "--migrate=cold", flavor="m7")
        self.assertEqual([0, 1], [self.fit("m7"), self.fit(own)])

    def test_a_second_one_beside_one_that_has_served(self):
        for flavor in ("m1", "m3"):
            self.born(host(ONE))
            self.build(self.hold("physics"), 1)
            own = self.hold("physics", flavor=flavor)
            self.assertEqual([2, 0, 1], [len(self.holds()), self.fit(flavor), self.fit(own)])

    def test_a_second_one_is_promised_only_once_it_is_the_projects(self):
        self.born(host(HALVES))
        self.hold("physics", "--reason=Monday")
        self.cloud.rest()
        self.hold("physics", "--reason=Tuesday")
        self.assertEqual(0, self.fit("m3"))

    def test_the_server_of_one_that_has_ended_costs_the_next_nothing(self):
        self.born(host(ONE))
        first, second = self.hold("physics"), self.hold("physics", "--hold=900")
        self.build(first, 1)
        self.cloud.silent.update(self.cloud.nodes)  # Both providers keep the key for now.
        self.run_("hold", "release", self.holds()[0]["id"])
        self.run_("make-room", "m1", admin="bob", status=3)
        self.cloud.silent.clear()
        self.cloud.rest()
        self.assertEqual([0, 1], [self.fit("m3"), self.fit(second)])

    def test_asking_again_takes_nothing_from_one_that_has_served_in_part(self):
        self.born(host(ONE), host(ONE), host(ONE))
        own = self.hold("physics", "--count=3")
        before = self.holds()
        self.build(own, int(min(before, key=lambda hold: hold["slices"])["host"][3]))
        self.assertNotEqual(own, self.hold("physics", "--count=3"))
        self.assertEqual(before, [hold for hold in self.holds() if hold["flavor"] == own])

    def test_a_lost_slice_is_made_elsewhere_if_a_public_server_has_its_place(self):
        for is_swapped in (False, True):
            self.born(host(HALVES))
            own, (node,) = self.hold("physics", "--hold=900"), self.cloud.nodes
            first, second = node.host.machine.cards[0].vgpus
            if is_swapped:
                first.instance_id, second.instance_id = second.instance_id, first.instance_id
            self.build("m3", 1)
            self.cloud.on_host(node, "layout", "set", s.GPU, "3g.20gb")
            self.cloud.pass_time(600)
            self.cloud.rest()
            self.assertEqual([0, 1], [self.fit("m3"), self.fit(own)])

    def test_it_is_not_made_on_a_host_of_other_projects(self):
        self.born(host(HALVES), host(ONE))
        theirs = {"hosts": ["gpu1"], "metadata": {"filter_tenant_id": "students"}}
        self.nova.aggregates.append({"uuid": "a" * 32, "name": "students", **theirs})
        self.hold("physics")
        self.assertEqual(["gpu2.test"], [hold["host"] for hold in self.holds()])

    def test_no_server_moves_for_a_project_without_quota(self):
        self.two_in_the_way()
        path = self.cloud.folder / "quota.conf"
        path.write_text(f"[project physics]\n{s.CLASS_7G} = 1\n[registered]\n{s.CLASS_7G} = 0\n")
        self.run_("quota", "sync", f"--shares={path}")
        words = ("make-room", "m7", "--migrate=cold", "--yes")
        self.assert_untouched(self.run_(*words, "--project=students", status=3))
        self.run_(*words, "--project=physics")

    def test_its_host_is_not_emptied_though_each_slice_has_a_server(self):
        self.born(host(ONE), host(ONE))
        self.build(self.hold("physics", "--host=gpu1.test", flavor="m7"), 1)
        done = self.run_("vacate", "gpu1.test", "--migrate=cold", "--yes", status=3)
        self.assertIn("nova-mig hold release", done.err)


class Units(CloudStory):
    def with_units(self, *totals):
        for node, total in zip(self.cloud.nodes, totals, strict=True):
            root = node.host.root
            root.set_inventories(
                {**root.inventories, **({UNITS: {"total": total}} if total else {})}
            )
        for name in ("m1", "m3", "m7"):
            flavor = self.nova.flavors[name] = replace(FLAVORS[name], units=int(name[1]))
            self.cloud.api.specs[name] = flavor.specs

    def test_no_server_is_moved_to_a_host_that_lacks_its_units(self):
        for words in (
            ("make-room", "m7", "--migrate=cold"),
            ("vacate", "gpu1.test", "--migrate=cold"),
        ):
            for second, third, homes in ((0, 2, None), (0, 4, [3, 3]), (3, 1, [3, 2])):
                self.born(host(), host(), host())
                self.with_units(7, second, third)
                servers = [self.build("m1", 1), self.build("m3", 1)]
                done = self.run_(*words, "--yes", status=0 if homes else 3)
                self.assertEqual([(n, "ACTIVE") for n in homes or (1, 1)], self.where(*servers))
                self.assertNotIn("error", [migration.status for migration in self.nova.migrations])
                self.assertTrue(homes or UNITS in done.out + done.err, done.out + done.err)

    def test_an_alias_that_may_evade_them_is_not_called_clean(self):
        self.born(host("vfio"))
        self.only_flavors("v3")
        self.assertEqual([], self.report("audit", "--fleet")["unchecked"])
        self.cloud.nodes[0].host.root.inventories[UNITS] = {
            **self.cloud.nodes[0].host.root.inventories["VCPU"],
            "total": 7,
        }
        (entry,) = self.report("audit", "--fleet", status=1)["unchecked"]
        self.assertEqual("the compute units of v3", entry["subject"])
        found = self.report("audit", "--fleet", f"--aliases={self.cloud.aliases}", status=3)
        self.assertIn("flavor-units-wrong", [finding["code"] for finding in found["findings"]])


class Quotas(CloudStory):
    def sync(self, text, *flags, **more):
        path = self.cloud.folder / "quota.conf"
        path.write_text(text.replace("3G", s.CLASS_3G))
        return self.run_("quota", "sync", f"--shares={path}", *flags, **more).out

    def limits(self):
        return [self.nova.keystone.limit(p, s.CLASS_3G) for p in ("physics", "students", "guests")]

    def test_a_share_of_a_pool_does_not_move_with_the_layout(self):
        self.born(host(ONE), host(s.SEVEN), host(HALVES))
        half = "[project physics]\n3G = 50%\n[project students]\n3G = 1%\n"
        self.sync(half)
        self.assertEqual([3, 1], self.limits()[:2])
        self.run_("make-room", "m3", "--count=6", "--yes", "--hold=0")
        self.run_("vacate", "gpu1.test", "--yes")
        self.assertIn("0 limits changed.", self.sync(half, "--shrink"))

    def test_it_closes_the_class_to_nobody_and_takes_nothing_that_is_in_use(self):
        self.born(host(HALVES), host(HALVES), host(HALVES))
        for project, number in (("physics", 1), ("physics", 1), ("students", 2), ("students", 2)):
            self.build("m3", number, project=project)
        text = "[project physics]\n3G = 1\n"
        self.assertIn(
            f"physics uses 2 {s.CLASS_3G}, and its limit falls to 2", self.sync(text, "--dry-run")
        )
        self.sync(text)
        self.assertEqual(2, self.limits()[0])
        self.assertEqual([(3, "ACTIVE")], self.where(self.build("m3", 3, project="guests")))
        self.sync(text, "--shrink")
        self.sync(text + "[project students]\n3G = 3\n")
        self.assertEqual([1, 3], self.limits()[:2])

    def test_a_default_that_closes_it_leaves_each_user_what_it_has(self):
        for flags, limits in (((), [2, 1, 0]), (("--shrink",), [2, 0, 0])):
            self.born(host(HALVES))
            self.build("m3", 1, project="students")
            said = self.sync("[project physics]\n3G = 2\n[registered]\n3G = 0\n", *flags)
            self.assertIn("students uses 1", said)
            self.assertEqual(limits, self.limits())
            self.sync("[project physics]\n3G = 2\n[registered]\n3G = 0\n")
            self.assertEqual(limits, self.limits())

    def test_also_if_the_first_sync_is_cut_short(self):
        self.born(host(HALVES), host(HALVES))
        for project, number in (("physics", 1), ("physics", 1), ("students", 2)):
            self.build("m3", number, project=project)
        text = "[project physics]\n3G = 1\n[registered]\n3G = 0\n"
        self.sync(text, spoil=losing("POST", "/limits"), status=1)
        self.sync(text)
        self.assertEqual([2, 1, 0], self.limits())
