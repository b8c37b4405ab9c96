"""From verdicts to each trial's pass rate, and from those to the skill's gain and its answer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from evallib import stats, unknowns
from evallib.forecast import ONE_LOOK, SAME_WITHIN, Forecast, forecast
from evallib.stats import Estimate
from evallib.unknowns import AGAINST, AS_SEEN, IN_FAVOUR, Rate, Way, whichever_way

TRIAL = ["case", "arm", "run"]


def trial_rates(trials: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """The trials, each with its counts of these verdicts and its weighted `pass_rate`.

    `graded_share` says how much of its checks' weight got a verdict, and is 0 if it is missing.
    """
    points, weight = verdicts["passed"].astype(float), verdicts["weight"]
    parts = {"passed": points, "graded": points.notna(), "ungraded": points.isna()}
    parts |= {"graded_weight": weight * points.notna(), "weight": weight}
    sums = verdicts[TRIAL].assign(**parts).groupby(TRIAL, sort=False).sum()
    sums = trials[TRIAL].join(sums, on=TRIAL)[list(parts)].astype(float).fillna(0)
    return trials.assign(
        **sums[["passed", "graded", "ungraded"]],
        pass_rate=_pass_rates(trials, verdicts),
        graded_share=(sums["graded_weight"] / sums["weight"]).mask(trials["missing"], 0),
        hindered=trials["lacked"].map(bool).astype(bool) & (sums["passed"] < sums["graded"]),
    )


def _pass_rates(trials: pd.DataFrame, verdicts: pd.DataFrame) -> "pd.Series[float]":
    passes, weights = defaultdict(list), defaultdict(list)
    graded = verdicts.dropna(subset="passed")
    for *trial, passed, weight in graded[[*TRIAL, "passed", "weight"]].to_numpy().tolist():
        passes[tuple(trial)].append(passed)
        weights[tuple(trial)].append(weight)
    each_trial = trials[TRIAL].itertuples(index=False, name=None)
    rates = [unknowns.mean_of_known(passes[trial], weights[trial]) for trial in each_trial]
    return pd.Series(rates, trials.index, dtype=float)


def bounded(
    values: Iterable[Any], lacked: Iterable[Any], weights: Iterable[float] | None = None
) -> Rate:
    """Their mean, with the least and the most that it could be. NA is an unknown."""
    return unknowns.mean(map(Rate.of, values, map(bool, lacked)), weights) or Rate()


def with_ends(trials: pd.DataFrame) -> pd.DataFrame:
    """Each pass rate as `seen`, and the `least` and `most` that its unknowns could make it."""
    seen = trials["pass_rate"].astype(float)
    graded = trials.get("graded_share", seen * 0 + 1)
    least = seen.fillna(0) * graded
    most = (least + 1 - graded).mask(trials["hindered"].astype(bool) & seen.notna(), 1)
    return trials.assign(seen=seen, least=least, most=most)


def arm_rate(trials: pd.DataFrame, column: str = "pass_rate") -> Rate:
    """The mean over cases of the mean over trials: of `pass_rate`, or of `compliance`."""
    if column == "pass_rate":
        trials, ends = with_ends(trials), ["seen", "least", "most"]
    else:
        ends = [column, f"{column}_least", f"{column}_most"]
    seen, least, most = trials.groupby("case")[ends].mean().mean()
    return Rate(float(seen), float(least), float(most)) if pd.notna(seen) else Rate()


def repeats(trials: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """A row a case and a column an arm. Each cell lists the pass rates of its trials."""
    cells: dict[str, dict[Any, list[float]]] = {arm: defaultdict(list) for arm in arms}
    for case, arm, rate in zip(trials["case"], trials["arm"], trials["pass_rate"], strict=True):
        if arm in cells and not pd.isna(rate):
            cells[arm][case].append(rate)
    cases = list(dict.fromkeys(trials["case"]))
    columns = {arm: [cell[case] for case in cases] for arm, cell in cells.items()}
    return pd.DataFrame(columns, index=pd.Index(cases, dtype=object, name="case"))


@dataclass(frozen=True)
class Gain:
    """Of the first arm over the second."""

    here: Estimate  # as seen, with its range on these cases
    new: Estimate  # and on new ones
    least: Estimate  # on these cases, with the unknowns against the skill
    most: Estimate  # and with them in its favour
    answer: str  # better, worse, same or unsure
    scope: str | None
    withheld: bool  # the answer turns on the unknowns

    def falling(self, way: Way) -> Estimate:
        """On these cases, with the unknowns fallen that way."""
        return {AS_SEEN: self.here, AGAINST: self.least, IN_FAVOUR: self.most}[way]

    @property
    def with_unknowns(self) -> Rate:
        return Rate(self.here.value, self.least.value or 0, self.most.value or 0)

    @property
    def is_settled(self) -> bool:
        """Whether more trials would be of no use."""
        return self.answer != "unsure" or not self.here.n or _spans_answers(self.least, self.most)


def _spans_answers(least: Estimate, most: Estimate) -> bool:
    """Whether the unknowns would leave it open even if there were no luck to allow for."""
    low, high = least.value or 0, most.value or 0
    return low <= 0 <= high and max(-low, high) > SAME_WITHIN


def gain(
    trials: pd.DataFrame,
    arms: Sequence[str],
    *,
    deterministic: bool = False,
    quantile: float = ONE_LOOK,
) -> Gain:
    """From the frame that `trial_rates` gives."""
    ends = with_ends(trials)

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
    withheld = not answer or (answer == "unsure" and _spans_answers(least, most))
    scope = None
    if answer and answer != "unsure":
        scope = whichever_way(lambda way: stats.answer(*found[way])[1]) or "these_cases"
    return Gain(*found[AS_SEEN], least, most, answer or "unsure", scope, withheld)


def against_no_skill(trials: pd.DataFrame, arms: Sequence[str], **how: Any) -> str | None:
    """The answer for the first arm against having no skill, or None if that was not measured."""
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
    """How many more trials would give an answer, from the frame that `repeats` gives.

    It is None if no repeats would. It takes the same options as `gain`, but `quantile` changes
    nothing: adding trials is a further look, so the forecast is always for the wider ranges.
    """
    if deterministic:
        return None
    return forecast(list(zip(repeats.iloc[:, 0], repeats.iloc[:, 1], strict=True)))
