"""What lies behind the pass rates: patterns by assertion, and the loss by not loading."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse.figures import Loading
from evallib.forecast import FOUR_LOOKS
from evallib.unknowns import End, Rate, Way, whichever_way

PATTERNS = {  # by the outcome with the skill, and then in the baseline
    (True, True): "passes in both",
    (False, False): "fails in both",
    (True, False): "only with the skill",
    (False, True): "only without it",
    (True,): "passes",
    (False,): "fails",
}


def patterns(verdicts: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """What each check of each case says about the skill."""
    by_check: dict[tuple[Any, str], list[Any]] = defaultdict(list)
    for verdict in verdicts.itertuples():
        by_check[verdict.case, str(verdict.check)].append(verdict)
    rows = []
    # Among many checks one will differ by luck, so each needs that much more to show it.
    quantile = 1 - (1 - FOUR_LOOKS) / max(len(by_check), 1)
    for given in by_check.values():
        graded = [verdict for verdict in given if not pd.isna(verdict.passed)]
        outcomes = [[bool(v.passed) for v in graded if v.arm == arm] for arm in arms]
        counts = [f"{sum(some)} of {len(some)}" if some else "" for some in outcomes]
        doubts = ", ".join(sorted({v.doubt for v in given if not pd.isna(v.doubt)}))
        answer = _answer(given, arms, quantile)
        pattern = _pattern(outcomes[:1] if given[0].skill_only else outcomes[:2])
        rows.append((given[0].name, given[0].assertion, pattern, *counts, answer, doubts))
    columns = ["case", "assertion", "pattern", *arms, "answer", "judge's doubt"]
    return pd.DataFrame(rows, columns=columns)


def _answer(given: Sequence[Any], arms: Sequence[str], quantile: float) -> str:
    """About one check of one case, from its verdicts."""
    if len(arms) < 2 or not any(verdict.weight for verdict in given):
        return "unsure"

    def cells(arm: str, end: End) -> list[list[float | None]]:
        return [[_rate(verdict).at(end) for verdict in given if verdict.arm == arm]]

    def answer(way: Way) -> str:
        ours, theirs = cells(arms[0], way.ours), cells(arms[1], way.theirs)
        gain = stats.on_these_cases(ours, theirs, quantile=quantile)
        return stats.answer(gain, stats.Estimate())[0]

    return whichever_way(answer) or "unsure"


def _rate(verdict: Any) -> Rate:
    return Rate.of(None if pd.isna(verdict.passed) else verdict.passed, verdict.trial_lacked)


def _pattern(outcomes: Sequence[Sequence[bool]]) -> str:
    if not all(outcomes):
        return "ungraded"
    if any(len(set(some)) > 1 for some in outcomes):
        return "flaky"
    return PATTERNS[tuple(some[0] for some in outcomes)]


def loss_by_not_loading(trials: pd.DataFrame, arms: Sequence[str]) -> Loading | None:
    """Whether the description or the body loses more. It takes the arm `skill_listed`."""
    if "skill_listed" not in arms or len(arms) < 3:
        return None
    baseline = "without_skill" if "without_skill" in arms else arms[1]
    wanted = trials[trials["should_trigger"].fillna(True)]
    rates = wanted.pivot_table(index="case", columns="arm", values="pass_rate", sort=False)
    rates = rates.reindex(columns=[arms[0], "skill_listed", baseline]).dropna()
    if rates.empty:
        return None
    offered = wanted[(wanted["arm"] == "skill_listed") & wanted["case"].isin(rates.index)]
    loaded = stats.share(offered.groupby("case", sort=False)["skill_used"].mean())
    told = rates[arms[0]]
    value = stats.paired(told - rates[baseline])
    lost = stats.paired(told - rates["skill_listed"])
    failing = round(1 - float(told.mean()), 9)
    if not value.value or value.value <= 0:
        return Loading(loaded, value, lost, failing, None, "body")
    share_lost = 0 if loaded.value == 1 else min(1, max(0, (lost.value or 0) / value.value))
    if share_lost and (lost.value or 0) >= failing:
        return Loading(loaded, value, lost, failing, share_lost, "description")
    return Loading(loaded, value, lost, failing, share_lost, "body" if failing else None)
