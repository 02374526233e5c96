"""Lost answers, kills, other admins and wrong clocks."""

import itertools
import shutil
from unittest import mock

from nova_mig.model.address import PciAddress
from nova_mig.systems.openstack.provider_names import card_provider_name
from tests.life.fleet.story import WHOLE, CloudStory, host, once
from tests.life.placement import Provider
from tests.support import depth
from tests.support.scenarios import GPU

YES = (*WHOLE, "--yes")


class Silence(CloudStory):
    def assert_each_moved_once(self, servers):
        self.assertEqual([(2, "ACTIVE")] * 2, self.where(*servers))
        self.assertEqual(["confirmed"] * 2, [m.status for m in self.nova.migrations])

    def test_a_write_or_its_answer_is_lost(self):
        for words, method in (("migrate", "POST"), ("confirmResize", "POST"), ("WISH_AT", "PUT")):
            for fate in ("request lost", "answer lost"):
                servers = self.two_in_the_way()
                self.run_(*YES, spoil=once(words, fate, method))
                self.assert_each_moved_once(servers)

    def test_every_other_list_of_migrations_lacks_its_cell(self):
        servers, fates = self.two_in_the_way(), itertools.cycle(["cell away", None, None, None])
        self.run_(*YES, spoil=lambda method, url, body: "migrations" in url and next(fates))
        self.assert_each_moved_once(servers)

    def test_a_list_with_a_filter_is_not_believed_while_a_cell_is_down(self):
        self.born(host())
        self.build("m1", 1)
        away = lambda method, url, body: "hypervisors" not in url and "cell away"  # noqa: E731
        for words in (("balance",), ("audit", "--fleet", "--host=gpu1.test")):
            self.assertIn("the cell of gpu1 is down", self.run_(*words, spoil=away, status=1).err)

    def test_a_rerun_finishes_after_a_kill_at_any_write(self):
        self.two_in_the_way()
        whole = self.run_(*YES).requests
        writes = [
            n
            for n, (method, url, _) in enumerate(whole, 1)
            if method != "GET" and "CUSTOM" not in url
        ]
        for number in depth.sample([n + shift for n in writes for shift in (-1, 0)], 5):
            servers = self.two_in_the_way()
            command = self.begin(*YES)
            command.finish(until=lambda: len(command.requests) >= number).kill()  # noqa: B023
            shutil.rmtree(command.record)
            self.run_(*YES)
            self.assert_each_moved_once(servers)
            self.cloud.rest()
            self.assert_only_a_hold_is_left("gpu1.test")

    def test_and_while_nova_still_frees_the_slice_of_a_move_that_has_ended(self):
        servers = self.two_in_the_way()
        is_over = lambda: [m for m in self.nova.migrations if m.status == "confirmed"]  # noqa: E731
        self.begin(*YES).finish(until=is_over).kill()
        self.assertTrue(self.cloud.placement.held_by(self.nova.migrations[0].uuid))
        self.run_(*YES)
        self.assert_each_moved_once(servers)

    def test_and_if_that_move_ends_at_any_moment_of_the_reruns_first_look(self):
        for request in ("os-hypervisors", "os-migrations", "/allocations"):
            servers = self.two_in_the_way()
            is_sent = lambda: [m for m in self.nova.migrations if m.status == "confirming"]  # noqa: E731
            self.begin(*YES).finish(until=is_sent).kill()
            rerun = self.begin(*YES)
            rerun.go_on(until=lambda: request in str(rerun.requests))  # noqa: B023
            self.nova.tick()
            self.nova.tick()
            self.assertEqual(0, rerun.finish().status, (request, rerun.err))
            self.assert_each_moved_once(servers)

    def killed_in_verify_resize(self):
        servers = self.two_in_the_way()
        self.begin(*YES).finish(until=lambda: self.nova.migrations).kill()
        self.cloud.rest()
        self.assertIn((2, "VERIFY_RESIZE"), self.where(*servers))
        return servers

    def test_also_once_the_wishes_have_expired(self):
        servers = self.killed_in_verify_resize()
        self.cloud.pass_time(86400)
        self.cloud.rest()
        self.assertEqual({}, self.wishes())
        self.run_(*YES)
        self.assert_each_moved_once(servers)

    def test_a_dry_run_then_names_what_is_left_and_another_admin_confirms_nothing(self):
        self.killed_in_verify_resize()
        shown = self.run_(*WHOLE).out
        self.assertEqual((1, 1), (shown.count("Finish the move"), shown.count("Move ")))
        self.assert_untouched(self.run_(*YES, admin="bob", status=3))

    def test_nova_stays_away_while_a_server_is_on_its_way(self):
        servers = self.two_in_the_way()
        command = self.begin(*YES).finish(until=lambda: self.nova.migrations)
        command.spoil = lambda method, url, body: "migrations" in url and "request lost"
        self.assertRegex(command.finish().err, "may still be under way: cannot reach Nova")
        self.run_(*YES)
        self.assert_each_moved_once(servers)

    def test_a_cell_that_is_away_for_a_further_page_refuses_nothing(self):
        servers = self.two_in_the_way()
        for server in servers:  # So that each has a migration to page past.
            self.nova.migrate(server, "gpu1", live=False, by="carol")
        self.cloud.rest()
        self.run_(*YES, spoil=once(f"{servers[1].uuid}&marker", "cell away"))
        self.assertEqual([(2, "ACTIVE")] * 2, self.where(*servers))

    def test_a_move_that_has_failed_is_over_for_every_later_run(self):
        one, two = self.two_in_the_way()
        one.pinned_zone = two.pinned_zone = "one that the API does not show"
        self.run_(*YES, status=1)
        self.cloud.rest()
        one.pinned_zone = two.pinned_zone = None
        failed = self.nova.migrations[0].server
        self.nova.migrate(failed, "gpu2", live=False, by="bob")
        self.cloud.rest()
        self.run_("make-room", "2g.10gb", "--yes")
        self.assertEqual("VERIFY_RESIZE", failed.status)

    def test_a_rerun_keeps_the_wishes_alive_while_it_follows_a_long_move(self):
        self.two_in_the_way()
        self.begin(*YES).finish(until=lambda: self.nova.migrations).kill()
        self.nova.tick()
        command = self.begin(*YES)
        with mock.patch.object(self.nova, "tick"):
            for _ in range(20):
                command.go_on()
                self.cloud.pass_time(200)
        self.assertEqual(["gpu1", "gpu2"], list(self.wishes()))
        self.assertEqual(0, command.finish().status)

    def test_a_refused_run_leaves_a_half_done_plan_as_it_is(self):
        servers = self.killed_in_verify_resize()
        waiting = next(server for server in servers if server.status == "ACTIVE")
        waiting.task = "image_snapshot"
        self.assertIn("busy with a task", self.run_(*YES, status=3).err)
        waiting.task = None
        for words in ((*YES, "--count=2"), (*YES, "--max-moves=0"), (*WHOLE[:2], "--yes")):
            self.assert_untouched(self.run_(*words, status=3))
        self.assertEqual(["gpu1", "gpu2"], list(self.wishes()))
        waiting.locked = True
        self.run_(*YES, status=3)
        self.cloud.rest()
        self.assertEqual({}, self.wishes())

    def test_a_migration_that_nova_has_abandoned_is_not_waited_for(self):
        self.two_in_the_way()
        command = self.begin(*YES).finish(until=lambda: self.nova.migrations)
        self.nova.tick()
        (migration,) = self.nova.migrations
        migration.server.task, migration.server.status = None, "ACTIVE"
        with mock.patch.object(self.nova, "tick"):
            self.assertIn("no longer works on it", command.finish().err)
            self.assertLess(self.cloud.clock.now - command.began, 300)
            self.assertNotIn("Following", self.run_("make-room", "2g.10gb", "--yes").err)

    def test_a_signal_ends_the_wishes_unless_a_server_is_on_its_way(self):
        self.two_in_the_way()
        for has_begun, words, is_left in (
            (self.wishes, "stopped by a signal", False),
            (lambda: self.nova.migrations, "may still be under way", True),
        ):
            command = self.begin(*YES).finish(until=has_begun)
            command.stop.set()
            self.assertIn(words, command.finish().err)
            self.cloud.rest()
            self.assertEqual(is_left, bool(self.wishes()))


class Outcomes(CloudStory):
    def test_a_host_that_is_not_heard_is_exit_1_whatever_else_happens(self):
        self.born(host(), host())
        self.cloud.silent.add(self.cloud.nodes[1])
        self.cloud.pass_time(1000)
        for count, is_possible in ((1, True), (2, False)):
            found = self.report(*WHOLE, f"--count={count}", status=1)
            self.assertEqual((is_possible, 1), (found["possible"], len(found["unchecked"])))
        self.run_(*WHOLE, "--host=gpu1.test")

    def test_json_comes_once_and_tells_of_a_refusal(self):
        self.two_in_the_way()
        found = self.report("make-room", "7g.40gb", "--yes", status=3)
        self.assertEqual(([], {"planned"}), (found["steps"], {m["state"] for m in found["moves"]}))
        self.assertIn("Add --migrate", found["errors"][0])

    def test_balance_goes_on_after_an_error(self):
        self.born(host(), host())
        first = self.cloud.reports()[0].uuid
        spoil = lambda method, url, body: method == "PUT" and first in url and "request lost"  # noqa: E731
        found = self.report("balance", "--yes", "--floor=7g.40gb:2", spoil=spoil, status=1)
        self.assertEqual(
            (["gpu2.test"], 1), ([c["host"] for c in found["gpus"]], len(found["errors"]))
        )

    def test_clean_takes_gone_for_done_and_goes_on_after_an_error(self):
        self.born(host())
        placement = self.cloud.placement
        gone, stuck, _ = (
            placement.add(card_provider_name(name, PciAddress(GPU))) for name in "abc"
        )

        def spoil(method, url, body):
            if method == "DELETE" and gone.uuid in url:
                placement.providers.pop(gone.uuid)
            return method == "DELETE" and stuck.uuid in url and "request lost"

        steps = self.report("clean", "--yes", spoil=spoil, status=1)["steps"]
        self.assertEqual(["done", "failed", "done"], [step["state"] for step in steps])

    def test_ironics_nodes_add_no_request_to_placement(self):
        self.born(host())
        commands = [WHOLE, ("balance",), ("clean",), ("audit", "--fleet")]
        before = [len(self.run_(*words).requests) for words in commands]
        for number in range(2000):
            key = f"{number:08x}-1111-4000-8000-000000000000"
            node = self.cloud.placement.providers[key] = Provider(key, key, None)
            node.set_inventories({"CUSTOM_BAREMETAL": {"total": 1}})
        self.assertEqual(before, [len(self.run_(*words).requests) for words in commands])
