"""A broken host of each kind is repaired, and Nova's own code then reports what can boot."""

from pathlib import Path

from nova_mig.lab import cloud
from tests.support import depth, inside
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.lab import LabTest
from tests.support.meddle import apply_with_request, apply_with_step
from tests.support.scenarios import (
    A40_4Q,
    A40_12Q,
    CLASS_1G,
    GPU,
    TYPE_1G,
    TYPE_2G,
    VF0,
    VF1,
    VF2,
    VF3,
)

A40, T4, RTX, OTHER = (f"0000:{bus}:00.0" for bus in ("51", "61", "71", "81"))
CHECK = Path(__file__).parents[2] / "etc/hardware-check"
CARD = f"{s.HOST}_{GPU}"
MIXED = s.gpu(["2g.10gb@0", *s.SEVEN[2:5]])


def vgpus():
    files = Path("/sys/bus/pci/devices").glob("*/nvidia/current_vgpu_type")
    return {path.parts[-3]: f"nvidia-{n}" for path in files if (n := int(path.read_text()))}


def set_type(vf, number):
    Path(f"/sys/bus/pci/devices/{vf}/nvidia/current_vgpu_type").write_text(str(number))


def claim():
    cloud.claim(s.server_id(9), cloud.provider_uuid(s.HOST), {})


def overwrite():
    set_type(VF2, 0)
    set_type(VF2, 474)


class WithMdevs(LabTest):
    def test_every_kind_of_card_on_one_host(self):
        a40, rtx = ([s.vf(n, card) for n in range(8)] for card in (A40, RTX))
        mapping = {
            TYPE_1G: [VF0, VF1],
            A40_12Q: a40,
            s.T4_4Q: [T4],
            s.RTX_8Q: rtx,
            "other-1": [OTHER],
        }
        classes = {kind: f"CUSTOM_{n}" for n, kind in enumerate(mapping)}
        cards = [s.gpu(s.SEVEN[:1]), s.gpu([], A40, "a40"), s.gpu([], T4, "t4")]
        cards += [s.gpu(s.GFX[:2], RTX, s.RTX), s.gpu([], OTHER, "other-vendor")]
        providers = [
            {"class": classes[kind], "vfs": vfs, "total": 4 if len(vfs) == 1 else 1}
            for kind, vfs in mapping.items()
        ]
        mdevs = [s.mdev(1, a40[0], A40_4Q, defined=True), s.mdev(2, rtx[0], s.RTX_8Q)]
        mdevs += [s.mdev(3, rtx[1], s.RTX_12Q), s.mdev(4, OTHER, "other-1")]
        mdevs += [s.mdev(5, T4, s.T4_4Q), s.mdev(6, T4, s.T4_4Q, defined=True, active=False)]
        servers = [s.server(2, "running", [rtx[0]], [2]), s.server(5, "running", [T4], [5])]
        servers += [s.server(7, "stopped", [T4], [7])]
        text = s.conf(mapping, classes=classes)
        self.start(s.host(text, providers, cards, mdevs=mdevs, servers=servers))
        before, report = self.state(), self.report("audit", status=3)
        expected = {"capacity-overstated", "definition-stale", "mdev-missing", "mdev-stale"}
        self.assertLessEqual(expected, report.codes())
        self.assertIn("mdev-not-managed", report.codes("info"))
        self.nova_mig("apply")
        self.assertEqual(before.of(OTHER), self.state().of(OTHER))
        self.control("nova-update")
        free = dict(zip(classes.values(), (1, 4, 4 - 2, 6 - 1, 4), strict=True))
        self.assertEqual(free, self.state().free)
        self.assertEqual(0, self.lab.call(inside.domain, 7, "create"))
        self.assertLessEqual({s.mdev_id(n) for n in (2, 4, 5)}, set(self.state().mdevs))
        self.assert_settled()
        self.assertIn("2-mdevs", self.nova_mig("status").out)

        self.nova_mig("drain", A40)
        self.assertNotIn(classes[A40_12Q], self.state().free)
        self.nova_mig("undrain", A40)
        self.assertEqual(free, self.state().free)
        self.nova_mig("drain", "--all")
        self.assertEqual({classes["other-1"]}, set(self.state().free) - {classes[s.T4_4Q]})

    @depth.slow_test
    def test_libvirt_6(self):
        document = s.broken(libvirt="6.0")
        document["mdevs"][1]["defined"] = False
        self.start(document)
        destroy = f"mdev_{s.mdev_id(2).replace('-', '_')}"
        self.assertEqual(0, self.lab.run("virsh", "nodedev-dumpxml", destroy).returncode)
        self.assertEqual(1, self.lab.run("virsh", "nodedev-destroy", destroy).returncode)
        before = self.state()
        archive = self.lab.run("env", "TMPDIR=/run", str(CHECK)).stdout.strip()
        self.assertIn("6.0 at", self.lab.run("tar", "xOf", archive, "./doctor.txt").stdout)
        self.assertEqual(before, self.state())
        self.nova_mig("apply")
        self.control("nova-update")
        state = self.state()
        self.assertEqual(
            ({CLASS_1G: 1, s.CLASS_2G: 1, s.CLASS_3G: 1}, set()), (state.free, state.definitions)
        )
        self.assert_settled()


class WithoutMdevs(AgentTest):
    def nova_offers(self):
        """The VFs that its PCI tracker would hand out, and what it then tells Placement."""
        done = self.lab.run("nova-mig-lab", "nova-update")
        self.assertEqual(0, done.returncode, done.stderr)
        lines = (line.split() for line in done.stdout.splitlines())
        vfs = {w[1] for w in lines if w[0] == "PCI" and w[2:] == ["type-VF", "managed=false"]}
        held = self.state().providers[CARD]["inventories"]
        return vfs, {name: n["total"] - n["reserved"] for name, n in held.items()}

    def test_repair_reboot_and_the_agent(self):
        servers = [s.guest(1, "running", VF0)]
        self.start(
            s.without_mdevs({VF0: TYPE_1G, VF2: TYPE_2G}, card=MIXED, servers=servers),
            restore_hardware=True,
        )
        self.assertLessEqual(
            {"vgpu-stale", "vf-without-vgpu"}, self.report("audit", status=3).codes()
        )
        self.nova_mig("apply")
        right = dict.fromkeys([VF0, VF1, VF2], TYPE_1G)
        self.assertEqual(
            (right, ({VF0, VF1, VF2}, {CLASS_1G: 3})), (self.lab.call(vgpus), self.nova_offers())
        )
        self.assertTrue(self.lab.call(inside.domain, 1, "isActive"))
        self.nova_mig("drain", "--all", "--reason", "new driver")
        self.assertEqual({CLASS_1G: 0}, self.nova_offers()[1])
        self.assertIn("new driver", self.nova_mig("layout", "show").out)
        self.nova_mig("undrain", "--all")
        self.assertEqual({CLASS_1G: 2}, self.state().free)

        self.control("reboot")
        self.control("stop", "placement")
        self.nova_mig("boot", status=1)
        self.assertEqual(right, self.lab.call(vgpus))
        self.assertEqual(0, self.lab.call(inside.domain, 1, "create"))
        self.control("start", "placement")

        refused = self.nova_mig("layout", "set", GPU, "1g.5gb:2", "--dry-run", status=3)
        self.assertIn(s.server_id(1), refused.err)
        self.assertIn(f'"address": "{VF3}"', self.nova_mig("layout", "set", GPU, "1g.5gb:4").out)
        right[VF3] = TYPE_1G
        self.assertEqual((right, 4), (self.lab.call(vgpus), len(self.lab.call(inside.slices))))
        self.lab.call(set_type, VF1, 0)
        self.start_agent()
        self.until(lambda: self.lab.call(vgpus) == right)
        self.until(lambda: self.metric("slice_in_use", vf=VF0, server=s.server_id(1)) == 1)
        self.assertEqual(5 << 30, self.metric("slice_memory_size_bytes", vf=VF0))
        self.stop_agent()

    def test_what_happens_between_the_plan_and_the_write(self):
        self.start(
            s.without_mdevs({VF0: TYPE_1G, VF1: TYPE_1G, VF2: TYPE_2G}, card=MIXED), settle_time=1
        )
        result = self.lab.call(apply_with_request, "PUT", "inventories", claim, True)
        self.assertEqual((3, TYPE_2G), (result.status, self.lab.call(vgpus)[VF2]), result)
        self.assertEqual({}, self.state().free)
        self.lab.call(cloud.placement, "DELETE", f"/allocations/{s.server_id(9)}")
        result = self.lab.call(apply_with_step, "remove", overwrite)
        self.assertIn("something else has left", result.err)
        self.assertEqual(TYPE_1G, self.lab.call(vgpus)[VF2])

    @depth.slow_test
    def test_vfs_that_come_after_novas_start_need_a_restart(self):
        card = s.gpu([], vfs=False)
        self.start(s.without_mdevs(card=card, providers=[], nova_compute=True))
        self.nova_mig("layout", "set", GPU, "1g.5gb:3")
        self.control("nova-update")
        self.assertEqual(({"vfs-unlisted"}, {}), (self.report("audit").codes(), self.state().free))
        self.control("restart", "nova-compute")
        self.assertEqual(({VF0, VF1, VF2}, {CLASS_1G: 3}), self.nova_offers())
        self.assertEqual(set(), self.report("audit").codes())

    @depth.slow_test
    def test_a_time_sliced_host_moves_over_from_mdevs(self):
        old = s.conf({A40_12Q: s.ALL[:6]})
        card, providers = s.gpu([], card="a40"), {"VGPU": [VF0, VF1]}
        self.start(s.without_mdevs(types={}, card=card, mapping=old, providers=providers))
        self.assertEqual({"mdevs-gone"}, self.report("apply", status=3).codes())
        self.assertEqual({}, self.state().free)
        made = self.nova_mig("config", "generate", "--format=json").json
        self.lab.call(inside.edit_nova_conf, old, made["nova_conf"])
        self.set_options(groups=made["nova_mig_conf"])
        self.nova_mig("apply")
        self.assertEqual(dict.fromkeys([VF0, VF1, VF2, VF3], A40_12Q), self.lab.call(vgpus))
        self.assertEqual(({VF0, VF1, VF2, VF3}, {"CUSTOM_PCI_VGPU_A40_12Q": 4}), self.nova_offers())
        self.assertEqual((None, set()), (self.state().of(VF0), self.report("audit").codes()))
        fleet = self.report("audit", "--fleet", "--os-cloud=lab", "--placement-only")
        self.assertEqual([4], [row["advertised"] for row in fleet.json["capacity"]])
        self.assertIn("capacity-unjudged", fleet.codes("info"))

        self.lab.call(
            inside.edit_nova_conf, '"CUSTOM_PCI_VGPU_A40_12Q"}\n# nova', '"CUSTOM_X"}\n# nova'
        )
        self.assertIn("pci-classes-mixed", self.report("audit", status=3).codes())
        self.assertIn("MixedResourceClass", self.lab.run("nova-mig-lab", "nova-update").stderr)
