"""Findings about drains, declared layouts and unfinished re-slices."""

from collections.abc import Iterator

from nova_mig.model.address import PciAddress
from nova_mig.model.channel import Answer
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.intents import Drain
from nova_mig.model.step import Action
from nova_mig.rules.host.frameworks import vfio
from nova_mig.rules.host.join.planned_host import PlannedHost
from nova_mig.rules.host.layouts import declarations, keep_free
from nova_mig.rules.slices import notation


def check(case: PlannedHost) -> Iterator[Finding]:
    intents = case.view.host.intents
    for drain in intents.drains if intents else ():
        yield _drained(case, drain)
        yield from _still_offered(case, drain.card)
    for asked in intents.reslices if intents else ():
        yield Finding(
            "layout-unfinished",
            Severity.INFO,
            asked.card,
            f"{asked.card} is on its way to {notation.spell(asked.goal)}.",
            "nova-mig apply, or the agent, finishes that.",
            automatic=True,
        )


def _drained(case: PlannedHost, drain: Drain) -> Finding:
    vfs = [vf for vf in case.view.vfs.values() if vf.card.address == drain.card and vf.busy]
    servers = tuple(sorted({server for vf in vfs for server in vf.servers}))
    state = f"These remain: {', '.join(servers)}." if servers else "No server remains on it."
    why = f" ({drain.reason})" if drain.reason else ""
    back = f"back {notation.spell(drain.layout)}" if drain.layout else "it back"
    fix = f"nova-mig undrain {drain.card} brings {back}."
    if drain.toward is not None:
        goal = notation.spell(drain.toward)
        fix = f"Move its servers away. The agent, or nova-mig apply, then gives it {goal}. Or {fix}"
    return Finding(
        "gpu-drained",
        Severity.INFO,
        drain.card,
        f"{drain.card} is drained{why}. {'A guest remains.' if vfs and not servers else state}",
        fix,
        servers=servers,
    )


def _still_offered(case: PlannedHost, address: PciAddress) -> Iterator[Finding]:
    card = case.view.cards.get(address)
    if card and not card.has_mdevs and not vfio.can_be_fenced(case.view, card):
        yield Finding(
            "drained-but-offered",
            Severity.ERROR,
            address,
            f"{address} is drained, but device_spec offers it and it cannot be fenced, so a server "
            "can land there.",
            "Take its VFs out of device_spec, or set report_in_placement and exclude none of them. "
            "Then restart nova-compute.",
        )
    offers = case.view.offers_on(card) if card else []
    if open_ones := [offer for offer in offers if offer.provider.free and not offer.excluded]:
        fenced = [o for o in open_ones if case.plans(Action.FENCE, o.provider.vf)]
        yield Finding(
            "drained-but-offered",
            Severity.ERROR if fenced else Severity.WARNING,
            address,
            f"{address} is drained, but Placement offers "
            f"{sum(offer.provider.free for offer in open_ones)} on it, so a server can land there.",
            "nova-mig apply fences it again, and the agent keeps doing so."
            if fenced
            else "Its provider has a server, so it is not fenced. Move the servers away, or "
            "disable the host.",
            automatic=bool(fenced),
            vfs=tuple(offer.provider.vf for offer in open_ones),
        )


def check_declared(case: PlannedHost) -> Iterator[Finding]:
    goals = case.goals.layouts
    for card, what in goals.refused.items():
        yield Finding(
            "layout-refused",
            Severity.WARNING,
            card,
            f"{card} could not be given the layout {what}. The agent re-slices it no more.",
            "Ask for another layout, or mend the cause. Then reload the agent.",
        )
    unknown = list(keep_free.unknown_profiles(case, goals.keep_free))
    yield from unknown or keep_free.unmet(case, goals.keep_free)
    for verdict in declarations.wish_verdicts(case, goals):
        if verdict.answer.is_refusal:
            yield Finding(
                "wish-ignored",
                Severity.INFO if verdict.answer is Answer.EXPIRED else Severity.WARNING,
                verdict.provider.card,
                f"An admin has asked for a layout on {verdict.provider.card}, but "
                f"{verdict.answer.value}. The card stays as it is.",
                "Upgrade nova-mig on this host."
                if verdict.answer is Answer.NEWER
                else "None is needed. The wish ends by itself.",
            )
    yield from declarations.without_elastic_slicing(case, goals)
    yield from declarations.unknown_cards(case, goals.declared)
    yield from declarations.declared_layouts(case, goals)[1]
