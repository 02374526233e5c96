"""A real Keystone, and a second Placement that asks it about each token."""

import shutil
import sys
from pathlib import Path
from typing import Any

from nova_mig.lab import cache, paths, sandbox, services

PASSWORD = "lab-secret-7f3a"
_CONF = Path("/etc/keystone/keystone.conf")
DATA = paths.ROOT / "keystone"
_REGION = "RegionOne"
_MANAGE = (paths.SERVICE_PYTHON, "-c", "from keystone.cmd.manage import main; main()")
_URL = f"{paths.KEYSTONE_URL}/v3"
ADMIN = {
    "auth_url": _URL,
    "username": "admin",
    "password": PASSWORD,
    "project_name": "admin",
    "user_domain_id": "default",
    "project_domain_id": "default",
}


def application() -> Any:
    from keystone.server import wsgi

    del sys.argv[1:]  # Keystone would read gunicorn's flags as its own.
    return wsgi.initialize_public_application()


def session(**changes: str) -> Any:
    """The admin's, or with changes another user's."""
    import keystoneauth1.session
    from keystoneauth1.identity import v3

    paths.require_lab()
    options: dict[str, Any] = {**ADMIN, **changes}
    return keystoneauth1.session.Session(v3.Password(**options))


def lines(values: dict[str, str]) -> str:
    return "".join(f"{key} = {value}\n" for key, value in values.items())


NOVA_CREDENTIALS = lines({"auth_type": "password", **ADMIN, "username": "nova"})


def configure() -> None:
    _CONF.parent.mkdir()
    _CONF.write_text(
        f"[database]\nconnection = sqlite:///{DATA}/keystone.db\n"
        "[identity]\npassword_hash_rounds = 4\n"
        "[cache]\nenabled = true\nbackend = dogpile.cache.memory\n"
        f"[fernet_tokens]\nkey_repository = {DATA}/keys\n"
        f"[fernet_receipts]\nkey_repository = {DATA}/keys\n"
    )


def migrate() -> None:
    DATA.mkdir()
    owner = ("--keystone-user=0", "--keystone-group=0")
    sandbox.call(*_MANAGE, "db_sync")
    sandbox.call(*_MANAGE, "fernet_setup", *owner)
    region = f"--bootstrap-region-id={_REGION}"
    urls = (f"--bootstrap-{kind}-url={_URL}" for kind in ("public", "internal"))
    sandbox.call(*_MANAGE, "bootstrap", f"--bootstrap-password={PASSWORD}", region, *urls)


def recall_or_migrate() -> None:
    def make() -> None:
        migrate()
        shutil.copytree(DATA, kept / DATA.name)

    release = cache.release_of(paths.SERVICE_PYTHON, "keystone")
    kept = cache.place("keystone", release, _CONF.read_text())
    if not cache.fill(kept, make):
        shutil.copytree(kept / DATA.name, DATA)


def _create(who: Any, path: str, kind: str, **fields: object) -> Any:
    return who.post(f"{_URL}/{path}", json={kind: fields}).json()[kind]


def register(kind: str, url: str) -> None:
    admin = session()
    service = _create(admin, "services", "service", type=kind, name=kind)
    where = {"service_id": service["id"], "url": url, "region_id": _REGION}
    _create(admin, "endpoints", "endpoint", interface="public", **where)


def register_limits(limits: dict[str, int]) -> None:
    """Nova's."""
    admin = session()
    (nova,) = admin.get(f"{_URL}/services?type=compute").json()["services"]
    scope = {"service_id": nova["id"], "region_id": _REGION}
    rows = [{**scope, "resource_name": name, "default_limit": n} for name, n in limits.items()]
    admin.post(f"{_URL}/registered_limits", json={"registered_limits": rows})


def start(auth_type: str, *, caches_tokens: bool = False) -> str:
    """Returns the lines of nova.conf's [placement] section."""
    services.KEYSTONE.start()
    services.KEYSTONE.wait()
    register("placement", paths.GUARDED_PLACEMENT_URL)
    register("compute", paths.COMPUTE_URL)
    admin = session()
    user = _create(admin, "users", "user", name="nova", password=PASSWORD, domain_id="default")
    (role,) = admin.get(f"{_URL}/roles?name=service").json()["roles"]
    admin.put(f"{_URL}/projects/{admin.get_project_id()}/users/{user['id']}/roles/{role['id']}")

    section = {"www_authenticate_uri": _URL, "auth_type": "password", **ADMIN}
    if not caches_tokens:
        section["token_cache_time"] = "-1"
    with open("/etc/placement/placement.conf", "a") as stream:
        stream.write(f"[keystone_authtoken]\n{lines(section)}")
    services.PLACEMENT.wait()  # It makes the tables.
    services.GUARDED_PLACEMENT.start()
    services.GUARDED_PLACEMENT.wait()
    if auth_type == "password":
        return NOVA_CREDENTIALS
    path, kind = f"users/{user['id']}/application_credentials", "application_credential"
    made = _create(session(username="nova"), path, kind, name="nova-compute", secret=PASSWORD)
    return lines(
        {
            "auth_type": "v3applicationcredential",
            "auth_url": _URL,
            "application_credential_id": made["id"],
            "application_credential_secret": PASSWORD,
        }
    )
