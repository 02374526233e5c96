"""Runs the named benchmarks, or all."""

import argparse
import os
import sys

from tests.bench import agent, audit, balance, elastic, fleet, lab, race, scale, solver

BENCHMARKS = {
    "audit": audit.measure,
    "agent": agent.measure,
    "race": race.measure,
    "scale": scale.measure,
    "solver": solver.measure,
    "elastic": elastic.measure,
    "balance": balance.measure,
    "fleet": fleet.measure,
    "lab": lab.measure,
}


def main():
    parser = argparse.ArgumentParser(prog="tools/bench")
    parser.add_argument("name", nargs="?", choices=list(BENCHMARKS))
    name = parser.parse_args().name
    print(f"In the lab, with simulated A100 cards, on {os.cpu_count()} cores.")
    missed = 0
    for measure in [BENCHMARKS[name]] if name else BENCHMARKS.values():
        for met, line in measure():
            print({True: "met   ", False: "MISSED", None: "      "}[met], line, flush=True)
            missed += met is False
    return int(missed > 0)


sys.exit(main())
