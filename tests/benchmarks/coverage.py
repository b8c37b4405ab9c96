"""How often each 95% interval holds the truth: python -m tests.benchmarks.coverage

Each query or case has a rate of its own, drawn from a beta distribution, so its three repeats are
correlated. A world is a mean from MEANS and a correlation from CORRELATIONS. The truth is the
figure on 200,000 items. A cell gives the mean and the worst coverage over the worlds, and the mean
width, in percent, from 2,000 samples a world.
"""

from collections import defaultdict
from itertools import product

import numpy as np

from evallib import stats

MEANS, CORRELATIONS, SIZES = (0.3, 0.5, 0.7, 0.8, 0.9, 0.95), (0.2, 0.7), (5, 20, 100)
REPEATS, CHECKS, WORLDS = 3, 4, list(product(MEANS, CORRELATIONS))


def figures(rng, size, mean, correlation):
    """From `size` positives, as many negatives and as many cases."""

    def rates(centre):
        total = 1 / correlation - 1
        return rng.beta(centre * total, (1 - centre) * total, size)

    def observed(chances, times=REPEATS):
        return rng.binomial(times, chances) / times

    positives, negatives, cases = observed(rates(mean)), observed(rates(0.2)), rates(mean)
    hits, false = int((positives >= 0.5).sum()), int((negatives >= 0.5).sum())
    ours, theirs = (observed(c, REPEATS * CHECKS) for c in (cases, cases * rates(0.6)))
    recall, quiet = stats.wilson(hits, size), stats.wilson(size - false, size)
    trigger = stats.weighted([recall, quiet], [1, 1])
    passed, followed = stats.share(ours.tolist()), stats.share(observed(cases).tolist())
    return {
        "Recall; any share of queries, behaviour cases or requests": recall,
        "Precision": stats.wilson(hits, hits + false),
        "F1": stats.f1(hits, false, size - hits),
        "Trigger score": trigger,
        "Mean trigger rate, compliance, execution quality, loading": followed,
        "Pass rate, quality, agreement with people": passed,
        "Delta, loss by not loading": stats.paired((ours - theirs).tolist()),
        "Overall score": stats.weighted([trigger, followed, passed], [0.3, 0.3, 0.4]),
    }


def coverage(size, samples, worlds=WORLDS):
    """For each figure: its mean coverage, its worst, and its mean width."""
    found = defaultdict(list)
    for world in worlds:
        rng = np.random.default_rng(0)
        truths = figures(rng, 200_000, *world)
        drawn = [figures(rng, size, *world) for _ in range(samples)]
        for name, truth in truths.items():
            low, high = np.array([(d[name].low, d[name].high) for d in drawn if d[name].n]).T
            covered = (low <= truth.value) & (truth.value <= high)
            found[name].append((covered.mean(), (high - low).mean()))
    return {
        name: (np.mean(rows, axis=0)[0], np.min(rows, axis=0)[0], np.mean(rows, axis=0)[1])
        for name, rows in found.items()
    }


if __name__ == "__main__":
    columns = [coverage(size, 2_000) for size in SIZES]
    print("| Interval | " + " | ".join(f"{size} items" for size in SIZES) + " |")
    for name in columns[0]:
        cells = ("{:.1f} / {:.1f} / {:.0f}".format(*(100 * x for x in c[name])) for c in columns)
        print(f"| {name} | {' | '.join(cells)} |")
