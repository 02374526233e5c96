"""Real agents and the admin's commands, with real Placement between them."""

import json
import sys
from pathlib import Path

import fixtures

from nova_mig.lab import cloud
from tests.support import background, checkout, clouds, depth, inside, pools
from tests.support import scenarios as s
from tests.support.agent import AgentTest
from tests.support.scenarios import CLASS_1G, GPU, GPU2

LAB = "--os-cloud=lab"
RELEASED, AGENT = "a0d7dee", "nova_mig.cmd.agent"
BOTH = {"publish": True, "accept_layouts": True}


class Pool(AgentTest):
    def audit(self):
        done = self.lab.run(
            "nova-mig", "audit", "--fleet", LAB, "--placement-only", "--format=json"
        )
        return json.loads(done.stdout)

    def card_providers(self):
        return {k: v for k, v in self.state().providers.items() if k.startswith("nova-mig-card:")}

    def has_wish(self):
        return any(
            "CUSTOM_NOVA_MIG_WISH" in provider["inventories"]
            for provider in self.card_providers().values()
        )

    def layout(self):
        return self.nova_mig("layout", "show", GPU, "--format=json").json["gpus"][0]["layout"]

    def start_reporting(self, document, cards=1, **options):
        self.start(document, **{**BOTH, **options})
        self.start_agent()
        self.until(
            lambda: (
                sum(bool(provider["inventories"]) for provider in self.card_providers().values())
                == cards
            )
        )

    def test_reports_of_every_kind_of_card_come_cheaply_and_go(self):
        t4, a40 = "0000:61:00.0", "0000:51:00.0"
        document = s.mapped_once()
        document["gpus"] += [s.gpu([], t4, "t4"), s.gpu([], a40, "a40")]
        document["nova_conf"] = s.conf({**s.MAP_ONCE, s.T4_4Q: [t4], s.A40_12Q: [s.vf(0, a40)]})
        self.start_reporting(document, 3)
        self.control("nova-update")
        self.until(lambda: self.audit()["findings"] == [])
        report = self.audit()
        self.assertEqual(
            [(c["advertised"], c["class"]) for c in report["capacity"]],
            [(c["real"], c["class"]) for c in report["capacity"]],
        )
        self.assertEqual(
            ([s.HOST], "3g.20gb 2g.10gb 1g.5gb:2"),
            ([h["host"] for h in report["hosts"]], report["hosts"][0]["gpus"][0]["layout"]),
        )
        self.pass_by(3)
        self.lab.call(inside.requests)
        before = self.metric("passes_total")
        self.pass_by(5)
        asked, passes = self.lab.call(inside.requests), self.metric("passes_total") - before
        self.assertLessEqual(len(asked), 4 * passes, asked)

        self.stop_agent()
        self.set_options(interval=1)
        self.start_agent()
        self.until(lambda: not self.card_providers())

    def test_without_mdevs_it_reports_and_takes_no_layout(self):
        document = s.without_mdevs()
        document["nova_conf"] = document["nova_conf"].replace(CLASS_1G, "CUSTOM_SMALL")
        document["providers"][0]["class"] = "CUSTOM_SMALL"
        self.start_reporting(document)
        self.until(
            lambda: (
                [(c["class"], c["real"]) for c in self.audit()["capacity"]] == [("CUSTOM_SMALL", 3)]
            )
        )
        self.nova_mig("make-room", "1g.5gb", "--count=3", "--yes", LAB)
        self.assertIn(
            "cannot be re-sliced",
            self.nova_mig("make-room", "1g.5gb", "--count=4", LAB, status=3).err,
        )
        self.assertIn("No card may change", self.nova_mig("balance", "--placement-only", LAB).out)

    def test_make_room_waits_for_nova_and_holds_against_balance(self):
        self.start_reporting(s.mapped_once())
        before = self.layout()
        self.assertIn("4g.20gb", self.nova_mig("make-room", "4g.20gb", LAB).out)
        self.nova_mig("make-room", "7g.40gb", "--yes", LAB, status=3)
        self.assertEqual((False, before), (self.has_wish(), self.layout()))
        self.lab.call(background.start, "nova-mig", "make-room", "4g.20gb", "--yes", LAB)
        self.until(lambda: self.layout() == "4g.20gb 3g.20gb")
        self.until_logged("it has those slices")
        self.control("nova-update")
        self.assertEqual(0, self.lab.call(background.outcome)[1])
        balance = ("balance", "--yes", "--placement-only", "--floor=1g.5gb:2", LAB)
        self.assertEqual([], self.report(*balance).json["gpus"])

        self.nova_mig("make-room", "4g.20gb", "--yes", "--hold=0", LAB)
        self.assertEqual(1, len(self.report(*balance).json["gpus"]))
        self.assertEqual([], self.report(*balance).json["gpus"])
        self.until(lambda: "1g.5gb:2" in self.layout() and not self.has_wish())
        self.assertIn(s.mdev_id(1), self.state().mdevs)

    @depth.slow_test
    def test_each_fault_ends_with_its_cause_and_leaves_no_wish(self):
        self.start_reporting(s.mapped_once())
        before = self.layout()
        self.stop_agent()
        failed = self.nova_mig("make-room", "4g.20gb", "--yes", "--wait=2", LAB, status=1)
        self.assertEqual((True, False), ("has not answered" in failed.err, self.has_wish()))

        self.lab.call(background.start, "nova-mig", "make-room", "4g.20gb", "--yes", LAB)
        self.until(self.has_wish)
        provider = cloud.provider_uuid(inside.name(s.ALL[7]))
        self.lab.call(
            cloud.claim, s.server_id(9), cloud.provider_uuid(s.HOST), {provider: s.CLASS_2G}
        )
        self.start_agent()
        said, status = self.lab.call(background.outcome)
        self.assertEqual((3, True), (status, "has landed" in said), said)
        self.until(lambda: self.layout() == before and not self.has_wish())
        self.lab.call(cloud.placement, "DELETE", f"/allocations/{s.server_id(9)}")
        self.until(
            lambda: sum(p["busy"] for p in self.audit()["hosts"][0]["gpus"][0]["slices"]) == 1
        )

        self.stop_agent()
        # The wish lasts only for that wait, and a busy machine needs some seconds to see it.
        self.lab.call(
            background.start, "nova-mig", "make-room", "4g.20gb", "--yes", "--wait=20", LAB
        )
        self.until(self.has_wish)
        self.control("stop", "placement")
        said, status = self.lab.call(background.outcome)
        self.assertEqual(
            (1, True),
            (status, "cannot reach Placement" in said and "until it expires" in said),
            said,
        )

    @depth.slow_test
    def test_the_last_releases_agent_takes_each_kind_of_wish(self):
        folder = Path(self.useFixture(fixtures.TempDir()).path)
        old = checkout.archive_of(checkout.ROOT, RELEASED, folder / "old")
        self.start(s.mapped_once(), **BOTH)
        self.start_agent("env", f"--chdir={old}", f"PYTHONPATH={old}", sys.executable, "-m", AGENT)
        self.until(lambda: "accepts" in str(self.audit()))
        self.lab.call(background.start, "nova-mig", "make-room", "4g.20gb", "--yes", LAB)
        self.until_logged("it has those slices")
        self.control("nova-update")
        self.assertEqual(0, self.lab.call(background.outcome)[1])
        self.pass_by()
        self.assertEqual(("4g.20gb 3g.20gb", False), (self.layout(), self.has_wish()))
        (hold,) = self.nova_mig("hold", "list", "--format=json", LAB).json["holds"]
        self.assertEqual("4g.20gb", hold["profile"])
        self.nova_mig("make-room", "4g.20gb", "--yes", "--hold=0", LAB)
        self.nova_mig("balance", "--yes", "--placement-only", "--floor=1g.5gb:2", LAB)
        self.until(lambda: "1g.5gb:2" in self.layout() and not self.has_wish())
        entries = self.report("history").json["entries"]
        self.assertEqual({""}, {entry["asked_by"] for entry in entries})  # So it was the old one.

    def test_clean_removes_a_dead_hosts_report(self):
        self.start(s.pinned())
        provider = pools.card_provider("dead.test", GPU2, pools.report(pools.at(), pools.at()))
        self.lab.call(clouds.plant_card_providers, [provider])
        (found,) = self.audit()["findings"]
        self.assertEqual("report-left", found["code"])
        self.nova_mig(*found["fix"].split()[2:])
        self.assertEqual({}, self.card_providers())
