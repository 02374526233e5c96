"""Reports as JSON. Scripts depend on these keys, so one may be added but never changed."""

import dataclasses
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import Any

from nova_mig.model.finding import Capacity, Finding
from nova_mig.model.gpu import Slice
from nova_mig.model.host import Unchecked
from nova_mig.model.placement import Provider
from nova_mig.model.step import Step
from nova_mig.output import status as status_page
from nova_mig.rules.host.assessment import Assessment
from nova_mig.rules.host.join import guests
from nova_mig.rules.host.join.cards import Card
from nova_mig.rules.host.join.state import VfState

VERSION = 1
Document = dict[str, Any]


def finding(host: str | None, found: Finding) -> Document:
    return {
        "code": found.code,
        "severity": found.severity.value,
        "host": host,
        "subject": found.subject,
        "message": found.message,
        "fix": found.fix,
        "automatic": found.automatic,
        "vfs": found.vfs,
        "servers": found.servers,
    }


def capacity(entries: Iterable[Capacity]) -> list[Document]:
    return [
        {"class": c.resource_class, "advertised": c.advertised, "real": c.real, "used": c.used}
        for c in entries
    ]


def unchecked(entries: Iterable[Unchecked]) -> list[Document]:
    return [{"subject": entry.subject, "reason": entry.reason} for entry in entries]


def _step(step: Step) -> Document:
    return dataclasses.asdict(step.record)


def audit(result: Assessment) -> Document:
    return {
        "version": VERSION,
        "host": result.host.name,
        "findings": [finding(result.host.name, found) for found in result.findings],
        "capacity": capacity(result.capacity),
        "unchecked": unchecked(result.unchecked),
    }


def plan(result: Assessment, layout_steps: Sequence[Step] = ()) -> Document:
    return {
        **audit(result),
        "steps": list(map(_step, result.steps)),
        "layout_steps": list(map(_step, layout_steps)),
        "held_steps": [{**_step(item.step), "why": item.why} for item in result.plan.held],
    }


def applied(
    before: Assessment,
    after: Assessment,
    taken: Sequence[Step],
    failures: Sequence[tuple[Step, str]],
) -> Document:
    return {
        **audit(after),
        "capacity_before": capacity(before.capacity),
        "steps": list(map(_step, taken)),
        "failed_steps": [{**_step(step), "error": error} for step, error in failures],
        "remaining_steps": list(map(_step, after.steps)),
    }


def _slice(piece: Slice) -> Document:
    return {
        "id": piece.id,
        "uuid": piece.uuid,
        "profile": piece.profile,
        "start": piece.start,
        "size": piece.size,
        "mdev": piece.mdev,
    }


def _provider(provider: Provider) -> Document:
    return {
        "uuid": provider.uuid,
        "name": provider.name,
        "classes": provider.classes,
        "advertised": provider.capacity,
        "used": sum(held.used for held in provider.inventories),
        "fenced": provider.fenced,
    }


def _vf(result: Assessment, vf: VfState) -> Document:
    mismatch = status_page.first_mismatch(result, vf)
    provider = vf.provider or vf.former
    return {
        "address": vf.address,
        "type": vf.type,
        "class": vf.resource_class if vf.is_offered else None,
        "mdevs": [
            {"uuid": m.uuid, "type": m.type, "active": m.active, "defined": m.defined}
            for m in vf.mdevs
            if m.mdev_uuid
        ],
        "vgpu": vf.active.type if vf.active else None,
        "servers": vf.servers,
        "provider": _provider(provider) if provider else None,
        "mismatch": mismatch.code if mismatch else None,
    }


def _card(result: Assessment, card: Card) -> Document:
    hardware, provider = card.hardware, result.view.pci_providers.get(card.address)
    return {
        "address": card.address,
        "state": card.state.value,
        "name": hardware.name if hardware else None,
        "uuid": hardware.uuid if hardware else None,
        "mig": hardware.mig if hardware else None,
        "vfio": not card.has_mdevs,
        "provider": _provider(provider) if provider else None,
        "slices": list(map(_slice, hardware.slices)) if hardware else None,
        "vfs": [_vf(result, vf) for vf in result.view.on(card)],
        "driver": hardware.driver_version if hardware else None,
        "unmet": [each.code for each, _ in card.unmet],
        "guests": [
            {"server": tenant.domain.uuid, "driver": tenant.driver, "licence": tenant.licence}
            for tenant in guests.on(result.view, card)
        ],
    }


def status(result: Assessment) -> Document:
    return {**audit(result), "gpus": [_card(result, card) for card in result.view.cards.values()]}


def time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")
