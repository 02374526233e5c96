"""Servers come back, and the room that they wait for stays theirs."""

import shutil

from nova_mig.model.address import PciAddress
from tests.life import births
from tests.life.host import Birth, NovaConf, OurConf
from tests.life.story import (
    AGENT,
    APPLY,
    DATA,
    GPU,
    HALVES,
    ONE_G,
    THREE_G,
    TWO_G,
    UPDATE,
    VFS,
    Story,
    halves,
    mapped_once,
    servers,
)
from tests.support import scenarios as s


class Boot(Story):
    def test_a_full_card_comes_back_with_no_option_set(self):
        for release in (25, 29, 34):
            self.begin(mapped_once(release=release), *servers(VFS[0], VFS[1], TWO_G, THREE_G))
            self.assertEqual(0, self.tell(APPLY, ("reboot", "none"), ("boot",)).status)
            self.assert_all_can_start(4)
            self.assertTrue(self.life.nova.start())

    def test_the_hosts_own_units_get_their_time_first(self):
        self.begin(mapped_once(), *servers(THREE_G), APPLY, ("reboot", "none"))
        began = self.host.now
        self.tell(("boot",))
        self.assertLess(60, self.host.now - began)
        self.assertEqual(4, len(self.slices))

    def test_a_long_boot_wait_leaves_time_to_restore(self):
        self.begin(mapped_once(boot_wait=900), *servers(THREE_G), APPLY)
        self.tell(("reboot", "none"), ("boot",))
        self.assert_all_can_start(1)

    def test_unset_leaves_a_card_without_servers_and_false_leaves_every_card(self):
        self.begin(mapped_once(), ("reboot", "none"), ("boot",))
        self.assertEqual([], self.slices)
        self.begin(mapped_once(restore_hardware=False), *servers(THREE_G), APPLY)
        self.tell(("reboot", "none"), ("boot",))
        self.assertEqual([], self.slices)

    def test_a_drained_card_brings_back_the_slice_of_a_claim(self):
        for outage in ([], [("fail", "placement")]):
            self.begin(
                mapped_once(), *servers(THREE_G, TWO_G), ("migrate", 2), ("run", "drain", GPU)
            )
            self.tell(*outage, ("reboot", "none"), ("boot",))
            self.assertEqual(["2g.10gb", "3g.20gb"], self.slices)

    def test_no_reslice_goes_on_while_a_claim_cannot_be_seen(self):
        self.begin(mapped_once(HALVES, 29, restore_hardware=True), ("kill", 2))
        self.tell(("run", "layout", "set", GPU, "7g.40gb"), UPDATE, ("claim", 1, THREE_G))
        self.assertEqual([1], list(self.host.servers))
        self.tell(("fail", "placement"), ("reboot", "vfs"), ("boot",), AGENT)
        self.assertEqual(["3g.20gb"] * 2, self.slices)

    def test_idle_slices_of_another_layout_give_way(self):
        for outage in ([], [("fail", "placement")]):
            self.begin(mapped_once(), *servers(TWO_G, THREE_G), APPLY, *outage)
            self.tell(("reboot", HALVES), ("boot",))
            self.assert_all_can_start(2)

    def test_a_server_comes_before_claims_that_do_not_all_fit(self):
        self.install(mapped_once())
        claims = [("claim", n, vf) for n, vf in enumerate((THREE_G, TWO_G, VFS[8]), 2)]
        self.tell(("nova_restart",), *servers(ONE_G), *claims, ("reboot", "vfs"), ("boot",))
        self.assertTrue(self.host.can_start(self.host.servers[1]))

    def test_a_claim_without_mdevs_gets_a_vgpu_on_whichever_vf_it_has(self):
        self.begin(halves(), ("claim", 1, VFS[1]), ("reboot", ["7g.40gb@0"]), ("boot",))
        self.tell(("nova_restart",), ("build", 1))
        self.assert_all_can_start(1)

    def test_a_card_at_a_new_address_keeps_room_and_the_advice_works(self):
        for release in (29, 34):
            self.begin(mapped_once(HALVES, release), *servers(THREE_G, VFS[11]), APPLY)
            self.tell(("reboot", "none", GPU), ("boot",), APPLY)
            self.assertEqual((["3g.20gb"] * 2, set()), (self.slices, self.types))
            found = self.tell(("run", "audit")).json["findings"]
            self.life.operator.follow(" ".join(f["fix"] for f in found))
            self.assert_all_can_start(2)
            self.tell(APPLY, ("reboot", "none"), ("run", "boot"))
            self.assert_all_can_start(2)

    def test_each_server_of_a_card_without_vfs_has_its_own_finding(self):
        nova = NovaConf(types={births.T4_TYPES[0]: [GPU]})
        self.begin(Birth(34, [s.gpu([], s.GPU, "t4")], nova, OurConf()), *servers(GPU, GPU), APPLY)
        found = self.tell(("reboot", "none", GPU), ("boot",), ("run", "audit")).json["findings"]
        named = [f["servers"] for f in found if f["code"] == "mdev-missing"]
        self.assertEqual([[server.uuid] for server in self.host.servers.values()], named)
        self.life.operator.follow(" ".join(f["fix"] for f in found))
        self.assert_all_can_start(2)

    def two_cards(self, second, *layouts):
        birth, spare = mapped_once(layouts[0]), iter(births.vfs_of(second, 16))
        for vfs in birth.nova.types.values():
            vfs += [next(spare) for _ in list(vfs)]
        birth.gpus.append(s.gpu(layouts[1], second))
        return birth, births.vfs_of(second, 16)

    def test_a_dead_cards_server_takes_nothing_from_another_cards_own(self):
        birth, vfs = self.two_cards(s.GPU2, ["7g.40gb@0"], HALVES)
        self.begin(birth, *servers(VFS[13], vfs[10], vfs[11]), APPLY, ("reboot", "none"))
        del self.host.machine.cards[0]
        types = self.host.nova_conf.types
        types.update({kind: [vf for vf in own if vf in vfs] for kind, own in types.items()})
        self.life.runs.command("boot")
        self.assertEqual(
            [False, True, True], [*map(self.host.can_start, self.host.servers.values())]
        )

    def test_a_card_stays_known_at_its_new_address_beside_one_like_it(self):
        birth, vfs = self.two_cards(s.GPU2, HALVES, HALVES)
        self.begin(birth, *servers(vfs[10]), APPLY, ("reboot", "none", s.GPU2), ("boot",), APPLY)
        booted = self.tell(("fail", "placement"), ("reboot", "none"), ("boot",))
        self.assertIn("-p 0000:82:", " ".join(found["fix"] for found in booted.json["findings"]))

    def test_a_server_comes_back_from_a_card_that_moved_while_it_was_excluded(self):
        for neighbours in ((), (VFS[13],)):
            birth, vfs = self.two_cards(s.GPU2, ["7g.40gb@0"], ["7g.40gb@0"])
            excluded = ("set_options", {"exclude_addresses": s.GPU2})
            self.begin(birth, excluded, *servers(vfs[13], *neighbours), APPLY)
            self.tell(("reboot", "faithful", s.GPU2), ("set_options", {}), ("boot",), APPLY)
            found = self.tell(("run", "audit")).json["findings"]
            self.life.operator.follow(" ".join(f["fix"] for f in found))
            self.assert_all_can_start(1 + len(neighbours))

    def test_a_new_slice_for_a_dead_cards_server_is_no_unsafe_plan(self):
        birth, vfs = self.two_cards(s.GPU2, HALVES, ["1g.5gb@0"])
        self.begin(birth, *servers(vfs[0]), ("damage", "last-seen.json", None))
        self.tell(("reboot", "none", s.GPU2), ("run", "layout", "set", GPU, "1g.5gb"))
        self.assertEqual((["1g.5gb"], set()), (self.slices, self.types))

    def test_cards_that_each_move_to_the_next_address_have_room_for_all(self):
        birth, vfs = self.two_cards("0000:43:00.0", HALVES, HALVES)
        self.begin(birth, *servers(VFS[10], VFS[11], vfs[10], vfs[11]), APPLY, ("reboot", "none"))
        first, second = map(self.life.operator.move_card, reversed(self.host.machine.cards))
        self.host.servers[3].card = self.host.servers[4].card = second
        self.life.runs.command("boot")
        found = self.life.runs.command("audit").json["findings"]
        self.life.operator.follow(" ".join(f["fix"] for f in found))
        self.assert_all_can_start(4)
        self.assertEqual(2, len(first.vgpus))

    def test_a_long_boot_wait_is_kept_where_no_server_waits(self):
        self.begin(mapped_once(boot_wait=240), ("reboot", "none"))
        began = self.host.now
        self.tell(("boot",))
        self.assertLessEqual(240, self.host.now - began)

    def test_the_files_of_earlier_releases_bring_a_server_back(self):
        for intents in ("intents-1.json", "intents-2.json"):
            nova = NovaConf({kind: list(map(PciAddress, vfs)) for kind, vfs in s.USUAL.items()})
            nova.classes = dict(s.CLASSES)
            self.begin(Birth(34, [s.gpu()], nova, OurConf()), *servers(PciAddress(s.VF3)))
            shutil.copy(DATA / "last-seen-1.json", self.life.runs.state_dir / "last-seen.json")
            shutil.copy(DATA / intents, self.life.runs.state_dir / "intents.json")
            self.life.oracle.asked.add(GPU)
            self.tell(("reboot", "none"), ("boot",))
            self.assert_all_can_start(1)


class AwaitedRoom(Story):
    def wiped(self, *before, **options):
        birth = mapped_once(["3g.20gb@4"], restore_hardware=False, **options)
        self.begin(birth, *servers(THREE_G), APPLY, *before, ("reboot", "vfs"), ("boot",))

    def test_a_drain_does_not_end(self):
        self.wiped(("run", "layout", "set", GPU, "7g.40gb", "--drain"))
        self.assertIn("gpu-drained", {f["code"] for f in self.tell(AGENT).json["findings"]})
        self.assertEqual([], self.slices)

    def test_layout_set_is_refused_and_names_a_layout_that_works(self):
        self.wiped()
        refused = self.tell(("run", "layout", "set", GPU, "7g.40gb"))
        self.assertIn(s.server_id(1), refused.err)
        self.tell(("run", "layout", "set", GPU, *refused.err.rpartition(": ")[2].split()))
        self.assert_all_can_start(1)

    def test_no_declared_layout_wish_or_keep_free_takes_it(self):
        self.wiped()
        self.tell(("declare", GPU, "7g.40gb"), AGENT, ("run", "apply", "--layouts"))
        self.assertEqual([], self.slices)
        self.wiped(keep_free="7g.40gb:1", hold_down=600)
        self.tell(("wait", 700), AGENT)
        self.assertEqual([], self.slices)
        self.wiped(publish=True, accept_layouts=True)
        self.tell(AGENT, ("wish", GPU, ["7g.40gb@0"], 7), AGENT)
        self.assertEqual([], self.slices)
