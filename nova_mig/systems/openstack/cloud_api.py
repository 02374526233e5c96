"""The services of a cloud, with the admin's own credentials."""

import functools
from dataclasses import replace
from typing import Any

from nova_mig.errors import BadInput, Unavailable
from nova_mig.systems.openstack.http import Advice, Service, short_cause, silence

_ATTEMPTS = 3
_ADVICE = Advice(
    credentials="Check the credentials.",
    role="Use credentials with the admin role.",
    endpoint="Check its endpoint.",
    tls="For a private CA, set cacert in clouds.yaml, or OS_CACERT.",
)
# Placement and Nova refuse a token with system scope.
_SCOPED = replace(_ADVICE, role="Use credentials with the admin role, scoped to a project.")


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
        self.placement, self.compute, self.identity = (
            Service(kind, functools.partial(self._adapter, kind), advice, _ATTEMPTS)
            for kind, advice in (
                ("placement", _SCOPED),
                ("compute", _SCOPED),
                ("identity", _ADVICE),
            )
        )

    def _adapter(self, service: str) -> Any:
        """The SDK's proxies would each ask for versions first, and import all their resources."""
        from keystoneauth1.adapter import Adapter

        config = self.connection.config
        return Adapter(
            self._session,
            service_type=service,
            interface=config.get_interface(service),
            region_name=config.get_region_name(service),
            endpoint_override=config.get_endpoint(service),
            version="3" if service == "identity" else None,
        )

    def access(self) -> Any:
        """What the token says of itself. None without Keystone."""
        from keystoneauth1 import exceptions as http

        get = getattr(self._session.auth, "get_access", None)
        try:
            return get(self._session) if get else None
        except http.ClientException as error:
            raise Unavailable(_ADVICE.on("Keystone gives no token", error)) from None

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
