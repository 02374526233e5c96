"""Our reading of nova.conf and our prediction of the inventory, against Nova's own driver."""

import json
import os
import random
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import fixtures

from nova_mig.conf import options
from nova_mig.host.observe import Observer
from nova_mig.lab import paths
from nova_mig.rules.nova import inventory, mapping
from nova_mig.systems.nova import nova_conf
from tests.life.arithmetic import Reading as Arithmetic
from tests.support import depth
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import TYPE_1G, TYPE_2G, TYPE_3G

PYTHON = os.environ.get("NOVA_MIG_NOVA_PYTHON", sys.executable)
TYPES = [TYPE_1G, TYPE_2G, TYPE_3G, "nvidia-689", "nvidia-9"]
VFS = [*s.ALL[:8], *(s.vf(n, "0000:8a:00.0") for n in range(3))]


def rarely(rng, usual, *odd, chance=0.04):
    return rng.choice(odd) if rng.random() < chance else usual


def address(rng, unused):
    vf = unused.pop() if unused else s.GPU
    return rarely(
        rng, vf, vf.upper(), vf.upper(), "0000" + vf, VFS[0], s.GPU, vf.replace(".", "_"), ""
    )


def group(rng, kind, unused):
    section = rarely(
        rng,
        f"mdev_{kind}",
        f"vgpu_{kind}",
        f"MDEV_{kind}",
        f"mdev_{kind.replace('-', '_')}",
        chance=0.15,
    )
    yield f"[{section}]"
    if rng.random() < 0.8:
        joint = rng.choice([",", ", ", ",\n  "])
        value = joint.join(address(rng, unused) for _ in range(rng.randint(1, 4)))
        value = rarely(
            rng, value, f'"{value}"', f"[{value}]", value + ",", value + " # note", chance=0.1
        )
        yield f"{rarely(rng, 'device_addresses', 'Device_Addresses')} = {value}"
    if rng.random() < 0.7:
        name = rarely(rng, "CUSTOM_" + kind[7:], "custom_x", "VGPU", "", chance=0.1)
        yield f"mdev_class = {name}"
    if rng.random() < 0.3:
        yield f"max_instances = {rarely(rng, rng.randint(1, 4), 0, 'two', '', chance=0.1)}"


def configuration(rng):
    kinds, unused = rng.sample(TYPES, rng.choice([1, 1, 2, 2, 3, 4])), rng.sample(VFS, len(VFS))
    key = rarely(rng, "enabled_mdev_types", "enabled_vgpu_types", chance=0.2)
    enabled = rarely(
        rng, kinds, [*kinds, kinds[0]], ["", *kinds], [*kinds, "", "nvidia-8"], [], chance=0.1
    )
    lines = [line for kind in kinds for line in group(rng, kind, unused)]
    return "\n".join([f"[devices]\n{key} = {','.join(enabled)}", *lines, ""])


def our_answers(files, release):
    host = Observer(options.load([])).observe()
    for path in files:
        config = nova_conf.read([("--config-file", path)], {}).config
        reading = mapping.read(config, release)
        if isinstance(reading, mapping.Rejection):
            yield None, {}
            continue
        totals = inventory.predict(replace(host, nova=replace(host.nova, config=config)), reading)
        yield (
            {
                vf.libvirt_name: [reading.type_of(vf), reading.class_of(vf), n]
                for vf, n in totals.items()
            },
            reading.caps,
        )


def list_our_answers(files, release):
    return list(our_answers(files, release))


def answers_in_memory(files, release):
    """Those of the Nova that tests have in memory, for files that the real one accepts."""
    host, answers = Observer(options.load([])).observe(), []
    available = {vf.address: dict(vf.available) for gpu in host.gpus for vf in gpu.vfs}
    for path in files:
        reading = Arithmetic(nova_conf.read([("--config-file", path)], {}).config.groups, release)
        totals = reading.totals(available, [(mdev.vf, mdev.type) for mdev in host.mdevs])
        answer = {vf.libvirt_name: [*reading.of(vf), total] for vf, total in totals.items()}
        answers.append((answer, reading.caps))
    return answers


def comparable(answer, caps):
    """Under a cap, which VFs win follows libvirt's order, which nothing defines."""
    if answer is None:
        return None
    totals = Counter()
    for name, (kind, resource_class, total) in answer.items():
        totals[kind if kind in caps else (name, resource_class)] += total
    return {name: fields[:2] for name, fields in answer.items()}, totals


class Reading(LabTest):
    TIMEOUT = 1000

    def test_generated_configurations(self):
        cards = [s.gpu(["2g.10gb@0", *s.SEVEN[2:]]), s.gpu(["1g.6gb@0"], "0000:8a:00.0", "a30")]
        mdevs = [
            s.mdev(1, s.VF0, TYPE_1G),
            s.mdev(2, s.VF1, TYPE_1G, defined=True),
            s.mdev(3, s.VF2, TYPE_2G),
        ]
        mdevs.append(s.mdev(4, s.VF3, TYPE_3G, defined=True, active=False))
        self.start(s.host(dict.fromkeys(TYPES, ()), {}, cards, mdevs=mdevs))
        base = self.lab.call(paths.NOVA_CONF.read_text).partition("[devices]")[0]
        folder, rng = Path(self.useFixture(fixtures.TempDir()).path), random.Random(2008883)
        texts = [configuration(rng) for _ in range(600 if depth.SLOW else 100)]
        files = [str(folder / f"{number}.conf") for number in range(len(texts))]
        for path, text in zip(files, texts, strict=True):
            Path(path).write_text(base + text)

        done = self.lab.run(
            PYTHON, "-I", Path(__file__).with_name("oracle.py"), *files, timeout=900
        )
        self.assertEqual(0, done.returncode, done.stderr)
        release, theirs = json.loads(done.stdout)
        ours = self.lab.call(list_our_answers, files, release)
        for text, nova, (answer, caps) in zip(texts, theirs, ours, strict=True):
            self.assertEqual(comparable(nova, caps), comparable(answer, caps), text)
        accepted = {
            path: nova for path, nova in zip(files, theirs, strict=True) if nova is not None
        }
        modelled = self.lab.call(answers_in_memory, list(accepted), release)
        for (path, nova), (answer, caps) in zip(accepted.items(), modelled, strict=True):
            self.assertEqual(
                comparable(nova, caps), comparable(answer, caps), Path(path).read_text()
            )
        rejected = theirs.count(None)
        self.assertTrue(len(texts) / 20 < rejected < len(texts) / 2, rejected)
