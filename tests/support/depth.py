"""tox -e slow runs whole matrices, and tools/test a seeded sample of each."""

import os
import random

from tests.support import product

SLOW = bool(os.environ.get("NOVA_MIG_SLOW"))
QUICK = bool(os.environ.get("NOVA_MIG_QUICK"))
# Each change to the product draws another sample, and a second run draws the same.
SEED = os.environ.get("NOVA_MIG_SEED") or product.digest("nova_mig")


def size(*, quick, usual, slow):
    """How many seeded cases to try: in tools/test --quick, in tools/test, and in tox -e slow."""
    return slow if SLOW else quick if QUICK else usual


def sample(cases, size):
    assert size > 0, "an empty sample tests nothing"
    cases = list(cases)
    return cases if SLOW else random.Random(SEED).sample(cases, size)


def one_test_for_each(cases):
    """Turns check_x(self, case) into test_x_<case>, so that stestr can spread them out."""

    def expand(cls):
        for name in [name for name in vars(cls) if name.startswith("check_")]:
            for case in cases:
                check = getattr(cls, name)
                setattr(cls, f"test_{name[6:]}_{case}", lambda self, c=case, f=check: f(self, c))
        return cls

    return expand


def slow_only(cls):
    """Its tests exist only in tox -e slow, since tools/test counts a skipped one as failed."""
    for name in [] if SLOW else [name for name in vars(cls) if name.startswith("test_")]:
        delattr(cls, name)
    return cls


def slow_test(test):
    """The same for one test, of a kind of which tools/test runs others."""
    return test if SLOW else None
