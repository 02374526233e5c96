"""Asks for the re-slices that declared layouts and elastic slicing call for."""

from nova_mig.agent.timers import Lasting
from nova_mig.conf.options import Options
from nova_mig.host.apply import Outcome
from nova_mig.model.address import PciAddress
from nova_mig.model.finding import Finding, Severity
from nova_mig.model.layout import Declared, Intents, Layout, Place, Reslice
from nova_mig.rules.assessment import Assessment
from nova_mig.rules.join import busy_slices
from nova_mig.rules.layouts import declarations, solver


class Slicer:
    def __init__(self) -> None:
        self._ages: Lasting[tuple[PciAddress, Place]] = Lasting()
        self._declared: tuple[Declared, ...] = ()
        self._keep_free: tuple[tuple[str, int], ...] = ()
        self._hold_down = 0.0
        # Each attempt takes idle slices away for a while, so a card gets no second one.
        self._refused: dict[PciAddress, str] = {}

    def configure(self, options: Options) -> None:
        self._declared, self._keep_free = options.declared(), options.keep_free
        self._hold_down = options.hold_down
        self._refused.clear()

    def _wanted(self, result: Assessment) -> dict[PciAddress, Layout]:
        cards = ((gpu.address, gpu.hardware) for gpu in result.host.gpus if gpu.hardware)
        slices = [
            (address, piece.place) for address, hardware in cards for piece in hardware.slices
        ]
        old = self._ages.overdue(slices, self._hold_down)
        barred = [Declared("", None, (address,)) for address in self._refused]
        declared = [*barred, *self._declared]
        layouts, _ = declarations.declared_layouts(result, declared)
        return layouts or declarations.elastic_layouts(result, self._keep_free, declared, old)

    def intend(self, result: Assessment) -> Intents | None:
        intents = result.host.intents
        for address, layout in self._wanted(result).items():
            assert intents
            now = busy_slices.of(result.view, result.shares, result.view.cards[address]).now
            asked = Reslice(address, solver.ordered(layout), solver.ordered(now))
            intents = intents.with_(address, asked)
        return intents

    def learn(self, outcome: Outcome) -> None:
        self._refused.update(outcome.refused)

    def findings(self, result: Assessment) -> list[Finding]:
        refusals = [
            Finding(
                "layout-refused",
                Severity.WARNING,
                card,
                f"{card} could not be given the layout {what}. The agent re-slices it no more.",
                "Ask for another layout, or mend the cause. Then reload the agent.",
            )
            for card, what in self._refused.items()
        ]
        unknown = [
            *declarations.unknown_profiles(result, self._keep_free),
            *declarations.unknown_cards(result, self._declared),
        ]
        return [*refusals, *unknown, *declarations.declared_layouts(result, self._declared)[1]]
