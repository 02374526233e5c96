"""Requests to Placement with nova.conf's own credentials."""

import os
from pathlib import Path
from typing import IO, Any, NoReturn

from keystoneauth1 import exceptions as http
from keystoneauth1 import loading

from nova_mig.errors import Moved, Unavailable
from nova_mig.model.placement import MICROVERSION
from nova_mig.systems.linux import deadline
from nova_mig.systems.nova.authorities import Authorities
from nova_mig.systems.nova.nova_conf import NovaConf
from nova_mig.systems.openstack.http_errors import is_about_tls, short_cause, silence

_CREDENTIALS = "Check the [placement] section of nova.conf."


class _Answer(dict[str, Any]):
    """A JSON object in a reply. That it lacks a field is an outage, wherever that is read."""

    def __missing__(self, key: str) -> NoReturn:
        raise Unavailable(
            "the service at Placement's address gives other answers than Placement does. "
            f"{_CREDENTIALS}"
        )


class PlacementApi:
    def __init__(self, nova_conf: NovaConf, authorities: Authorities, seconds: float) -> None:
        self._conf, self._authorities, self._seconds = nova_conf, authorities, seconds
        self._adapter: Any = None
        self._bundle: IO[bytes] | None = None

    def close(self) -> None:
        if adapter := self._adapter:
            self._adapter = None
            adapter.session.session.close()

    def _trusted(self) -> str:
        """requests takes one file or folder, so several files are joined in memory."""
        paths = self._authorities.paths
        if len(paths) == 1:
            return paths[0]
        self._bundle = open(os.memfd_create("authorities"), "wb", buffering=0)  # noqa: SIM115
        self._bundle.write(b"\n".join(Path(path).read_bytes() for path in paths))
        return f"/proc/self/fd/{self._bundle.fileno()}"

    def _connect(self) -> Any:
        """Not openstacksdk's proxy, whose version discovery hides why a connection fails."""
        silence()
        options, auth = self._conf.options, self._conf.auth
        session = loading.load_session_from_conf_options(
            options, "placement", auth=auth, timeout=self._seconds
        )
        if session.verify:  # Or else nova.conf says insecure.
            session.verify = self._trusted()
        return loading.load_adapter_from_conf_options(options, "placement", session=session)

    def _send(self, method: str, path: str, body: object) -> Any:
        if self._conf.no_credentials:
            raise Unavailable(self._conf.no_credentials)
        try:
            self._adapter = self._adapter or self._connect()
            return self._adapter.request(
                path,
                method,
                json=body,
                headers={"Accept": "application/json"},
                microversion=MICROVERSION,
                raise_exc=False,
                connect_retries=0,
            )
        except http.HttpError as error:  # Placement's own statuses do not raise.
            raise Unavailable(
                f"Keystone answers {error.http_status} to Nova's credentials. {_CREDENTIALS}"
            ) from None
        except (http.ClientException, OSError, ValueError) as error:
            if is_about_tls(error):
                raise Unavailable(
                    f"TLS to Placement or Keystone fails: {short_cause(error)}. The CAs came from "
                    f"{self._authorities.source}. If nova-compute trusts another, name its "
                    "certificate with placement_cafile in nova-mig.conf."
                ) from None
            raise Unavailable(
                f"cannot reach Placement: {short_cause(error)}. Check that it is up, and the "
                "[placement] section of nova.conf."
            ) from None

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The reply's JSON. Raises Moved if the provider is gone, in use or newer than ours."""
        late = f"Placement gave no answer within {self._seconds:g} s. Check that it is up."
        reply = deadline.within(self._seconds, lambda: self._send(method, path, body), late)
        status, what = reply.status_code, f"{method} {path.partition('?')[0]}"
        if status in (401, 403):
            raise Unavailable(f"Placement answers {status} to Nova's credentials. {_CREDENTIALS}")
        if status == 409 or (status == 404 and path.startswith("/resource_providers/")):
            raise Moved(f"Placement answers {status} to {what}")
        if status == 406:
            raise Unavailable(f"Placement lacks microversion {MICROVERSION}. Upgrade it to Xena.")
        if not reply.ok:
            raise Unavailable(f"Placement answers {status} to {what}. See its log.")
        try:
            # Only a new trait and a deletion have no body.
            answer = reply.json(object_hook=_Answer) if status == 200 else _Answer()
        except ValueError:
            raise Unavailable(f"the answer to {what} is not JSON. {_CREDENTIALS}") from None
        return answer if isinstance(answer, _Answer) else _Answer()
