"""Each finding comes up with mdevs and without, or its entry in the manual says why it cannot."""

import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import testtools

from nova_mig.model.channel import Mark, Wish
from nova_mig.model.cloud import Hypervisor, MovableServer, Server, StrayAllocation
from nova_mig.model.goals import Goals, LayoutGoals
from nova_mig.model.intents import Drain, Reslice
from nova_mig.model.layout import Declared
from nova_mig.model.memory import Memory
from nova_mig.model.nova import UNITS_CLASS, ProviderFiles
from nova_mig.model.pci import Alias
from nova_mig.model.placement import Inventory
from nova_mig.model.provider_config import ProviderEntry
from nova_mig.rules.fleet.audit import survey
from nova_mig.rules.fleet.plan import evacuation
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.plan import repair
from tests.support import clouds, depth, kinds, pools
from tests.support import scenarios as s
from tests.support.scenarios import CLASS_1G, GPU, GPU2, VF0, VF1, VF2
from tests.support.world import World, read_config
from tests.unit import test_guests

ON_A_HOST, IN_A_CLOUD = {}, {}


def gives(*codes, table=ON_A_HOST):
    """The function harms a healthy world, and may return an assessment of its own."""
    return lambda harm: table.update(dict.fromkeys(codes, harm))


def card(world):
    return world.machine.cards[0]


def edit(world, old="", new=""):
    text = world.scenario.nova_conf
    world.config = read_config(text.replace(old, new) if old else text + new)


def observed(world, **fields):
    return assess(replace(world.observe(), **fields))


def free_offer(world):
    return world.offers.get(VF1) or world.offers[GPU]


gives("config-invalid")(lambda w: edit(w, new="[libvirt]\nconnection_uri = $nothing\n"))
gives("config-ignored")(
    lambda w: edit(w, new="[pci]\ndevicespec = {}\n[devices]\nenabled_mdev_type = a\n")
)
gives("double-booked")(lambda w: edit(w, new=f'[pci]\ndevice_spec = {{"address": "{GPU}"}}\n'))
gives("pci-invalid")(lambda w: edit(w, new="[pci]\nalias = {\n"))
gives("class-conflict")(lambda w: edit(w, CLASS_1G, "CUSTOM_OTHER"))
gives("other-manager")(lambda w: observed(w, managers=("nvidia-mdev@.service",)))
gives("ram-overcommitted", "ram-underreserved")(
    lambda w: observed(w, memory=Memory(9000, 4000, 512, 4))
)
gives("gpu-not-ready")(lambda w: w.reboot(slices=False))
gives("gpu-sick")(lambda w: card(w).fail("reset-needed"))
gives("gpu-degraded")(lambda w: card(w).fail("xid:94"))
gives("iommu-off")(lambda w: card(w).quirks.append("no-iommu"))
gives("vgpu-manager-down")(lambda w: observed(w, manager_runs=False))
gives("slice-incomplete")(lambda w: setattr(card(w).vgpus[1].instance, "sms", 0))
gives("mdev-surplus")(lambda w: card(w).instances.remove(card(w).vgpus[1].instance))
gives("slice-unreachable")(lambda w: card(w).add_instance(card(w).instances[0].profile, 5).fill())
gives("fence-stale")(lambda w: setattr(free_offer(w), "reserved", free_offer(w).total))
gives("server-without-gpu")(
    lambda w: observed(
        w, domains=(replace(w.domains[0], mdevs=(), live_mdevs=(), devices=(), live_devices=()),)
    )
)
gives("gpu-drained", "drained-but-offered")(
    lambda w: observed(w, intents=w.intents.with_(GPU, Drain(GPU, ())))
)
gives("layout-unfinished")(
    lambda w: observed(w, intents=w.intents.with_(GPU, Reslice(GPU, (), ())))
)


@gives("gpu-unreadable")
def _(world):
    return observed(world, gpus=(replace(world.observe().gpus[0], hardware=None, fault="lost"),))


@gives("post-copy-on")
def _(world):
    edit(world, new="[libvirt]\nlive_migration_permit_post_copy = true\n")
    return observed(world, libvirt_version=10_000_000, qemu_version=9_000_000)


@gives("restart-pending")
def _(world):
    world.restart_nova()
    edit(world, VF2, s.VF3)


@gives("release-mismatch")
def _(world):
    return observed(world, nova=replace(world.observe().nova, configured_release=30))


@gives("provider-config-invalid", "provider-config-conflict")
def _(world):
    entries = [ProviderEntry(f"{s.HOST}_pci_0000_42_00_{n}", (), (CLASS_1G,), "p") for n in (0, 4)]
    mistake = read_config("[libvirt]\nconnection_uri = $nothing\n").mistakes
    world.provider_files = ProviderFiles("/p", tuple(entries), mistake)


@gives("record-stale")
def _(world):
    world.apply()
    card(world).add_instance(card(world).instances[0].profile, 5).fill()


@gives("plan-unsafe")
def _(world):
    card(world).fail("reset-needed")
    with mock.patch.object(repair, "plan", return_value=[]):
        return world.assess()


@gives("provider-pending")
def _(world):
    if card(world).mdevs:
        del world.offers[VF1]
    else:
        world.offers[GPU].total = 2


@gives("sizes-mixed")
def _(world):
    a40, types = s.gpu([], card="a40"), {s.A40_12Q: [VF0], s.A40_4Q: [VF1]}
    if card(world).mdevs:
        mdevs, servers = [s.mdev(1, VF0, s.A40_12Q)], [s.server(1, "running", [VF0], [1])]
        return World(s.host(types, {"VGPU": [VF0]}, [a40], mdevs=mdevs, servers=servers)).assess()
    servers = [s.guest(1, "running", VF0)]
    return World(s.without_mdevs({VF0: s.A40_12Q}, types, card=a40, servers=servers)).assess()


@gives("layout-invalid", "layout-refused")
def _(world):
    world.goals = Goals(layouts=LayoutGoals((Declared("x", (), (GPU2,)),), refused={GPU: "x"}))


@gives("layout-pending")
def _(world):
    card(world).add_instance(card(world).instances[0].profile, 5).fill()
    world.goals = Goals(layouts=LayoutGoals((Declared("x", (("1g.5gb", 3),)),)))


@gives("wish-ignored")
def _(world):
    told, wish = pools.report(pools.at(), pools.at()), Wish(1, 1, clouds.NOW + 600, ())
    posts = (pools.card_provider(s.HOST, GPU, told, wish),)
    return observed(world, tree=replace(world.observe().tree, posts=posts))


@gives("guest-unlicensed", "guest-driver-unsupported")
def _(world):
    return assess(test_guests.seen("mig" if card(world).mdevs else "vfio", "470.82", 3))


def host_in(has_mdevs, name=CLASS_1G, number=1, **more):
    if has_mdevs:
        return clouds.node("a", *(clouds.provider(vf, name, **more) for vf in s.ALL[:number]))
    return replace(
        clouds.node("a"), pci=(clouds.provider(GPU, name, **{"capacity": number, **more}),)
    )


def reporting(node, *marks):
    told = pools.report(pools.at(), pools.at(), frozenset(marks))
    return replace(node, card_providers=(pools.card_provider("a", GPU, told),))


def asking(has_mdevs, name, number=1):
    if has_mdevs:
        groups = {f"resources{n}__{name}": 1 for n in range(1, number + 1)}
        return {"flavors": (clouds.flavor(group_policy="none", **groups),)}
    flavor = clouds.flavor(pci_passthrough__alias=f"a__{number}".replace("__", ":"))
    return {"flavors": (flavor,), "aliases": {"a": Alias("a", name)}}


def strays(node):
    server = Server("b", "p", "other", clouds.flavor(), True, False)
    found = (StrayAllocation("b", "a", (*node.vfs, *node.pci)[0], it) for it in (None, server))
    return clouds.cloud_of(node, strays=tuple(found), without_slices=(server,))


def in_a_cloud(*codes):
    return gives(*codes, table=IN_A_CLOUD)


cloud_of = clouds.cloud_of
in_a_cloud("capacity-impossible")(lambda m: cloud_of(host_in(m, number=8)))
in_a_cloud("capacity-unjudged")(lambda m: cloud_of(host_in(m, "CUSTOM_GPU", 2)))
in_a_cloud("capacity-exceeded")(lambda m: cloud_of(host_in(m, used=2)))
in_a_cloud("provider-fenced")(lambda m: cloud_of(host_in(m, capacity=0)))
in_a_cloud("capacity-unconfirmed")(lambda m: cloud_of(reporting(host_in(m))))
in_a_cloud("host-errors")(lambda m: cloud_of(reporting(host_in(m), Mark.ERRORS)))
in_a_cloud("node-gone")(lambda m: cloud_of(host_in(m), hypervisors={}))
in_a_cloud("node-down")(
    lambda m: cloud_of(host_in(m), hypervisors={"a": Hypervisor("a", "a", "a", False, True)})
)
in_a_cloud("flavor-unoffered", "class-unrequested")(
    lambda m: cloud_of(host_in(m), **asking(m, s.CLASS_7G))
)
in_a_cloud("flavor-several-slices")(
    lambda m: cloud_of(host_in(m, number=2), **asking(m, CLASS_1G, 2))
)
in_a_cloud("allocation-orphan", "allocation-misplaced", "allocation-missing")(
    lambda m: strays(host_in(m))
)


@in_a_cloud("units-missing", "flavor-units-wrong")
def _(has_mdevs):
    other = replace(clouds.node("b"), inventories=(Inventory(UNITS_CLASS, 7, 0, None),))
    return cloud_of(host_in(has_mdevs), other, **asking(has_mdevs, CLASS_1G))


@in_a_cloud("server-stranded")
def _(has_mdevs):
    node, server = host_in(has_mdevs, used=1), Server("b", "p", "a", clouds.flavor(), True, False)
    held = {provider.uuid: {CLASS_1G: 1} for provider in (*node.vfs, *node.pci)}
    down = {"a": Hypervisor("a", "a", "a", False, True)}
    return cloud_of(node, hypervisors=down, movable={"b": MovableServer(server, held)})


@depth.one_test_for_each(["mig", "vfio"])
class BothKinds(testtools.TestCase):
    def check_a_host_gets_each(self, kind):
        def codes(harm):
            world = World(kinds.ALL[kind]())
            return {found.code for found in (harm(world) or world.assess()).findings}

        self.assertEqual(set(), codes(lambda world: None) & set(ON_A_HOST))
        self.assertEqual([], [code for code, harm in ON_A_HOST.items() if code not in codes(harm)])

    def check_a_cloud_gets_each(self, kind):
        def codes(make):
            cloud = make(kind == "mig")
            stranded = evacuation.check(cloud, [(*cloud.nodes, m) for m in cloud.movable.values()])
            return {f.code for _, f in (*survey.survey(cloud, {}, [], 300).findings, *stranded)}

        self.assertEqual([], [code for code, make in IN_A_CLOUD.items() if code not in codes(make)])

    def test_every_other_entry_says_why_not(self):
        page = (Path(__file__).parents[2] / "doc/source/reference/findings.rst").read_text()
        entries = dict(re.findall(r"(?ms)^([a-z0-9-]+)\n-+\n(.*?)(?=^\.\. _|\Z)", page))
        excuse = r"(?m)^(Only with mdevs|Only without mdevs|Of no card): \S"
        of_both = {code for code, text in entries.items() if not re.search(excuse, text)}
        self.assertEqual({*ON_A_HOST, *IN_A_CLOUD}, of_both)
