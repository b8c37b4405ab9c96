"""How often the gate rings, on simulated agents: python -m tests.benchmarks.gate

Of 20 queries, 15 are settled (right 97% of the time) and 5 waver (35 to 80%). Breaking a settled
one makes it right 10% of the time. Cases have four assertions, which pass 90% of the time in a
sound case (60% in one of five) and 20% in a broken one. Each row is the percent of 1,000 runs.
"""

import random
from collections import Counter

from evallib.analyse.gate import Gate
from evallib.improve.confirm import PROBES, TRIALS, settle
from evallib.store.summary import Summary

COMMON = {"complete": True, "skill": "s", "backend": "simulated", "model": "simulated"}


def probed(rng, chances, repeats):
    rows = []
    for n, chance in enumerate(chances):
        right = sum(rng.random() < chance for _ in range(repeats))
        expect, fired = ("skip", repeats - right) if n % 2 else ("trigger", right)
        rows.append({"query": str(n), "expect": expect, "fired": fired, "measured": repeats})
    return Summary(**COMMON, triggers={"queries": rows})


def attempted(rng, chances, repeats):
    rows = [
        {"case": n, "key": str(n), "arm": "with_skill", "run": run}
        | {"assertions": [{"text": text, "passed": rng.random() < chance} for text in "abcd"]}
        for n, chance in enumerate(chances)
        for run in range(repeats)
    ]
    return Summary(**COMMON, tasks={"arms": {"with_skill": {}}, "trials": rows})


def simulate(seed, kind, size, repeats, broken):
    """The verdicts of the plain rule, of the gate, and of the gate with --confirm."""
    rng = random.Random(seed)
    if kind == "queries":
        wavering = [rng.uniform(0.35, 0.8) for _ in range(size // 4)]
        before, measure, low = [0.97] * (size - size // 4) + wavering, probed, 0.1
    else:
        before, measure, low = [0.9] * (size - size // 5) + [0.6] * (size // 5), attempted, 0.2
    versions = before, [low] * broken + before[broken:]

    def fresh(dimension, unit):
        count, checks = (len(PROBES), 1) if unit.query else (TRIALS, 4)
        chances = [version[int(unit.key)] for version in versions]
        return [
            [sum(rng.random() < chance for _ in range(checks)) / checks for _ in range(count)]
            for chance in chances
        ]

    runs = [measure(rng, chances, repeats) for chances in versions]
    first = (gate := Gate(*runs)).verdict
    settle(gate, fresh)
    return Gate(*runs, strict=True).verdict, first, gate.verdict


def shares(runs, *world):
    plain, first, last = map(Counter, zip(*(simulate(n, *world) for n in range(runs)), strict=True))
    counts = plain["regression"], first["regression"], first["inconclusive"], last["regression"]
    return [count / runs for count in counts]


if __name__ == "__main__":
    print("| Suite | Broken | Plain rule | Regression | Inconclusive | With `--confirm` |")
    worlds = [("queries", 20, 3, broken) for broken in (0, 2, 4)]
    worlds += [("cases", *size, n) for size in ((5, 1), (5, 3), (10, 1)) for n in (0, 1, 2)]
    for kind, size, repeats, broken in worlds:
        cells = " | ".join(f"{100 * x:.1f}" for x in shares(1000, kind, size, repeats, broken))
        print(f"| {size} {kind} × {repeats} | {broken} | {cells} |", flush=True)
