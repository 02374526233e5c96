"""Repairs on real libvirtd and Placement, with Nova's own driver as the referee."""

import random

from nova_mig.lab import cloud
from tests.support import depth, generate, inside
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import CLASS_1G, CLASS_2G, CLASS_3G, TYPE_1G, VF0, VF1, VF2, VF3, VF4
from tests.support.world import World

AGGREGATE = "a0000000-0000-4000-8000-000000000000"


def refreshing(seconds):
    text = f"{s.conf(s.USUAL)}[compute]\nresource_provider_association_refresh = {seconds}\n"
    return s.pinned(mapping=text, providers={**s.PUBLISHED, CLASS_2G: [VF2, VF4]})


class Repair(LabTest):
    def test_the_three_faults_of_the_bug(self):
        document = s.broken()
        document["providers"][1].update(traits=["CUSTOM_GOLD"], aggregates=[AGGREGATE])
        neighbours = [
            f"{s.HOST}:Open vSwitch agent:br-ex",
            f"{s.HOST}_0000:3B:00.0",
            "other_pci_0000_42_02_0",
        ]
        document["providers"] += [{"class": "CUSTOM_OTHER", "name": name} for name in neighbours]
        document["providers"][-1]["reserved"] = 1  # On offer, one with such a name is an error.
        self.start(document)
        before = self.state()

        found = self.report("audit", status=3).codes()
        self.assertLessEqual({"mdev-stale", "provider-orphan", "capacity-overstated"}, found)
        self.assertIn(AGGREGATE, self.nova_mig("plan").out)
        self.nova_mig("status")
        self.assertEqual(
            {"GET"}, {line.split()[0] for line in self.lab.call(inside.requests)[-15:]}
        )
        self.assertEqual(before, self.state())

        self.lab.call(inside.requests)
        result = self.nova_mig("apply")
        writes = [line for line in self.lab.call(inside.requests) if not line.startswith("GET")]
        self.assertEqual([], [w for w in writes if not w.startswith("PUT /resource_providers/")])
        self.assertIn(f"traits CUSTOM_GOLD; aggregates {AGGREGATE}", result.err)
        self.assertRegex(result.out, rf"{CLASS_1G} +3 +2 +2 +1\n")
        after = self.state()
        for name in (inside.name(VF0), *neighbours):
            self.assertEqual(before.providers[name], after.providers[name])
        self.assertEqual((None, len(before.providers)), (after.of(VF4), len(after.providers)))
        self.assertNotIn(s.mdev_id(2), {*after.mdevs, *after.definitions})
        self.assertEqual({after.on(vf) for vf in (VF1, VF2, VF3)}, after.definitions)
        self.assertTrue(self.lab.call(inside.domain, 1, "isActive"))

        self.control("nova-update")
        free = {CLASS_1G: 1, CLASS_2G: 1, CLASS_3G: 1, "CUSTOM_OTHER": 1}
        self.assertEqual(free, self.state().free)
        self.assert_settled()
        self.lab.call(inside.requests)
        self.assertEqual([], self.report("apply").json["steps"])
        self.assertEqual({"GET"}, {line.split()[0] for line in self.lab.call(inside.requests)})

    def test_stopped_servers_start_after_their_mdevs_are_restored(self):
        servers = [s.server(1, "stopped", [VF1], [1]), s.server(2, "stopped", [VF3], [2])]
        defined = [s.mdev(2, VF3, s.TYPE_3G, defined=True, active=False)]
        self.start(s.host(servers=servers, mdevs=defined, nova_release=29))
        self.nova_mig("apply")
        state = self.state()
        self.assertEqual([s.mdev_id(1), s.mdev_id(2)], [state.on(VF1), state.on(VF3)])
        self.assertEqual({s.mdev_id(2)}, state.definitions)
        self.assertEqual([0, 0], [self.lab.call(inside.domain, n, "create") for n in (1, 2)])

    def test_a_stopped_server_without_an_allocation_keeps_its_mdev(self):
        self.start(
            s.pinned(
                mapping={TYPE_1G: [VF0, VF1], s.TYPE_2G: [VF2]},
                servers=[s.server(1, "stopped", [], [4])],
            )
        )
        before = self.state()
        self.assertEqual({"mdev-unallocated"}, self.report("apply", status=3).codes())
        self.assertEqual(before, self.state())

    def test_definitions_on_a_lost_parent_and_on_two_vfs(self):
        places = [(8, "0000:c1:00.4"), (9, VF4), (9, s.VF5)]
        document = s.pinned()
        document["mdevs"] += [
            s.mdev(n, vf, TYPE_1G, defined=True, active=False) for n, vf in places
        ]
        self.start(document)
        self.nova_mig("apply")
        self.assertEqual(set(), self.state().definitions)

    def test_a_card_without_vfs_is_fenced_and_nothing_more(self):
        self.start(s.host(gpus=[s.gpu([], vfs=False)]))
        self.assertEqual({"gpu-not-ready"}, self.report("apply", status=3).codes())
        state = self.state()
        self.assertEqual(({}, True), (state.free, all(map(state.of, (VF0, VF1, VF2, VF3)))))

    def test_force_decommissions(self):
        self.start(s.pinned(mapping="[devices]\n"))
        before = self.state()
        self.nova_mig("apply", status=3)
        self.assertEqual(before, self.state())
        self.nova_mig("apply", "--force")
        self.assertEqual(({}, {}), (self.state().mdevs, self.state().free))
        self.nova_mig("audit")

    def test_wait_stays_until_the_provider_is_deleted(self):
        self.start(refreshing(1))
        steps = self.report("apply", "--wait").json["steps"]
        self.assertEqual(["fence", "retire", "delete"], [step["action"] for step in steps])
        self.assertEqual(5, len(self.state().providers))

    def test_wait_refuses_a_cache_that_never_expires(self):
        self.start(refreshing(0))
        before = self.state()
        self.assertIn("for ever", self.nova_mig("apply", "--wait", status=3).err)
        self.assertEqual(before, self.state())

    def test_a_snapshot_gives_the_same_plan_and_holds_no_secret(self):
        self.start(s.broken())
        self.lab.call(
            inside.edit_nova_conf, "[libvirt]", "transport_url = rabbit://u:hunter2@mq\n[libvirt]"
        )
        self.lab.run("sh", "-c", "nova-mig snapshot >/run/host.json")
        self.assertNotRegex(self.lab.run("cat", "/run/host.json").stdout, "hunter2|admin")
        self.assertEqual(
            self.report("plan").json, self.report("plan", "--snapshot", "/run/host.json").json
        )

    def test_idle_vfs_cost_no_request(self):
        counts = []
        for vfs in (s.ALL[:1], s.ALL):
            self.start(s.host({TYPE_1G: vfs}, {CLASS_1G: vfs}, [s.gpu(s.SEVEN[:1])]))
            self.lab.call(inside.requests)
            self.nova_mig("status")
            counts.append(len(self.lab.call(inside.requests)))
        self.assertEqual(counts[0], counts[1])


class Restart(LabTest):
    def test_an_edit_counts_only_once_nova_compute_has_restarted(self):
        self.start(s.pinned(nova_compute=True))
        self.nova_mig("audit")
        self.lab.call(inside.edit_nova_conf, "[libvirt]", "debug = true\n[libvirt]")
        self.assertEqual(set(), self.report("audit").codes())
        self.lab.call(inside.edit_nova_conf, f",{VF1}", "")
        before = self.state()
        self.assertIn("restart-pending", self.report("apply", status=3).codes())
        self.assertEqual(before, self.state())
        self.control("restart", "nova-compute")
        self.nova_mig("apply")
        self.assertIsNone(self.state().of(VF1))

    def test_an_edit_from_before_our_first_run_and_a_file_that_nova_does_not_read(self):
        self.start(s.pinned(nova_compute=True))
        before = self.state()
        self.lab.run("sh", "-c", f"sed 's/,{VF1}//' /etc/nova/nova.conf >/run/other.conf")
        named = self.report("apply", "--nova-config-file", "/run/other.conf", status=3)
        self.lab.run("sh", "-c", "rm /run/nova-mig/*.json; cp /run/other.conf /etc/nova/nova.conf")
        for result in (named, self.report("apply", status=3)):
            self.assertIn("restart-pending", result.codes())
        self.assertEqual(before, self.state())


@depth.one_test_for_each(depth.sample(range(40), 1))
class RandomHosts(LabTest):
    def check_the_lab_and_nova_agree_with_the_world(self, seed):
        document = generate.scenario(random.Random(seed))
        document["nova_release"] = 34
        world = World(document)
        self.start(document)
        planned = [(step["action"], step["subject"]) for step in self.report("plan").json["steps"]]
        self.assertEqual([(s.action.value, s.subject) for s in world.assess().steps], planned)
        self.nova_mig("apply")
        self.control("nova-update")
        world.apply()
        world.nova_update()
        self.assertEqual(world.free(), self.state().free)
        self.assert_settled()


class HostMemory(LabTest):
    def test_the_ratio_comes_from_nova_conf_or_else_from_placement(self):
        memory = {"total_mib": 65536, "used_mib": 8192}
        self.start(s.pinned(memory=memory, servers=[s.server(1, "running", [VF0], [1])]))
        (found,) = self.report("audit").json["findings"]
        self.assertIn("reserved_host_memory_mb = 12288", found["fix"])
        url = f"/resource_providers/{cloud.provider_uuid(s.HOST)}/inventories"
        body = self.lab.call(cloud.placement, "GET", url)
        body["inventories"]["MEMORY_MB"]["allocation_ratio"] = 1.5
        self.lab.call(cloud.placement, "PUT", url, body)
        self.assertIn("ram-overcommitted", self.report("audit").codes())
        self.lab.call(inside.edit_nova_conf, "8192", "12288\nram_allocation_ratio = 1.0")
        self.assertEqual(set(), self.report("audit").codes())
