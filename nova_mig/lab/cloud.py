"""What Nova and an operator would have put into the lab's Placement, mdevctl and libvirt."""

import contextlib
import itertools
import json
import re
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import libvirt
import tenacity

from nova_mig.errors import BadInput
from nova_mig.lab import libvirtd, paths
from nova_mig.lab.scenario import PROJECT, OtherHost, ProviderSpec, Scenario, ServerSpec

_ROOT_INVENTORY = {"VCPU": 1024, "MEMORY_MB": 1 << 20, "DISK_GB": 4096}
_PROJECT = str(PROJECT)


def placement(method: str, path: str, body: object = None) -> Any:
    """One request as the admin. Returns the JSON of the reply, if it has any."""
    paths.require_lab()
    headers = {
        "Accept": "application/json",
        "Content-Type": "application/json",
        "OpenStack-API-Version": "placement 1.39",
        "X-Auth-Token": "admin",
    }
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(paths.PLACEMENT_URL + path, data, headers, method=method)
    try:
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.loads(reply.read() or "null")
    except urllib.error.HTTPError as refusal:
        words = " ".join(refusal.read().decode().split())
        raise BadInput(f"Placement refuses {method} {path}: {words}") from None


def provider_uuid(name: str) -> str:
    """The UUID of a provider that the scenario lists."""
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def _put(provider: str, part: str, value: object) -> None:
    url = f"/resource_providers/{provider}"
    generation = placement("GET", url)["generation"]
    placement("PUT", f"{url}/{part}", {"resource_provider_generation": generation, part: value})


def _add_provider(name: str, parent: str | None, totals: dict[str, int]) -> str:
    provider = provider_uuid(name)
    body = {"name": name, "uuid": provider, "parent_provider_uuid": parent}
    placement("POST", "/resource_providers", body)
    inventories = {key: {"total": total, "max_unit": total} for key, total in totals.items()}
    body_with_generation = {"resource_provider_generation": 0, "inventories": inventories}
    placement("PUT", f"/resource_providers/{provider}/inventories", body_with_generation)
    return provider


def _names(host: str, spec: ProviderSpec) -> list[str]:
    return [*spec.names(host).values(), *filter(None, [spec.name])]


def fill_placement(scenario: Scenario | OtherHost) -> None:
    root = _add_provider(scenario.host, None, _ROOT_INVENTORY)
    for spec in scenario.providers:
        if spec.resource_class.startswith("CUSTOM_"):
            placement("PUT", f"/resource_classes/{spec.resource_class}")
        for trait in spec.traits:
            placement("PUT", f"/traits/{trait}")
        for name in _names(scenario.host, spec):
            provider = _add_provider(name, root, {spec.resource_class: spec.total})
            if traits := (*spec.traits, *(["COMPUTE_MANAGED_PCI_DEVICE"] if spec.card else [])):
                _put(provider, "traits", traits)
            if spec.aggregates:
                _put(provider, "aggregates", [str(aggregate) for aggregate in spec.aggregates])
    units = {
        address: (provider_uuid(name), spec.resource_class)
        for spec in scenario.providers
        for address, name in spec.names(scenario.host).items()
    }
    for server in scenario.servers:
        held = dict(map(units.__getitem__, server.holds))
        claim(str(server.uuid), root, held, str(server.project))
    for spec in scenario.providers:  # Last, since Placement refuses a claim on a fenced provider.
        for name in _names(scenario.host, spec) if spec.reserved else ():
            fields = {"total": spec.total, "max_unit": spec.total, "reserved": spec.reserved}
            _put(provider_uuid(name), "inventories", {spec.resource_class: fields})


def claim(server: str, root: str, classes: dict[str, str], project: str = _PROJECT) -> None:
    """Allocates one unit of a class on each provider, as the scheduler does."""
    allocations = {provider: {"resources": {name: 1}} for provider, name in classes.items()}
    allocations[root] = {"resources": {"VCPU": 1, "MEMORY_MB": 64}}
    owner = {"project_id": project, "user_id": _PROJECT, "consumer_type": "INSTANCE"}
    body = {"allocations": allocations, "consumer_generation": None, **owner}
    placement("PUT", f"/allocations/{server}", body)


def write_definitions(scenario: Scenario) -> None:
    """As files, because mdevctl refuses to define what an operator can be left with."""
    for mdev in scenario.mdevs:
        if mdev.defined:
            path = Path("/etc/mdevctl.d", mdev.vf, str(mdev.uuid))
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps({"mdev_type": mdev.type, "start": "auto", "attrs": []}))


def add_domains(servers: Iterable[ServerSpec]) -> None:
    paths.require_lab()
    with contextlib.closing(libvirt.open("qemu:///system")) as connection:
        for server in (server for server in servers if server.state != "building"):
            taken = {domain.name() for domain in connection.listAllDomains()}
            free = (n for n in itertools.count(len(taken) + 1) if _name(n) not in taken)
            xml = _domain_xml(server, next(free))
            try:
                _add_domain(connection, xml, server.state == "running")
            except libvirt.libvirtError as error:
                log = libvirtd.LIBVIRT.last_words()
                raise BadInput(f"libvirt refuses server {server.uuid}: {error} ({log})") from None


# Rarely, libvirtd 9.0 fails a domain's definition or start, and says itself that it has no cause.
@tenacity.retry(
    retry=tenacity.retry_if_exception_message(match=".*the cause is unknown"),
    stop=tenacity.stop_after_attempt(3),
    wait=tenacity.wait_fixed(0.5),
    reraise=True,
)
def _add_domain(connection: Any, xml: str, running: bool) -> None:
    domain = connection.defineXML(xml)
    if running and not domain.isActive():
        domain.create()


def power_off() -> None:
    paths.require_lab()
    with contextlib.closing(libvirt.open("qemu:///system")) as connection:
        for domain in connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
            domain.destroy()


def _name(number: int) -> str:
    return f"instance-{number:08x}"


def _domain_xml(server: ServerSpec, number: int) -> str:
    devices = "".join(
        "<hostdev mode='subsystem' type='mdev' model='vfio-pci' managed='no'>"
        f"<source><address uuid='{mdev}'/></source></hostdev>"
        for mdev in server.mdevs
    )
    for address in server.devices:
        parts = zip(("domain", "bus", "slot", "function"), re.split("[:.]", address), strict=True)
        place = " ".join(f"{name}='0x{value}'" for name, value in parts)
        devices += (
            "<hostdev mode='subsystem' type='pci' managed='no'><driver name='vfio'/>"
            f"<source><address {place}/></source></hostdev>"
        )
    return (
        f"<domain type='qemu'><name>{_name(number)}</name><uuid>{server.uuid}</uuid>"
        "<metadata><n:instance xmlns:n='http://openstack.org/xmlns/libvirt/nova/1.1'>"
        f"<n:flavor name={quoteattr(server.flavor)}/>"
        f"<n:owner><n:project uuid='{server.project}'>lab</n:project></n:owner>"
        "</n:instance></metadata>"
        "<memory unit='MiB'>16</memory><os><type arch='x86_64' machine='pc'>hvm</type></os>"
        f"<devices><emulator>{paths.EMULATOR}</emulator>{devices}"
        "<controller type='usb' model='none'/><memballoon model='none'/></devices></domain>"
    )
