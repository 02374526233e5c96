"""The admin's commands against Nova's own API, behind the lab's Keystone."""

import re

from tests.nova.live.harness import OTHER
from tests.nova.live.served import ADMIN, CLOUDS, Served

# isort: split
import json
import os
import subprocess
import threading
from pathlib import Path

import fixtures
from keystoneauth1 import identity, session

from tests.support import scenarios as s
from tests.support.scenarios import CLASS_1G, CLASS_2G, CLASS_3G


class Fleet(Served):
    def add_member(self):
        admin, url = session.Session(identity.Password(**ADMIN)), ADMIN["auth_url"]
        body = {"user": {"name": "member", "password": ADMIN["password"]}}
        user = admin.post(f"{url}/users", json=body).json()["user"]["id"]
        role = admin.get(f"{url}/roles?name=member").json()["roles"][0]["id"]
        admin.put(f"{url}/projects/{admin.get_project_id()}/users/{user}/roles/{role}")
        clouds = {"lab": {"auth": ADMIN}, "member": {"auth": {**ADMIN, "username": "member"}}}
        CLOUDS.write_text(json.dumps({"clouds": clouds}))

    def admin(self, *arguments, status=0):
        return self.nova_mig(*arguments, "--os-cloud=lab", status=status)

    def found(self, *flags, status):
        report = self.admin("audit", "--fleet", *flags, status=status)
        return {finding["code"]: finding for finding in report["findings"]}

    def allocate(self, consumer, change):
        """Rewrites its allocations behind Nova's back."""
        body = self.placement.get(f"/allocations/{consumer}", version="1.12").body
        held = {
            key: {"resources": value["resources"]} for key, value in body["allocations"].items()
        }
        change(held)
        owner = {key: body.get(key, "p") for key in ("project_id", "user_id")}
        reply = self.placement.put(
            f"/allocations/{consumer}", {"allocations": held, **owner}, version="1.12"
        )
        self.assertEqual(204, reply.status, reply.body)

    def test_a_cloud(self):
        self.flags(max_limit=2, group="api")  # So that every list has several pages.
        self.start_other_host()
        self.start_nova(s.USUAL)
        self.serve_the_api()
        self.add_member()
        first, moved, plain = self.boot(CLASS_2G), self.boot(CLASS_1G), self.boot(host=OTHER)
        self.check_a_busy_cloud_is_healthy(moved)
        self.check_explain_and_quota(first)
        self.check_planted_faults(first, plain)

    def check_a_busy_cloud_is_healthy(self, moved):
        self.found(status=0)
        lists = ("/detail", "/os-services")
        self.assertEqual([], [path for path in self.asked if not path.endswith(lists)])
        driver, go_on = self.manager.driver, threading.Event()
        spawn = driver.spawn
        slow = lambda *args, **kwargs: go_on.wait() and spawn(*args, **kwargs)  # noqa: E731
        self.useFixture(fixtures.MockPatchObject(driver, "spawn", slow))
        self.act(moved, "VERIFY_RESIZE", migrate={"host": OTHER})
        building = self.launch(CLASS_3G)
        self.until(lambda: self.show(building)["OS-EXT-STS:task_state"] == "spawning")
        self.assertEqual({}, self.found(status=0))
        self.assertIn("/v2.1/os-migrations", self.asked)
        go_on.set()
        self.assertEqual("ACTIVE", self.outcome(building))
        self.confirm(moved, s.HOST)
        self.delete(building)
        report = self.nova_mig("audit", "--fleet", "--os-cloud=member", status=1)
        self.assertIn("admin role", report["unchecked"][0]["reason"])

    def check_explain_and_quota(self, first):
        used, free = (str(self.flavor(name)) for name in (CLASS_2G, CLASS_3G))
        self.assertEqual(
            "free slices", self.admin("explain", used, status=3)["checks"][-1]["check"]
        )
        self.assertEqual(1, self.admin("explain", free)["fits"])
        path = f"/resource_providers/{self.compute_rp_uuids[s.HOST]}/inventories/MEMORY_MB"
        held = self.placement.get(path).body
        smaller = self.placement.put(path, {**held, "max_unit": 1}).body
        self.assertEqual("size", self.admin("explain", free, status=3)["checks"][-1]["check"])
        self.placement.put(path, {**smaller, "max_unit": held["max_unit"]})
        shares = Path("/run/quota.conf")
        shares.write_text(f"[registered]\n{CLASS_3G} = 0\n")
        self.admin("quota", "sync", f"--shares={shares}")
        last = self.admin("explain", free, status=3)["checks"][-1]
        self.assertEqual(f"quota of {CLASS_3G}", last["check"])
        classes = {entry["class"]: entry for entry in self.admin("quota", "show")["classes"]}
        self.assertEqual(
            (0, None), (classes[CLASS_3G]["registered"], classes[CLASS_2G]["registered"])
        )
        (owner,) = classes[CLASS_2G]["projects"]
        self.assertEqual((self.show(first)["tenant_id"], 1), (owner["id"], owner["used"]))

    def add_a_card_without_mdevs(self, root):
        """With a flavor that asks for its class directly."""
        name, child = "CUSTOM_PCI_MIG_1G_5GB", {"name": "gone_0000:81:00.0"}
        self.placement.put(f"/resource_classes/{name}", None, version="1.7")
        body = {**child, "parent_provider_uuid": root}
        uuid = self.placement.post("/resource_providers", body, version="1.20").body["uuid"]
        parts = {"inventories": {name: {"total": 2}}, "traits": ["COMPUTE_MANAGED_PCI_DEVICE"]}
        for generation, (part, value) in enumerate(parts.items()):
            body = {"resource_provider_generation": generation, part: value}
            self.placement.put(f"/resource_providers/{uuid}/{part}", body, version="1.26")
        self._create_flavor(extra_spec={f"resources:{name}": "1"})

    def check_planted_faults(self, first, plain):
        vfs, taken = self.providers(), self.vf_of(first)
        self.allocate(first, lambda held: held.pop(vfs[taken]))
        # On the same VF, so that the sum of its class is right again.
        leak = {
            vfs[taken]: {"resources": {CLASS_2G: 1}},
            self.compute_rp_uuids[s.HOST]: {"resources": {"MEMORY_MB": 256}},
        }
        self.allocate(s.server_id(1), lambda held: held.update(leak))
        found = self.found(f"--host={s.HOST}", status=3)
        self.assertEqual([s.server_id(1)], found["allocation-orphan"]["servers"])
        self.assertEqual([first], found["allocation-missing"]["servers"])

        self.allocate(plain, lambda held: held.update({vfs[s.VF3]: {"resources": {CLASS_3G: 1}}}))
        url = f"/resource_providers/{vfs[s.VF3]}/inventories"
        body = self.placement.get(url).body
        body["inventories"][CLASS_3G]["reserved"] = 1
        self.placement.put(url, body, version="1.26")
        for specs in (
            {f"resources:{CLASS_2G}": "2"},
            {"resources:CUSTOM_MIG_9G_9GB": "1"},
            {f"resources1:{CLASS_2G}": "1", f"resources2:{CLASS_3G}": "1", "group_policy": "none"},
        ):
            self._create_flavor(extra_spec=specs)
        for path in ("/resource_classes/CUSTOM_MIG_OLD", "/traits/CUSTOM_MIG_OLD"):
            self.placement.put(path, None, version="1.7")
        root = self.placement.post("/resource_providers", {"name": "gone"}, version="1.20").body
        child = {"name": "gone_pci_0000_42_00_4", "parent_provider_uuid": root["uuid"]}
        self.placement.post("/resource_providers", child, version="1.20")
        self.add_a_card_without_mdevs(root["uuid"])
        (service,) = self.api.get_services(host=OTHER, binary="nova-compute")
        self.api.put_service_force_down(service["id"], True)
        found = self.found(status=3)
        expected = {"allocation-misplaced", "capacity-exceeded", "node-gone", "node-down"}
        expected |= {"flavor-unsatisfiable", "flavor-unoffered", "flavor-several-slices"}
        self.assertLessEqual(expected | {"class-unused", "trait-unused"}, set(found))

        # The commands that it prints do what they say.
        environment = {**os.environ, "OS_CLOUD": "lab"}
        mended = ("allocation-misplaced", "allocation-orphan", "class-unused", "trait-unused")
        mended += ("flavor-unsatisfiable", "flavor-unoffered", "flavor-no-device", "node-gone")
        for code in mended:
            command = re.search("(?i)run: (.*?)(, and set.*)?$", found[code]["fix"])[1]
            subprocess.run(["sh", "-ec", command], env=environment, check=True)
        self.assertEqual(set(), set(mended) & set(self.found(status=3)))
        refused = subprocess.run(
            ["nova-mig", "clean", f"--class={CLASS_2G}", "--yes"], env=environment
        )
        self.assertEqual(3, refused.returncode)
