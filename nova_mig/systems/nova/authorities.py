"""The certificate authorities that nova-compute trusts, as files that we can open."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nova_mig.systems.nova import nova_compute
from nova_mig.systems.nova.deployments import Deployment

_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # In the order in which requests takes them.
_CERTIFICATE = re.compile(
    r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", re.ASCII
)
_LAST = "the system's bundles, and what nova-compute trusted when it last ran"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)


@dataclass(frozen=True)
class Authorities:
    paths: tuple[str, ...]
    source: str
    remembered: str = field(default="", repr=False)  # Further ones, as PEM.

    def certificates(self) -> str:
        """Those in its files. A key beside them is left out."""
        text = "".join(Path(path).read_text("latin-1") for path in self.paths)
        return "".join(f"{found}\n" for found in dict.fromkeys(_CERTIFICATE.findall(text)))


def find(
    option: str | None, cafile: str | None, place: Deployment, remembered: str = ""
) -> Authorities:
    """Takes placement_cafile, Nova's own cafile, its nova-compute, and what that last trusted."""
    if option:
        return Authorities((option,), "placement_cafile")
    if cafile:
        found = next(filter(os.path.exists, (place.root.path(cafile), cafile)), None)
        # It can be a path inside a container that is stopped, as at boot.
        if found or place.process:
            return Authorities((found or place.root.path(cafile),), "[placement] cafile")
    recalls = bool(remembered) and not place.process
    for name in _VARIABLES:
        path = place.environment.get(name)
        if path and (not recalls or os.path.exists(place.root.path(path))):
            return Authorities((place.root.path(path),), f"nova-compute's {name}")
    present = filter(os.path.exists, _defaults(place))
    if recalls:
        return Authorities(tuple(dict.fromkeys(present)), _LAST, remembered)
    return Authorities(tuple(dict.fromkeys(present)), "the system's and certifi's bundles")


def _defaults(place: Deployment) -> Iterator[str]:
    """requests takes certifi's bundle, which distributions point at the system's."""
    import certifi

    yield from map(place.root.path, _SYSTEM_BUNDLES)
    for script in place.scripts:
        yield from nova_compute.installed(script, place.root, "certifi/cacert.pem")
    yield next(filter(None, map(os.environ.get, _VARIABLES)), certifi.where())
