"""How often `tune --body` adopts a version: python -m tests.benchmarks.body [real]

The simulation runs the notebook's own cells, 200 times a row. The original passes about half of
each case's checks, and the checks of one trial are correlated. Nine edits are proposed. In the
worlds with removals, three known passages are tried first, each a tenth of the body, and nearly
every check passes. `real` takes one rule out of each of three example skills, and tunes them on the
local model.
"""

import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from evallib import analyse
from evallib.backends import default_backend
from evallib.bundled import DATASETS
from evallib.forecast import FOUR_LOOKS, LOOKS
from evallib.improve import BodySearch
from evallib.improve.body import Revision
from evallib.measure.open_run import create_run
from evallib.settings import Settings
from evallib.store.proposals import Edit
from evallib.suite.split import ONE_IN
from evallib.view.wording import worded
from tests.cells import run_cells
from tests.fakes import replace

ARMS, EDITS, CORRELATION = ("with_skill", "old_skill"), 9, 0.3
KNOWN = range(EDITS, EDITS + 3)
REMOVED = {
    "expense-claim": [
        " as one line in this format: `account code | amount | what it was`",
        "For example, a bus ticket for 3 euros is `6110 | 3.00 | bus ticket`.",
    ],
    "commit-message": ["Reply with the message in one code block. "],
    "customer-reply": ["a subject line and "],
}


class Edited(NamedTuple):
    edits: tuple[int, ...] = ()

    @property
    def size(self):
        return 1_000 + sum(-100 if edit in KNOWN else 50 for edit in self.edits)


class Simulated(BodySearch):
    has_own_candidate, deterministic, rounds, manual_checks = False, False, 3, ()
    original, held = Edited(), None

    def __init__(self, seed, world, cases, checks):
        self.rng, self.checks, self.spent = np.random.default_rng(seed), checks, 0
        self.left = list(range(EDITS))
        self.known = list(KNOWN) if world.startswith("removals") else []
        self.held, self.open = np.split(np.arange(cases), [cases // ONE_IN])
        self.rates = self.rng.uniform(*((0.97, 0.99) if self.known else (0.3, 0.7)), cases)
        self.effects = np.zeros((KNOWN.stop, cases))
        if world == "overfitted":  # each edit mends two of the cases that it was written from
            for effect in self.effects[:EDITS]:
                effect[self.rng.choice(self.open, 2, replace=False)] = 0.25
        elif world == "mixed":  # one edit helps half of the cases, and hurts the other half
            self.effects[self.rng.integers(3)] = self.rng.permuted(np.resize([0.25, -0.25], cases))
        elif world == "gain":
            self.effects[self.rng.integers(6)] = 0.25
        elif world == "removals that cost":  # the open cases do not need them, and the others do
            self.effects[EDITS:, self.held] = -0.05
        self._open_rows = cache(lambda version: self.tried(version, self.open, 0, LOOKS[0]))
        super().__init__(None)

    def _refuse_if_hopeless(self):
        pass

    def begin(self):
        return Revision(self.original, self.original, self._pass_rate(self.original))

    def tried(self, version, cases, first, last, arm=ARMS[0]):
        rates = (self.rates + self.effects[list(version.edits)].sum(axis=0)).clip(0.01, 0.99)
        case, total = np.repeat(cases, last - first), 1 / CORRELATION - 1
        moods = self.rng.beta(rates[case] * total, (1 - rates[case]) * total)
        self.spent += len(case)
        passed = self.rng.binomial(self.checks, moods) / self.checks
        same = {"name": "", "arm": arm, "tokens": 0.0, "hindered": False, "forbidden": False}
        return pd.DataFrame({"case": case, "pass_rate": passed, "compliance": 1.0, **same})

    def _held_rows(self, version):
        parts = []
        for first, last in zip((0, *LOOKS), LOOKS, strict=False):
            for one, arm in zip((version, self.original), ARMS, strict=True):
                parts.append(self.tried(one, self.held, first, last, arm))
            rows = pd.concat(parts, ignore_index=True)
            if analyse.gain(rows, ARMS, quantile=FOUR_LOOKS).is_settled:
                break
        return rows

    def removals(self, best):
        known, self.known = self.known, []
        return [[Edit(number=number)] for number in known]

    def propose(self, best):
        return [[Edit(number=self.left.pop(0))] for _ in range(3)]

    def try_out(self, best, edits):
        version = Edited((*best.version.edits, *(edit.number for edit in edits)))
        return self._compared(best, edits, version)

    def rules_lost(self, best):
        return 0

    def checks_lost(self, best):
        return []


def simulate(runs, world, cases=12, checks=5):
    """The shares of runs that adopt, and in which the best score is an edit's; the mean trials."""
    outcomes = []
    for seed in range(runs):
        search = Simulated(seed, world, cases, checks)
        names = run_cells("09_body_tuning", search=search)
        outcomes.append((names["decision"] == "adopt", names["best"].is_edited, search.spent))
    return np.mean(outcomes, axis=0)


def real(home, name):
    """The pass rate on the open cases with the rule, and what tuning makes of the skill without."""
    skill = shutil.copytree(DATASETS / name, home / name)
    given = {"skill": skill, "evals": skill / "evals/tuning/twelve.json", "rounds": 1}
    given |= {"workspace": home / f"{name}-workspace", "backend": default_backend() or "local"}

    def opened(folder):
        return BodySearch(create_run(Settings.of(given), home / f"{name}-{folder}", "body"))

    whole = opened("whole")
    with_rule = whole.begin().pass_rate
    for passage in REMOVED[name]:
        replace(skill / "SKILL.md", passage, "")
    names = run_cells("09_body_tuning", search=(search := opened("weak")))
    if search.gaps:
        return print(f"{name}: unfinished, {dict(search.gaps)}", flush=True)
    best, trials = names["best"], search.trials_made
    tuned, without = best.pass_rate, search.begin().pass_rate
    print(f"{name}: {with_rule:.0%} with the rule, {without:.0%} without, {tuned:.0%} tuned")
    print(names["decision"], worded(names["reason"]), trials, flush=True)
    print(best.version.diff_from(best.original), *best.edits, sep="\n", flush=True)


if __name__ == "__main__" and "real" in sys.argv:
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in REMOVED if name in sys.argv] or REMOVED:
            real(Path(folder), name)
elif __name__ == "__main__":
    for world, cases in [
        ("useless", 12),
        ("overfitted", 12),
        ("mixed", 12),
        ("mixed", 30),
        ("gain", 12),
        ("removals that cost", 12),
        ("removals that are free", 12),
    ]:
        for checks in (5, 1):
            adopted, picked, spent = simulate(200, world, cases, checks)
            print(
                f"{world}, {cases} cases of {checks}: {adopted:.1%} {picked:.1%} {spent:.0f}",
                flush=True,
            )
