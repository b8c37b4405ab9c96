"""Gives each passage of a skill its standing, from the verdicts on the checks that name it.

04_grading takes these steps one by one, and `skill_map_from` takes them all at once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evallib import stats
from evallib.analyse.gains import TRIAL, WITHOUT
from evallib.forecast import ONE_LOOK
from evallib.store.arms import baselines_among

EACH_WAY = ["passage", "way"]  # unknowns fall one way or the other: against the skill, or for it
# The least number of verdicts, and the share of them that pass: at most, or at least.
IGNORED, KNOWN = (4, 0.25), (6, 0.9)
Threshold = tuple[int, float]


def sides(arms: Sequence[str]) -> tuple[str, str]:
    """Give the two arms that the map compares. The second has no skill, if there is such an arm."""
    baselines = [WITHOUT] if WITHOUT in arms[1:] else baselines_among(list(arms))
    return arms[0] if arms else "", baselines[0] if baselines else ""


def links_by_case(links: pd.DataFrame, cases: "pd.Series[Any]") -> pd.DataFrame:
    """List the links that can have verdicts, with one of the rubric's repeated for each case."""
    graded = links[~links["held_out"] & (links["source"] != "behaviour")]
    ties = graded[["passage", "source", "check", "case"]]
    of_rubric = ties[ties["case"].isna()].drop(columns="case")
    of_each = of_rubric.merge(cases.drop_duplicates().to_frame("case"), how="cross")
    return pd.concat([ties.dropna(subset="case"), of_each], ignore_index=True).drop_duplicates()


def both_ways(verdicts: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """List the two arms' verdicts twice: with every unknown against the skill, and then for it."""
    rows = verdicts[verdicts["arm"].isin(arms)]
    least = rows["passed"].fillna(False).astype(bool)
    most = rows["passed"].fillna(True).astype(bool) | rows["trial_lacked"]
    is_ours, kept = rows["arm"] == arms[0], rows[["passage", *TRIAL, "weight", "in_delta"]]
    against = kept.assign(way="against", passed=least.where(is_ours, most))
    in_favour = kept.assign(way="for", passed=most.where(is_ours, least))
    return pd.concat([against, in_favour], ignore_index=True)


def passage_answers(
    pooled: "pd.Series[float]",
    arms: Sequence[str],
    *,
    deterministic: bool = False,
    quantile: float = ONE_LOOK,
) -> "pd.Series[str]":
    """Say whether each passage's checks go better or worse with the skill, each way.

    `pooled` has each trial's pass rate on a passage's checks, by passage, way, case, arm and run.
    """
    rows = pooled.dropna().rename("rate").reset_index()
    arms_seen = rows.groupby([*EACH_WAY, "case"], sort=False)["arm"].transform("nunique")
    rows = rows[arms_seen == 2]
    each = rows.groupby(EACH_WAY, sort=False)
    if rows.empty:
        return each.size().astype(str).rename("answer")
    row, cell = each.ngroup(), rows.groupby([*EACH_WAY, "case"], sort=False).ngroup()
    case = cell.groupby(row).rank(method="dense").astype(int) - 1
    trial = rows.groupby([cell, "arm"], sort=False).cumcount()
    rates = np.full((2, each.ngroups, case.max() + 1, trial.max() + 1), np.nan)
    rates[(rows["arm"] != arms[0]).astype(int), row, case, trial] = rows["rate"]
    quantile = widened(quantile, rows["passage"].nunique())
    found = answers(rates[0], rates[1], deterministic=deterministic, quantile=quantile)
    return pd.Series(found, index=each.size().index, name="answer")


def widened(quantile: float, passages: int) -> float:
    """Share out the chance of a wrong answer among the passages that are compared."""
    return 1 - (1 - quantile) / passages


def answers(
    ours: NDArray[Any], theirs: NDArray[Any], *, deterministic: bool, quantile: float
) -> list[str]:
    """Give each passage's answer, from each arm's pass rates by passage, case and trial.

    A passage has few checks, and so far out a range can be too narrow for passes and fails. So a
    gain must also be beyond what luck could do with those.
    """
    found = ["unsure"] * len(ours)
    is_clear = stats.beyond_luck(ours, theirs, deterministic=deterministic, quantile=quantile)
    for at in np.flatnonzero(is_clear):
        cases = ~np.isnan(ours[at, :, 0])
        own, other = ours[at, cases], theirs[at, cases]
        here = stats.on_these_cases(own, other, deterministic=deterministic, quantile=quantile)
        new = stats.paired(np.nanmean(own, axis=1) - np.nanmean(other, axis=1), quantile)
        if here.excludes_zero or new.excludes_zero:
            found[at] = stats.answer(here, new)[0]
    return found


def passage_standings(
    ways: pd.DataFrame,
    answers: "pd.Series[str]",
    arms: Sequence[str],
    ignored: Threshold = IGNORED,
    known: Threshold = KNOWN,
) -> "pd.Series[str]":
    """Give each passage the first standing that applies, or "unsure" if unknowns could change it.

    `ways` is from `both_ways`, and `answers` from `passage_answers`.
    """
    is_ours, is_shared = ways["arm"] == arms[0], ways["in_delta"]
    groups = {"own": is_ours, "shared": is_ours & is_shared}
    groups["unaided"] = (ways["arm"] == WITHOUT) & ~is_ours & is_shared
    passed = pd.DataFrame({name: ways["passed"].astype(float)[one] for name, one in groups.items()})
    each = passed.reindex(ways.index).groupby([ways["passage"], ways["way"]], sort=False)
    counts, shares = each.count(), each.mean()
    answer = answers.reindex(counts.index)
    applying = {
        "harms": answer == "worse",
        "helps": answer == "better",
        "ignored": (counts["own"] >= ignored[0]) & (shares["own"] <= ignored[1]),
        "known": ((counts >= known[0]) & (shares >= known[1])).all(axis=1),
    }
    first = np.select(list(applying.values()), list(applying), "unsure")
    by_passage = pd.Series(first, counts.index, dtype="str").groupby("passage", sort=False)
    return by_passage.first().where(by_passage.nunique() == 1, "unsure").rename("standing")


def skill_map(
    passages: pd.DataFrame,
    links: pd.DataFrame,
    linked: pd.DataFrame,
    standings: "pd.Series[str]",
    arms: Sequence[str],
) -> pd.DataFrame:
    """Give each passage its checks, its counts of the `linked` verdicts, and its standing."""
    found = passages.set_index("passage")
    words: dict[str, list[str]] = {place: [] for place in found.index}
    named = links.loc[~links["held_out"], ["passage", "assertion"]].drop_duplicates()
    for place, assertion in named.itertuples(index=False):
        words.get(place, []).append(assertion)
    found["checks"] = pd.Series(words, dtype=object)
    held_out = links.groupby("passage")["held_out"].sum()
    found["held_out_checks"] = held_out.reindex(found.index, fill_value=0)
    for side, arm in zip(("with_skill", "baseline"), arms, strict=True):
        given = linked[linked["arm"] == arm].groupby("passage")["passed"].agg(["sum", "count"])
        counts = given.reindex(found.index, fill_value=0).astype(int)
        found[side] = counts["sum"] / counts["count"]
        found[f"{side}_passed"], found[f"{side}_verdicts"] = counts["sum"], counts["count"]
    is_tested = found.index.isin(links["passage"])
    found["standing"] = standings.reindex(found.index).fillna("unsure").where(is_tested, "untested")
    return found.reset_index()


def linked_verdicts(links: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each passage and verdict that counts for it. Each verdict has a `source`."""
    counted = verdicts[verdicts["weight"] > 0]
    return counted.merge(links_by_case(links, counted["case"]))


def skill_map_from(
    passages: pd.DataFrame,
    links: pd.DataFrame,
    verdicts: pd.DataFrame,
    arms: Sequence[str],
    **how: Any,
) -> pd.DataFrame:
    """Make the whole map, as 04_grading does. It takes the same options as `gain`."""
    linked, arms = linked_verdicts(links, verdicts), sides(arms)
    ways = both_ways(linked, arms)
    shared = ways[ways["in_delta"]].assign(won=lambda rows: rows["passed"] * rows["weight"])
    sums = shared.groupby([*EACH_WAY, *TRIAL], sort=False)[["won", "weight"]].sum()
    found = passage_answers(sums["won"] / sums["weight"], arms, **how)
    return skill_map(passages, links, linked, passage_standings(ways, found, arms), arms)
