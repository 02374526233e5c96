"""Each fault gives one line, the right status, and no change."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import psutil
import requests

from nova_mig.lab import cloud, paths
from tests.support import cli, inside
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import CLASS_1G, GPU, GPU2, TYPE_1G, VF0, VF4

OTHER = {"name": "gpu2.test", "uuid": "0b000000-0000-4000-8000-000000000000"}


def send(service, number):
    process = psutil.Process(int((paths.ROOT / f"{service}.pid").read_text()))
    for member in (process, *process.children()):
        member.send_signal(number)


def _gpu_children():
    """Each with whether it is the one that forks, which leads its session."""
    for process in psutil.process_iter(["cmdline"]):
        if "gpu_child" in " ".join(process.info["cmdline"] or ()):
            with contextlib.suppress(ProcessLookupError):
                yield process.pid, os.getsid(process.pid) == process.pid


def children_in_the_driver():
    return sum(not leads for _, leads in _gpu_children())


def children_that_fork():
    return [pid for pid, leads in _gpu_children() if leads]


def audit_with_answers(body):
    """Placement answers 200, with this."""
    with mock.patch.object(requests.Response, "content", body):
        return cli.nova_mig("audit")


class Faults(LabTest):
    def assert_one_line(self, status, words, *flags):
        for command in ("audit", "apply"):
            result = self.nova_mig(command, *flags, status=status)
            self.assertEqual(1, result.err.count("\n"), result.err)
            self.assertIn(words, result.err)
            self.assertNotIn("clean", result.out)

    def test_bad_files_and_credentials(self):
        self.start(s.broken())
        before = self.state()
        self.assert_one_line(
            2, "/nowhere.conf: No such file", "--nova-config-file", "/nowhere.conf"
        )
        self.assert_one_line(2, "/nowhere.conf: No such file", "--config-file", "/nowhere.conf")
        for uri in (
            "qemu+tcp://a:hunter2@[",
            "qemu+nil:///system?key=hunter2",
            "a://b:hunter2@c:x",
        ):
            self.assertNotIn("hunter2", str(self.nova_mig("audit", "--libvirt-uri", uri, status=1)))
        for body in (b"", b"{}", b"[]"):
            result = self.lab.call(audit_with_answers, body)
            self.assertEqual((1, 1), (result.status, result.err.count("\n")), result)
        self.lab.call(inside.edit_nova_conf, "token = admin", "token = wrong")
        self.assert_one_line(1, "Placement answers 403")
        self.lab.call(inside.edit_nova_conf, "token = wrong", "token = admin")
        self.lab.call(inside.edit_nova_conf, "[libvirt]", "[libvirt")
        self.assertIn("config-invalid /etc/nova/nova.conf:6", self.nova_mig("apply", status=3).out)
        self.lab.call(os.unlink, paths.NOVA_CONF)
        self.assert_one_line(2, "/etc/nova/nova.conf: not found")
        self.assertEqual(before, self.state())

    def test_services_that_are_down_or_silent(self):
        self.start(s.broken())
        before = self.state()
        for service, name in (("placement", "Placement"), ("libvirt", "libvirt")):
            self.set_options(**{f"{service}_timeout": 1})
            self.lab.call(send, service, signal.SIGSTOP)
            self.assert_one_line(1, f"could not check {name}")
            self.lab.call(send, service, signal.SIGCONT)
            self.control("stop", service)
            self.assert_one_line(1, f"could not check {name}")
            self.assertEqual(
                name, self.nova_mig("snapshot", status=1).json["host"]["unchecked"][0]["subject"]
            )
            self.control("start", service)
        self.assertEqual(before, self.state())

    def test_another_hosts_compute_id(self):
        self.start(s.broken())
        before = self.state()
        self.lab.call(cloud.placement, "POST", "/resource_providers", OTHER)
        self.lab.call((paths.NOVA_PREFIX / "compute_id").write_text, OTHER["uuid"])
        self.assert_one_line(1, "names the provider of gpu2.test")
        self.assertEqual(before.mdevs, self.state().mdevs)

    def test_a_provider_under_the_hosts_former_name(self):
        former = {"class": CLASS_1G, "name": "gpu1_pci_0000_42_00_4"}
        self.start(
            s.host(
                {TYPE_1G: [VF0]}, [{"class": CLASS_1G, "vfs": [VF0]}, former], [s.gpu(s.SEVEN[:1])]
            )
        )
        for flags in ((), ("--fleet", "--placement-only", "--os-cloud", "lab")):
            self.assertIn("provider-misnamed", self.report("audit", *flags, status=3).codes())

    def test_without_nvml(self):
        self.start(s.broken(nvml=False))
        before = self.state()
        self.assert_one_line(1, "NVML is missing")
        self.assertEqual(before, self.state())

    def test_without_root(self):
        self.start(s.broken())
        # In a user namespace with no mapping, the caller is nobody and can still read its files.
        done = self.lab.run("unshare", "--user", sys.executable, "-m", "nova_mig.cmd.main", "apply")
        self.assertEqual((1, 1), (done.returncode, done.stderr.count("\n")), done.stderr)
        self.assertIn("only root", done.stderr)
        self.assertFalse(self.lab.call(Path("/run/nova-mig").exists))

    def test_a_hung_card_hides_no_other_and_gathers_no_children(self):
        far = [s.vf(0, GPU2), s.vf(1, GPU2)]
        cards = [s.gpu(s.SEVEN[:1]), s.gpu(s.SEVEN, GPU2, fault="hang")]
        self.start(
            s.host({TYPE_1G: [VF0, far[0]]}, {CLASS_1G: [VF0, VF4, *far]}, cards), gpu_timeout=3
        )
        before, result = self.state(), self.report("apply", status=1)
        self.assertEqual([GPU2], [entry["subject"] for entry in result.json["unchecked"]])
        self.assertEqual({"gpu-unreadable"}, result.codes())
        after = self.state()
        self.assertEqual((None, before.of(far[1])), (after.of(VF4), after.of(far[1])))
        self.nova_mig("audit", status=1)
        self.assertLessEqual(self.lab.call(children_in_the_driver), 1)
        self.control("fault", GPU2, "none")
        self.control("fault", GPU, "lost")
        self.assertEqual(
            [GPU], [entry["subject"] for entry in self.report("audit", status=1).json["unchecked"]]
        )
