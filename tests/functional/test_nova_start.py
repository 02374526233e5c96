"""What nova-compute started with, whom it trusts, and that it is left to start in peace."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

from nova_mig.conf import options
from nova_mig.host import find_nova
from nova_mig.lab import paths, services
from tests.support import cli, inside, tls
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import CLASS_1G, TYPE_1G, TYPE_2G, VF0, VF1, VF3, VF4

HOUR = 3600
STAND_IN = services.STAND_IN.command[0]


def with_the_clock_ahead(seconds, *arguments):
    """Only the kernel's time on files stays as it was, as after a real step."""
    real = time.time
    with mock.patch("time.time", lambda: real() + seconds):
        return cli.nova_mig(*arguments, "--format=json")


class Clock(AgentTest):
    def test_an_edit_stays_an_edit_when_the_clock_is_set(self):
        self.start(s.pinned(nova_compute=True))
        self.lab.call(inside.edit_nova_conf, f"{VF0},{VF1}", VF0)
        before = self.state()
        for step in (HOUR, 0, -HOUR, HOUR):
            result = self.lab.call(with_the_clock_ahead, step, "apply")
            self.assertIn("restart-pending", result.codes(), step)
        self.assertEqual(before, self.state())

    def test_a_restart_ends_the_doubt_however_the_clock_was_set_before_it(self):
        self.start(s.pinned())
        self.lab.call(with_the_clock_ahead, -HOUR, "audit")
        self.report("audit")
        self.lab.call(inside.edit_nova_conf, f"{VF0},{VF1}", VF0)
        self.control("start", "nova-compute")
        self.report("apply")
        self.assertIsNone(self.state().of(VF1))

    def test_a_step_does_not_bring_a_deletion_forward(self):
        self.start(s.broken())
        self.report("apply")
        steps = self.lab.call(with_the_clock_ahead, HOUR, "apply").json["steps"]
        self.assertEqual(["label"], [step["action"] for step in steps])  # Nor may clean.


def start_and_load_libvirt_when_told():
    """As the real one, which loads it once nova-conductor has answered."""
    script = paths.NOVA_PREFIX / "bin/nova-compute"
    script.write_text("input(); import libvirt; print(flush=True); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script], **pipes) as process:
        answers = [is_starting()]
        while is_starting():
            time.sleep(0.2)
        os.write(process.stdin.fileno(), b"\n")
        process.stdout.readline()
        answers.append(is_starting())
        process.kill()
    return answers


def is_starting():
    return cli.nova_mig("snapshot").json["host"]["nova"]["starting"]


def apply_while_it_restarts():
    loop = f"while :; do timeout 0.5 {STAND_IN} & sleep 0.2; done"
    with subprocess.Popen(["sh", "-c", loop]) as restarts:
        time.sleep(0.2)
        result = cli.nova_mig("apply", "--format=json")
        restarts.kill()
    return result


class Start(AgentTest):
    def test_the_agent_fences_and_restores_but_changes_no_other_mdev(self):
        document = s.broken(nova_compute=True)
        document["servers"].append(s.server(2, "stopped", [VF1], [3]))
        self.start(document, nova_start_wait=HOUR // 2)
        self.start_agent()
        self.until_logged("for nova-compute to start")
        self.pass_by()
        state = self.state()
        self.assertEqual(set(map(s.mdev_id, (1, 2, 3))), set(state.mdevs))
        self.assertEqual(0, state.free_on(VF4))
        self.control("stop", "nova-compute")
        self.until_logged("Cleared mdev-stale")

    def test_the_command_waits_and_then_goes_on(self):
        self.start(s.host(), nova_start_wait=8)
        self.control("start", "nova-compute")
        self.assertIn("for nova-compute to start", self.nova_mig("apply").err)
        self.assertEqual(4, len(self.state().mdevs))

    def test_the_wait_begins_anew_when_nova_conductor_answers(self):
        self.start(s.host(), nova_start_wait=6)
        self.assertEqual([True, True], self.lab.call(start_and_load_libvirt_when_told))

    def test_of_a_nova_that_keeps_restarting_only_a_cause_is_mended(self):
        self.start(
            s.host(mdevs=[s.mdev(1, VF3, TYPE_2G, defined=True, active=False)]), nova_start_wait=2
        )
        result = self.lab.call(apply_while_it_restarts)
        self.assertEqual(1, result.status, result)
        self.assertIn("keeps starting anew", result.err)
        self.assertEqual(({}, set()), (self.state().mdevs, self.state().definitions))


def start_in_a_container(files, command="audit", **environment):
    """Its root has nova.conf, and the CA's certificate at each of these paths."""
    root = Path("/run/container")
    shutil.rmtree(root, ignore_errors=True)
    for source, path in ((paths.NOVA_CONF, paths.NOVA_CONF), *((tls.CA, f) for f in files)):
        (root / str(path).lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, f"{root}{path}")
    script = f"""
        mkdir -p {root}/usr {root}/opt/bin; cp {STAND_IN} {root}/opt/bin
        for link in bin lib lib64; do ln -s usr/$link {root}/$link; done
        mount --bind /usr {root}/usr; exec chroot {root} /opt/bin/nova-compute"""
    variables = {"PATH": os.environ["PATH"], **environment}
    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], env=variables) as process:
        while not Path(f"/proc/{process.pid}/cmdline").read_text().startswith("/bin/sh"):
            time.sleep(0.05)
        named = f"--nova-config-file={paths.NOVA_CONF}"
        answers = [cli.nova_mig(command, "--format=json", *flags) for flags in ((), (named,))]
        process.kill()
    return [" ".join(entry["reason"] for entry in one.json["unchecked"]) for one in answers]


class Trust(AgentTest):
    def setUp(self):
        super().setUp()
        self.start(s.host({TYPE_1G: [VF0]}, {CLASS_1G: [VF0]}))
        self.lab.call(inside.edit_nova_conf, paths.PLACEMENT_URL, self.lab.call(tls.serve))

    def test_the_cas_are_those_of_nova_computes_own_root(self):
        for reason in self.lab.call(start_in_a_container, []):
            self.assertRegex(reason, "TLS .* certificate verify failed.*placement_cafile")
        for path in (
            "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
            "/opt/lib/python3.12/site-packages/certifi/cacert.pem",
        ):
            self.assertEqual(["", ""], self.lab.call(start_in_a_container, [path]), path)
        self.assertEqual(["", ""], self.lab.call(with_a_variable))
        self.lab.call(inside.edit_nova_conf, "[placement]", "[placement]\ncafile = /etc/own.pem")
        self.assertEqual(["", ""], self.lab.call(start_in_a_container, ["/etc/own.pem"]))
        self.assertIn("TLS", self.report("audit", status=1).err)
        self.set_options(placement_cafile=tls.CA)
        self.report("audit")

    def test_a_boot_knows_the_release_and_the_cas_of_a_container_that_has_stopped(self):
        self.assertIn("TLS", self.report("boot", status=1).err)
        stored = self.lab.call(repair_beside_a_container)
        self.assertIn("BEGIN CERTIFICATE", stored)
        self.assertNotIn("PRIVATE KEY", stored)
        self.assertEqual([], self.report("boot").json["unchecked"])
        self.assertEqual(29, self.lab.call(release_now))
        self.set_options(nova_release=31)
        self.assertEqual(31, self.lab.call(release_now))

    def test_an_agent_that_started_first_takes_them_up(self):
        self.start_agent()
        self.until_logged("since TLS fails")
        self.lab.run("env", f"REQUESTS_CA_BUNDLE={tls.CA}", "nova-mig-lab", "start", "nova-compute")
        self.until(lambda: self.state().on(VF0))


def with_a_variable():
    return start_in_a_container(["/certs/ca.crt"], REQUESTS_CA_BUNDLE="/certs/ca.crt")


def repair_beside_a_container():
    """Nova 29, whose CA stands in one file with a key."""
    with tls.CA.open("a") as stream:
        stream.write((paths.ROOT / "key.pem").read_text())
    files = ["/certs/ca.crt", "/opt/lib/python3.12/site-packages/nova-29.0.0.dist-info/METADATA"]
    start_in_a_container(files, "apply", REQUESTS_CA_BUNDLE=files[0])
    return Path("/var/lib/nova-mig/nova.json").read_text()


def release_now():
    """As on a host that has no Nova outside its containers."""
    return replace(find_nova.find(options.load([])).nova, detected_release=None).release
