"""What lies behind the pass rates: patterns by assertion, and the loss by not loading."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse.figures import Loading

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
    for given in by_check.values():
        graded = [verdict for verdict in given if not pd.isna(verdict.passed)]
        outcomes = [[bool(v.passed) for v in graded if v.arm == arm] for arm in arms]
        counts = [f"{sum(some)} of {len(some)}" if some else "" for some in outcomes]
        doubts = ", ".join(sorted({v.doubt for v in given if not pd.isna(v.doubt)}))
        rows.append((given[0].name, given[0].assertion, _pattern(outcomes[:2]), *counts, doubts))
    return pd.DataFrame(rows, columns=["case", "assertion", "pattern", *arms, "judge's doubt"])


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
