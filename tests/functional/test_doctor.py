"""What doctor says of the IOMMU, the vGPU manager and live migration, and what --debug logs."""

import os

from nova_mig.lab import keystone
from tests.support import depth
from tests.support import scenarios as s
from tests.support.lab import LabTest

T4 = "0000:61:00.0"


class Doctor(LabTest):
    def checks(self, *flags, status):
        rows = self.report("doctor", *flags, status=status).json["checks"]
        return {row["check"]: (row["result"], row["detail"]) for row in rows}

    def test_the_iommu_and_the_vgpu_manager(self):
        cards = [s.gpu(quirks=["no-iommu"]), s.gpu([], T4, "t4", quirks=["no-iommu"])]
        self.start(s.host("", {}, cards, nova_release=28))
        checks = self.checks(status=1)
        self.assertEqual(["IOMMU"], [name for name in checks if checks[name][0] == "failed"])
        self.assertNotIn(T4, checks["IOMMU"][1])
        self.assertIn("Nova 29, and this is 28", checks["migration"][1])
        self.assertNotIn("libvirt", checks["migration"][1])

        self.set_options(exclude_addresses=s.GPU)
        self.assertEqual("ok", self.checks(status=0)["vGPU manager"][0])
        self.lab.call(os.unlink, "/etc/systemd/system/multi-user.target.wants/nvidia-vgpud.service")
        self.assertIn("enable nvidia-vgpud", self.checks(status=0)["vGPU manager"][1])
        self.control("stop", "vgpu-manager")
        self.assertEqual("failed", self.checks(status=1)["vGPU manager"][0])

    @depth.slow_test
    def test_debug_shows_requests_and_no_secret(self):
        self.start(s.without_mdevs(keystone="password"))
        self.assertIn("QEMU 8.2.2", self.checks(status=0)["migration"][1])
        for words in (["status"], ["audit", "--fleet", "--os-cloud=lab", "--placement-only"]):
            said = self.lab.run("nova-mig", *words, "--debug").stderr
            self.assertIn("Placement: GET /resource_providers", said)
            self.assertNotIn(keystone.ADMIN["password"], said)
            self.assertNotIn("gAAAA", said)  # How a Fernet token begins.
