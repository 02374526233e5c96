"""Findings about what is stored for the next boot."""

from collections.abc import Iterator

from nova_mig.model.finding import Finding, Severity
from nova_mig.model.last_seen import SeenCard
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.plan import last_seen
from nova_mig.rules.slices import notation


def _spell(card: SeenCard | None) -> str:
    if card is None:
        return "nothing"
    return notation.spell(card.slices) if card.mig else "MIG off"


def check(case: PlannedHost) -> Iterator[Finding]:
    host = case.host
    recorded = {card.address: card for card in host.last_seen.cards}
    # Until the first apply there is no record, which matters once servers count on our slices.
    if not (host.intents and (recorded or (host.slicing and case.view.named))):
        return
    for card in last_seen.update(case).cards:
        old = recorded.get(card.address)
        same = old is not None and (old.mig, old.slices) == (card.mig, card.slices)
        if not (same or host.intents.has(card.address)):
            yield Finding(
                "record-stale",
                Severity.WARNING,
                card.address,
                f"{card.address} has {_spell(card)}, but the record for the next boot has "
                f"{_spell(old)}. A boot would bring that back, but for what servers need.",
                "nova-mig apply, or the agent, writes the record. If this stays, make state_dir "
                "writable.",
            )
