"""How often an answer is right, and what it takes: python -m tests.benchmarks.answers

In a world, each case has a rate of its own in each arm. A trial's assertions pass together or not,
as the world's correlation says. Figures are in percent, from 2,000 runs a world.
"""

from itertools import product
from statistics import fmean

import numpy as np

from evallib import stats
from evallib.forecast import FOUR_LOOKS, LOOKS, ONE_LOOK, forecast

RATES, CHECKS, CORRELATIONS = (0.05, 0.5, 0.95), (1, 3, 5, 8), (0.1, 0.5)
WORLDS = list(product(RATES, CHECKS, CORRELATIONS))


def draw(rng, cases, rate, checks, correlation, gain):
    """The truth by arm and case, and eight trials of each. The gain is on average over cases."""
    spread = min(rate, 1 - rate - gain, 0.2)
    theirs = rate + rng.uniform(-spread, spread, cases)
    truth = np.array([theirs + gain, theirs]).clip(1e-3, 1 - 1e-3)
    total = 1 / correlation - 1
    moods = rng.beta(truth[..., None] * total, (1 - truth[..., None]) * total, (2, cases, 8))
    return truth, rng.binomial(checks, moods) / checks


def answer(trials, count, quantile):
    ours, theirs = trials[:, :, :count]
    here = stats.on_these_cases(ours, theirs, quantile=quantile)
    return stats.answer(here, stats.paired((ours - theirs).mean(axis=1), quantile))[0]


def coverage(runs, cases, repeats, world):
    """`repeats` gives the number of trials of each case in each arm."""
    rng, hits, own = np.random.default_rng(0), [], []
    for _ in range(runs):
        gain = min(0.3, 0.99 - world[0]) * rng.integers(2)
        truth, trials = draw(rng, cases, *world, gain)
        ours, theirs = ([one[: repeats(rng)] for one in arm] for arm in trials)
        here = stats.on_these_cases(ours, theirs)
        hits.append(here.low <= (truth[0] - truth[1]).mean() <= here.high)
        rate = stats.narrowed(stats.share(map(fmean, ours)), ours)
        own.append(rate.low <= truth[0].mean() <= rate.high)
    return fmean(hits), fmean(own)


def until_sure(runs, cases, world, gain):
    """The shares that end as better and as worse, and the mean trials of a case in an arm."""
    rng, ends = np.random.default_rng(0), []
    for _ in range(runs):
        _, trials = draw(rng, cases, *world, gain)
        looks = ((answer(trials, count, FOUR_LOOKS), count) for count in LOOKS)
        ends.append(next((end for end in looks if end[0] != "unsure"), ("unsure", LOOKS[-1])))
    shares = (fmean(said == wanted for said, _ in ends) for wanted in ("better", "worse"))
    return *shares, fmean(count for _, count in ends)


def forecasts(runs, first):
    """Of unsure runs with `first` trials: each forecast, and whether following it settled them."""
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        world = (rng.uniform(0.2, 0.5), rng.choice(CHECKS), rng.choice(CORRELATIONS))
        gain = rng.choice([0, 0.1, 0.2, 0.3, 0.5])
        _, trials = draw(rng, rng.choice([3, 5, 10]), *world, gain)
        if answer(trials, first, ONE_LOOK) == "unsure":
            said = forecast(list(zip(*trials[:, :, :first].tolist(), strict=True)))
            looks = [n for n in LOOKS if first < n <= (said.repeats if said else LOOKS[-1])]
            found.append((said, any(answer(trials, n, FOUR_LOOKS) != "unsure" for n in looks)))
    return found


if __name__ == "__main__":
    patterns = {f"{n} each": lambda rng, n=n: n for n in (1, 2, 3, 8)}
    patterns["2 to 8"] = lambda rng: rng.choice([2, 8])
    for name, repeats in patterns.items():
        found = np.array(
            [coverage(2_000, n, repeats, world) for n in (3, 5, 10) for world in WORLDS]
        )
        print(name, "gain, rate: mean", 100 * found.mean(axis=0), "worst", 100 * found.min(axis=0))
    for cases in (3, 5, 10):
        false = [sum(until_sure(2_000, cases, world, 0)[:2]) for world in WORLDS]
        print(cases, f"cases, false answers: mean {fmean(false):.1%}, worst {max(false):.1%}")
        for checks, correlation in product((5, 1), CORRELATIONS):
            found, _, trials = until_sure(2_000, cases, (0.4, checks, correlation), 0.3)
            print(f"  {checks} checks, correlation {correlation}: {found:.1%} in {trials:.1f}")
    for first in (1, 3):
        groups = {"probably": [], "maybe": [], "unlikely": []}
        for said, settled in forecasts(10_000, first):
            kind = "unlikely" if not said else "probably" if said.is_probable else "maybe"
            groups[kind].append(settled)
        print(first, {kind: f"{fmean(some):.1%} of {len(some)}" for kind, some in groups.items()})
