"""Placement, with nova.conf's own credentials and within a deadline."""

import functools
import os
from pathlib import Path
from typing import IO, Any

from keystoneauth1 import loading

from nova_mig.errors import StalePlan, Unavailable
from nova_mig.systems.linux import deadline
from nova_mig.systems.nova.authorities import Authorities
from nova_mig.systems.nova.nova_conf import ParsedNovaConf
from nova_mig.systems.openstack.http import Advice, Conflict, NotFound, Service, silence

_CHECK = "Check Nova's credentials, in the [placement] section of nova.conf."


class PlacementApi(Service):
    def __init__(self, nova_conf: ParsedNovaConf, authorities: Authorities, seconds: float) -> None:
        advice = Advice(
            credentials=_CHECK,
            role=_CHECK,
            endpoint="Check that it is up, and the [placement] section of nova.conf.",
            tls=f"The CAs came from {authorities.source}. If nova-compute trusts another, name its "
            "certificate with placement_cafile in nova-mig.conf.",
        )
        super().__init__("placement", self._open, advice)
        self._conf, self._authorities, self._seconds = nova_conf, authorities, seconds
        self._bundle: IO[bytes] | None = None

    def close(self) -> None:
        if adapter := self._adapter:
            self._adapter = None
            adapter.session.session.close()

    def _trusted(self) -> str:
        """requests takes one file or folder, so several files are joined in memory."""
        paths, remembered = self._authorities.paths, self._authorities.remembered.encode()
        if len(paths) == 1 and not remembered:
            return paths[0]
        self._bundle = open(os.memfd_create("authorities"), "wb", buffering=0)  # noqa: SIM115
        self._bundle.write(b"\n".join([*(Path(path).read_bytes() for path in paths), remembered]))
        return f"/proc/self/fd/{self._bundle.fileno()}"

    def _open(self) -> Any:
        """Not openstacksdk's proxy, whose version discovery hides why a connection fails."""
        if self._conf.no_credentials:
            raise Unavailable(self._conf.no_credentials)
        silence()
        options, auth = self._conf.options, self._conf.auth
        session = loading.load_session_from_conf_options(
            options, "placement", auth=auth, timeout=self._seconds
        )
        if session.verify:  # Or else nova.conf says insecure.
            session.verify = self._trusted()
        return loading.load_adapter_from_conf_options(options, "placement", session=session)

    def request(self, method: str, path: str, body: object = None) -> bytes:
        """Raises StalePlan if the provider is gone, in use or newer than ours."""
        late = f"Placement gave no answer within {self._seconds:g} s. Check that it is up."
        send = functools.partial(super().request, method, path, body)
        try:
            return deadline.within(self._seconds, send, late)
        except (Conflict, NotFound) as error:
            if not path.startswith("/resource_providers/"):
                raise
            what = "has changed" if isinstance(error, Conflict) else "is gone"
            raise StalePlan(f"the provider {what}") from None
