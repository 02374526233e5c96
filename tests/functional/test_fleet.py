"""The admin's commands against real Placement and Keystone."""

import json
import time
from pathlib import Path

from nova_mig.lab import cloud, keystone, paths
from nova_mig.lab import scenario as scenarios
from nova_mig.model.address import PciAddress
from nova_mig.systems.openstack.provider_names import retired_aggregate, retired_name
from tests.support import faulty_proxy, inside
from tests.support import scenarios as s
from tests.support.lab import LabTest
from tests.support.scenarios import CLASS_1G, VF0

EXAMPLE = Path(__file__).parents[2] / "examples/fleet.yaml"
AUDIT = ("audit", "--fleet", "--os-cloud=lab", "--placement-only")
AGGREGATE = "a0000000-0000-4000-8000-000000000000"
KEYSTONE = f"{paths.KEYSTONE_URL}/v3"


def fill(host):
    """Leaves the host no CPU, RAM or disk, which takes it out of every bulk answer."""
    url = f"/resource_providers/{cloud.provider_uuid(host)}/inventories"
    body = cloud.placement("GET", url)
    for held in body["inventories"].values():
        held["reserved"] = held["total"]
    cloud.placement("PUT", url, body)


def put_in(uuid, aggregate):
    url = f"/resource_providers/{uuid}/aggregates"
    cloud.placement("PUT", url, {**cloud.placement("GET", url), "aggregates": [aggregate]})


def retire(host, vf, age, marked=True, wait=601):
    since = time.time() - age
    name = retired_name(host, PciAddress(vf), since, wait and since + wait)
    made = cloud.placement("POST", "/resource_providers", {"name": name})
    if marked:
        put_in(made["uuid"], retired_aggregate(host))
    return name


def add_node(host, slices):
    vfs = [s.vf(number % 4, f"0000:{0x41 + number // 4:x}:00.0") for number in range(slices)]
    document = {"host": host, "providers": [{"class": CLASS_1G, "vfs": vfs}]}
    cloud.fill_placement(scenarios.from_document(document))


def add_fenced_card(host, total):
    card = {"class": CLASS_1G, "card": s.GPU, "total": total, "reserved": total}
    cloud.fill_placement(scenarios.from_document({"host": host, "providers": [card]}))


def add_project(name):
    body = {"project": {"name": name}}
    return keystone.session().post(f"{KEYSTONE}/projects", json=body).json()["project"]["id"]


def limits():
    session = keystone.session(project_name=None, project_domain_id=None, system_scope="all")
    rows = session.get(f"{KEYSTONE}/limits").json()["limits"]
    return {(row["project_id"], row["resource_name"]): row["resource_limit"] for row in rows}


def allowed(project, most=20):
    """How many slices oslo.limit lets the project have, set up as Nova sets it up."""
    from keystoneauth1 import loading
    from oslo_config import cfg
    from oslo_limit import exception, limit

    cfg.CONF([], default_config_files=[])
    endpoints = keystone.session().get(f"{KEYSTONE}/endpoints").json()["endpoints"]
    (endpoint,) = [found["id"] for found in endpoints if found["url"] == paths.COMPUTE_URL]
    cfg.CONF.register_opts(loading.get_auth_plugin_conf_options("password"), group="oslo_limit")
    settings = {key: value for key, value in keystone.ADMIN.items() if "project" not in key}
    settings.update(auth_type="password", system_scope="all", endpoint_id=endpoint)
    for key, value in settings.items():
        cfg.CONF.set_override(key, value, group="oslo_limit")
    enforcer = limit.Enforcer(lambda project, names: dict.fromkeys(names, 0))
    for number in range(1, most):
        try:
            enforcer.enforce(project, {f"class:{CLASS_1G}": number})
        except exception.ProjectOverLimit:
            return number - 1
    return most


class Audit(LabTest):
    def audit(self, *flags, status=3):
        return self.nova_mig(*AUDIT, "--format=json", *flags, status=status)

    def test_no_full_or_truncated_tree_is_missed_and_no_fault_reads_as_clean(self):
        self.start(EXAMPLE)
        self.lab.call(inside.requests)
        whole = self.audit()
        self.assertEqual(2, len(self.lab.call(inside.requests)))
        self.assertEqual({"capacity-impossible", "provider-unverified"}, whole.codes())
        self.lab.call(fill, "gpu1.example")
        self.lab.call(faulty_proxy.start)
        for rule in (("MEMORY_MB", "&limit=1"), ("candidates", 429, 2), ("/usages", 503, 1)):
            self.lab.call(faulty_proxy.spoil, *rule)
            self.assertEqual(whole.json, self.audit().json, rule)
        for path, status, words in (
            ("/usages", 500, "answers 500"),
            ("providers", 403, "admin role"),
            ("candidates", 406, "microversion"),
            ("candidates", 200, "not what Placement gives"),
        ):
            self.lab.call(faulty_proxy.spoil, path, status)
            result = self.nova_mig(*AUDIT, status=1)
            self.assertIn(words, result.err)
            self.assertEqual((True, False), ("NOT CHECKED" in result.out, "clean" in result.out))
        self.assertIn("nowhere", self.nova_mig(*AUDIT, "--os-cloud=nowhere", status=2).err)

    def test_narrowing_and_a_missing_nova(self):
        self.start(EXAMPLE)
        self.lab.call(put_in, cloud.provider_uuid("gpu3.example"), AGGREGATE)
        report = self.audit("--host=gpu2.example", f"--aggregate={AGGREGATE}", status=0).json
        self.assertEqual(["gpu2.example", "gpu3.example"], [h["host"] for h in report["hosts"]])
        for name in ("gpu9", ""):
            self.nova_mig(*AUDIT, f"--host={name}", status=2)
        self.assertIn(
            "servers", self.nova_mig(*AUDIT[:3], status=1).out.partition("NOT CHECKED")[2]
        )

    def test_snapshots_add_real_capacity_and_a_missing_or_old_one_is_unchecked(self):
        self.start(
            s.broken(
                others=[{"host": "b.test", "providers": [{"class": s.CLASS_7G, "vfs": [VF0]}]}]
            )
        )
        folder = paths.ROOT / "snapshots"
        self.lab.call(folder.mkdir)
        self.lab.call((folder / "a.json").write_text, self.nova_mig("snapshot").out)
        result = self.audit(f"--snapshots={folder}", status=1)
        self.assertEqual(["b.test"], [entry["subject"] for entry in result.json["unchecked"]])
        self.assertEqual(
            {"class": CLASS_1G, "advertised": 3, "real": 2, "used": 1}, result.json["capacity"][0]
        )
        self.assertIn("mdev-stale", result.codes())
        old = self.audit(f"--snapshots={folder}", "--max-age=0", f"--host={s.HOST}", status=1)
        self.assertIn("hours old", old.err)

    def test_clean_takes_only_our_own_that_are_past_their_wait(self):
        self.start(s.pinned())
        due = self.lab.call(retire, s.HOST, s.VF4, 1000)
        self.lab.call(retire, s.HOST, s.VF5, 100)
        self.lab.call(retire, s.HOST, s.ALL[9], 1000, False)
        self.lab.call(retire, s.HOST, s.ALL[10], 1000, True, 7201)
        self.lab.call(retire, s.HOST, s.ALL[11], 10**6, True, None)
        before = set(self.state().providers)
        self.assertIn("retired-left", self.audit(status=0).codes())
        self.assertIn(due, self.nova_mig("clean", "--os-cloud=lab").out)
        fix = self.audit("--refresh=200", status=0).json["findings"][0]["fix"]
        self.assertEqual("Run: nova-mig clean --os-cloud=lab --refresh=200 --yes", fix)
        for longer in ("--refresh=0", "--refresh=3600"):
            self.nova_mig("clean", "--os-cloud=lab", longer, "--yes")
        self.assertEqual(before, set(self.state().providers))
        self.nova_mig("clean", "--os-cloud=lab", "--yes")
        self.assertEqual(before - {due}, set(self.state().providers))
        done = self.lab.run("openstack", "mig", "history", "-f", "json")
        (entry,) = json.loads(done.stdout or "{}").get("entries") or self.fail(done.stderr)
        self.assertEqual((due, "done"), (entry["subject"], entry["result"]))

    def test_as_an_openstack_plugin(self):
        self.start(EXAMPLE)
        done = self.lab.run(
            "openstack", "--os-cloud=lab", "mig", "audit", "--placement-only", "-f", "json"
        )
        self.assertEqual(
            (3, self.audit().json), (done.returncode, json.loads(done.stdout or "0")), done.stderr
        )


class Quota(LabTest):
    def sync(self, text, *flags, status=0):
        path = paths.ROOT / "quota.conf"
        self.lab.call(path.write_text, text)
        return self.nova_mig(
            "quota", "sync", "--os-cloud=lab", f"--shares={path}", *flags, status=status
        )

    def test_limits_follow_a_new_node(self):
        self.start(s.host("", {}, [], keystone="password"))
        big, small, other = (self.lab.call(add_project, name) for name in ("big", "small", "other"))
        text, name = (
            f"[project big]\n{CLASS_1G} = 100%\n[project small]\n{CLASS_1G} = 25%\n",
            f"class:{CLASS_1G}",
        )
        self.lab.call(add_node, "a.test", 8)
        self.assertIn("3 limits would change", self.sync(text, "--dry-run").out)
        self.sync(text + f"[project nobody]\n{CLASS_1G} = 1\n", status=2)
        self.assertEqual({}, self.lab.call(limits))
        self.sync(text + f"[project other]\n{CLASS_1G} = 3\n")
        self.assertEqual([8, 2], [self.lab.call(allowed, project) for project in (big, small)])

        self.lab.call(add_node, "b.test", 8)
        self.sync(text)
        self.assertEqual([16, 4, 3], [self.lab.call(allowed, p) for p in (big, small, other)])
        self.assertIn("0 limits changed", self.sync(text).out)
        nothing = f"[project other]\n{CLASS_1G} = 0\n"
        self.assertIn("takes --shrink", self.sync(nothing).out)
        self.assertEqual(3, self.lab.call(limits)[other, name])
        self.sync(nothing, "--shrink")
        self.assertEqual(
            {(big, name): 16, (small, name): 4, (other, name): 0}, self.lab.call(limits)
        )
        self.lab.call(add_fenced_card, "c.test", 4)
        self.sync(f"[project big]\n{CLASS_1G} = 20\n[project small]\n{CLASS_1G} = 5\n")
        self.assertIn("0 limits changed", self.sync(text, "--shrink").out)
