"""What Nova calls its providers, and what we call our own and those that we retire."""

import calendar
import functools
import math
import re
import time
import uuid

from nova_mig.model.address import PciAddress

_RETIRED = re.compile(
    r"nova-mig-retired:(\d{8}T\d{6}Z):(?:until-(\d{8}T\d{6}Z):)?.*_(pci_[0-9a-f_]+)"
)
_TIME = "%Y%m%dT%H%M%SZ"
_MAX_NAME = 200
_POST, _LONGEST_HOST = "nova-mig-card:", 170


@functools.lru_cache(4096)
def _vf(suffix: str) -> PciAddress | None:
    vf = PciAddress.from_libvirt(suffix)
    return vf if vf and vf.libvirt_name == suffix else None


def vf_in(host: str, name: str) -> PciAddress | None:
    """If this is what Nova calls the provider of an mdev parent."""
    return _vf(name[len(host) + 1 :]) if name.startswith(f"{host}_") else None


def vf_of_any_host(name: str) -> PciAddress | None:
    """If Nova would call a provider so on a host of whatever name."""
    host, found, address = name.rpartition("_pci_")
    return _vf(f"pci_{address}") if host and found else None


def card_in(host: str, name: str) -> PciAddress | None:
    """If this is what Nova's PCI tracker calls the provider of a card."""
    card = PciAddress.parse(name[len(host) + 1 :])
    return card if card and name == f"{host}_{card.upper()}" else None


def _written(seconds: float) -> str:
    return time.strftime(_TIME, time.gmtime(seconds))


def _read(text: str) -> int:
    return calendar.timegm(time.strptime(text, _TIME))


def retired_name(host: str, vf: PciAddress, now: float, until: float | None = None) -> str:
    """until is the earliest time at which its host would delete it."""
    head, tail = f"nova-mig-retired:{_written(now)}:", vf.libvirt_name
    head += f"until-{_written(math.ceil(until))}:" if until else ""
    return f"{head}{host[: _MAX_NAME - len(head) - len(tail) - 1]}_{tail}"


def parse_retired_name(name: str) -> tuple[PciAddress, float, float | None] | None:
    """Its VF, and the two times."""
    match = _RETIRED.fullmatch(name)
    if not match or not (vf := PciAddress.from_libvirt(match[3])):
        return None
    try:
        return vf, _read(match[1]), _read(match[2]) if match[2] else None
    except ValueError:
        return None


def retired_aggregate(host: str) -> str:
    """Placement cannot search names, so a host finds its detached providers by an aggregate."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"nova-mig:retired:{host}"))


def card_provider_name(host: str, card: PciAddress) -> str:
    return f"{_POST}{host[:_LONGEST_HOST]}_{card}"


def parse_card_provider_name(name: str) -> tuple[str, PciAddress] | None:
    if not name.startswith(_POST):
        return None
    host, _, text = name.removeprefix(_POST).rpartition("_")
    return (host, card) if (card := PciAddress.parse(text)) else None
