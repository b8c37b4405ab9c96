"""How often the gate rings, on simulated agents: python -m tests.benchmarks.gate

Of 20 queries, 15 are settled (right 97% of the time) and 5 waver (35 to 80%). Breaking a settled
one makes it right 10% of the time. Cases have four assertions, which pass 90% of the time in a
sound case (60% in one of five) and 20% in a broken one. Each row is the percent of 1,000 runs.
"""

import random
from collections import Counter
from typing import NamedTuple

from evallib.analyse.gate import Gate
from evallib.analyse.suspects import TRIALS, next_trials
from evallib.compare.confirm import PROBES
from evallib.compare.reruns import SIDES
from evallib.store.results import TrialResult
from evallib.store.summary import Summary

COMMON = {"complete": True, "skill": "s", "backend": "simulated", "model": "simulated"}


class Gated(NamedTuple):
    plain: str
    first: str
    confirmed: str
    more_trials: int


def probed(rng, chances, repeats):
    rows = []
    for n, chance in enumerate(chances):
        right = sum(rng.random() < chance for _ in range(repeats))
        expect, fired = ("skip", repeats - right) if n % 2 else ("trigger", right)
        rows.append({"query": str(n), "expect": expect, "fired": fired, "measured": repeats})
    return Summary(**COMMON, triggers={"queries": rows})


def result(key, number, passes, lacked=False, alike=False):
    checks = [
        {"text": f"check {n}" if alike else f"{key}.{n}", "check": f"{n}", "passed": one}
        for n, one in enumerate(passes)
    ]
    lacks = [{"kind": "network"}] if lacked else []
    return TrialResult(
        case=key, key=key, arm="with_skill", run=number, assertions=checks, lacked=lacks
    )


def rerun(reruns, side, keys, count, trial):
    """Brings the cases to so many trials, and says how many that took."""
    made = 0
    for key in sorted(keys):
        have = reruns[side].trials.setdefault(key, [])
        for number in range(len(have) + 1, count + 1):
            have.append(trial(side, key, number))
            made += 1
    return made


def rerun_suspects(reruns, find, trial):
    made = 0
    while wanted := next_trials(find()):
        step, keys = wanted
        made += rerun(reruns, step.side, keys, step.number, trial)
    return made


def gated(trial, cases, repeats):
    """`trial` makes one, given its side, its case's key and its number."""
    runs = []
    for side in SIDES:
        rows = [trial(side, str(n), run + 1) for n in range(cases) for run in range(repeats)]
        tasks = {"arms": {"with_skill": {}}, "trials": rows}
        runs.append(Summary(**COMMON, digests={"skill": side}, tasks=tasks))
    first = (gate := Gate(*runs)).verdict
    made = rerun_suspects(gate.reruns, gate.open_suspects, trial)
    moved = {unit.key for unit in gate.open_units}
    made += sum(rerun(gate.reruns, side, moved, TRIALS, trial) for side in SIDES)
    gate.weigh()
    return Gated(Gate(*runs, strict=True).verdict, first, gate.verdict, made)


def simulate(seed, kind, size, repeats, broken):
    rng = random.Random(seed)
    if kind == "queries":
        wavering = [rng.uniform(0.35, 0.8) for _ in range(size // 4)]
        before, low = [0.97] * (size - size // 4) + wavering, 0.1
    else:
        before, low = [0.9] * (size - size // 5) + [0.6] * (size // 5), 0.2
    chances = {"old": before, "new": [low] * broken + before[broken:]}

    def passes(side, key, count):
        return [rng.random() < chances[side][int(key)] for _ in range(count)]

    if kind == "cases":
        return gated(lambda side, key, n: result(key, n, passes(side, key, 4)), size, repeats)
    runs = [probed(rng, chances[side], repeats) for side in SIDES]
    first = (gate := Gate(*runs)).verdict
    for unit in gate.open_units:
        for side in SIDES:
            gate.reruns[side].probes[unit.probe_key] = passes(side, unit.key, len(PROBES))
    gate.weigh()
    return Gated(Gate(*runs, strict=True).verdict, first, gate.verdict, 0)


def shares(runs, *world):
    plain, first, last, _ = map(
        Counter, zip(*(simulate(n, *world) for n in range(runs)), strict=True)
    )
    counts = plain["regression"], first["regression"], first["inconclusive"], last["regression"]
    return [count / runs for count in counts]


if __name__ == "__main__":
    print("| Suite | Broken | Plain rule | Regression | Inconclusive | With `--confirm` |")
    worlds = [("queries", 20, 3, broken) for broken in (0, 2, 4)]
    worlds += [("cases", *size, n) for size in ((5, 1), (5, 3), (10, 1)) for n in (0, 1, 2)]
    for kind, size, repeats, broken in worlds:
        cells = " | ".join(f"{100 * x:.1f}" for x in shares(1000, kind, size, repeats, broken))
        print(f"| {size} {kind} × {repeats} | {broken} | {cells} |", flush=True)
