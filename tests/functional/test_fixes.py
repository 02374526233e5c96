"""Where a finding's fix is a command, that command makes the finding go."""

import json
import re
import sys
from pathlib import Path

from nova_mig.lab import cloud, paths
from tests.support import depth, inside, kinds
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import ALL, CLASS_1G, GPU, GPU2, TYPE_1G, TYPE_2G, TYPE_3G, VF0, VF1

GOLD = "CUSTOM_GOLD"
_SMI = f"""#!{sys.executable}
import sys, pynvml
if "-mig" in sys.argv:
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByPciBusId(sys.argv[2].encode())
    pynvml.nvmlDeviceSetMigMode(card, int(sys.argv[-1]))
"""


def write_provider_file(entry):
    Path("/etc/nova/provider_config").mkdir(exist_ok=True)
    document = {"meta": {"schema_version": "1.0"}, "providers": [entry]}
    Path("/etc/nova/provider_config/p.yaml").write_text(json.dumps(document))


def add_inventory(name, resource_class):
    cloud.placement("PUT", f"/resource_classes/{resource_class}")
    url = f"/resource_providers/{cloud.provider_uuid(name)}/inventories"
    body = cloud.placement("GET", url)
    body["inventories"][resource_class] = {"total": 5}
    cloud.placement("PUT", url, body)


class Fixes(LabTest):
    def findings(self):
        return json.loads(self.lab.run("nova-mig", "audit", "--format=json").stdout)["findings"]

    def mend(self, code, pattern):
        """Runs the part of the first such finding's fix that matches."""
        found = next(each for each in self.findings() if each["code"] == code)
        self.assertRegex(found["fix"], pattern)
        command = re.search(pattern, found["fix"])[0].replace("/usr/lib/nvidia/", "")
        done = self.lab.run("sh", "-c", f"export OS_CLOUD=lab; {command}")
        self.assertIn(done.returncode, (0, 3), (command, done.stderr))
        same = ("code", "subject", "message")
        left = [each for each in self.findings() if all(each[k] == found[k] for k in same)]
        self.assertEqual([], left, command)

    @depth.slow_test
    def test_those_of_cards_and_mdevs(self):
        t4, off = "0000:61:00.0", s.vf(0, GPU2)
        cards = [s.gpu(), s.gpu([], GPU2, driver="none"), s.gpu([], t4, "t4")]
        mapping = {**s.USUAL, TYPE_1G: [VF0, VF1, off], s.T4_4Q: [t4]}
        mdevs = [s.mdev(1, t4, s.T4_8Q), s.mdev(2, t4, s.T4_4Q, defined=True, active=False)]
        providers = [{"class": "VGPU", "vfs": [t4], "total": 4}]
        servers = [s.server(1, "building", [t4])]
        self.start(s.host(mapping, providers, cards, mdevs=mdevs, servers=servers))
        self.mend("gpu-not-ready", r"echo .*bind")
        self.mend("gpu-not-ready", r"/usr\S+ -e [\d:.]+\d")
        self.mend("mdev-stale", r"mdevctl stop -u [\w-]+")
        self.mend("definition-stale", r"mdevctl undefine .*\d")
        self.nova_mig("drain", GPU, status=self.lab.run("nova-mig", "audit").returncode)
        self.mend("gpu-drained", r"nova-mig undrain \S+")

    def test_a_type_that_the_driver_has_dropped(self):
        """The second card has no mdevs, and its former type is known from the last look."""
        a40, gone, far = s.gpu([], card="a40"), "nvidia-574", s.vf(0, GPU2)
        document = s.host(
            s.conf({s.A40_12Q: [VF0, VF1]}) + "[pci]\n" + s.device_spec([far], "CUSTOM_A40"),
            {"VGPU": [VF0, VF1]},
            [a40, s.gpu([], GPU2, "a40", mdevs=False, vgpus={far: s.A40_4Q})],
            mdevs=[s.mdev(1, VF0, gone, defined=True, active=False)],
            servers=[
                s.server(1, "stopped", [VF0], [1]),
                {**s.server(2, "stopped"), "devices": [far]},
            ],
        )
        self.start(document, groups=s.vf_types({s.A40_4Q: [far]}))
        self.nova_mig("apply", status=3)
        self.mend("mdev-missing", r"mdevctl undefine .*")
        script = f"""sed -i s/{s.A40_4Q}/{gone}/ /var/lib/nova-mig/last-seen.json
            echo 0 >/sys/bus/pci/devices/{far}/nvidia/current_vgpu_type"""
        self.lab.run("sh", "-ec", script)
        self.mend("vgpu-missing", r"echo .*")
        for number in (1, 2):
            self.assertEqual(0, self.lab.call(inside.domain, number, "create"))

    def test_those_of_a_card_without_mdevs(self):
        document = kinds.vfio_of_others()
        document["providers"][0]["reserved"] = 3
        document["servers"][0]["holds"] = []
        self.start(document)
        self.mend("fence-stale", r"openstack .*")
        self.mend("vf-unallocated", r"virsh .*undefine \S+")

    @depth.slow_test
    def test_those_that_take_the_vfs_away_for_a_while(self):
        """The lab has no nvidia-smi, so a script does what that would."""
        cards = [s.gpu(s.SEVEN[:2]), s.gpu([], GPU2, vfs=False, quirks=["sriov-too-early"])]
        self.start(s.host({TYPE_1G: [VF0, VF1], "nvidia-472": [s.vf(0, GPU2)]}, {}, cards))
        self.lab.call((paths.PROGRAMS / "nvidia-smi").write_text, _SMI)
        self.lab.call((paths.PROGRAMS / "nvidia-smi").chmod, 0o755)
        self.mend("gpu-not-ready", r"/usr\S+ -e [\d:.]+\d")
        self.mend("gpu-not-ready", r"/usr\S+ -d .*-e [\d:.]+\d")
        self.mend("config-ignored", r"/usr\S+ -d .*")
        self.control("fault", GPU, "reset-needed")
        self.lab.run("nova-mig", "drain", GPU)
        self.mend("gpu-sick", r"/usr\S+ -d .*")
        self.assertEqual(s.SEVEN[:2], self.lab.call(inside.slices))

    def test_apply_mends_all_that_it_says_it_does(self):
        document = s.broken()
        document["mdevs"].append(s.mdev(7, ALL[9], TYPE_1G, defined=True, active=False))
        document["servers"].append(s.server(2, "stopped", [s.VF2], [8]))
        document["providers"][0]["reserved"] = 1
        self.start(document)
        before = {each["code"] for each in self.findings() if each["automatic"]}
        self.assertLessEqual(
            {"definition-stale", "fence-stale", "mdev-missing", "mdev-stale", "provider-orphan"},
            before,
        )
        self.nova_mig("apply")
        self.assertEqual(set(), before & self.report("audit").codes())

    @depth.slow_test
    def test_those_of_labels_and_providers(self):
        providers = [
            {"class": "VGPU", "vfs": [ALL[0]], "traits": ["CUSTOM_BLUE", "CUSTOM_NVIDIA_475"]},
            {"class": "VGPU", "vfs": ALL[1:3], "traits": [GOLD]},
            {"class": "VGPU", "vfs": [ALL[3]], "traits": ["CUSTOM_RED"]},
            {"class": "VGPU", "name": "old_pci_0000_42_00_4"},
        ]
        self.start(s.host({TYPE_3G: []}, providers, [s.gpu(["3g.20gb@0", "3g.20gb@4"])]))
        self.mend("provider-misnamed", r"openstack [\w -]+")
        self.mend("trait-stale", r"openstack .*")
        self.nova_mig("apply", status=3)
        self.control("nova-update")
        self.assertEqual({"labels-lost"}, self.report("audit", status=3).codes())
        self.mend("labels-lost", r"openstack .*")
        self.mend("labels-lost", r"nova-mig apply --forget-labels")

    def test_an_inventory_from_provider_yaml_is_left_alone(self):
        self.start(s.host({TYPE_1G: [VF0, VF1]}, {CLASS_1G: [VF0, VF1]}, [s.gpu(s.SEVEN[:1])]))
        name = f"{s.HOST}_pci_0000_42_00_5"
        additions = {
            "inventories": {"additional": [{"CUSTOM_VRAM": {"total": 5}}]},
            "traits": {"additional": [GOLD]},
        }
        self.lab.call(write_provider_file, {"identification": {"name": name}, **additions})
        self.lab.call(add_inventory, name, "CUSTOM_VRAM")
        self.nova_mig("apply")
        self.assertEqual(
            ({CLASS_1G: 1, "CUSTOM_VRAM": 5}, True), (self.state().free, bool(self.state().on(VF1)))
        )
        self.assert_settled()


class Upgrade(LabTest):
    def test_which_hosts_break_under_the_next_nova(self):
        """Nova 29 begins to read the group of an only type, and 31 to check aliases."""
        text = s.conf({TYPE_2G: [VF0]}) + '[pci]\nalias = {"name": "a"}\n'
        self.start(s.host(text, {"VGPU": [VF1]}, mdevs=[s.mdev(1, VF1, TYPE_2G)], nova_release=28))
        folder = paths.ROOT / "snapshots"
        self.lab.call(folder.mkdir)
        self.lab.call((folder / "a.json").write_text, self.nova_mig("snapshot").out)
        audit = ("--fleet", "--os-cloud=lab", "--placement-only", f"--snapshots={folder}")
        for release, starts, offered in ((28, True, 0), (29, True, 1), (32, False, 1)):
            (host,) = self.report("audit", *audit, f"--nova-release={release}", status=3).json[
                "upgrade"
            ]
            repaired = {row["class"]: row["repaired"] for row in host["forecast"]}
            self.assertEqual((starts, offered), (host["starts"], repaired.get(s.CLASS_2G, 0)))
        self.assertRegex(
            self.nova_mig("audit", *audit, "--nova-release=32", status=3).out, r"gpu1.test +NO"
        )
