"""Words what stands beside each passage on the map: its standing, counts, checks and trials."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from evallib.analyse.advice import row_anchor, trial_anchor
from evallib.analyse.figures import Finding
from evallib.analyse.standings import sides
from evallib.compare.skill_map import linked_verdicts
from evallib.store.frames import Frames, Row
from evallib.store.links import Link
from evallib.store.summary import PassageResult
from evallib.suite.text import clip, first_few
from evallib.view.wording import arm_name, check_name, worded

MOST_CHECKS = 6  # listed under a passage
MOST_TRIALS = 3  # linked to under a passage, for each arm and result
RESULTS = ("failed", "unknown", "passed")  # a trial's is the first that any of its verdicts has


@dataclass
class Margin:
    """What stands beside one passage."""

    mark: str  # its standing, or else "tested" or "background"
    anchor: str
    counts: str = ""
    note: str = ""
    by_model: bool = False  # whether a model tied any of its checks to it
    checks: list[Row] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)  # sentences on the other checks
    trials: list[Row] = field(default_factory=list)

    @property
    def label(self) -> str:
        """The mark, with the sign of a footnote where it rests on a model's choice."""
        return f"{self.mark} †" if self.by_model else self.mark


def margins_of(
    saved: Frames, passages: Sequence[PassageResult], *, has_standings: bool
) -> dict[str, Margin]:
    """Give each passage's margin, by its place."""
    links = defaultdict(list)
    for link in saved.skill_map.links:
        links[link.passage.place].append(link)
    titles = dict(zip(saved.cases["case"], saved.cases["name"], strict=True))
    arms = sides(saved.iteration.manifest.arms)
    trials = _trials(saved, arms, titles) if has_standings else {}
    margins = {}
    for one in passages:
        own = links[one.place]
        mark = "tested" if own and not has_standings else one.standing
        margins[one.place] = margin = Margin(mark, row_anchor("passage", one.place))
        if mark == "untested":
            margin.mark = "background" if one.kind == "background" else mark
            continue
        shown = [link for link in own if not link.check.held_out]
        checks = _checks(shown, titles)
        margin.counts = _counts(mark, one, own, arms[1])
        margin.note = _words("stays") if mark == "known" and one.protected else ""
        margin.by_model = any(link.linked_by == "model" for link in own)
        margin.checks = checks[:MOST_CHECKS]
        unlisted = {"more-checks": len(checks[MOST_CHECKS:]), "held-out": len(own) - len(shown)}
        margin.unlisted = [_words(code, count=n) for code, n in unlisted.items() if n]
        margin.trials = trials.get(one.place, [])
    return margins


def _words(code: str, **values: Any) -> str:
    return worded(Finding(f"margin.{code}", **values))


def _counts(mark: str, passage: PassageResult, links: Sequence[Link], baseline: str) -> str:
    """Give the counts behind a standing."""
    if mark == "tested":
        return _words("checks", count=len(links))
    if not passage.with_skill_verdicts:
        is_hidden = links and all(link.check.held_out for link in links)
        return _words("only-held-out" if is_hidden else "no-results")
    if not passage.baseline_verdicts:
        return _words("one-arm", row=passage)
    code = "against-none" if baseline == "without_skill" else "against-other"
    return _words(code, row=passage, other=arm_name(baseline))


def _checks(links: Sequence[Link], titles: Mapping[Any, str]) -> list[Row]:
    """Say what each check tests and where it is written, once for all the cases that have it."""
    places = defaultdict(list)
    for _, check, linked_by in links:
        title = clip(str(titles.get(check.case, check.case)), 50)
        where = _words("in-rubric") if check.case is None else f"“{title}”"
        places[check.text, check.source, linked_by].append(where)
    return [
        {
            "words": clip(check_name(text), 200),
            "source": _words(f"from-{source}", where=first_few(where, 3)),
            "by_model": _words("this-by-model") if linked_by == "model" else "",
        }
        for (text, source, linked_by), where in places.items()
    ]


def _trials(saved: Frames, arms: Sequence[str], titles: Mapping[Any, str]) -> dict[str, list[Row]]:
    """Give each passage's trials in groups, by result and then by arm. Failures come first."""
    verdicts = linked_verdicts(saved)
    verdicts = verdicts[verdicts["arm"].isin(arms)]
    ranked = verdicts.assign(
        result=(2 * verdicts["passed"].astype("Int64")).fillna(RESULTS.index("unknown")),
        side=pd.Index(arms).get_indexer(verdicts["arm"]),
    ).sort_values(["result", "side", "run"], kind="stable")
    trials = ranked.drop_duplicates(["passage", "case", "arm", "run"])
    groups = trials.groupby(["passage", "result", "arm"], sort=False)
    first = trials.assign(count=groups["run"].transform("size"))[groups.cumcount() < MOST_TRIALS]
    found: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in first.to_dict("records"):
        label = _words(RESULTS[row["result"]], arm=arm_name(row["arm"]))
        empty = {"label": label, "links": [], "more": max(0, row["count"] - MOST_TRIALS)}
        name = _words("trial", title=titles[row["case"]], run=row["run"])
        anchor = trial_anchor(row["case"], row["arm"], row["run"])
        found[row["passage"]].setdefault(label, empty)["links"].append((anchor, name))
    return {place: list(by_label.values()) for place, by_label in found.items()}
