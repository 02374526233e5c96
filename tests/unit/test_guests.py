"""Guests' drivers and licences."""

from dataclasses import replace
from pathlib import Path

from nova_mig.host import snapshot
from nova_mig.rules.fleet.audit import survey, upgrade
from nova_mig.rules.host.assessment import assess
from nova_mig.rules.host.join import drivers
from tests.support import cli, clouds, depth, kinds
from tests.support import scenarios as s
from tests.support.rules import RuleTest
from tests.support.world import World
from tests.unit.test_files import FileTest

SERVER = s.server_id(1)


def seen(kind="mig", driver="", licence_state=0):
    world = World(kinds.ALL[kind]())
    (vgpu,) = (vgpu for vgpu in world.machine.vgpus.values() if vgpu.open)
    vgpu.guest_driver, vgpu.licence_state = driver, licence_state
    host = world.observe()
    hardware = replace(host.gpus[0].hardware, driver_version="580.126.09")
    return replace(host, gpus=(replace(host.gpus[0], hardware=hardware),))


@depth.one_test_for_each(kinds.ALL)
class Findings(RuleTest):
    def check_only_a_throttled_or_unsupported_guest_is_one(self, kind):
        for state in (0, 1, 2, 5):
            self.assert_findings(assess(seen(kind, "580.65.06", state)))
        self.assert_findings(assess(seen(kind)))
        for state in (3, 4):
            self.assert_findings(assess(seen(kind, "573.48", state)), ("guest-unlicensed", SERVER))
        self.assert_findings(
            assess(seen(kind, "550.90.07", 5)), ("guest-driver-unsupported", SERVER)
        )


class Branches(RuleTest):
    def test_its_own_the_one_before_and_the_former_long_term_one(self):
        for host, guest, expected in (
            ("580.126.09", "580.65.06", True),
            ("580.126.09", "581.15", True),
            ("580.126.09", "570.172.08", True),
            ("580.126.09", "550.163.01", False),
            ("580.126.09", "535.261.03", True),
            ("580.126.09", "539.41", True),
            ("580.126.09", "470.256.02", False),
            ("570.172.07", "535.261.03", False),
            ("570.172.07", "580.65.06", False),
            ("535.261.04", "475.14", True),
            ("470.82", "418.226", False),
            ("595.45.04", "595.45.04", True),
            ("595.45.04", "580.65.06", None),
            ("595.45.04", "570.172.08", False),
            ("580.126.09", "9" * 80, None),
            (None, "580.65.06", None),
        ):
            self.assertIs(expected, drivers.supports(host, guest), (host, guest))


class Upgrade(FileTest):
    def audit(self, host, version):
        path = self.write("host.json", snapshot.dump(host))
        return cli.nova_mig("audit", "--snapshot", path, "--driver", version, "--format=json")

    def test_it_names_whose_guests_would_break_and_guesses_at_none(self):
        host = seen(driver="535.261.03", licence_state=5)
        self.assertEqual(0, self.audit(host, "580.126.09").status)
        done = self.audit(host, "570")
        self.assertEqual((3, [SERVER]), (done.status, done.json["findings"][0]["servers"]))
        unknown = self.audit(seen(), "580")
        self.assertEqual((1, SERVER), (unknown.status, unknown.json["unchecked"][0]["subject"]))
        self.assertIn("such as 580.126.09", self.audit(host, "latest").err)

    def test_a_released_snapshot_tells_of_no_guest(self):
        path = Path(__file__).parents[1] / "data/snapshot-1.json"
        done = cli.nova_mig("audit", "--snapshot", path, "--driver=470", "--format=json")
        self.assertEqual((1, False), (done.status, "guest-driver-unsupported" in done.codes()))

    def test_across_a_cloud_a_host_without_a_snapshot_is_unchecked(self):
        cloud = clouds.cloud_of(*(clouds.node(name, clouds.provider(s.VF0)) for name in "ab"))
        snapshots = {"a": assess(seen(driver="535.261.03"))}
        result = upgrade.foretell_driver(survey.survey(cloud, snapshots, [], 300), snapshots, "570")
        self.assertEqual([("a", SERVER)], [(host, f.subject) for host, f in result.findings])
        self.assertEqual(["b"], [entry.subject for entry in result.unchecked])
