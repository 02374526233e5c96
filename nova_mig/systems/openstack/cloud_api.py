"""Requests to any service of a cloud, with the admin's own credentials."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from nova_mig.errors import BadInput, Unavailable
from nova_mig.model.placement import MICROVERSION
from nova_mig.systems.openstack.http_errors import is_about_tls, short_cause, silence

T = TypeVar("T")
_NAMES = {"placement": "Placement", "compute": "Nova", "identity": "Keystone"}
# 2.69 is the first at which Nova says that a cell is down, and does not just leave it out.
_VERSIONS = {"placement": MICROVERSION, "compute": "2.69"}
_ATTEMPTS, _LONGEST_PAUSE = 3, 10


class Missing(Unavailable):
    """The service answers 404."""


def connect(cloud: str | None, seconds: float) -> Any:
    """From clouds.yaml, or else from the OS_* variables."""
    import openstack
    import yaml
    from keystoneauth1 import exceptions as http

    silence()
    try:
        return openstack.connect(cloud=cloud, api_timeout=seconds)
    except yaml.YAMLError as error:  # Its text would quote a line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        where = f"{mark.name}:{mark.line + 1}" if mark else "clouds.yaml"
        raise BadInput(f"{where}: not valid YAML. Correct that line.") from None
    except (openstack.exceptions.SDKException, http.ClientException) as error:
        raise BadInput(
            f"{short_cause(error)}. Name a cloud of clouds.yaml with --os-cloud, or set the "
            "OS_* variables."
        ) from None
    except (AttributeError, TypeError, ValueError):
        raise BadInput("clouds.yaml does not have the usual form. Correct it.") from None


class CloudApi:
    def __init__(self, connection: Any, session: Any = None) -> None:
        self.connection = connection
        self._session = session or connection.session
        self._adapters: dict[str, Any] = {}

    def _adapter(self, service: str) -> Any:
        """The SDK's proxies would each ask for versions first, and import all their resources."""
        from keystoneauth1.adapter import Adapter

        if service not in self._adapters:
            config = self.connection.config
            self._adapters[service] = Adapter(
                self._session,
                service_type=service,
                interface=config.get_interface(service),
                region_name=config.get_region_name(service),
                endpoint_override=config.get_endpoint(service),
                version="3" if service == "identity" else None,
                raise_exc=False,
            )
        return self._adapters[service]

    def _send(self, service: str, method: str, path: str, body: object) -> Any:
        from keystoneauth1 import exceptions as http

        name, version = _NAMES[service], _VERSIONS.get(service)
        headers = {"Accept": "application/json"}
        headers.update({"OpenStack-API-Version": f"{service} {version}"} if version else {})
        try:
            return self._adapter(service).request(path, method, json=body, headers=headers)
        except http.CatalogException:
            raise Unavailable(f"the catalog has no {service} service in this region.") from None
        except http.HttpError as error:
            raise Unavailable(
                f"Keystone answers {error.http_status}. Check the credentials."
            ) from None
        except (http.ClientException, OSError, ValueError) as error:
            raise Unavailable(_failure(f"cannot reach {name}", error)) from None

    def request(self, service: str, method: str, path: str, body: object = None) -> bytes:
        for attempt in itertools.count(1):
            reply = self._send(service, method, path, body)
            passing = reply.status_code == 429 or (reply.status_code >= 500 and method == "GET")
            if not passing or attempt == _ATTEMPTS:
                break
            asked = reply.headers.get("Retry-After", "")
            time.sleep(min(_LONGEST_PAUSE, int(asked) if asked.isdecimal() else attempt / 2))
        status, name = reply.status_code, _NAMES[service]
        said = f"{name} answers {status} to {method} {path.partition('?')[0]}."
        if status in (401, 403):
            # Placement and Nova refuse a token with system scope.
            scope = "" if service == "identity" else ", scoped to a project"
            raise Unavailable(f"{said} Use credentials with the admin role{scope}.")
        if status == 406:
            raise Unavailable(f"{name} lacks microversion {_VERSIONS[service]}. Upgrade it.")
        if not reply.ok:
            raise (Missing if status == 404 else Unavailable)(said)
        return bytes(reply.content)

    def get(self, service: str, path: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.request(service, "GET", path), type=kind)
        except msgspec.DecodeError:
            raise Unavailable(
                f"the answer to GET {path.partition('?')[0]} is not what {_NAMES[service]} gives. "
                "Check its endpoint."
            ) from None

    def part(self, service: str, path: str, key: str, kind: type[T]) -> T:
        body = self.get(service, path, dict[str, Any])
        if body.get("truncated"):
            raise Unavailable(f"Keystone cuts the list of {key} short. Raise its list_limit.")
        return _convert(service, body.get(key), kind)

    def pages(
        self, path: str, key: str, kind: type[T], marker: str = "id", *, linked: bool = True
    ) -> Iterator[list[T]]:
        """Of Nova. Its links are not followed: behind a proxy they can name another host.

        No limit is sent, since Nova would then leave out a cell that is down without a word.
        """
        after, seen = "", {""}
        while True:
            body = self.get("compute", path + after, dict[str, Any])
            items: Any = _convert("compute", body.get(key), list[dict[str, Any]])
            yield [_convert("compute", item, kind) for item in items]
            if not items or (linked and not body.get(f"{key}_links")):
                return
            last = quote(str(items[-1].get(marker)), safe="")
            if (after := f"{'&' if '?' in path else '?'}marker={last}") in seen:
                raise Unavailable(f"Nova's list of {key} goes round in a circle.")
            seen.add(after)

    def access(self) -> Any:
        """What the token says of itself. None without Keystone."""
        from keystoneauth1 import exceptions as http

        get = getattr(self._session.auth, "get_access", None)
        try:
            return get(self._session) if get else None
        except http.ClientException as error:
            raise Unavailable(_failure("Keystone gives no token", error)) from None

    def is_admin(self) -> bool:
        access = self.access()
        return access is None or "admin" in access.role_names

    def system_scoped(self) -> "CloudApi | None":
        """The same user with system scope, if Keystone grants that."""
        from keystoneauth1 import exceptions as http
        from keystoneauth1.identity import v3
        from keystoneauth1.session import Session

        access, own = self.access(), self._session
        if access is None or access.system_scoped:
            return self
        try:
            auth = v3.Token(
                self._adapter("identity").get_endpoint(), access.auth_token, system_scope="all"
            )
            session = Session(auth, verify=own.verify, cert=own.cert, timeout=own.timeout)
            session.get_token()
        except http.ClientException:
            return None
        return CloudApi(self.connection, session)


def _failure(what: str, error: Exception) -> str:
    if is_about_tls(error):
        fix = "For a private CA, set cacert in clouds.yaml, or OS_CACERT."
        return f"{what}, since TLS fails: {short_cause(error)}. {fix}"
    return f"{what}: {short_cause(error)}."


def _convert(service: str, value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Unavailable(
            f"{_NAMES[service]} leaves out fields ({error}). Use credentials with the admin role."
        ) from None
