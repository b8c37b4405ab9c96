"""Reads the map of a skill for the summary and the advice: its coverage, and what to change."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from evallib.analyse.figures import Figures, Finding
from evallib.analyse.standings import sides
from evallib.store.arms import role_of
from evallib.store.results import Tally
from evallib.store.summary import CoverageSummary, PassageResult

MOST_NAMED = 3  # of the passages that have one standing; the map shows the rest
BULLET = re.compile(r"\A\s*[-*+]\s")


def quoted(passage: PassageResult) -> Finding:
    """Name a passage in a sentence, by its place and its first words."""
    return Finding("passage.named", place=passage.place, words=BULLET.sub("", passage.text))


class Passages:
    """The passages of a recorded map, and the checks that are tied to them."""

    def __init__(self, figures: Figures) -> None:
        rows = figures.tasks.skill_map.astype(object)
        records = rows.where(rows.notna(), None).to_dict("records")
        self.all = [PassageResult.model_validate(row) for row in records]
        self.baseline = sides(figures.facts.manifest.arms)[1]
        self._figures = figures
        self._worst_first = defaultdict(list)
        for one in sorted(self.all, key=lambda one: one.with_skill or 0):
            self._worst_first[one.standing].append(one)
        self._by_check = self._index(figures.facts.links, figures.tasks.trials)

    def _index(
        self, links: pd.DataFrame, trials: pd.DataFrame
    ) -> dict[tuple[Any, str], list[PassageResult]]:
        """List the passages of each check, by its case's name (None in a rubric) and its words."""
        names = dict(zip(trials.get("case", ()), trials.get("name", ()), strict=True))
        by_place, found = {one.place: one for one in self.all}, defaultdict(list)
        for link in links[~links["held_out"]].to_dict("records"):
            if passage := by_place.get(link["passage"]):
                case = None if pd.isna(link["case"]) else names.get(link["case"], link["case"])
                found[case, link["assertion"]].append(passage)
        return dict(found)

    def of_check(self, case: str, words: str) -> list[PassageResult]:
        """Give the passages that a check of the case with this name tests."""
        return self._by_check.get((case, words)) or self._by_check.get((None, words), [])

    def of_tally(self, tally: Tally) -> list[PassageResult]:
        """The same for a tally, which has no case if it sums all those that word a check alike."""
        if tally.case:
            return self.of_check(tally.name, tally.text)
        return next(
            (some for (_, words), some in self._by_check.items() if words == tally.text), []
        )

    def of_departure(self, case: str, departure: str) -> list[PassageResult]:
        """The same for a departure from the golden path, which is stored as "what: step"."""
        parts = departure.split(": ")
        endings = (": ".join(parts[at:]) for at in range(1, len(parts)))
        return next(filter(None, (self.of_check(case, words) for words in endings)), [])

    @property
    def of_forbidden_action(self) -> list[PassageResult]:
        """The passages that forbid what the agent did with the skill."""
        trials, links = self._figures.tasks.trials, self._figures.facts.links
        done = [
            departure
            for trial in trials.to_dict("records")
            if trial["forbidden"] and role_of(trial["arm"]).is_candidate
            for departure in trial["departures"]
        ]
        forbidden = links.loc[links["source"] == "forbidden", "assertion"]
        broken = (one for one in forbidden if any(text.endswith(f": {one}") for text in done))
        return self._by_check.get((None, next(broken, "")), [])

    def worst(self, standing: str) -> list[PassageResult]:
        """Give the passages of one standing that the advice names, the most failing first."""
        return self._worst_first[standing][:MOST_NAMED]

    def are_named(self, tested: Sequence[PassageResult], *standings: str) -> bool:
        """Whether one of these passages has advice of its own, for one of these standings."""
        named = {one.place for standing in standings for one in self.worst(standing)}
        return any(one.place in named for one in tested)

    def checks_apart_from(self, patterns: pd.DataFrame, *standings: str) -> pd.DataFrame:
        """Leave out of `patterns` the checks of the passages that have such advice."""
        tested = map(self.of_check, patterns["case"], patterns["assertion"])
        return patterns.loc[[not self.are_named(some, *standings) for some in tested]]

    @property
    def unneeded(self) -> list[PassageResult]:
        """The passages that the model follows unaided and that may go, the longest first."""
        found = [one for one in self.all if one.standing == "known" and not one.protected]
        return sorted(found, key=lambda one: -one.tokens)

    @property
    def untested(self) -> list[PassageResult]:
        """The passages that need a check, with those that forbid something first."""
        found = [one for one in self.all if one.standing == "untested" and one.kind != "background"]
        return sorted(found, key=lambda one: not one.protected)

    @property
    def coverage(self) -> CoverageSummary:
        """The coverage, and the tokens that the model does not need, where trials could show it."""
        counts = self._figures.facts.coverage
        found = CoverageSummary(
            share=counts.share,
            tested=counts.tested,
            passages=counts.passages,
            untied_checks=counts.untied,
            baseline=self.baseline or None,
        )
        if self.baseline == "without_skill" and any(one.baseline_verdicts for one in self.all):
            unneeded = self.unneeded
            found.unneeded_passages = len(unneeded)
            found.unneeded_tokens = sum(one.tokens for one in unneeded)
        return found


def about_coverage(coverage: CoverageSummary) -> Finding:
    """Give the one sentence that sums up the map."""
    if not coverage.passages:
        return Finding("coverage.nothing")
    tested = Finding(
        "coverage.untied" if coverage.untied_checks else "coverage.tested", of=coverage
    )
    if not coverage.unneeded_passages:
        return Finding("coverage.alone", tested=tested)
    return Finding("coverage.unneeded", tested=tested, of=coverage)
