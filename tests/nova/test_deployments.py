"""Each deployment's layout of files, with nova-compute running and stopped, against Nova itself."""

import os
import shlex
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from nova_mig.lab import paths
from tests.nova.test_live import release
from tests.nova.test_spellings import ask_nova, write
from tests.support import checkout, cli, depth
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import TYPE_1G, TYPE_2G, VF0, VF1, VF2

SECRET = "sasl-secret-91c2"
AUTH = f"[placement]\nauth_type = admin_token\nendpoint = {paths.PLACEMENT_URL}\ntoken = admin\n"
RIGHT = s.conf({TYPE_1G: [VF0, VF1], TYPE_2G: [VF2]})
WRONG = s.conf(
    {TYPE_1G: [VF2], TYPE_2G: [VF0]}
)  # In a file that Nova does not read, or reads first.
TYPE_7G = AUTH + RIGHT
SNAP = "/var/snap/openstack-hypervisor/common/etc/nova/nova.conf"
VENV = "/var/lib/kolla/venv"
IRONIC = "[DEFAULT]\ncompute_driver = ironic.IronicDriver"
LOOP = "while sleep 0.2; do :; done"
KOLLA, MOUNT = "/etc/kolla/nova-compute/nova.conf", "/var/lib/kolla/config_files"
TRIPLEO = "/var/lib/config-data/puppet-generated/nova_libvirt"
UNIT = "/etc/systemd/system/nova-compute.service"


@dataclass
class Layout:
    host: dict  # Its files.
    arguments: str = ""
    container: dict | None = None
    links: dict = field(default_factory=dict)
    mounted: str = ""  # The host's folder that kolla_start finds in the container.
    copy: str = ""  # What it then does.


def in_etc(**files):
    return {f"/etc/nova/{name}": text for name, text in files.items()}


def kolla(text):
    image, copy = in_etc(**{"nova.conf": WRONG}), f"cp {MOUNT}/nova.conf /etc/nova"
    return Layout({KOLLA: text}, "", image, mounted=os.path.dirname(KOLLA), copy=copy)


DEBIAN = {"/etc/init.d/nova-compute": "", "/etc/nova/nova.conf.d/first.conf": AUTH + WRONG}
BOTH = "--config-file=/etc/nova/nova.conf --config-file /etc/nova/nova-compute.conf"
RHOSO = {"01-nova.conf": AUTH + WRONG, "02-nova-host-specific.conf": "", "25-nova-gpu.conf": RIGHT}
LAYOUTS = {
    "debian": Layout(
        {**DEBIAN, **in_etc(**{"nova.conf": WRONG, "nova-compute.conf": RIGHT})}, BOTH
    ),
    "juju": Layout(
        {**DEBIAN, **in_etc(**{"nova.conf": TYPE_7G, "nova-compute.conf": "[libvirt]"})}, BOTH
    ),
    "rdo": Layout(
        in_etc(**{"nova.conf": AUTH, "nova-compute.conf": WRONG, "nova.conf.d/a.conf": RIGHT})
    ),
    "openstack_ansible": Layout(
        {
            "/var/venvs/nova/etc/nova/nova.conf": TYPE_7G,
            UNIT: f"[Service]\nExecStart={VENV}/bin/nova-compute",
        },
        links={"/etc/nova": "/var/venvs/nova/etc/nova"},
    ),
    "devstack": Layout(
        in_etc(**{"nova.conf": AUTH + WRONG, "nova-cpu.conf": TYPE_7G}),
        "--config-file /etc/nova/nova-cpu.conf",
    ),
    "sunbeam": Layout(
        {SNAP: AUTH + WRONG, f"{SNAP}.d/gpu.conf": RIGHT},
        f"--config-file {SNAP} --config-dir {SNAP}.d",
    ),
    "kolla": kolla(TYPE_7G),
    "tripleo": Layout(
        {f"{TRIPLEO}/etc/nova/nova.conf": TYPE_7G},
        container=in_etc(**{"nova.conf": WRONG}),
        mounted=TRIPLEO,
        copy=f"cp -r {MOUNT}/etc /",
    ),
    "rhoso": Layout(
        {f"/var/lib/openstack/nova/{n}": t for n, t in {**RHOSO, "99-unread.conf": WRONG}.items()},
        container=in_etc(**{"nova.conf": WRONG, "nova.conf.d/.keep": ""}),
        mounted="/var/lib/openstack/nova",
        copy=f": >/etc/nova/nova.conf; cp {MOUNT}/*nova*.conf /etc/nova/nova.conf.d",
    ),
    "helm": Layout(
        {},
        "--config-file /etc/nova/nova.conf --config-file /var/pod/nova-libvirt.conf "
        "--config-dir /etc/nova/nova.conf.d",
        {
            "/etc/nova/nova.conf": RIGHT,
            "/etc/nova/..data/ks.conf": AUTH,
            "/var/pod/nova-libvirt.conf": "[libvirt]\nconnection_uri = "
            "qemu+unix:///system?socket=/run/libvirt/libvirt-sock",
        },
        {"/etc/nova/nova.conf.d": "/etc/nova/..data"},
    ),
}


def clear():
    """The lab's /etc is its own already."""
    fresh = "mount -t tmpfs lab /var; ln -s /run /var/run; mkdir /var/log /var/cache /var/lib"
    subprocess.run(["sh", "-ec", checkout.in_spite_of(fresh, "/var")], check=True)
    subprocess.run(["rm", "-rf", "/etc/nova", "/etc/kolla", "/etc/init.d", UNIT], check=True)


def install(layout, number):
    """Returns the command that runs another as this deployment runs nova-compute."""
    clear()
    root = "" if layout.container is None else "/var/container"
    package = {
        f"{VENV}/bin/nova-compute": LOOP,
        f"{VENV}/lib/python3.12/site-packages/nova-{number}.0.0.dist-info/METADATA": "",
    }
    accounts = {"/etc/passwd": "nova:x:0:0::/var/lib/nova:/bin/sh\n"} if root else {}
    inside = {**package, **accounts, **(layout.container or {})}
    for path, text in {**layout.host, **{root + p: t for p, t in inside.items()}}.items():
        write(path, text)
    for link, target in layout.links.items():
        os.symlink(target, root + link)
    if not root:
        return ["env", "HOME=/nonexistent"]
    os.symlink("/run", f"{root}/var/run")
    script = f"""
    for top in /*; do
        case $top in /etc | /var) continue;; esac
        if [ -L $top ]; then cp -PT $top {root}$top
        elif [ -d $top ]; then mkdir -p {root}$top; mount --rbind $top {root}$top; fi
    done
    """
    script = checkout.in_spite_of(script, "/var", root=root)
    begin = 'exec "$@"'
    if layout.mounted:  # The process is older than the files that it reads.
        script += f"mkdir -p {root}{MOUNT}; mount --bind {layout.mounted} {root}{MOUNT}\n"
        begin = f"sleep 0.1; {layout.copy}; {begin}"
    script += f'exec chroot {root} env -u HOME sh -ec {shlex.quote(begin)} sh "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "sh"]


def start(command, arguments=""):
    time.sleep(0.05)  # A process's start is known to a hundredth of a second.
    words = ["/bin/sh", f"{VENV}/bin/nova-compute", *shlex.split(arguments)]
    process = subprocess.Popen([*command, *words])
    while not Path(f"/proc/{process.pid}/cmdline").read_text().startswith("/bin/sh"):
        assert process.poll() is None
        time.sleep(0.05)
    return process


def seen(*flags):
    result = cli.nova_mig("status", "--format=json", *flags)
    if result.status:
        return result.status, result.err
    vfs = result.json["gpus"][0]["vfs"][:4]
    return [vf["type"] and [vf["type"], vf["class"]] for vf in vfs]


def doctor(*flags):
    result = cli.nova_mig("doctor", "--format=json", *flags)
    assert SECRET not in result.out + result.err
    return {row["check"]: (row["result"], row["detail"]) for row in result.json["checks"]}


def is_trusted():
    """Whether nova-mig takes the mapping for the one that nova-compute runs with."""
    return "restart-pending" not in cli.nova_mig("audit", "--format=json").codes()


def compare(name, number):
    layout = LAYOUTS[name]
    command = install(layout, number)
    words = shlex.split(layout.arguments.replace("=", " "))
    (nova,) = ask_nova([(list(zip(words[::2], words[1::2], strict=True)), {})], command)
    stopped = seen(f"--nova-release={number}")
    process = start(command, layout.arguments)
    try:
        return nova, stopped, seen(), doctor(), is_trusted()
    finally:
        process.kill()
        process.wait()


def disagree():
    command = install(LAYOUTS["kolla"], 34)
    write("/etc/nova/nova.conf", TYPE_7G)
    answers = [seen("--nova-release=34")]
    write("/etc/nova/nova.conf", AUTH + WRONG)
    answers += [
        seen(),
        seen("--nova-release=34", "--nova-config-file=/etc/kolla/nova-compute/nova.conf"),
    ]
    processes = [start(command)]
    answers.append(seen())
    write("/etc/nova/nova.conf", IRONIC)
    write(f"{VENV}/bin/nova-compute", LOOP)
    processes.append(start([]))
    answers.append(seen())
    write("/etc/nova/nova.conf", AUTH + WRONG)
    answers.append(seen())
    write("/etc/nova/nova.conf", IRONIC)
    for process in processes:
        process.kill()
        process.wait()
        answers.append(seen("--nova-release=34"))
    return answers


def with_sasl():
    """Kolla's way. Only the read-only socket asks for it, since the lab itself uses the other."""
    write("/etc/libvirt/libvirtd.conf", 'auth_unix_ro = "sasl"\nauth_unix_rw = "none"\n')
    write("/etc/sasl2/libvirt.conf", "mech_list: digest-md5\nsasldb_path: /run/sasl.db\n")
    subprocess.run(
        ["saslpasswd2", "-pcf", "/run/sasl.db", "nova"], input=SECRET.encode(), check=True
    )
    subprocess.run(["nova-mig-lab", "restart", "libvirt"], check=True)
    text = (
        TYPE_7G
        + '[libvirt]\nconnection_uri = "qemu+unix:///system?socket=/run/libvirt/libvirt-sock-ro"'
    )
    secret = f"[credentials-c]\nauthname=nova\npassword={SECRET}\n"
    secret += "[auth-libvirt-default]\ncredentials=c\n"
    command = install(kolla(text), 34)
    answers = [seen()]
    inner = write("/var/container/var/lib/nova/.config/libvirt/auth.conf", secret)
    process = start(command)
    answers += [seen(), doctor()["libvirt"]]
    process.kill()
    process.wait()
    shutil.move(inner, "/etc/kolla/nova-compute/auth.conf")
    return [*answers, seen("--nova-release=34")]


def edit_a_copy(name, inside, look_first):
    """Whether the mapping is trusted after an edit, and then after a restart."""
    layout, edited = LAYOUTS[name], s.conf({TYPE_1G: [VF0], TYPE_2G: [VF2]})
    command = install(layout, 34)
    process = start(command)
    assert not look_first or is_trusted()
    folder = Path("/var/container/etc/nova" if inside else layout.mounted)
    (path,) = (p for p in folder.rglob("*nova*.conf") if p.is_file() and RIGHT in p.read_text())
    path.write_text(path.read_text().replace(RIGHT, edited))
    answers = [is_trusted()]
    process.kill()
    process.wait()
    process = start(command)
    answers += [is_trusted(), seen()[1]]
    process.kill()
    process.wait()
    return answers


def in_libvirts_mounts(script):
    pid = (paths.ROOT / "libvirt.pid").read_text()
    subprocess.run(["nsenter", "-m", "-t", pid, "sh", "-ec", script], check=True)
    return doctor().get("definitions")


def spoil_the_host():
    pid = (paths.ROOT / "libvirt.pid").read_text()
    hide = ["mount", "--bind", "/dev/null", os.path.realpath(shutil.which("mdevctl"))]
    subprocess.run(["nsenter", "-m", "-t", pid, *hide], check=True)
    write("/etc/systemd/system/multi-user.target.wants/nvidia-mdev@1.service", "")
    write("/etc/placement/policy.yaml", '"placement:resource_providers:traits:update": "!"')
    return doctor()


class Deployments(LabTest):
    MAPPING = ([TYPE_1G, s.CLASS_1G], [TYPE_1G, s.CLASS_1G], [TYPE_2G, s.CLASS_2G], None)

    def test_each_layout(self):
        self.start(s.host())
        number = release()
        for name in {*depth.sample(LAYOUTS, 3), "helm", "kolla"}:
            nova, stopped, running, checks, trusted = self.lab.call(compare, name, number)
            self.assertEqual((list(self.MAPPING),) * 2, (nova["mapping"], running), name)
            self.assertTrue(trusted, name)
            if LAYOUTS[name].host:
                self.assertEqual(running, stopped, name)
            else:
                self.assertIn("--nova-config-file", stopped[1])
            self.assertEqual(("ok", f"Nova {number}, from its package"), checks["release"], name)
            self.assertIn(f"at {nova['uri'].partition('?')[0]},", checks["libvirt"][1])
            self.assertNotIn("failed", [result for result, _ in checks.values()], checks)

    def test_a_pending_edit_is_a_difference_from_the_hosts_copy(self):
        self.start(s.host())
        for name in ("kolla", *depth.sample(["rhoso", "tripleo"], 1)):
            for look_first in (True, False):
                answers = self.lab.call(edit_a_copy, name, False, look_first)
                self.assertEqual([False, True, None], answers, name)
                # The next start copies over an edit inside the container.
                answers = self.lab.call(edit_a_copy, name, True, look_first)
                self.assertEqual([False, True, [TYPE_1G, s.CLASS_1G]], answers, name)

    def test_doctor_warns_of_definitions_that_go_with_libvirts_container(self):
        self.start(s.host())
        self.assertIsNone(self.lab.call(in_libvirts_mounts, "true"))
        result, words = self.lab.call(in_libvirts_mounts, "mount -t tmpfs own /etc/mdevctl.d")
        self.assertEqual(("warning", True), (result, "replacing that loses" in words))

    def test_doubts_secrets_and_what_doctor_catches(self):
        self.start(s.host())
        right = list(self.MAPPING)
        same, stale, named, running, ironic, two, *alone = self.lab.call(disagree)
        self.assertEqual([right] * 6, [same, named, running, ironic, *alone])
        for answer in (stale, two):
            self.assertEqual(2, answer[0], (stale, two))
            self.assertRegex(answer[1], "disagree.*--nova-config-file")
        without, inside, check, beside = self.lab.call(with_sasl)
        self.assertEqual((1, right, right), (without[0], inside, beside), without)
        self.assertEqual("failed", check[0])
        self.assertIn("read-only", check[1])
        self.lab.call(install, LAYOUTS["rdo"], 34)
        checks = self.lab.call(spoil_the_host)
        self.assertEqual(("failed", "warning"), (checks["mdevctl"][0], checks["other tools"][0]))
        self.assertEqual(("ok", "failed"), (checks["Placement"][0], checks["permissions"][0]))
        self.assertIn("other-manager", self.report("audit", "--nova-release=34", status=3).codes())
