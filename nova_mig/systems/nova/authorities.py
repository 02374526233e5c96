"""The certificate authorities that nova-compute trusts, as files that we can open."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from nova_mig.systems.nova import nova_compute
from nova_mig.systems.nova.deployments import Deployment

_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # In the order in which requests takes them.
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


def find(option: str | None, cafile: str | None, place: Deployment) -> Authorities:
    """Takes placement_cafile, Nova's own cafile, and the nova-compute that this belongs to."""
    if option:
        return Authorities((option,), "placement_cafile")
    if cafile:
        found = next(filter(os.path.exists, (place.root.path(cafile), cafile)), None)
        # It can be a path inside a container that is stopped, as at boot.
        if found or place.process:
            return Authorities((found or place.root.path(cafile),), "[placement] cafile")
    for name in _VARIABLES:
        if path := place.environment.get(name):
            return Authorities((place.root.path(path),), f"nova-compute's {name}")
    present = filter(os.path.exists, _defaults(place))
    return Authorities(tuple(dict.fromkeys(present)), "the system's and certifi's bundles")


def _defaults(place: Deployment) -> Iterator[str]:
    """requests takes certifi's bundle, which distributions point at the system's."""
    import certifi

    yield from map(place.root.path, _SYSTEM_BUNDLES)
    for script in place.scripts:
        yield from nova_compute.installed(script, place.root, "certifi/cacert.pem")
    yield next(filter(None, map(os.environ.get, _VARIABLES)), certifi.where())
