"""Emptying a host or a card, and bringing it back."""

import shlex

from prometheus_client.parser import text_string_to_metric_families

from tests.life.fleet.story import CloudStory, host, once
from tests.life.host import layout_of
from tests.support import scenarios as s

WHOLE, HALVES = ["7g.40gb@0"], ["3g.20gb@0", "3g.20gb@4"]
VACATE = ("vacate", "gpu1.test", "--migrate=cold", "--yes")
LIVE = ("vacate", "gpu1.test", "--migrate=live", "--yes")
REOPEN = ("reopen", "gpu1.test", "--yes")


class Story(CloudStory):
    @property
    def first(self):
        return self.cloud.nodes[0]

    def slices(self, card=0):
        return len(layout_of(self.first.host.machine.cards[card]))

    def on_the_host(self, *words):
        return self.cloud.on_host(self.first, *words)

    def follow(self, command):
        """As ssh passes it on."""
        words = shlex.split(" ".join(shlex.split(command)[3:]))
        self.assertEqual(0, self.on_the_host(*words[2:]).status)
        self.cloud.rest()

    def refused(self, words, *command):
        done = self.run_(*(command or VACATE), status=3)
        self.assertIn(words, " ".join((done.out + done.err).split()))
        self.assert_untouched(done)


class Vacating(Story):
    def test_it_closes_first_makes_the_slices_and_keeps_each_state(self):
        self.born(host(), host(WHOLE))
        one, two = self.build("m1", 1), self.build("m3", 1)
        self.nova.switch(one, "SHUTOFF")
        self.cloud.rest()
        self.assert_untouched(self.run_(*VACATE[:2]))
        done = self.run_(*VACATE, "--reason=it's né")
        self.assertIn("/os-services/", next(url for m, url, _ in done.requests if m != "GET"))
        self.assertEqual([(2, "SHUTOFF"), (2, "ACTIVE")], self.where(one, two))
        self.assertEqual(("nova-mig vacate: it's né", 0), (self.first.reason, self.slices()))
        self.assertEqual({}, self.wishes())
        (card,) = self.report("audit", "--fleet")["hosts"][0]["gpus"]
        self.assertEqual("nova-mig vacate: it's né", card["drain"]["reason"])
        self.assertEqual([], self.report(*VACATE)["moves"])
        self.run_(*REOPEN)
        self.assertEqual((True, 4), (self.first.enabled, self.slices()))
        self.assertEqual([(1, "ACTIVE")], self.where(self.build("m3", 1)))

    def test_small_servers_go_where_they_spoil_no_whole_card(self):
        self.born(host(), host(s.SEVEN), host(HALVES))
        self.build("m3", 3)
        servers = [self.build(name, 1) for name in ("m1", "m2")]
        self.run_(*VACATE)
        self.assertEqual([(3, "ACTIVE")] * 2, self.where(*servers))

    def test_stopped_servers_of_one_size_share_a_card(self):
        """The driver does not tell which slice a stopped server has, so each looks busy."""
        self.born(host(s.SEVEN), host(s.SEVEN))
        servers = [self.build("m1", number) for number in (1, 1, 1, 2)]
        for server in servers:
            self.nova.switch(server, "SHUTOFF")
        self.cloud.rest()
        self.run_(*VACATE)
        self.assertEqual([(2, "SHUTOFF")] * 4, self.where(*servers))

    def test_one_with_nowhere_to_go_stops_all_unless_partial(self):
        self.born(host(), host())
        self.build("m3", 2), self.build("m2", 2)
        small, large = self.build("m1", 1), self.build("m3", 1)
        self.refused(f"idle room left for {s.CLASS_3G}")
        done = self.report(*VACATE, "--partial")
        self.assertEqual(
            (False, [large.uuid]), (done["empty"], [x["server"] for x in done["staying"]])
        )
        self.assertEqual([(2, "ACTIVE"), (1, "ACTIVE")], self.where(small, large))

    def test_each_that_cannot_move_comes_with_what_its_owner_must_do(self):
        self.born(host(), host())
        server = self.build("m1", 1)
        for status, words in (
            ("SUSPENDED", "must resume it"),
            ("RESCUE", "must unrescue it"),
            ("PAUSED", "must unpause it"),
            ("SOFT_DELETED", "must restore it"),
            ("VERIFY_RESIZE", "must confirm or revert"),
        ):
            server.status = status
            self.refused(words)
        server.status, server.locked = "ACTIVE", True
        self.refused("It is locked")
        self.assertIn("NOT empty", self.run_(*VACATE, f"--exclude={server.uuid}").out)

    def test_a_migration_that_is_not_confirmed_keeps_the_host(self):
        self.born(host(), host())
        self.nova.migrate(self.build("m1", 1), "gpu2", live=False, by="carol")
        self.cloud.rest()
        self.refused("It is a migration")

    def test_a_sick_card_is_emptied_and_the_host_stays_open(self):
        self.born(host(s.MIXED, WHOLE), host())
        small, large = self.build("m1", 1), self.build("m7", 1)
        self.first.host.machine.cards[0].fail("reset-needed")
        self.cloud.rest()
        self.run_(*VACATE, f"--gpu={s.GPU}")
        self.assertEqual([(2, "ACTIVE"), (1, "ACTIVE")], self.where(small, large))
        self.assertTrue(self.first.enabled)
        self.assertIn("reports errors", self.run_(*REOPEN, f"--gpu={s.GPU}", status=3).err)

    def test_every_other_kind_of_card(self):
        for card, flavor in (("vfio", "v3"), ("t4", "t4"), ("time-sliced", "a40")):
            self.born(host(card), host(card))
            servers = [self.build(flavor, 1), self.build(flavor, 1)]
            self.run_(*VACATE, f"--aliases={self.cloud.aliases}")
            self.assertEqual([(2, "ACTIVE")] * 2, self.where(*servers))
            self.first.enabled = True
            self.assertIsNone(self.nova.create(flavor, nodes=[self.first]), card)
            self.first.enabled = False
            self.run_(*REOPEN)
            self.assertEqual([(1, "ACTIVE")], self.where(self.build(flavor, 1)))

    def test_between_two_drivers_a_server_goes_live_where_it_can(self):
        old = {"driver": "570.86.10"}
        self.born(host(**old), host(), host(HALVES, **old))
        self.build("m3", 3)
        large, small, off = (self.build(name, 1) for name in ("m3", "m2", "m1"))
        self.nova.switch(off, "SHUTOFF")
        self.refused("as a live move needs", *LIVE)
        done = self.report(*LIVE, "--or-cold")
        ways = {move["server"]: (move["to"], move["kind"]) for move in done["moves"]}
        self.assertEqual(("gpu3.test", "live"), ways[large.uuid])
        self.assertEqual([("gpu2.test", "cold")] * 2, [ways[small.uuid], ways[off.uuid]])
        self.run_(*REOPEN)
        self.refused("takes no guest of the branch", "vacate", "gpu2.test")

    def test_a_patched_host_is_preferred_and_a_far_driver_needs_consent(self):
        old = {"driver": "550.54.10"}
        self.born(host(**old), host(**old), host())
        self.build("m1", 1)
        for flags, to in (((), "gpu2.test"), (("--any-driver",), "gpu3.test")):
            (move,) = self.report(*VACATE[:2], "--prefer=gpu3", *flags)["moves"]
            self.assertEqual(to, move["to"])
        self.assertIn("may have no GPU", move["warning"])
        self.run_(*VACATE, "--prefer=gpu3", "--any-driver")

    def test_it_waits_for_a_card_that_balance_is_changing(self):
        for is_first in (True, False):
            self.born(host(), host([]))
            server = self.build("m3", 1)
            command = self.begin(*VACATE)
            command.go_on(0 if is_first else 1000, until=lambda: not self.first.enabled)
            self.run_("balance", "--yes", "--host=gpu2.test", admin="timer")
            self.assertEqual(0, command.finish().status, command.err)
            self.assertEqual([(2, "ACTIVE")], self.where(server))

    def test_no_server_leaves_a_card_that_cannot_be_closed(self):
        self.born(host(accepts_drains=False), host())
        self.build("m1", 1)
        self.refused("First run: ssh", *VACATE, f"--gpu={s.GPU}")
        self.follow(*self.report(*VACATE[:2], f"--gpu={s.GPU}")["commands"])
        self.run_(*VACATE, f"--gpu={s.GPU}")

    def test_a_card_that_nova_does_not_report_is_not_called_empty(self):
        self.born(host("vfio", is_reported=False), host("vfio"))
        server = self.build("v3", 1)
        for flags in ((), (f"--gpu={s.GPU}",)):
            self.refused("Placement has no slice of it", *VACATE, *flags)
        self.nova.delete(server)
        self.cloud.rest()
        self.run_(*VACATE)

    def test_several_move_at_a_time_but_each_claims_its_slice_alone(self):
        self.born(host(s.SEVEN), host(WHOLE))
        servers, most = [self.build("m1", 1) for _ in range(5)], []

        def note():
            states = [m.status for m in self.nova.migrations if m.status != "confirmed"]
            most.append(len(states))
            self.assertLess(sum(state in (None, "pre-migrating") for state in states), 2)

        self.assertEqual(0, self.begin(*VACATE, "--parallel=2").finish(until=note).status)
        self.assertEqual((2, [(2, "ACTIVE")] * 5), (max(most), self.where(*servers)))

    def test_a_rerun_after_a_kill_at_each_write(self):
        for writes in range(1, 200):
            self.born(host(), host(WHOLE))
            servers = [self.build("m1", 1), self.build("m3", 1)]
            killed = self.begin(*VACATE, "--parallel=2")
            killed.finish(lambda: len(_writes(killed)) >= writes)  # noqa: B023
            if killed.has_ended:
                break
            killed.kill()
            self.run_(*VACATE)
            self.assertEqual([(2, "ACTIVE")] * 2, self.where(*servers))
            self.assertEqual((2, 0), (len(self.nova.migrations), self.slices()))
            self.cloud.rest()
            self.assertEqual({}, self.wishes())
        self.assertEqual(9, writes)

    def test_a_host_of_another_cell_is_passed_over(self):
        self.born(host(), host(cell=2), host())
        self.build("m3", 2)
        servers = [self.build("m1", 1), self.build("m2", 1)]
        self.assertIn("Trying another", self.run_(*VACATE).err)
        self.assertEqual([(3, "ACTIVE")] * 2, self.where(*servers))

    def test_none_moves_once_the_host_cannot_end_empty(self):
        for upset, words in (
            (lambda: setattr(self.first, "enabled", True), "enabled again"),
            (self.sneak_in, "a server that the plan does not move"),
        ):
            self.born(host(), host(WHOLE))
            self.build("m1", 1)
            command = self.begin(*VACATE)
            command.finish(lambda command=command: command.is_waiting)
            upset()
            self.assertEqual((3, []), (command.finish().status, self.nova.migrations))
            self.assertIn(words, command.err)

    def sneak_in(self):
        self.first.enabled = True
        self.nova.create("m3", nodes=[self.first])
        self.first.enabled = False

    def test_a_saved_plan_is_not_exceeded(self):
        self.born(host(), host())
        one, path = self.build("m1", 1), self.cloud.folder / "plan.json"
        self.run_(*VACATE[:2], f"--out={path}")
        other = self.build("m3", 1)
        self.refused("Make a new plan", *VACATE, f"--plan={path}")
        self.nova.delete(other)
        self.cloud.rest()
        self.run_(*VACATE, f"--plan={path}")
        self.assertEqual([(2, "ACTIVE")], self.where(one))

    def test_it_takes_no_hold_away(self):
        self.born(host(), host())
        self.run_("make-room", "m7", "--host=gpu1.test", "--yes", admin="bob")
        self.refused("has the hold")

    def test_lost_answers_change_nothing(self):
        for words in ("/os-services/", "_VACATE_ID"):
            self.born(host(), host())
            self.run_(*VACATE, spoil=once(words, "answer lost", "PUT"))
            self.assertEqual((False, 0), (self.first.enabled, self.slices()))

    def test_bad_input(self):
        self.born(host(), host())
        for words, cause in (
            (("vacate", "gpu9"), "no compute node gpu9"),
            (("vacate", "gpu1", "--gpu=0000:99:00.0"), f"It has: {s.GPU}"),
            (("reopen", "gpu1", "--gpu=x"), "no card x"),
            (("vacate", "gpu1", "--or-cold"), "--migrate live"),
            (("vacate", "gpu1", "--parallel=0"), "from 1 to"),
        ):
            self.assertIn(cause, self.run_(*words, status=2).err)


def _writes(command):
    """Those that change something, and not the names that they need."""
    return [request for request in command.requests if request[0] != "GET" and request[2]]


class Reopening(Story):
    def test_a_service_that_someone_else_has_disabled_stays_so(self):
        self.born(host(), host())
        self.first.enabled, self.first.reason = False, "bad RAM"
        self.run_(*VACATE)
        self.assertIn("stays disabled (bad RAM)", self.run_(*REOPEN).out)
        self.assertEqual(
            (False, "bad RAM", 4), (self.first.enabled, self.first.reason, self.slices())
        )

    def test_also_if_they_do_that_while_it_waits(self):
        self.born(host(), host())
        self.run_(*VACATE)
        command = self.begin(*REOPEN)
        command.finish(lambda: command.is_waiting)
        self.first.reason = "bad RAM"
        self.assertIn("bad RAM", command.finish().out)
        self.assertFalse(self.first.enabled)

    def test_but_nova_would_end_its_own_disabling(self):
        self.born(host(), host())
        self.first.enabled, self.first.reason = False, "AUTO: Connection to libvirt lost"
        self.run_(*VACATE)
        self.assertEqual("nova-mig vacate", self.first.reason)

    def test_so_does_a_card_that_was_drained_by_hand_or_by_itself(self):
        for drain in (
            lambda: self.on_the_host("drain", s.GPU2, "--reason=RMA"),
            lambda: self.run_(*VACATE, f"--gpu={s.GPU2}"),
        ):
            self.born(host(s.MIXED, s.MIXED), host())
            drain()
            self.cloud.rest()
            self.run_(*VACATE)
            self.assertIn(f"{s.GPU2} stays drained", self.run_(*REOPEN).out)
            self.assertEqual((True, 4, 0), (self.first.enabled, self.slices(0), self.slices(1)))
        self.run_(*REOPEN, f"--gpu={s.GPU2}")
        self.assertEqual(4, self.slices(1))

    def test_and_one_that_is_vacated_after_its_host_or_is_to_be_kept(self):
        for drain, flags in (((*VACATE, f"--gpu={s.GPU2}"), ()), (VACATE, (f"--keep={s.GPU2}",))):
            self.born(host(s.MIXED, s.MIXED), host())
            self.run_(*VACATE)
            self.run_(*drain, admin="bob")
            self.run_(*REOPEN, *flags)
            self.assertEqual((True, 4, 0), (self.first.enabled, self.slices(0), self.slices(1)))

    def test_the_drain_lasts_through_a_reboot_and_weeks(self):
        self.born(host(), host())
        self.run_(*VACATE)
        self.cloud.reboot(self.first)
        self.cloud.pass_time(20 * 86400)
        self.cloud.rest()
        self.assertEqual(0, self.slices())
        said = self.run_(*REOPEN, status=3).err
        self.assertIn("lacks MIG mode or VFs", said)
        self.assertFalse(self.first.enabled)
        self.follow(said.rpartition("run: ")[2])
        self.run_(*REOPEN)
        self.assertEqual([(1, "ACTIVE")], self.where(self.build("m3", 1)))

    def test_a_host_that_is_not_clean_or_not_heard_stays_disabled(self):
        self.born(host(), host())
        self.run_(*VACATE)
        self.cloud.silent.add(self.first)
        self.assertIn("has not answered", self.run_(*REOPEN, "--wait=60", status=1).err)
        self.cloud.silent.clear()
        self.first.host.machine.cards[0].fail("reset-needed")
        self.assertIn("reports errors", self.run_(*REOPEN, "--wait=60", status=3).err)
        self.assertFalse(self.first.enabled)

    def test_an_agent_that_has_turned_accept_drains_off_since_its_report_drains_nothing(self):
        self.born(host(), host())
        node = self.cloud.nodes[0]
        self.cloud.silent.add(node)
        node.host.our_conf.options.update(accept_drains=False)
        self.cloud.agents[node].stop_agent()
        command = self.begin("vacate", "gpu1.test", "--yes")
        command.finish(until=lambda: "VACATE_ID" in str(command.requests[-2:-1]))
        self.cloud.silent.clear()
        self.assertIn("accept_drains", command.finish().err)
        self.cloud.rest()
        self.assertEqual(4, len(node.host.machine.cards[0].vgpus))

    def test_without_accept_drains_the_printed_commands_do_it(self):
        self.born(host(accepts_drains=False), host())
        self.build("m1", 1)
        (command,) = self.report(*VACATE, "--reason=a 'b' $c")["commands"]
        self.assertEqual(4, self.slices())
        self.follow(command)
        self.assertEqual(0, self.slices())
        (command,) = self.report(*REOPEN, status=3)["commands"]
        self.assertFalse(self.first.enabled)
        self.follow(command)
        self.run_(*REOPEN)
        self.assertEqual((True, 4), (self.first.enabled, self.slices()))


class DeadHost(Story):
    def findings(self, *flags):
        found = self.report("audit", "--fleet", *flags, status=3)["findings"]
        return [
            (each["code"], each["servers"], each["message"] + each["fix"])
            for each in found
            if each["severity"] == "error"
        ]

    def test_each_server_is_named_with_a_place_of_its_own(self):
        self.born(host(HALVES), host(), host(WHOLE, zone="west"))
        self.build("m2", 2)
        one, two = self.build("m3", 1), self.build("m3", 1)
        one.status = "PAUSED"
        self.first.nova.stop()
        for flags in ((), ("--host=gpu1.test",)):
            down, placed, homeless = self.findings(*flags)
            self.assertEqual(("node-down", [one.uuid, two.uuid]), down[:2])
            self.assertRegex(
                placed[2], "--state=error .* unset --provider=.* evacuate --host=gpu2 "
            )
            self.assertIn("idle room left", homeless[2])

    def test_so_is_one_on_any_other_kind_of_card(self):
        for kind, flavor in (("vfio", "v3"), ("t4", "t4"), ("time-sliced", "a40")):
            self.born(host(kind), host(kind))
            self.build(flavor, 1)
            self.first.nova.stop()
            _, (_, _, words) = self.findings(f"--aliases={self.cloud.aliases}")
            self.assertIn("evacuate --host=gpu2 ", words)
            self.assertEqual(kind != "vfio", "allocation unset" in words)

    def test_one_without_a_server_is_only_a_warning(self):
        self.born(host(), host())
        self.first.nova.stop()
        found = self.report("audit", "--fleet")["findings"]
        self.assertIn(("node-down", "warning"), [(f["code"], f["severity"]) for f in found])


class Seen(Story):
    def test_the_metrics_and_the_page_have_each_state_with_its_reason(self):
        self.born(host(), host(), host(), host())
        self.run_(*VACATE, '--reason=<b>"fans"')
        self.run_("make-room", "m7", "--yes", "--host=gpu2.test", "--reason=workshop")
        self.cloud.nodes[2].host.machine.cards[0].fail("reset-needed")
        self.cloud.silent.add(self.cloud.nodes[3])
        self.cloud.pass_time(1000)
        text = self.run_("audit", "--fleet", "--format=prometheus", status=1).out
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

        def where(name, label="host"):
            return [
                s.labels[label] for s in samples if s.name == f"nova_mig_fleet_{name}" and s.value
            ]

        self.assertEqual(["gpu3.test"], where("gpu_sick"))
        self.assertEqual(["gpu4.test"], where("agent_silent"))
        self.assertEqual(
            ['nova-mig vacate: <b>"fans"'], where("drain_start_timestamp_seconds", "reason")
        )
        self.assertEqual(["workshop"], where("hold_slices", "reason"))
        self.assertEqual({"gpu2.test", "gpu4.test"}, set(where("capacity_free")))
        self.assertEqual(["m1", "m2", "m3", "m7"], where("flavor_room", "flavor"))
        page = self.run_("audit", "--fleet", "--format=html", status=1).out
        for words in (
            "Driver 580.126.9, healthy",
            "vacate: &lt;b&gt;",
            "UTC: workshop",
            "It is sick",
        ):
            self.assertIn(words, page)
