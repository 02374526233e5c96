"""The role, installed from a git URL and run by ansible-playbook on the lab's host with systemd."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from nova_mig.lab import paths
from tests.support import checkout, depth, inside, sshd, systemd
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import GPU, GPU2

RELEASED = "de63913"
AGENT, BOOT = "nova-mig-agent", "nova-mig-boot"
QUICK = {"settle_time": 0.2, "build_wait": 0, "agent_build_wait": 0, "interval": 2}
BASELINE = "/var/lib/nova-mig/audit-before-ansible.json"
UNITS = Path("/etc/systemd/system")
# No engine runs in the lab. This one runs the checkout's program, and knows the host as /host.
ENGINE = f"""#!{sys.executable}
import os, sys
words = [word.replace("/host", "/", 1) if word.startswith("/host") else word for word in sys.argv]
if words[1] == "image":
    sys.exit(print("sha256:1"))
if words[1] != "run":
    sys.exit(1)
os.environ.update(word.split("=", 1) for flag, word in zip(words, words[1:]) if flag == "--env")
program, *rest = words[words.index("nova-mig:1") + 1 :]
os.execv(f"{sys.prefix}/bin/{{program}}", [program, *rest])
"""


def install_collection(folder):
    url = checkout.repository_in(folder / "repository")
    environment = {"ANSIBLE_HOME": str(folder / "home"), "LC_ALL": "C.UTF-8"}
    command = ["ansible-galaxy", "collection", "install", url]
    subprocess.run(command, env={**os.environ, **environment}, check=True, stdin=subprocess.DEVNULL)
    return environment


def write(path, text, mode=0o644):
    Path(path).write_text(text)
    Path(path).chmod(mode)


def listing():
    folders = ("/opt", "/usr/local/sbin", "/etc/nova-mig", UNITS)
    return sorted(str(p) for folder in folders for p in Path(folder).glob("nova-mig*"))


def plant_mdev_units():
    """As StackHPC's role leaves them. These would also stop the mdev, if anything stopped them."""
    for uuid, (vf, kind) in inside.mdevs().items():
        Path("/etc/mdevctl.d", vf).mkdir(exist_ok=True)
        definition = {"mdev_type": kind, "start": "manual", "attrs": []}
        write(f"/etc/mdevctl.d/{vf}/{uuid}", json.dumps(definition))
        write(
            UNITS / f"nvidia-mdev@{uuid}.service",
            "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n"
            "ExecStop=/bin/touch /run/stopped\n[Install]\nWantedBy=multi-user.target\n",
        )
        systemd.enable(f"nvidia-mdev@{uuid}")


class Collection(testtools.TestCase):
    def test_galaxy_installs_it_from_a_git_url(self):
        folder = Path(self.useFixture(fixtures.TempDir()).path)
        environment = {**os.environ, **install_collection(folder)}
        names = [
            f"nova_mig.deploy.{name}" for name in ("rollout", "snapshots", "remove", "maintain")
        ]
        done = subprocess.run(
            ["ansible-playbook", "--list-tasks", *names],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        self.assertIn("Run doctor", done.stdout, done.stderr)


class Packages(testtools.TestCase):
    def chosen(self, family, version, **variables):
        """What the role would install on such a host."""
        role = checkout.ROOT / "ansible/roles/nova_mig"
        facts = {"os_family": family, "distribution_version": version}
        facts["distribution_major_version"] = version.partition(".")[0]
        extra = (f"@{role}/defaults/main.yml", f"@{role}/vars/main.yml")
        extra += (json.dumps({"ansible_facts": facts, **variables}),)
        said = subprocess.check_output(
            [
                "ansible",
                "localhost",
                "-mdebug",
                "-avar=nova_mig_packages",
                *(f"-e{e}" for e in extra),
            ],
            env={**os.environ, "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return set(json.loads(said.rpartition("=>")[2])["nova_mig_packages"])

    def test_each_family_gets_sasl_and_the_headers_of_its_python(self):
        built = {"nova_mig_url": "git+file:///nova-mig"}
        el9 = self.chosen("RedHat", "9.4", **built)
        self.assertLessEqual({"cyrus-sasl-md5", "cyrus-sasl-scram", "python3.12-devel"}, el9)
        self.assertNotIn("python3-devel", el9)
        self.assertIn("python3.11", self.chosen("RedHat", "9.2"))
        self.assertEqual(
            {"libsasl2-modules", "libvirt0", "python3-venv"}, self.chosen("Debian", "13")
        )


@depth.slow_only
class Role(AgentTest):
    TIMEOUT = 3600

    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)
        self.environment = install_collection(self.folder)
        self.hosts, self.variables = [s.HOST], {"nova_mig_packages": []}

    def wheels(self, source, **environment):
        wheels = f"{source}-wheels"
        command = [sys.executable, "-m", "pip", "wheel", "-q", "-w", wheels, f"{source}[host]"]
        subprocess.run(command, env={**os.environ, **environment}, check=True)
        return wheels

    def from_wheels(self):
        wheels = self.wheels(self.folder / "repository")
        self.variables.update(nova_mig_wheel=wheels, nova_mig_python=sys.executable)

    def from_an_image(self):
        engine = paths.PROGRAMS / "podman"
        self.lab.call(write, engine, ENGINE, 0o755)
        self.lab.call(write, paths.PROGRAMS / "docker", "#!/bin/sh\nexit 1\n", 0o755)
        self.variables.update(nova_mig_image="nova-mig:1", nova_mig_engine="podman")
        self.environment["NOVA_MIG_NVML"] = "/dev/null"

    def start_systemd(self):
        self.lab.call(systemd.start, {"NOVA_MIG_NVML": "/dev/null"})
        self.addCleanup(self.lab.call, systemd.stop)
        self.until(lambda: self.is_active("multi-user.target"))

    def log(self):
        return self.lab.call(systemd.LOG.read_text)

    def is_active(self, unit):
        return self.lab.run("systemctl", "is-active", unit).returncode == 0

    def play(self, name, *flags, status=0, **more):
        """Returns what it printed, and how many tasks changed something."""
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        variables = {**local, "nova_mig_options": QUICK, **self.variables, **more}
        inventory = {"nova_mig": {"hosts": dict.fromkeys(self.hosts), "vars": variables}}
        (self.folder / "inventory.json").write_text(json.dumps(inventory))
        settings = {**self.environment, "ANSIBLE_PIPELINING": 1, "ANSIBLE_REMOTE_TMP": "/run/tmp"}
        done = self.lab.run(
            "env",
            *(f"{key}={value}" for key, value in settings.items()),
            "ansible-playbook",
            f"--inventory={self.folder}/inventory.json",
            name if name.endswith(".yml") else f"nova_mig.deploy.{name}",
            *flags,
            timeout=900,
        )
        self.assertEqual(status, done.returncode, done.stdout[-5000:] + done.stderr)
        return done.stdout, sum(map(int, re.findall(r"changed=(\d+)", done.stdout)))

    def test_from_nothing_to_a_sliced_host_and_away_again(self):
        self.from_wheels()
        self.start(s.host("", {}, [s.gpu([], mig=False, vfs=False)]))
        self.start_systemd()
        self.variables.update(self.lab.call(sshd.start, sshd.unpack()))
        nova_conf = self.lab.call(paths.NOVA_CONF.read_text)
        self.lab.call(os.unlink, paths.NOVA_CONF)
        self.lab.call(os.unlink, inside.OPTIONS)
        self.variables["nova_mig_layouts"] = {"a": {"gpus": "*A100*", "slices": ["3g.20gb:2"]}}
        self.assertIn("nova.conf: ", self.play("rollout", "--check", status=2)[0])
        self.variables["nova_mig_before_nova"] = True
        self.assertIn(f"enable-mig {GPU}", self.play("rollout", "--check")[0])
        self.assertEqual([], self.lab.call(listing))

        self.play("rollout")
        self.until_logged("Started in observe mode")
        self.assertIn("turn on MIG mode", self.nova_mig("plan", "--layouts", status=1).out)
        lines = self.folder / "lines.conf"
        keep = {"ansible.builtin.copy": {"content": "{{ nova_mig_nova_conf }}", "dest": str(lines)}}
        own = [{"hosts": "all", "roles": ["nova_mig.deploy.nova_mig"], "tasks": [keep]}]
        (self.folder / "own.yml").write_text(json.dumps(own))
        self.play(f"{self.folder}/own.yml", nova_mig_mode="repair")
        self.assertEqual(["3g.20gb@0", "3g.20gb@4"], self.lab.call(inside.slices))
        self.assertFalse(self.lab.call(paths.NOVA_CONF.exists))

        self.lab.call(write, paths.NOVA_CONF, nova_conf + lines.read_text())
        self.variables["nova_mig_before_nova"] = False
        self.until(lambda: len(self.state().mdevs) == 2)
        self.control("nova-update")
        self.until(lambda: any(p["traits"] for p in self.state().providers.values()))
        self.assertEqual({s.CLASS_3G: 2}, self.state().free)
        self.until(lambda: not self.report("plan").json["steps"])
        self.assertEqual([0, 0], [self.play("rollout", *flags)[1] for flags in ([], ["--check"])])
        self.assertIn("mode = repair", self.lab.call(inside.OPTIONS.read_text))
        self.play("snapshots", nova_mig_snapshot_dir=str(self.folder / "snapshots"))
        self.nova_mig("audit", f"--snapshot={self.folder}/snapshots/{s.HOST}.json")

        self.assertIn("nova_mig_force_removal", self.play("remove", status=2)[0])
        self.assertTrue(self.is_active(AGENT))
        self.play("remove", nova_mig_force_removal=True)
        state = self.state()
        self.assertEqual(([], False), (self.lab.call(listing), self.is_active(AGENT)))
        self.assertEqual(({s.CLASS_3G: 2}, 2), (state.free, len(state.mdevs)))
        self.assertNotIn("NOVA_MIG", str(state.providers))
        self.assertEqual(0, self.play("remove")[1])
        self.assertIn("Accepted publickey for root", self.lab.call(sshd.LOG.read_text))

    def test_an_upgrade_from_the_release_keeps_the_server_and_the_drain(self):
        old = checkout.archive_of(checkout.ROOT, RELEASED, self.folder / "old")
        old_wheels = self.wheels(old, PBR_VERSION="0.0.1")
        self.from_wheels()
        document = s.mapped_once()
        document["gpus"].append(s.gpu(s.SEVEN[:2], GPU2))
        far = [s.vf(number, GPU2) for number in range(2)]
        document["nova_conf"] = s.conf({**s.MAP_ONCE, s.TYPE_1G: [*s.MAP_ONCE[s.TYPE_1G], *far]})
        self.start(document)
        self.lab.call(write, inside.OPTIONS, "[DEFAULT]\nsettle_time = 0.2\n")
        self.start_systemd()
        by_hand = f"""
            {sys.executable} -m venv /opt/nova-mig
            /opt/nova-mig/bin/pip install -q --no-index -f {old_wheels} 'nova-mig[host]'
            ln -s /opt/nova-mig/bin/nova-mig /usr/local/sbin/
            install -m 644 {old}/etc/systemd/nova-mig-agent.service {UNITS}
            install -m 644 {old}/etc/systemd/nova-mig-boot.service {UNITS}
            cd /; /opt/nova-mig/bin/nova-mig apply; /opt/nova-mig/bin/nova-mig drain {GPU2}
            systemctl daemon-reload; systemctl enable --now {AGENT}; systemctl enable {BOOT}
        """
        done = self.lab.run("sh", "-ec", by_hand, timeout=600)
        self.assertEqual(0, done.returncode, done.stderr)
        before, guest = self.state(), self.lab.run("virsh", "list").stdout
        self.assertIn("by hand", self.play("rollout", status=2)[0])
        broken = {"nova_mig_replace_config": True, "nova_mig_options": {"intervall": 1}}
        self.assertIn("intervall", self.play("rollout", status=2, **broken)[0])
        self.assertIn("0.0.1", self.lab.run("/usr/local/sbin/nova-mig", "--version").stdout)
        self.assertEqual(1, self.log().count("Started in"))

        self.play("rollout", nova_mig_replace_config=True)
        self.assertEqual(2, self.log().count("Started in repair mode"))
        shown = self.lab.run("/opt/nova-mig/bin/nova-mig", "layout", "show", "--format=json")
        self.assertEqual([False, True], [g["drained"] for g in json.loads(shown.stdout)["gpus"]])
        self.assertEqual(
            (before.mdevs, guest), (self.state().mdevs, self.lab.run("virsh", "list").stdout)
        )
        self.assertIn("drained card", self.play("remove", status=2)[0])
        self.nova_mig("undrain", GPU2)
        self.assertEqual(2, sum(vf in far for vf, _ in self.state().mdevs.values()))
        self.play("remove", nova_mig_force_removal=True)
        self.assertEqual(guest, self.lab.run("virsh", "list").stdout)
        self.assertNotRegex(self.log(), "Traceback")

    def test_it_takes_over_from_mdev_units_and_stops_at_a_worse_audit(self):
        self.start(s.mapped_once())
        self.lab.call(os.unlink, inside.OPTIONS)
        self.lab.call(plant_mdev_units)
        self.start_systemd()
        self.from_an_image()
        before = self.state().mdevs
        self.assertIn(
            "needs nova_mig_mode", self.play("rollout", status=2, nova_mig_take_over=True)[0]
        )
        unfit = {"a": {"gpus": GPU, "slices": "9g.9gb"}}
        self.assertIn("9g.9gb", self.play("rollout", status=2, nova_mig_layouts=unfit)[0])
        options = {**QUICK, "restore_hardware": True}
        self.variables.update(nova_mig_mode="repair", nova_mig_options=options)
        self.play("rollout", nova_mig_take_over=True)
        self.assertNotIn("other-manager", self.report("audit").codes())
        self.assertEqual(
            (before, False), (self.state().mdevs, self.lab.call(os.path.exists, "/run/stopped"))
        )
        self.lab.run("systemctl", "stop", AGENT)
        self.control("reboot")
        self.lab.run("systemctl", "start", BOOT)
        self.assertEqual(0, self.lab.call(inside.domain, 1, "create"), self.log())

        # This card fails just as the new agent starts.
        fault = f"[Service]\nExecStartPost={shutil.which('nova-mig-lab')} fault {GPU} lost\n"
        self.lab.call(os.mkdir, UNITS / f"{AGENT}.service.d")
        self.lab.call(write, UNITS / f"{AGENT}.service.d/fault.conf", fault)
        self.hosts.append("next.test")
        del self.variables["nova_mig_options"]
        said, _ = self.play("rollout", status=2, nova_mig_mode="observe", nova_mig_settle_seconds=5)
        self.assertEqual((True, False), ("now also has" in said, "next.test" in said), said[-2000:])
        self.assertIn("restore_hardware = True", self.lab.call(inside.OPTIONS.read_text))
        self.assertEqual(0, self.lab.run("test", "-s", BASELINE).returncode)
        self.play("remove", f"--limit={s.HOST}", nova_mig_force_removal=True)
        self.assertEqual([f"{UNITS}/{AGENT}.service.d"], self.lab.call(listing))
