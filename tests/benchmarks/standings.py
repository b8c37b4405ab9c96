"""How often a passage is wrongly said to help or harm: python -m tests.benchmarks.standings [FILE]

A world has so many passages, cases and trials. Each passage has checks in every case, which pass
together or not as in tests.benchmarks.answers. Passages may also share checks, and the mood of a
trial. FILE has recorded trials, as for tests.benchmarks.real_trials.
"""

import json
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evallib.analyse.standings import answers, widened
from evallib.forecast import FOUR_LOOKS, LOOKS, ONE_LOOK
from tests.benchmarks.answers import answer as overall_answer

PASSAGES, CASES = (1, 2, 5, 15, 50, 500), (1, 3, 5, 10)
DETERMINISTIC, UNTIL_SURE = "deterministic", "until sure"
TRIALS = (1, 2, 3, 5, 8, DETERMINISTIC, UNTIL_SURE)
RATES = (0.05, 0.5, 0.95)
# The checks of a passage in a case, their correlation, and whether passages have checks in common.
CHECKS = ((1, 0.1, False), (4, 0.1, False), (4, 0.5, False), (2, 0.5, True))


class World(NamedTuple):
    passages: int
    cases: int
    trials: int | str
    rate: float = 0.5
    checks: int = 1
    correlation: float = 0.1
    shared: bool = False


def draw(rng, runs, world, gain):
    """Pass rates by arm, run, passage, case and trial. Only the first passage has the gain."""
    repeats = {DETERMINISTIC: 1, UNTIL_SURE: LOOKS[-1]}.get(world.trials, world.trials)
    shape = (2, runs, world.passages, world.cases, repeats)
    spread = min(world.rate, 1 - world.rate - gain, 0.1)
    truth = world.rate + rng.uniform(-spread, spread, (*shape[1:4], 1)) + np.zeros((2, 1, 1, 1, 1))
    truth[0, :, 0] += gain
    truth, total = truth.clip(1e-3, 1 - 1e-3), 1 / world.correlation - 1
    moods = truth if world.checks == 1 else rng.beta(truth * total, (1 - truth) * total, shape)
    rates = rng.binomial(world.checks, moods, shape) / world.checks
    if world.shared:  # each passage also has the checks of the one before, and of the first
        rates = (rates + np.roll(rates, 1, axis=2) + rates[:, :, :1]) / 3
    return np.repeat(rates, 3, axis=4) if world.trials == DETERMINISTIC else rates


def said(rates, trials):
    """Each run's answer for each passage. --until-sure stops on the gain of the whole skill."""
    _, runs, passages, cases, _ = rates.shape
    if trials == UNTIL_SURE:
        for run, whole in enumerate(rates.mean(axis=2).swapaxes(0, 1)):
            sure = (n for n in LOOKS[:-1] if overall_answer(whole, n, FOUR_LOOKS) != "unsure")
            rates[:, run, :, :, next(sure, LOOKS[-1]) :] = np.nan
    quantile = widened(FOUR_LOOKS if trials == UNTIL_SURE else ONE_LOOK, passages)
    ours, theirs = rates.reshape(2, runs * passages, cases, -1)
    found = answers(ours, theirs, deterministic=trials == DETERMINISTIC, quantile=quantile)
    return np.array(found).reshape(runs, passages)


def simulate(runs, world, gain=0.0, seed=0):
    rng, batch = np.random.default_rng(seed), max(1, 10_000 // world.passages)
    sizes = [min(batch, runs - done) for done in range(0, runs, batch)]
    return np.concatenate([said(draw(rng, size, world, gain), world.trials) for size in sizes])


def false_alarms(runs, world, seed=0):
    """The share of runs with no true gain in which any passage is said to help or harm."""
    return (simulate(runs, world, seed=seed) != "unsure").any(axis=1).mean()


def found(runs, world, gain):
    """The share of runs in which the one passage with this gain is said to help."""
    return (simulate(runs, world, gain)[:, 0] == "better").mean()


def on_recorded(runs, recorded, cases, trials, is_gain):
    """The shares of runs in which any of five passages is called, and of passages that help.

    The nth passage has the nth check of each case. With no gain, both arms are drawn from one.
    """
    rng, arms, drawn = np.random.default_rng(0), ("with_skill", "without_skill"), []
    usable = [case for case in recorded if len(case[arms[0]][0]) >= 5]
    repeats = LOOKS[-1] if trials == UNTIL_SURE else trials
    for _ in range(runs):
        chosen = rng.choice(usable, cases, replace=False)
        sources = arms if is_gain else [rng.choice(arms)] * 2
        marks = [[rng.choice(case[arm], repeats) for case in chosen] for arm in sources]
        drawn.append([[[list(one[:5]) for one in cell] for cell in arm] for arm in marks])
    each = said(np.array(drawn).astype(float).transpose(1, 0, 4, 2, 3), trials)
    return (each != "unsure").any(axis=1).mean(), (each == "better").mean()


def main(file=None):
    by_size = defaultdict(dict)
    for passages, cases, trials, rate, checks in product(PASSAGES, CASES, TRIALS, RATES, CHECKS):
        world = World(passages, cases, trials, rate, *checks)
        share = false_alarms(200, world)
        if share > 0.01:  # it may be near the limit, so it is measured afresh
            share = false_alarms(4_000 if passages < 500 else 1_000, world, seed=1)
        by_size[passages][world] = share
    for passages, shares in by_size.items():
        worst = max(shares, key=shares.get)
        mean = np.mean(list(shares.values()))
        print(f"{passages} passages, {len(shares)} worlds: mean {mean:.1%}, ", end="")
        print(f"worst {shares[worst]:.1%} in {worst}")
    for (rate, gain), passages in product(((0.05, 0.9), (0.3, 0.5)), (5, 50)):
        sizes = ((5, 1), (1, 8), (3, 3), (5, 3), (5, 5), (10, 3))
        shares = {size: found(1_000, World(passages, *size, rate), gain) for size in sizes}
        print(f"gain {gain}, {passages} passages:", {k: f"{v:.0%}" for k, v in shares.items()})
    recorded = json.loads(Path(file).read_bytes()) if file else []
    for cases, trials in product((3, 5, 10), (1, 3, 8, UNTIL_SURE)) if recorded else ():
        false = on_recorded(2_000, recorded, cases, trials, is_gain=False)[0]
        helps = on_recorded(500, recorded, cases, trials, is_gain=True)[1]
        print(f"recorded, {cases} cases, {trials} trials: false {false:.1%}, help {helps:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
