"""Where users run it: on Debian 13, and from the image under a real Podman."""

import subprocess
from pathlib import Path

import fixtures
import psutil
import testtools

from nova_mig.lab import paths
from tests.support import checkout, debian, depth, systemd
from tests.support import scenarios as s
from tests.support.agent import AgentTest

AGENT = "nova-mig-agent"


@depth.slow_only
class Debian13(testtools.TestCase):
    def test_the_demo_installs_all_that_it_needs_and_passes(self):
        root = Path(self.useFixture(fixtures.TempDir()).path, "root")
        subprocess.run(["cp", "-a", debian.root(), root], check=True)
        checkout.copy_to(root / "var/src/nova-mig")
        done = debian.run(root, "cat /etc/debian_version; /var/src/nova-mig/tools/demo")
        self.assertEqual((0, "13."), (done.returncode, done.stdout[:3]), done.stdout[-4000:])
        self.assertIn("gpu1.example: clean", done.stdout)


def agents():
    everyone = psutil.process_iter(["cmdline"])
    return [p.pid for p in everyone if f"/opt/nova-mig/bin/{AGENT}" in (p.info["cmdline"] or ())]


def put_on_path(script):
    (paths.PROGRAMS / "podman").write_text(script)
    (paths.PROGRAMS / "podman").chmod(0o755)


@depth.slow_only
class Podman(AgentTest):
    TIMEOUT = 1800

    def build_the_image(self):
        """Returns a podman whose images are its own, and which needs no cgroup controller."""
        # Not in /tmp, which the lab's systemd hides.
        folder = Path(self.useFixture(fixtures.TempDir("/srv")).path)
        (folder / "containers.conf").write_text(
            '[containers]\npids_limit = 0\nlog_driver = "none"\ndefault_ulimits = []\n'
            '[engine]\nruntime = "crun"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
            f'lock_type = "file"\ntmp_dir = "{folder}/tmp"\n'
        )
        script = (
            f"#!/bin/sh\nexport CONTAINERS_CONF={folder}/containers.conf\n"
            f'exec /usr/bin/podman --root={folder}/images --runroot={folder}/run "$@"\n'
        )
        (folder / "podman").write_text(script)
        build = f"""
            tar -C {debian.root()} -c . | sh podman import --quiet - base
            sh podman build --isolation=chroot --pull-never --build-arg BASE=base \\
                --tag nova-mig:1 {checkout.copy_to(folder / "source")}
        """
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-ec", build], cwd=folder, capture_output=True, text=True
        )
        self.assertEqual(0, done.returncode, done.stdout[-2000:] + done.stderr[-2000:])
        return script

    def log(self):
        return self.lab.call(systemd.LOG.read_text)

    def unit(self, script):
        return self.lab.call(systemd.run, "sh", "-ec", f"exec 2>&1; {script}")

    def test_the_unit_repairs_and_leaves_no_agent_though_its_client_was_killed(self):
        podman = self.build_the_image()
        self.start(s.broken())
        self.lab.call(put_on_path, podman)
        self.lab.call(systemd.start, {"NOVA_MIG_NVML": paths.LIBRARIES / "libnvidia-ml.so.1"})
        self.addCleanup(self.lab.call, systemd.stop)
        self.until(lambda: self.unit("/bin/systemctl is-active multi-user.target") == "active\n")
        said = self.unit(
            "podman run --rm --privileged --network=host --volume /:/host nova-mig:1 "
            "nova-mig install --container nova-mig:1 --root /host --format json"
        )
        self.assertIn('"steps"', said)
        self.assertIn("ENGINE:-podman}", self.unit("cat /usr/local/sbin/nova-mig"))
        self.unit(f"/bin/systemctl daemon-reload; /bin/systemctl start {AGENT}")
        self.until_logged("Cleared mdev-stale")

        def kill_the_client():
            self.unit(f"/bin/systemctl kill --kill-whom=main --signal=KILL {AGENT}")

        (first,) = self.lab.call(agents)
        kill_the_client()
        self.until_logged("Started in", 2)
        self.assertEqual(1, len(running := self.lab.call(agents)))
        self.assertNotEqual([first], running)
        kill_the_client()
        self.unit(f"/bin/systemctl stop {AGENT}")
        self.assertEqual([], self.lab.call(agents))
