"""What lies behind the pass rates: patterns by assertion, and the loss by not loading."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse.figures import Loading
from evallib.forecast import FOUR_LOOKS, ONE_LOOK, Forecast, forecast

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
    # Among many assertions one will differ by luck, so each needs that much more to show it.
    quantile = 1 - (1 - FOUR_LOOKS) / max(len(by_check), 1)
    for given in by_check.values():
        graded = [verdict for verdict in given if not pd.isna(verdict.passed)]
        outcomes = [[bool(v.passed) for v in graded if v.arm == arm] for arm in arms]
        counts = [f"{sum(some)} of {len(some)}" if some else "" for some in outcomes]
        doubts = ", ".join(sorted({v.doubt for v in given if not pd.isna(v.doubt)}))
        ours, theirs = [*outcomes, []][:2]
        gain = stats.on_these_cases([ours], [theirs], quantile=quantile)
        found = (_pattern(outcomes[:2]), *counts, stats.answer(gain, stats.Estimate())[0])
        rows.append((given[0].name, given[0].assertion, *found, doubts))
    columns = ["case", "assertion", "pattern", *arms, "answer", "judge's doubt"]
    return pd.DataFrame(rows, columns=columns)


def repeats(trials: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """A row a case and a column an arm. Each cell lists the pass rates of its trials."""
    cells: dict[str, dict[Any, list[float]]] = {arm: defaultdict(list) for arm in arms}
    for case, arm, rate in zip(trials["case"], trials["arm"], trials["pass_rate"], strict=True):
        if arm in cells and not pd.isna(rate):
            cells[arm][case].append(rate)
    cases = list(dict.fromkeys(trials["case"]))
    columns = {arm: [cell[case] for case in cases] for arm, cell in cells.items()}
    return pd.DataFrame(columns, index=pd.Index(cases, dtype=object, name="case"))


def answer_of(trials: pd.DataFrame, arms: Sequence[str], **how: Any) -> str:
    """`how` is passed on to `stats.on_these_cases`."""
    cells = repeats(trials, arms)
    ours, theirs = cells[arms[0]], cells[arms[1]]
    differences = [fmean(a) - fmean(b) for a, b in zip(ours, theirs, strict=True) if a and b]
    new = stats.paired(differences, how.get("quantile", ONE_LOOK))
    return stats.answer(stats.on_these_cases(ours, theirs, **how), new)[0] if differences else ""


def what_would_settle(
    repeats: pd.DataFrame, *, deterministic: bool = False, **_: Any
) -> Forecast | None:
    """How many more trials, from the frame that `repeats` gives. None if repeats cannot."""
    return (
        None
        if deterministic
        else forecast(list(zip(repeats.iloc[:, 0], repeats.iloc[:, 1], strict=True)))
    )


def could_turn(trials: pd.DataFrame, arms: Sequence[str], **how: Any) -> bool:
    """Whether the answer depends on how the hindered trials would have gone, had they been fair."""
    hindered = trials["hindered"] & trials["arm"].isin(arms)
    if not (hindered.any() and arms[1]):
        return False
    rates = trials["pass_rate"]
    worlds = [
        rates.mask(hindered),
        *(rates.mask(hindered & (trials["arm"] == arm), 1) for arm in arms),
    ]
    return len({answer_of(trials.assign(pass_rate=world), arms, **how) for world in worlds}) > 1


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
