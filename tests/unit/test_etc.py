"""The units, the alert rules and the dashboard."""

import json
import re
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools
import yaml

from nova_mig.agent.metrics import Metrics
from nova_mig.output import availability, fleet_metrics
from nova_mig.rules.fleet.audit import survey
from tests.support import clouds
from tests.support import scenarios as s
from tests.support.world import World

ROOT = Path(__file__).parents[2]
RULES = ROOT / "etc/prometheus/nova-mig.rules.yml"
DASHBOARD = ROOT / "etc/grafana/nova-mig.json"


def metric_names(text):
    return set(re.findall(r"nova_mig_\w+", text))


class Shipped(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def call(self, *command):
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertEqual(0, done.returncode, done.stdout + done.stderr)
        return done.stderr

    def test_systemd_accepts_the_units(self):
        for unit in ROOT.glob("etc/systemd/*"):
            text = unit.read_text().replace("/opt/nova-mig", sys.prefix)
            (self.folder / unit.name).write_text(text)
            self.assertNotRegex(text, "(?m)^(Requires|RequiredBy|BindsTo)=")
        units = sorted(self.folder.iterdir())
        self.assertEqual(8, len(units))
        self.assertNotIn("nova-mig-", self.call("systemd-analyze", "verify", *units))

    def test_and_those_for_the_container(self):
        for unit in ROOT.glob("etc/container/*.service"):
            text = unit.read_text().replace("/usr/local/sbin", f"{sys.prefix}/bin")
            (self.folder / unit.name).write_text(text)
        units = sorted(self.folder.iterdir())
        self.assertEqual(2, len(units))
        self.assertNotIn("nova-mig-", self.call("systemd-analyze", "verify", *units))

    def test_the_containers_units_have_the_order_of_the_others(self):
        def order(path):
            lines = re.findall(r"(?m)^(After|Before|Wants)=(.*)", path.read_text())
            return {(key, unit) for key, units in lines for unit in units.split()}

        for unit in ROOT.glob("etc/container/*.service"):
            plain = order(ROOT / "etc/systemd" / unit.name)
            self.assertEqual({*plain, ("After", "docker.service")}, order(unit))

    def test_each_alert_fires_and_none_on_a_healthy_host(self):
        self.call("promtool", "check", "rules", RULES)
        self.call("promtool", "test", "rules", ROOT / "tests/data/alerts.test.yml")

    def test_the_dashboards_queries_parse(self):
        text = DASHBOARD.read_text().replace("$__rate_interval", "5m")
        queries = [t["expr"] for panel in json.loads(text)["panels"] for t in panel["targets"]]
        rules = [{"record": f"q{number}", "expr": query} for number, query in enumerate(queries)]
        path = self.folder / "queries.yml"
        path.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
        self.call("promtool", "check", "rules", path)

    def test_the_dashboard_shows_no_figure_for_a_host_that_was_never_seen(self):
        panels = {panel["title"]: panel for panel in json.loads(DASHBOARD.read_text())["panels"]}
        metrics, tests = Metrics(), []
        for errors, age in (([], []), ([0], [60])):
            figures = {m.name: m.samples[0].value for m in metrics.collect() if m.samples}
            figures["nova_mig_last_good_pass_timestamp_seconds"] = 60 * len(age)
            series = [
                {"series": n + '{instance="a"}', "values": f"{v}x3"} for n, v in figures.items()
            ]
            asked = [
                {
                    "expr": panels[title]["targets"][0]["expr"].replace("$instance", "a"),
                    "eval_time": "2m",
                    "exp_samples": [{"labels": "{}", "value": value} for value in values],
                }
                for title, values in (("Errors", errors), ("Oldest good pass", age))
            ]
            tests.append({"input_series": series, "promql_expr_test": asked})
            metrics.observed(World(s.pinned()).assess())
        (self.folder / "panels.yml").write_text(yaml.safe_dump({"tests": tests}))
        self.call("promtool", "test", "rules", self.folder / "panels.yml")
        self.assertEqual("never", panels["Oldest good pass"]["fieldConfig"]["defaults"]["noValue"])

    def test_all_name_real_metrics_and_the_manual_names_each(self):
        metrics = Metrics()
        metrics.observed(World(s.broken()).assess())
        real = {m.name + "_total" * (m.type == "counter") for m in metrics.collect()}
        real |= metric_names(fleet_metrics.render(survey.survey(clouds.cloud_of(), {}, [], 0), []))
        real |= metric_names(availability.as_metrics([], 0, is_whole=True))
        self.assertEqual(set(), metric_names(RULES.read_text() + DASHBOARD.read_text()) - real)
        self.assertEqual(
            real, metric_names((ROOT / "doc/source/reference/metrics.rst").read_text())
        )
