"""The manual's policy for an auditor, on a real Placement behind Keystone."""

import re
import textwrap
from pathlib import Path

from nova_mig.lab import install, keystone, paths, services
from tests.support import cli, manual
from tests.support import scenarios as s
from tests.support.lab import LabTest


def become_an_auditor():
    admin, url = keystone.session(), f"{paths.KEYSTONE_URL}/v3"
    role = admin.post(f"{url}/roles", json={"role": {"name": "auditor"}}).json()["role"]
    fields = {"name": "watcher", "password": keystone.PASSWORD}
    user = admin.post(f"{url}/users", json={"user": fields}).json()["user"]
    admin.put(f"{url}/projects/{admin.get_project_id()}/users/{user['id']}/roles/{role['id']}")
    install.clouds({"auth": {**keystone.ADMIN, "username": "watcher"}})


def take_the_manuals_policy():
    page = (manual.SOURCE / "install/security.rst").read_text()
    rules = re.search(r"(?s)policy.yaml\n\n(.*)", page)[1]
    Path("/etc/placement/policy.yaml").write_text(textwrap.dedent(rules))
    services.GUARDED_PLACEMENT.stop()
    services.GUARDED_PLACEMENT.start()
    services.GUARDED_PLACEMENT.wait()


def try_to_write():
    url, headers = paths.GUARDED_PLACEMENT_URL, {"OpenStack-API-Version": "placement 1.39"}
    session = keystone.session(username="watcher")
    return session.put(f"{url}/traits/CUSTOM_X", headers=headers, raise_exc=False).status_code


class Auditor(LabTest):
    def test_the_role_audits_and_cannot_write(self):
        self.start(s.broken(keystone="password"))
        audit = ("audit", "--fleet", "--placement-only", "--os-cloud=lab", "--format=json")
        admins = self.lab.call(cli.nova_mig, *audit)
        self.lab.call(become_an_auditor)
        self.nova_mig(*audit, status=1)
        self.lab.call(take_the_manuals_policy)
        self.assertEqual(
            admins.json["findings"], self.nova_mig(*audit, status=admins.status).json["findings"]
        )
        self.assertEqual(403, self.lab.call(try_to_write))
