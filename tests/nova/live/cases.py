"""nova-mig beside a running Nova. The lab's card has two 1g slices, a 2g and a 3g."""

from tests.nova.live.harness import OTHER, Harness

# isort: split
import os
import random
import threading

import fixtures

from tests.nova.live.bridge import RELEASE
from tests.support import scenarios as s
from tests.support.scenarios import (
    CLASS_1G,
    CLASS_2G,
    CLASS_3G,
    TYPE_1G,
    TYPE_2G,
    TYPE_3G,
    VF0,
    VF1,
    VF2,
    VF3,
    VF4,
)

VERIFIED = "CUSTOM_NOVA_MIG_VERIFIED"
WIDE = {
    TYPE_1G: [VF0, VF1, *s.ALL[5:]],
    TYPE_2G: [VF2],
    TYPE_3G: [VF3],
}  # 13 VFs for the two 1g slices.


class Live(Harness):
    def test_the_three_faults_go_while_servers_come_and_go(self):
        self.start_other_host()
        self.start_nova({TYPE_1G: [VF0], TYPE_2G: [VF3], TYPE_3G: [VF4]})
        first = self.boot(CLASS_1G)
        self.delete(self.boot(CLASS_2G))  # Its mdev stays.
        self.start_nova(WIDE, refresh=4)
        self.assertLessEqual(
            {"mdev-stale", "provider-orphan", "capacity-overstated"}, self.errors()
        )

        self.start_agent()
        plain = self.boot()
        self.act(first, "SHUTOFF", **{"os-stop": None})
        self.assert_ordinary_build()
        self.act(first, "ACTIVE", **{"os-start": None})
        self.until(lambda: len(self.mdevs()) == 4 and VF4 not in self.providers())
        self.update()
        second = self.boot(CLASS_1G)
        self.act(first, "VERIFY_RESIZE", resize={"flavorRef": self.flavor(CLASS_3G)})
        self.confirm(first, s.HOST)
        self.act(second, "VERIFY_RESIZE", migrate={"host": OTHER})
        self.confirm(second, s.HOST)
        self.act(second, "VERIFY_RESIZE", migrate={"host": s.HOST})
        self.confirm(second, OTHER)
        self.delete(plain)
        self.until(lambda: "Cleared provider-retired" in self.agent_log())
        last = [self.boot(CLASS_1G), self.boot(CLASS_2G)]
        for server in (first, second, *last):
            self.assert_has_its_gpu(server)
        self.assertEqual([CLASS_1G, CLASS_1G, CLASS_2G, CLASS_3G], sorted(self.offers().values()))
        self.assert_ordinary_build()
        self.assertEqual(set(), self.errors())

    def test_a_retired_provider_costs_no_build_where_a_deleted_one_does(self):
        self.start_nova({**s.USUAL, TYPE_2G: [VF2, VF4]})
        self.start_nova(s.USUAL, refresh=5)
        self.nova_mig("apply")
        self.assertNotIn(VF4, self.providers())
        self.assert_ordinary_build()
        self.assertEqual("delete", self.nova_mig("apply", "--wait")["steps"][-1]["action"])
        self.assert_ordinary_build()
        self.start_nova(
            {TYPE_1G: [VF0, VF1], TYPE_2G: [VF2], TYPE_3G: [VF4]}
        )  # Its name is free again.
        self.nova_mig("apply")
        self.update()
        self.assertEqual(VF4, self.vf_of(self.boot(CLASS_3G)))
        if RELEASE > 25:
            self.placement.delete(f"/resource_providers/{self.providers()[VF2]}")
            self.assertEqual("ERROR", self.outcome(self.launch()))

    def test_pins_cut_the_offers_down_and_nova_makes_the_providers(self):
        self.start_nova({TYPE_1G: [VF0], TYPE_2G: [VF3]})
        self.delete(self.boot(CLASS_2G))
        self.start_nova(WIDE)
        self.assertEqual(13, list(self.offers().values()).count(CLASS_1G))
        before, building = set(self.providers()), self.launch()
        self.nova_mig("apply")
        self.assertEqual("ACTIVE", self.outcome(building))
        self.assertLessEqual(set(self.providers()), before | {VF2})
        pins = self.mdevs()
        self.update()
        self.assertEqual([CLASS_1G, CLASS_1G, CLASS_2G, CLASS_3G], sorted(self.offers().values()))
        self.expire_cache()
        self.update()
        self.assertEqual([], self.nova_mig("apply")["steps"])
        for resource_class in (CLASS_1G, CLASS_1G, CLASS_2G, CLASS_3G):
            self.boot(resource_class)
        self.assertEqual(pins, self.mdevs())
        self.assertEqual("ERROR", self.outcome(self.launch(CLASS_1G)))
        self.assert_ordinary_build()

    def test_vfs_that_look_idle_keep_their_slices(self):
        self.start_nova(s.USUAL)
        self.nova_mig("apply")
        server, pins = self.boot(CLASS_2G), self.mdevs()
        self.act(server, "VERIFY_RESIZE", resize={"flavorRef": self.flavor(CLASS_3G)})
        # Only the migration holds the old VF, and no domain names its mdev.
        self.start_nova({TYPE_1G: [VF0, VF1], TYPE_3G: [VF3]})
        self.start_agent()
        self.until(lambda: "Found provider-orphan-in-use" in self.agent_log())
        self.assertEqual((pins, CLASS_2G), (self.mdevs(), self.offers()[VF2]))
        self.assert_ordinary_build()
        self.confirm(server, s.HOST)
        self.until(lambda: VF2 not in self.providers())
        self.assertNotIn(VF2, self.mdevs())
        self.assert_ordinary_build()

    def test_no_mdev_changes_while_a_server_spawns(self):
        self.start_nova(s.USUAL)
        driver, go_on = self.manager.driver, threading.Event()
        spawn = driver.spawn

        def slow_spawn(*args, **kwargs):
            go_on.wait()
            return spawn(*args, **kwargs)

        self.useFixture(fixtures.MockPatchObject(driver, "spawn", slow_spawn))
        server = self.launch(CLASS_2G)
        self.until(lambda: self.show(server)["OS-EXT-STS:task_state"] == "spawning")
        self.start_agent()
        self.until(lambda: f"{server} to arrive" in self.agent_log())
        self.assertEqual({}, self.mdevs())
        go_on.set()
        self.assertEqual("ACTIVE", self.outcome(server))
        self.until(lambda: len(self.mdevs()) == 4)
        self.assert_has_its_gpu(server)

    def test_a_fence_on_a_servers_provider_is_lifted_so_that_it_can_move(self):
        self.start_other_host()
        self.start_nova(s.USUAL)
        server = self.boot(CLASS_1G)
        vf = self.vf_of(server)
        url = f"/resource_providers/{self.providers()[vf]}/inventories"
        body = self.placement.get(url).body
        body["inventories"][CLASS_1G]["reserved"] = 1
        self.assertEqual(200, self.placement.put(url, body, version="1.26").status)
        self.nova_mig("apply")
        self.assertEqual(CLASS_1G, self.offers()[vf])
        self.act(server, "VERIFY_RESIZE", migrate={"host": OTHER})
        self.confirm(server, s.HOST)

    def test_a_fence_that_nova_undoes_is_set_again(self):
        self.start_nova(WIDE)
        # An allocation with no domain puts off the pins, so that only fences hold the surplus.
        root = self.compute_rp_uuids[s.HOST]
        owner = {"project_id": "p", "user_id": "u"}
        body = {"allocations": {root: {"resources": {"VCPU": 1}}}, **owner}
        self.placement.put(f"/allocations/{s.server_id(1)}", body, version="1.12")
        self.start_agent()
        self.until(lambda: "to arrive" in self.agent_log())
        self.assertEqual(4, len(self.offers()))
        self.expire_cache()
        self.update()
        self.until(lambda: self.agent_log().count("] fence the") == 22)
        self.until(lambda: len(self.offers()) == 4)
        self.assert_ordinary_build()

    def test_a_flavor_can_require_the_verified_trait(self):
        self.start_nova(s.USUAL)
        self.placement.put(f"/traits/{VERIFIED}", None, version="1.6")
        self.assertEqual("ERROR", self.outcome(self.launch(CLASS_3G, VERIFIED)))
        self.start_agent()
        self.until(lambda: VERIFIED in self.part(VF3, "traits"))
        self.update()
        self.expire_cache()
        self.update()
        self.assertEqual(VF3, self.vf_of(self.boot(CLASS_3G, VERIFIED)))
        self.assertNotIn("must lose", self.agent_log())
        self.assertEqual(4, self.agent_log().count("] label the"))

    def test_a_card_goes_through_many_layouts_with_no_restart(self):
        self.start_nova(s.MAP_ONCE)
        self.nova_mig("apply")
        self.set_options(settle_time=0.5, build_wait=60)
        rng, servers, layouts = random.Random(2008883), [], []
        while len(layouts) < (20 if os.environ.get("NOVA_MIG_SLOW") else 4):
            (card,) = self.nova_mig("layout", "options")["gpus"]
            others = [layout for layout in card["options"] if layout != card["layout"]]
            if not others:
                self.delete(servers.pop(0))
                continue
            fresh = [layout for layout in others if layout not in layouts]
            layouts.append(rng.choice(fresh or others))
            ordinary = self.launch()
            report = self.nova_mig("layout", "set", s.GPU, *layouts[-1].split())
            self.assertEqual("ACTIVE", self.outcome(ordinary))
            self.update()
            made = [
                step["slice"]["profile"] for step in report["steps"] if step["action"] == "create"
            ]
            # Filling every free slice shows that each new one boots a server.
            free = {c["class"]: c["real"] - c["used"] for c in report["capacity"]}
            for profile in made:
                name = "CUSTOM_MIG_" + profile.upper().replace(".", "_")
                servers += [self.boot(name) for _ in range(free.pop(name, 0))]
            for server in servers:
                self.assert_has_its_gpu(server)
            rng.shuffle(servers)
            while len(servers) > rng.choice([0, 1, 1, 2]):
                self.delete(servers.pop())
            self.delete(ordinary)
        self.assertGreaterEqual(len(set(layouts)), len(layouts) / 2)
        self.assertEqual(set(), self.errors())
