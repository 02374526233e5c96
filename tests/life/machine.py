"""The state machine. To run it: python -m tests.life.machine STEPS [SEED]"""

import os
import random
import sys
from collections import Counter
from pathlib import Path

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st

from tests.life import births, chance
from tests.life.life import Life, fault_of, shortened
from tests.life.oracle import Fault

_SEEDS = st.binary(min_size=8, max_size=8)
_LIVES_AT_A_TIME, _RULES_IN_A_LIFE = 10, 30


class HostLife(stateful.RuleBasedStateMachine):
    """Hypothesis picks what comes next, and a seed picks its details from what the host has."""

    def __init__(self, reached, salt):
        super().__init__()
        self._reached, self._salt, self._life = reached, salt, None

    def _random(self, seed):
        """Hypothesis often draws one value again, which should not repeat a life."""
        return random.Random(f"{seed} {self._salt} {self._reached['steps']}")

    def _live(self, draw, rng):
        life = self._life
        try:
            for event in draw(rng, life):
                self._reached["steps"] += 1
                life.do(event)
        except Exception as error:
            raise Failure(error, life, self._reached["steps"]) from error

    @stateful.initialize(seed=_SEEDS)
    def be_born(self, seed):
        rng = self._random(seed)
        self._life = Life(births.draw(rng), self._reached)
        self._reached[f"Nova {self._life.birth.release}"] += 1
        self._reached.update(f"card {_kind(card)}" for card in self._life.host.machine.cards)
        self._live(chance.beginning, rng)

    @stateful.rule(draw=st.sampled_from(list(chance.WEIGHTS.elements())), seed=_SEEDS)
    def go_on(self, draw, seed):
        self._live(draw, self._random(seed))

    def teardown(self):
        if self._life:
            try:
                if sys.exc_info()[1] is None:
                    self._live(chance.rest, None)
            finally:
                self._life.close()


def _kind(card):
    if not card.mdevs:
        return "VFIO"
    return "MIG" if card.mig else "time-sliced" if card.possible_vfs else "T4"


class Failure(BaseException):
    """It passes through Hypothesis, since a story of events shrinks better than its seeds do."""

    def __init__(self, error, life, steps):
        self.error, self.birth, self.story, self.steps = error, life.birth, life.story, steps

    def report(self):
        story, fault = self.story, self.error
        if isinstance(fault, Fault):
            story = shortened(self.birth, story, fault.rule)
            fault = fault_of(self.birth, story)
        events = "".join(f"\n    {event!r}," for event in story)
        return f"after {self.steps} steps, {fault!r}\n{self.birth!r}{events}"


def live(steps, seed, reached=None):
    """Lives until so many steps have been taken. Returns how often each thing was reached."""
    reached = Counter() if reached is None else reached
    settings = hypothesis.settings(
        max_examples=_LIVES_AT_A_TIME,
        stateful_step_count=_RULES_IN_A_LIFE,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    while reached["steps"] < steps:
        salt = f"{seed} {reached['steps']}"
        machine = hypothesis.seed(salt)(lambda salt=salt: HostLife(reached, salt))
        stateful.run_state_machine_as_test(machine, settings=settings)
    return reached


def table(reached):
    return "\n".join(f"{number:8} {name}" for name, number in sorted(reached.items()))


def keep_table(reached, seed):
    """For tools/test to print, since stestr shows nothing of a test that passes."""
    if folder := os.environ.get("NOVA_MIG_RESULTS"):
        Path(folder, f"reached-{seed}.txt").write_text(f"{table(reached)}\n")


if __name__ == "__main__":
    try:
        print(table(live(int(sys.argv[1]), "".join(sys.argv[2:]))))
    except Failure as failure:
        sys.exit(failure.report())
