"""From probes to a rate for each query, and from those to recall, precision and F1."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from evallib.analyse import stats
from evallib.analyse.stats import Estimate
from evallib.store.iteration import Iteration
from evallib.store.records import Probe
from evallib.suite.queries import Query
from evallib.suite.rubric import TIERS
from evallib.suite.text import language

TRIGGERED_AT = 0.5
MARGINAL_BELOW = 0.7  # a pass at 2 of 3, or with a probability as weak
COLUMNS = ["query", "expect", "kind", "language", "side", "rate", "fired", "measured", "errors"]
COLUMNS += ["triggered", "outcome", "marginal", "rival", "rival_rate", "error", "threshold"]
OUTCOMES = {
    ("trigger", True): "pass",
    ("trigger", False): "miss",
    ("skip", True): "false trigger",
    ("skip", False): "pass",
}


def chances(probes: Sequence[Probe]) -> dict[str, float]:
    """How often each skill loaded, over the probes that were measured."""
    measured = [probe for probe in probes if not probe.error]
    totals: dict[str, float] = defaultdict(float)
    for probe in measured:
        for skill in probe.chances or set(probe.loaded):
            totals[skill] += probe.chance(skill)
    return {skill: total / len(measured) for skill, total in sorted(totals.items())}


def is_triggered(query: Query, rate: float) -> bool:
    return rate > 0 and rate >= (TRIGGERED_AT if query.threshold is None else query.threshold)


def rate_table(
    queries: Sequence[Query],
    probes: Mapping[str, Sequence[Probe]],
    skill: str,
    sides: Mapping[str, str],
) -> pd.DataFrame:
    rows = []
    for query in queries:
        made = probes.get(query.text, [])
        errors = [probe.error for probe in made if probe.error]
        others = chances(made)
        rate = others.pop(skill, 0.0) if len(made) > len(errors) else None
        triggered = rate is not None and is_triggered(query, rate)
        outcome = (
            "not measured"
            if rate is None
            else OUTCOMES.get((query.expect, triggered), "borderline")
        )
        rival = max(others, key=others.__getitem__, default="")
        rows.append(
            {
                "query": query.text,
                "expect": query.expect,
                "kind": query.kind or "unstated",
                "language": language(query.text),
                "side": sides.get(query.key, ""),
                "rate": rate,
                "fired": sum(skill in probe.loaded for probe in made if not probe.error),
                "measured": len(made) - len(errors),
                "errors": len(errors),
                "triggered": triggered,
                "outcome": outcome,
                "marginal": outcome == "pass" and max(rate or 0, 1 - (rate or 0)) < MARGINAL_BELOW,
                "rival": rival if others.get(rival, 0) >= 0.1 else "",
                "rival_rate": others.get(rival, 0),
                "error": errors[0] if errors else "",
                "threshold": query.threshold,
            }
        )
    types = {"rate": float, "triggered": bool, "marginal": bool, "measured": int, "errors": int}
    return pd.DataFrame(rows, columns=COLUMNS).astype(types)


def query_rates(iteration: Iteration, probes: Mapping[str, Sequence[Probe]]) -> pd.DataFrame:
    """One row a query. Failed probes are counted beside its rate, never in it."""
    manifest = iteration.manifest
    return rate_table(iteration.queries, probes, manifest.listed_as, manifest.sides)


@dataclass(frozen=True)
class TriggerMetrics:
    recall: Estimate
    precision: Estimate
    f1: Estimate
    precision_with_borderline: Estimate
    f1_with_borderline: Estimate
    quiet: Estimate  # the negatives' pass rate
    positive_rate: Estimate  # the positives' mean rate, which the tier is about
    score: Estimate
    errors: int
    never_fired: bool

    def meets(self, tier: str) -> bool:
        return self.positive_rate.value is None or self.positive_rate.value > TIERS[tier] + 1e-9


def trigger_metrics(rates: pd.DataFrame) -> TriggerMetrics:
    """Precision needs negatives: without any it would be a perfect score that no query tested."""
    measured = rates[rates["measured"] > 0]
    positives, negatives, borderline = (
        measured[measured["expect"] == label] for label in ("trigger", "skip", "borderline")
    )
    hits, false, doubtful = (
        int(some["triggered"].sum()) for some in (positives, negatives, borderline)
    )
    misses, both = len(positives) - hits, len(positives) > 0 and len(negatives) > 0
    recall = stats.wilson(hits, len(positives))
    quiet = stats.wilson(len(negatives) - false, len(negatives))
    return TriggerMetrics(
        recall=recall,
        precision=stats.wilson(hits, hits + false) if both else Estimate(),
        f1=stats.f1(hits, false, misses) if both else Estimate(),
        precision_with_borderline=stats.wilson(hits, hits + false + doubtful)
        if both
        else Estimate(),
        f1_with_borderline=stats.f1(hits, false + doubtful, misses) if both else Estimate(),
        quiet=quiet,
        positive_rate=stats.mean_rate(positives["rate"].tolist()),
        score=stats.weighted([(recall, 1), (quiet, 1)]),
        errors=int(rates["errors"].sum()),
        never_fired=len(positives) > 0 and not measured["fired"].any(),
    )


def tier_sentence(metrics: TriggerMetrics, tier: str) -> str:
    if (mean := metrics.positive_rate.value) is None:
        return ""
    verdict = "meets" if metrics.meets(tier) else "misses"
    warning = " That is enough: broader wording would breed false triggers." * (mean > 0.95)
    warning += " Nothing ever fired, so the measurement may be broken." * metrics.never_fired
    return (
        f"The positives' mean rate of {mean:.0%} **{verdict}** "
        f"the {tier} tier's bar of over {TIERS[tier]:.0%}.{warning}"
    )


def breakdown(rates: pd.DataFrame) -> dict[str, Estimate]:
    """The pass rate of each kind and each language, for positives and negatives apart."""
    scored = rates[rates["outcome"].isin(OUTCOMES.values())]
    return {
        f"{name}: {value}": stats.wilson((group["outcome"] == "pass").sum(), len(group))
        for expect, name in (("trigger", "loads"), ("skip", "keeps out"))
        for by in ("kind", "language")
        if by == "language" or set(scored[by]) != {"unstated"}
        for value, group in scored[scored["expect"] == expect].groupby(by)
    }


def listing_table(iteration: Iteration) -> pd.DataFrame:
    manifest = iteration.manifest
    rows = [
        (name, "under test" if name == manifest.listed_as else "rival", text or "name only")
        for name, text in manifest.listing.items()
    ]
    return pd.DataFrame(rows, columns=["skill", "role", "listed as"])
