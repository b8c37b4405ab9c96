"""The answer and the gate on real noise: python -m tests.benchmarks.real_trials FILE [DRAWS]

FILE is a JSON list of cases. Each has `with_skill` and `without_skill`: its recorded trials, as
strings with a character for each check and 1 for a pass. A run draws cases at random, and then each
trial from those recorded of its case. Two draws from one arm differ by noise alone.
"""

import json
import random
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean

import pandas as pd

from evallib import analyse
from evallib.analyse.suspects import suspects
from evallib.forecast import FOUR_LOOKS, LOOKS
from evallib.store.results import AllReruns, tallies
from tests.benchmarks.gate import gated, rerun_suspects, result

ARMS = WITH, WITHOUT = "with_skill", "without_skill"


def until_sure(rng, recorded, sources=ARMS, lacking=0.0, fails_all=False):
    """The answer, the trials that it took a cell, and the reruns of suspects in all."""
    cases = dict(enumerate(rng.sample(recorded, 5)))
    source = dict(zip(("new", "old"), sources, strict=True))

    def trial(side, key, number):
        passes = [mark == "1" for mark in rng.choice(cases[int(key)][source[side]])]
        lacked = rng.random() < lacking
        return result(
            key, number, [False] * len(passes) if lacked and fails_all else passes, lacked
        )

    made = {"new": [], "old": []}
    for first, last in zip((0, *LOOKS), LOOKS, strict=False):
        for side, some in made.items():
            some += [trial(side, str(n), run + 1) for n in cases for run in range(first, last)]
        rows = [
            (one.key, side, fmean(v.passed for v in one.assertions), bool(one.lacked))
            for side, some in made.items()
            for one in some
        ]
        frame = pd.DataFrame(rows, columns=["case", "arm", "pass_rate", "hindered"])
        if (gain := analyse.gain(frame, list(made), quantile=FOUR_LOOKS)).is_settled:
            break
    reruns, before, after = AllReruns().pair("old"), tallies(made["old"]), tallies(made["new"])
    find = partial(suspects, before, after, reruns)
    more = rerun_suspects(reruns, find, trial) if gain.answer == "better" else 0
    return gain.answer, last, more


def gate(rng, recorded, loses_one=False):
    """Its verdict with --confirm, and the trials that took."""
    cases = rng.sample(recorded, 10)
    steady = [
        (str(n), check)
        for n, case in enumerate(cases)
        for check, marks in enumerate(zip(*case[WITH], strict=True))
        if "0" not in marks
    ]
    lost = rng.choice(steady) if loses_one else None

    def trial(side, key, number):
        marks = enumerate(rng.choice(cases[int(key)][WITH]))
        passes = [mark == "1" and (side == "old" or (key, at) != lost) for at, mark in marks]
        return result(key, number, passes)

    return gated(trial, len(cases), 1)[2:]


def measure(recorded, draws):
    """Shares of the draws, and mean numbers of trials."""
    rng, found = random.Random(0), {}
    worlds = {
        "no gain": lambda: until_sure(rng, recorded, [rng.choice(ARMS)] * 2),
        "true gain": lambda: until_sure(rng, recorded),
        "a tenth lack": lambda: until_sure(rng, recorded, lacking=0.1),
        "a tenth lack and fail": lambda: until_sure(rng, recorded, lacking=0.1, fails_all=True),
        "no change": lambda: gate(rng, recorded),
        "one check lost": lambda: gate(rng, recorded, loses_one=True),
    }
    for name, world in worlds.items():
        ends, *trials = zip(*(world() for _ in range(draws)), strict=True)
        shares = Counter({end: count / draws for end, count in Counter(ends).items()})
        found[name] = shares, [round(fmean(some), 2) for some in trials]
    return found


if __name__ == "__main__":
    file, draws = [*sys.argv[1:], "2000"][:2]
    for name, (ends, trials) in measure(json.loads(Path(file).read_bytes()), int(draws)).items():
        shares = ", ".join(f"{end} {share:.1%}" for end, share in ends.most_common())
        print(f"{name}: {shares}; trials {trials}")
