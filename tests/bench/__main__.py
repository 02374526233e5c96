"""Runs the named benchmarks, or all."""

import argparse
import json
import os
import sys

from nova_mig.errors import BadInput
from tests.bench import agent, audit, balance, elastic, fleet, lab, race, scale, solver, trace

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
    parser.add_argument("--trace", metavar="FILE", help="with balance: replay this CSV instead")
    parser.add_argument("--cards", type=int, metavar="N", help="on so many one-card hosts (16)")
    args = parser.parse_args()
    if (args.trace is not None and args.name != "balance") or (
        args.cards is not None and args.trace is None
    ):
        parser.error("only balance takes --trace, and --cards goes with that")
    if args.cards is not None and not 1 <= args.cards <= 1000:
        parser.error("--cards must be from 1 to 1000")
    return (
        benchmark(args.name)
        if args.trace is None
        else replay(args.trace, args.cards or balance.CARDS)
    )


def replay(path, cards):
    try:
        requests = trace.read(path)
    except BadInput as error:
        print(f"tools/bench: {error}", file=sys.stderr)
        return 2
    print(f"Replaying {len(requests)} requests on {cards} simulated A100 cards.", flush=True)
    print(json.dumps(balance.figures(requests, cards)))
    return 0


def benchmark(name):
    print(f"In the lab, with simulated A100 cards, on {os.cpu_count()} cores.")
    missed = 0
    for measure in [BENCHMARKS[name]] if name else BENCHMARKS.values():
        for met, line in measure():
            print({True: "met   ", False: "MISSED", None: "      "}[met], line, flush=True)
            missed += met is False
    return int(missed > 0)


sys.exit(main())
