"""Warnings about the host's RAM."""

from dataclasses import replace

from nova_mig.model.memory import Memory
from nova_mig.rules.host.assessment import assess
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.world import World


def with_memory(own, reserved, ratio, document=None):
    host = World(document or s.pinned()).observe()
    return assess(replace(host, memory=Memory(262144, own, reserved, ratio)))


class HostMemory(RuleTest):
    def test_a_ratio_that_outruns_real_memory(self):
        self.assertIn("= 1.0", self.finding(with_memory(4000, 8192, 1.5), "ram-overcommitted").fix)
        self.assert_findings(with_memory(4000, 8192, 1.0))
        self.assert_findings(with_memory(4000, 65536, 1.1))

    def test_a_reserve_below_the_hosts_use_plus_half(self):
        self.assertIn("= 6144", self.finding(with_memory(4000, 5999, 1.0), "ram-underreserved").fix)
        self.assert_findings(with_memory(4000, 6000, 1.0))
        self.assert_findings(with_memory(None, 512, None))

    def test_a_host_without_vgpus_may_overcommit(self):
        self.assert_findings(with_memory(4000, 512, 4.0, s.host("", {})))
