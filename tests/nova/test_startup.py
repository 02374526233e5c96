"""config check approves no generated file that Nova's own start-up refuses."""

import json
import random
import subprocess
from pathlib import Path

import fixtures
import testtools
import yaml

from nova_mig.model.nova import NovaCompute
from nova_mig.rules.host.config import preview
from nova_mig.rules.nova import pci
from nova_mig.systems.linux.root import OURS
from nova_mig.systems.nova import nova_conf, provider_config
from tests.nova.test_live import PYTHON, release
from tests.support import depth
from tests.support import scenarios as s
from tests.support.world import World

ABSENT = object()
# For each key, the usual values and then the odd ones.
ALIAS = {
    "name": (["a", "b", "c"], [ABSENT, "", " a ", 5, "x" * 257]),
    "vendor_id": (["10de"], [ABSENT, "10DE", "0x10de", 4318, "*", ""]),
    "product_id": (["20f1"], [ABSENT, "20f", None]),
    "device_type": (["type-VF"], [ABSENT, "type-PF", "VF", "type-vf", None]),
    "resource_class": ([ABSENT, "CUSTOM_A"], ["small", "", 1]),
    "numa_policy": ([ABSENT], ["required", "legacy", "socket", "strict"]),
    "live_migratable": ([ABSENT], ["yes", "maybe", True, ""]),
    "traits": ([ABSENT], ["gold,blue", ["gold"]]),
    "capability_type": ([ABSENT], ["pci", "gpu"]),
    "managed": ([ABSENT], ["no"]),
}
SPEC = {
    "address": (
        ["0000:05:00.1"],
        [ABSENT, "05:00.9", {"bus": "0["}, {"bus": "05"}, 5, "a:b:c:d.1"],
    ),
    "vendor_id": ([ABSENT, "8086"], ["intel", 8086, " 8086 ", "18086"]),
    "product_id": ([ABSENT], ["1520", "*", 1520]),
    "devname": ([ABSENT], ["eth9"]),
    "managed": ([ABSENT, "no"], ["never", False, None]),
    "one_time_use": ([ABSENT], ["yes", "no", "once"]),
    "live_migratable": ([ABSENT], ["no", "sometimes"]),
}
NAMED = [{"name": "a"}, {"name": "b"}, {"name": "c"}, {"uuid": "$COMPUTE_NODE"}]
INVENTORIES = [{"CUSTOM_A": {"total": 1.0}}, {"VCPU": {"total": 1}}, {"CUSTOM_A": {}}, "CUSTOM_A"]
INVENTORIES += [{"CUSTOM_A": {"total": 1, "size": 2}}, {"CUSTOM_A": {"total": "1"}}, {}]
PROVIDER = {
    "identification": (
        [*NAMED, {"uuid": s.mdev_id(1)}],
        [ABSENT, {}, {"name": "a", "uuid": s.mdev_id(1)}, {"uuid": "a"}, {"name": 5}, {"id": "a"}],
    ),
    "traits": (
        [{"additional": ["CUSTOM_GOLD"]}, {"additional": ["CUSTOM_A", "CUSTOM_B"]}],
        [ABSENT, None, ["CUSTOM_A"], {"additional": "CUSTOM_A"}, {"extra": ["CUSTOM_A"]}]
        + [{"additional": [name]} for name in ("custom_a", "HW_CPU_X86_AVX", "CUSTOM_A-B", 5)],
    ),
    "inventories": ([ABSENT], [None, *({"additional": [item]} for item in INVENTORIES)]),
    7: ([ABSENT], ["a note"]),
}
VERSIONS = [{"schema_version": each} for each in (1.0, "1", "2.0", "1.7", "1.01", "1x0")]


def pick(rng, table):
    chosen = {key: rng.choice(values[rng.random() < 0.06]) for key, values in table.items()}
    return {key: value for key, value in chosen.items() if value is not ABSENT}


def write_files(rng, folder):
    (folder / "providers").mkdir(parents=True)
    lines = [f"[compute]\nprovider_config_location = {folder}/providers\n[pci]"]
    for key, table in (("alias", ALIAS), ("passthrough_whitelist", SPEC)):
        lines += [f"{key} = {json.dumps(pick(rng, table))}" for _ in range(rng.randint(0, 2))]
    lines.append(f"report_in_placement = {rng.random() < 0.5}")
    lines.append(f"[filter_scheduler]\npci_in_placement = {rng.random() < 0.5}")
    (folder / "nova.conf").write_text("\n".join(lines))
    for name in rng.sample(["a.yaml", "b.yaml"], rng.choice([0, 1, 1, 2])):
        providers = [pick(rng, PROVIDER) for _ in range(rng.randint(0, 2))]
        table = {
            "meta": ([{"schema_version": "1.0"}], [ABSENT, None, *VERSIONS]),
            "providers": ([providers], [ABSENT, None, {}]),
        }
        encoding = rng.choice(["utf-8"] * 20 + ["utf-8-sig", "utf-16"])
        text = yaml.safe_dump(pick(rng, table), sort_keys=False)
        (folder / "providers" / name).write_text(text, encoding)
    return str(folder)


class StartUp(testtools.TestCase):
    def test_we_refuse_what_nova_refuses(self):
        root, number = Path(self.useFixture(fixtures.TempDir()).path), release()
        seeds = range(depth.size(quick=100, usual=400, slow=4000))
        folders = [write_files(random.Random(seed), root / str(seed)) for seed in seeds]
        command = [PYTHON, "-I", Path(__file__).with_name("starter.py")]
        theirs = json.loads(subprocess.check_output(command, input=json.dumps(folders).encode()))
        host = World(s.host("", {}, [])).observe()
        for folder, traits in zip(folders, theirs, strict=True):
            conf = nova_conf.read([("--config-file", f"{folder}/nova.conf")], {})
            files = provider_config.in_folder(conf.provider_folder, OURS)
            nova = NovaCompute(conf.files, conf.config, *[None] * 4, provider_files=files)
            seen = preview.preview(host, nova, number)
            texts = [path.read_bytes() for path in Path(folder).rglob("*.*")]
            # An older Nova passes over tags that it does not know, and we refuse bad values anyway.
            if traits is None or number >= pci.ONE_TIME_USE:
                self.assertEqual(traits is not None, seen.starts, (texts, seen.findings))
            if traits is not None:
                self.assertEqual(traits, {e.identity: list(e.traits) for e in files.entries}, texts)
        self.assertLess(0.15, theirs.count(None) / len(theirs))
        self.assertGreater(0.85, theirs.count(None) / len(theirs))
