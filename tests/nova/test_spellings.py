"""nova.conf as people write it: we read what Nova reads, and say how to write what was meant."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

from nova_mig.errors import BadInput
from nova_mig.model.address import PciAddress
from nova_mig.model.nova import NovaCompute
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.nova import pci, trust
from nova_mig.systems.nova import nova_conf
from tests.nova.test_live import PYTHON, release
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import CLASS_1G, GPU, TYPE_1G, TYPE_2G, VF0, VF1, VF2, VF3
from tests.support.world import World

READER = str(Path(__file__).with_name("reader.py"))
HEAD = "[placement]\nauth_type = password\nauth_url = http://k.invalid\nusername = nova\n"
TYPES, LIST = f"enabled_mdev_types = {TYPE_1G},{TYPE_2G}", f"device_addresses = {VF0},{VF1}"
CLASS, GROUP, PASSWORD = f"mdev_class = {CLASS_1G}", f"[mdev_{TYPE_1G}]", "password = plain"
LAST = f"device_addresses = {VF2}"
LINES = [PASSWORD, "[devices]", TYPES, GROUP, LIST, CLASS, f"[mdev_{TYPE_2G}]", LAST]
BASE = HEAD + "\n".join(LINES) + "\n"
SECRET = "hunter2"
INVALID, IGNORED, OVERRIDDEN = "config-invalid", "config-ignored", "config-overridden"


def listing(value, *found):
    return LIST, f"device_addresses = {value}", *found


def spec(value, *found):
    return LAST, f"{LAST}\n[pci]\npassthrough_whitelist = {value}", *found


# What is replaced and by what; then the finding, its line counted from there, and its fix.
ROWS = [
    *map(
        listing,
        (
            f"{VF0} , {VF1}",
            f'"{VF0},{VF1}"',
            f"{VF0},{VF1},",
            f"{VF0},\n  {VF1}",
            f"\n  {VF0},{VF1}",
        ),
    ),
    ("\n", "\r\n"),
    (LIST, LIST.replace(" =", ":")),
    *(
        listing(value, INVALID, 0, LIST)
        for value in (
            *(
                f"[{VF0}, {VF1}]",
                f"['{VF0}', '{VF1}']",
                f'"{VF0}","{VF1}"',
                f"{VF0},,{VF1}",
                f",{VF0},{VF1}",
            ),
            *(
                f"{VF0} {VF1}",
                f"{VF0}\n  {VF1}",
                f"{VF0}, \\\n  {VF1}",
                f"{VF0},{VF1} # note",
                f"{VF0},{VF1} ; note",
            ),
            *(f"{VF0},\n  # note\n  {VF1}", f"0000{VF0},{VF1}", f"{VF0},{VF1},{VF0}"),
        )
    ),
    (TYPES, f"enabled_mdev_types = [{TYPE_1G}, {TYPE_2G}]", IGNORED, 0, TYPES),
    (TYPES, f"{TYPES},{TYPE_1G}", INVALID, 0, TYPES),
    listing(f"{VF0},\n\n  {VF1}", INVALID, 2, "Remove the gap at line 10"),
    listing(f"{VF0},\n# note\n  {VF1}", INVALID, 2, "Remove the gap at line 10"),
    (LIST, f"  {LIST}", INVALID, 0, "Remove the space before device_addresses"),
    (GROUP, f"{GROUP} # note", INVALID, 0, GROUP),
    ("[placement]", "\ufeff[placement]", INVALID, 0, "UTF-8 without"),
    (CLASS, f"# caf\udce9\n{CLASS}", INVALID, 0, "Save the file as UTF-8"),
    (CLASS, f"  {CLASS}", IGNORED, 0, CLASS),
    ("[devices]", "[DEVICES]"),
    (GROUP, GROUP.upper()),
    (LIST, LIST.replace("device_a", "Device_A"), IGNORED, 0, LIST),
    (GROUP, "[mdev_nvidia_474]", IGNORED, 1, f"{GROUP}: {LIST}"),
    (GROUP, f"[ mdev_{TYPE_1G} ]", IGNORED, 1, f"{GROUP}: {LIST}"),
    (CLASS, "device_addresses=", IGNORED, 0, LIST),
    ("[devices]", "[DEFAULT]", IGNORED, 1, f"[devices]: {TYPES}"),
    (GROUP, f"[vgpu_{TYPE_1G}]", IGNORED, 2, f"{GROUP}: {CLASS}"),
    (TYPES, f"{TYPES}\nenabled_vgpu_types = {TYPE_2G}", OVERRIDDEN, 1, "enabled_mdev_types ="),
    (LIST, f"{LIST}\n{GROUP}\ndevice_addresses = {VF3}", OVERRIDDEN, 0, f"{LIST},{VF3}"),
    *(
        (CLASS, f"mdev_class = {value}", INVALID, 0, CLASS)
        for value in (CLASS_1G.lower(), "CUSTOM_MIG_1G.5GB", f"{CLASS_1G} # note")
    ),
    (CLASS, "mdev_class =", INVALID, 0, "mdev_class = VGPU"),
    (CLASS, f'mdev_class = "{CLASS_1G}"'),
    (PASSWORD, f"password = ab${SECRET}", INVALID, 0, "written $$"),
    *((PASSWORD, f"password = {p}") for p in ("a$$b", r"a\$b", "ab$", "ab$1", "a$host", "a#b;c%d")),
    ("[placement]", "[DEFAULT]\nconfig_dir = FOLDER/d\n[placement]"),
    *map(spec, ('{"address": "42:00.7"}', f'{{"address": "{GPU}"}}', '{"address": "*:*:00.*"}')),
    *map(spec, ('[{"vendor_id": "10DE", "product_id": "20f1"}]', '{"product_id": "1eb8"}')),
    *map(spec, ('{"address": {"function": "[5-7]"}}', '{"address": ".7"}', '{"devname": "e"}')),
    spec(f"{{'address': '{VF3}'}}", INVALID, 2, f'{{"address": "{VF3}"}}'),
    spec(f'{{"address": "{VF3}",}} # note', INVALID, 2, f'{{"address": "{VF3}"}}'),
    spec('{"address": "0000:42:00.9"}', INVALID, 2, "Write it like"),
]
# Older releases have no such option.
CAPS = [(CLASS, "max_instances ="), (CLASS, "max_instances = 0", INVALID, 0, "max_instances = 1")]


def ours(arguments, environment, number):
    """What the reader prints, by our own code; then the findings."""
    host = World(s.host(s.conf({TYPE_1G: [VF0], TYPE_2G: [VF2]}), {})).observe()
    try:
        conf = nova_conf.read(arguments, environment, command_line=True)
    except BadInput:
        return None, []
    host = replace(host, nova=NovaCompute(conf.files, conf.config, number, None, None, None))
    findings, mapping = assess(host).findings, trust.weigh(host).mapping
    assert SECRET not in repr((host, findings))
    vfs = list(map(PciAddress, s.ALL[:4]))
    read = mapping and {
        "mapping": [mapping.type_of(v) and [mapping.type_of(v), mapping.class_of(v)] for v in vfs],
        "passthrough": [bool(pci.spec_for(conf.config, number, host.gpus[0], v)) for v in vfs],
        "password": conf.options.placement.password,
        "uri": conf.libvirt_uri,
    }
    return read, [f for f in findings if f.code.startswith("config-")]


def ask_nova(cases, command=()):
    lines = [([f"{flag}={path}" for flag, path in pairs], more) for pairs, more in cases]
    done = subprocess.run(
        [*command, PYTHON, "-I", READER], input=json.dumps(lines), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.replace("FOLDER", "/run/cases").encode(errors="surrogateescape"))
    return path


def compare(rows, number):
    cases = [
        ([("--config-file", write(f"/run/cases/{n}.conf", BASE.replace(*row[:2])))], {})
        for n, row in enumerate(rows)
    ]
    answers = ask_nova(cases), [ours(*case, number) for case in cases]
    swapped = (
        f"[devices]\nenabled_vgpu_types = {TYPE_2G},{TYPE_1G}\n{GROUP}\ndevice_addresses = {VF3}\n"
    )
    main, old = ("--config-file", write("/run/cases/base", BASE)), "/run/cases/d/9-a.conf"
    write(old, swapped)
    write("/run/cases/d/10-a.conf", f"{GROUP}\ndevice_addresses = {VF0}\n")
    write("/run/cases/d/99.conf.bak", f"{GROUP}\ndevice_addresses = {VF1}\n")
    write("/etc/nova/nova.conf", BASE)
    write("/etc/nova/nova-compute.conf", f"[mdev_{TYPE_2G}]\nmdev_class = CUSTOM_COMPUTE\n")
    write("/etc/nova/nova-compute.conf.d/a.conf", f"{GROUP}\nmdev_class = CUSTOM_DROP_IN\n")
    folder, home = ("--config-dir", "/run/cases/d"), {"HOME": "/nonexistent"}
    lists = ([], [folder], [main], [main, folder], [folder, main], [main, ("--config-file", old)])
    cases = [(arguments, home) for arguments in (*lists, [main, ("--config-dir", "/run/no")])]
    cases.append(([main], {"OS_DEVICES__ENABLED_MDEV_TYPES": f"{TYPE_2G},nvidia-9"}))
    return answers[0] + ask_nova(cases), answers[1] + [ours(*case, number) for case in cases]


class Spellings(LabTest):
    def test_each_row(self):
        number = release()
        self.start(s.host("", {}))
        rows = ROWS + CAPS * (number >= 29)
        theirs, answers = self.lab.call(compare, rows, number)
        labels = [*rows, *range(len(theirs) - len(rows))]
        for row, nova, (read, _) in zip(labels, theirs, answers, strict=True):
            if read or isinstance(row, int) or row[2:3] != (IGNORED,):
                self.assertEqual(nova, read, row)
            else:  # With no type enabled we derive nothing.
                self.assertFalse(nova and any(nova["mapping"]), row)
        for n, ((old, _, *expected), (_, findings)) in enumerate(zip(rows, answers, strict=False)):
            if not expected:
                self.assertEqual([], findings, rows[n])
                continue
            code, offset, fix = expected
            where = f"/run/cases/{n}.conf:{BASE[: BASE.index(old)].count(chr(10)) + 1 + offset}"
            found = [f for f in findings if (f.code, f.subject) == (code, where) and fix in f.fix]
            self.assertTrue(found, (rows[n], where, findings))
