"""Works out the gain: how much more of its checks a trial passes with the skill than without.

`trial_rates` turns verdicts into pass rates, and `gain` compares two arms (with the skill and
without, say). Every reported gain comes from there. The rest splits it by check.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from evallib import stats, unknowns
from evallib.analyse.figures import Loading, Placement
from evallib.forecast import FOUR_LOOKS, ONE_LOOK, SAME_WITHIN, Forecast, forecast
from evallib.stats import Estimate
from evallib.unknowns import AGAINST, AS_SEEN, IN_FAVOUR, End, Rate, Way, whichever_way

TRIAL = ["case", "arm", "run"]
WITH, WITHOUT = "with_skill", "without_skill"
PATTERNS = {  # a name for each pair of a check's outcomes: with the skill, and in the baseline
    (True, True): "passes in both",
    (False, False): "fails in both",
    (True, False): "only with the skill",
    (False, True): "only without it",
    (True,): "passes",
    (False,): "fails",
}


def trial_rates(trials: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Add to each trial its counts of these verdicts, and its weighted `pass_rate`.

    `graded_share` says how much of its checks' weight got a verdict, and is 0 if it is missing.
    """
    points, weight = verdicts["passed"].astype(float), verdicts["weight"]
    parts = {"passed": points, "graded": points.notna(), "ungraded": points.isna()}
    parts |= {"won": weight * points, "graded_weight": weight * points.notna(), "weight": weight}
    sums = verdicts[TRIAL].assign(**parts).groupby(TRIAL, sort=False).sum()
    sums = trials[TRIAL].join(sums, on=TRIAL)[list(parts)].astype(float).fillna(0)
    return trials.assign(
        **sums[["passed", "graded", "ungraded"]],
        pass_rate=sums["won"] / sums["graded_weight"],
        graded_share=(sums["graded_weight"] / sums["weight"]).mask(trials["missing"], 0),
        hindered=trials["lacked"].map(bool).astype(bool) & (sums["passed"] < sums["graded"]),
    )


def bounded(
    values: Iterable[Any], lacked: Iterable[Any], weights: Iterable[float] | None = None
) -> Rate:
    """Give the values' mean, with the least and the most that it could be. NA is an unknown."""
    return unknowns.mean(map(Rate.of, values, map(bool, lacked)), weights) or Rate()


def _with_unknowns(trials: pd.DataFrame) -> pd.DataFrame:
    """Add each pass rate as `seen`, and the `least` and `most` that unknowns could make it."""
    seen = trials["pass_rate"].astype(float)
    graded = trials.get("graded_share", seen * 0 + 1)
    least = seen.fillna(0) * graded
    most = (least + 1 - graded).mask(trials["hindered"].astype(bool) & seen.notna(), 1)
    return trials.assign(seen=seen, least=least, most=most)


def arm_rate(trials: pd.DataFrame, column: str = "pass_rate") -> Rate:
    """Average one arm's `pass_rate` or `compliance`, first within each case and then over them."""
    if column == "pass_rate":
        trials, ends = _with_unknowns(trials), ["seen", "least", "most"]
    else:
        ends = [column, f"{column}_least", f"{column}_most"]
    seen, least, most = trials.groupby("case")[ends].mean().mean()
    return Rate(float(seen), float(least), float(most)) if pd.notna(seen) else Rate()


def repeats(trials: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """Arrange trials with a row for each case and a column for each arm, of lists of pass rates."""
    cells: dict[str, dict[Any, list[float]]] = {arm: defaultdict(list) for arm in arms}
    for case, arm, rate in zip(trials["case"], trials["arm"], trials["pass_rate"], strict=True):
        if arm in cells and not pd.isna(rate):
            cells[arm][case].append(rate)
    cases = list(dict.fromkeys(trials["case"]))
    columns = {arm: [cell[case] for case in cases] for arm, cell in cells.items()}
    return pd.DataFrame(columns, index=pd.Index(cases, dtype=object, name="case"))


@dataclass(frozen=True)
class Gain:
    """How much better the first of two arms did, and how sure that is."""

    here: Estimate  # the measured gain, with its interval for these cases
    new: Estimate  # the measured gain, with its interval for new cases
    least: Estimate  # the gain on these cases if every unknown result goes against the skill
    most: Estimate  # the gain on these cases if every unknown result favours the skill
    answer: str  # better, worse, same or unsure
    scope: str | None
    withheld: bool  # whether unknown results could change the answer

    def falling(self, way: Way) -> Estimate:
        """Give the gain on these cases if the unknowns fall this way."""
        return {AS_SEEN: self.here, AGAINST: self.least, IN_FAVOUR: self.most}[way]

    @property
    def with_unknowns(self) -> Rate:
        return Rate(self.here.value, self.least.value or 0, self.most.value or 0)

    @property
    def is_settled(self) -> bool:
        """Whether more trials would be of no use."""
        return (
            self.answer != "unsure"
            or not self.here.n
            or _unknowns_leave_it_open(self.least, self.most)
        )


def _unknowns_leave_it_open(least: Estimate, most: Estimate) -> bool:
    """Whether the unknowns would leave the answer open even with no luck to allow for."""
    low, high = least.value or 0, most.value or 0
    return low <= 0 <= high and max(-low, high) > SAME_WITHIN


def gain(
    trials: pd.DataFrame,
    arms: Sequence[str],
    *,
    deterministic: bool = False,
    quantile: float = ONE_LOOK,
) -> Gain:
    """Compare the first two of `arms`, given the frame that `trial_rates` makes."""
    ends = _with_unknowns(trials)

    def estimates(way: Way) -> tuple[Estimate, Estimate]:
        rates = ends[way.ours].where(ends["arm"] == arms[0], ends[way.theirs])
        cells = repeats(ends.assign(pass_rate=rates), arms)
        ours, theirs = cells[arms[0]], cells[arms[1]]
        differences = [fmean(a) - fmean(b) for a, b in zip(ours, theirs, strict=True) if a and b]
        here = stats.on_these_cases(ours, theirs, deterministic=deterministic, quantile=quantile)
        return here, stats.paired(differences, quantile)

    found = {way: estimates(way) for way in (AS_SEEN, AGAINST, IN_FAVOUR)}
    least, most = found[AGAINST][0], found[IN_FAVOUR][0]
    answer = whichever_way(lambda way: stats.answer(*found[way])[0])
    withheld = not answer or (answer == "unsure" and _unknowns_leave_it_open(least, most))
    scope = None
    if answer and answer != "unsure":
        scope = whichever_way(lambda way: stats.answer(*found[way])[1]) or "these_cases"
    return Gain(*found[AS_SEEN], least, most, answer or "unsure", scope, withheld)


def against_no_skill(trials: pd.DataFrame, arms: Sequence[str], **how: Any) -> str | None:
    """Give the answer for the first arm against no skill, or None if that was not measured."""
    candidate, baseline = [*arms, "", ""][:2]
    if baseline != "old_skill":
        found = gain(trials, [candidate, baseline], **how)
        return found.answer if found.new.n else None
    if "without_skill" in arms:
        return gain(trials, [candidate, "without_skill"], **how).answer
    return None


def could_turn(trials: pd.DataFrame, arms: Sequence[str], **how: Any) -> bool:
    """Whether the answer depends on how the unknowns fall."""
    return gain(trials, arms, **how).withheld


def what_would_settle(
    repeats: pd.DataFrame, *, deterministic: bool = False, quantile: float = ONE_LOOK
) -> Forecast | None:
    """Forecast how many more trials would give an answer, from the frame that `repeats` gives.

    It is None if no repeats would. It takes the same options as `gain`, but `quantile` changes
    nothing: adding trials is a further look, so the forecast is always for the wider ranges.
    """
    if deterministic:
        return None
    return forecast(list(zip(repeats.iloc[:, 0], repeats.iloc[:, 1], strict=True)))


# Check by check, and with the skill only offered


def patterns(verdicts: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """Say, for each check of each case, whether it passes with the skill and without it."""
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
        answer = _answer_for_check(given, arms, quantile)
        pattern = _pattern(outcomes[:1] if given[0].skill_only else outcomes[:2])
        rows.append((given[0].name, given[0].assertion, pattern, *counts, answer, doubts))
    columns = ["case", "assertion", "pattern", *arms, "answer", "judge's doubt"]
    return pd.DataFrame(rows, columns=columns)


def _answer_for_check(given: Sequence[Any], arms: Sequence[str], quantile: float) -> str:
    """Say whether one check of one case does better or worse with the skill."""
    if len(arms) < 2 or not any(verdict.weight for verdict in given):
        return "unsure"

    def cells(arm: str, end: End) -> list[list[float | None]]:
        return [[_verdict_rate(verdict).at(end) for verdict in given if verdict.arm == arm]]

    def answer(way: Way) -> str:
        ours, theirs = cells(arms[0], way.ours), cells(arms[1], way.theirs)
        gain = stats.on_these_cases(ours, theirs, quantile=quantile)
        return stats.answer(gain, stats.Estimate())[0]

    return whichever_way(answer) or "unsure"


def _verdict_rate(verdict: Any) -> Rate:
    return Rate.of(None if pd.isna(verdict.passed) else verdict.passed, verdict.trial_lacked)


def _pattern(outcomes: Sequence[Sequence[bool]]) -> str:
    if not all(outcomes):
        return "ungraded"
    if any(len(set(some)) > 1 for some in outcomes):
        return "flaky"
    return PATTERNS[tuple(some[0] for some in outcomes)]


def loss_by_not_loading(trials: pd.DataFrame, arms: Sequence[str]) -> Loading | None:
    """Find whether the description or the body loses more. This needs the arm `skill_listed`."""
    if "skill_listed" not in arms or len(arms) < 3:
        return None
    baseline = "without_skill" if "without_skill" in arms else arms[1]
    wanted = trials[trials["should_trigger"].fillna(True)]
    rates = wanted.pivot_table(index="case", columns="arm", values="pass_rate", sort=False)
    rates = rates.reindex(columns=[arms[0], "skill_listed", baseline]).dropna()
    if rates.empty:
        return None
    complete = wanted[wanted["case"].isin(rates.index)]
    offered = complete[complete["arm"] == "skill_listed"]
    loaded = stats.share(offered.groupby("case", sort=False)["skill_used"].mean())
    value = gain(complete, [arms[0], baseline]).new
    lost = gain(complete, [arms[0], "skill_listed"]).new
    failing = round(1 - float(rates[arms[0]].mean()), 9)
    if not value.value or value.value <= 0:
        return Loading(loaded, value, lost, failing, None, "body")
    share_lost = 0 if loaded.value == 1 else min(1, max(0, (lost.value or 0) / value.value))
    if share_lost and (lost.value or 0) >= failing:
        return Loading(loaded, value, lost, failing, share_lost, "description")
    return Loading(loaded, value, lost, failing, share_lost, "body" if failing else None)


def placement(ways: pd.DataFrame, lead: Gain) -> Placement:
    """Gather the answer to "Skill, or CLAUDE.md?". `lead` is the skill's gain over `always_on`.

    `ways` has a row for each of those two arms: its `pass_rate`, `tokens` and `unrelated_tokens`.
    """

    def by_arm(column: str) -> dict[str, float | None]:
        return {str(arm): None if pd.isna(one) else float(one) for arm, one in ways[column].items()}

    return Placement(
        skill_arm=ways.index[0],
        pass_rates=by_arm("pass_rate"),
        task_tokens=by_arm("tokens"),
        unrelated_tokens=by_arm("unrelated_tokens"),
        here=lead.here,
        new=lead.new,
        with_unknowns=lead.with_unknowns,
        answer=lead.answer,
        withheld=lead.withheld,
    )
