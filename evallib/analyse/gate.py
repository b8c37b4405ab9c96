"""Decides `evallib gate`: is a run worse than its baseline, an earlier run? It reads summaries.

It combines the regression test of each score, the single checks that seem lost, the behaviour
cases and any targets. Each gives a line, with a verdict of pass, regression or inconclusive.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from evallib.analyse import pairing, regression
from evallib.analyse.changes import (
    AFFECT_WORK,
    PassageChange,
    cause_in_instructions,
    cause_in_listing,
    changes,
    passage_changes,
)
from evallib.analyse.figures import Finding
from evallib.analyse.regression import MARGIN, VERDICT_OF, Dimension, Unit, worst
from evallib.analyse.suspects import Suspect, pooled_losses, suspects
from evallib.errors import InputError
from evallib.store.records import BehaviourResult
from evallib.store.results import AllReruns, HeldOut, Tally, tallies
from evallib.store.summary import Summary


class GateLine(NamedTuple):
    """One thing that the gate looked at. gate.json lists these under `checks`."""

    name: str
    verdict: str
    detail: list[Finding]
    moved: Sequence[Finding] = ()  # the queries, cases or checks whose results changed
    suspect: Finding | None = None  # the edit that probably caused it


class Gate:
    """Compares a run with a baseline. `got_worse` is the answer that everything else repeats."""

    def __init__(
        self,
        baseline: Summary,
        current: Summary,
        *,
        strict: bool = False,
        targets: Sequence[GateLine] = (),
        reruns: AllReruns | None = None,
    ) -> None:
        if bool(baseline.catalogue) != bool(current.catalogue):
            raise InputError("One of the two is a catalogue's result and the other a skill's.")
        self.baseline, self.current = pairing.comparable_copies(baseline, current)
        self.strict = strict or (baseline.deterministic and current.deterministic)
        self.targets = list(targets)
        self.all_reruns = reruns or AllReruns()
        self.reruns = self.all_reruns.pair(baseline.identity)
        self.changes = changes(baseline, current)
        self.notes = list(self._caveats())
        self._changed_cases = pairing.cases_with_changed_inputs(baseline, current)
        self.weigh()

    def weigh(self) -> None:
        """Tests every score and check. Call it again after making reruns."""
        self.dimensions = pairing.dimensions(self.baseline, self.current)
        regression.judge(self.dimensions, self.reruns, strict=self.strict)
        self._pooled_losses = self._find_pooled_losses()
        self.suspects = self._find_suspects()

    # The answer

    @property
    def got_worse(self) -> str:
        """Whether the skill got worse: pass, regression or inconclusive.

        A removed test, or a change of model, says nothing against the skill, and so is a pass.
        """
        if self.obstacles:
            return "pass"
        if self._changed_cases and self.baseline.version == self.current.version:
            return worst(one.verdict for one in self.dimensions if one.is_of_queries)
        if self.verdict == "regression":
            return "regression"
        return worst(line.verdict for line in self._score_lines())

    @property
    def verdict(self) -> str:
        """The worst line. To pass, the runs must also be comparable, with nothing left out."""
        return worst(line.verdict for line in self.lines)

    @property
    def lines(self) -> list[GateLine]:
        """Everything that was looked at. Between runs that are not comparable, nothing fails."""
        obstacles = self.obstacles
        found = [GateLine("comparable runs", "inconclusive", [reason]) for reason in obstacles]
        if missing := self.missing:
            detail = [Finding("gate.missing", count=len(missing))]
            found.append(GateLine("the baseline's items", "inconclusive", detail, missing))
        compared = [*self._score_lines(), *self._behaviour_lines()]
        if not compared and not found:
            detail = [Finding("gate.nothing-shared")]
            found.append(GateLine("comparable runs", "inconclusive", detail))
        for line in compared + self.targets:
            is_doubtful = obstacles and line.verdict != "pass"
            found.append(line._replace(verdict="inconclusive") if is_doubtful else line)
        return found

    @property
    def obstacles(self) -> list[Finding]:
        """The reasons why a difference between these runs cannot be put down to the skill."""
        old, new = self.baseline, self.current
        were_judged = (old.tasks and new.tasks) or (old.behaviour_results and new.behaviour_results)
        found = {
            "gate.incomplete": not new.complete,
            "gate.baseline-incomplete": not old.complete,
            "gate.other-skill": old.skill != new.skill and not new.catalogue,
            "gate.other-model": (old.backend, old.model) != (new.backend, new.model),
            "gate.other-judge": were_judged and old.judge_model != new.judge_model,
        }
        return [Finding(code, old=old, new=new) for code, applies in found.items() if applies]

    @property
    def is_comparable(self) -> bool:
        """Whether the runs are comparable, or will be once the current one is complete."""
        return all(one.code == "gate.incomplete" for one in self.obstacles)

    @property
    def missing(self) -> list[Finding]:
        """What the baseline measured and the current run, though complete, did not."""
        old, new = self.baseline, self.current
        if not new.complete:
            return []
        found = pairing.missing_items(old.tagged(new.tags) if new.tags else old, new)
        return list({repr(one): one for one in found}.values())

    @cached_property
    def _passage_changes(self) -> list[PassageChange]:
        return passage_changes(self.baseline, self.current)

    @property
    def untested(self) -> list[PassageChange]:
        """The edited passages that no check is known to test, prohibitions first.

        They are named, and change no verdict.
        """
        found = [one for one in self._passage_changes if not one.has_check]
        return sorted(found, key=lambda one: (not one.old.protected, bool(one.new)))

    def _caveats(self) -> Iterator[Finding]:
        """Yields what a pass would not vouch for."""
        old, new = self.baseline, self.current
        for one in new.carried_over:
            yield Finding("carried", count=one["count"], what=one["what"], source=one["from"])
        if new.catalogue and new.triggers:
            tested = {query.skill for query in new.triggers.queries}
            if untested := [name for name in new.triggers.listing if name not in tested]:
                yield Finding("gate.untested", names=", ".join(untested))
        is_same_model = (old.backend, old.model) == (new.backend, new.model)
        if is_same_model and len({old.agent_key, new.agent_key} - {None}) > 1:
            yield Finding("gate.other-server")
        if new.tags:
            yield Finding("gate.tagged", tags=new.tags)
        if old.held_out and old.held_out.cases and not old.held_out.trials:
            yield Finding("gate.old-held-out")
        edited = {change.part for change in self.changes}
        if edited & {*AFFECT_WORK} and not (new.tasks or new.behaviour):
            yield Finding("gate.body-untested")
        if "description" in edited and not new.triggers:
            yield Finding("gate.description-untested")
        if old.edited or new.edited:
            yield Finding("gate.edited")

    # What reruns could settle

    @property
    def is_open(self) -> bool:
        """Whether reruns could tell more."""
        return bool(self.open_suspects() or self.open_units)

    def open_suspects(self) -> list[Suspect]:
        """Returns the lost checks still worth a rerun. After one regression, there are none."""
        self.suspects = self._find_suspects()
        verdicts = [one.verdict for one in self.suspects]
        verdicts += [one.verdict for one in self.dimensions if not one.is_of_queries]
        return [] if "regression" in verdicts else [one for one in self.suspects if one.next]

    @property
    def open_units(self) -> list[Unit]:
        """The queries and cases whose reruns would settle an inconclusive score."""
        if self.current.deterministic:
            return []
        lost = {one.now.dimension for one in self.suspects if one.is_confirmed}
        unsettled = [
            one
            for one in self.dimensions
            if one.verdict == "inconclusive" and not one.is_confirmed and one.name not in lost
        ]
        return [unit for one in unsettled for unit in one.units if unit.is_in_doubt]

    @property
    def open_cases(self) -> set[str]:
        """The keys of the cases among `open_units`."""
        return {case for unit in self.open_units for case in unit.cases}

    @cached_property
    def _tallies(self) -> tuple[list[Tally], list[Tally]]:
        return self.baseline.tallies, self.current.tallies

    def _find_suspects(self) -> list[Suspect]:
        if self.baseline.has_same_skill_as(self.current):
            return []
        found = suspects(*self._tallies, self.reruns, deterministic=self.current.deterministic)
        return [*self._pooled_losses, *found]

    def _find_pooled_losses(self) -> list[Suspect]:
        """Find checks lost over several cases together, counting their reruns too."""
        before = tallies(self.baseline.all_own_trials + self.reruns["old"].all_trials)
        after = tallies(self.current.all_own_trials + self.reruns["new"].all_trials)
        after = [one for one in after if one.case not in self._changed_cases]
        return [one for one in pooled_losses(before, after) if one.is_confirmed]

    # The lines

    def _score_lines(self) -> list[GateLine]:
        """Returns a line for each score, which also has the checks that it seems to have lost."""
        lines = {one.name: self._dimension_line(one) for one in self.dimensions}
        for name in dict.fromkeys(one.now.dimension for one in self.suspects):
            lines[name] = self._with_lost_checks(lines.get(name, GateLine(name, "pass", [])))
        return list(lines.values())

    def _dimension_line(self, dimension: Dimension) -> GateLine:
        units = [unit for unit in dimension.units if unit.change or unit.details]
        units.sort(key=lambda unit: unit.change)
        detail = list(self._dimension_detail(dimension))
        line = GateLine(dimension.name, dimension.verdict, detail, [one.finding for one in units])
        if line.verdict == "pass" or (dimension.turns_on_unknowns and dimension.drop <= MARGIN):
            return line
        if not dimension.is_of_queries:
            return line._replace(suspect=self._cause(self._fallen(dimension.name, units)))
        symptoms = [dimension.skill or "", *(f"{unit.name} {unit.rival}" for unit in units)]
        return line._replace(suspect=cause_in_listing(self.changes, " ".join(symptoms)))

    def _fallen(self, score: str, units: Sequence[Unit]) -> list[str]:
        """Returns the words of the checks that a score lost, and then of those that fell."""
        lost = [one.now.text for one in self.suspects if one.now.dimension == score]
        return lost + [text for unit in units for text in unit.fallen]

    def _cause(self, fallen: Iterable[str]) -> Finding:
        return cause_in_instructions(self.changes, self._passage_changes, dict.fromkeys(fallen))

    def _dimension_detail(self, dimension: Dimension) -> Iterator[Finding]:
        before, after = dimension.scores
        count, what = len(dimension.units), "query" if dimension.is_of_queries else "case"
        yield Finding("gate.scores", before=before, after=after, count=count, what=what)
        if dimension.is_confirmed:
            yield Finding("gate.confirmed")
        if dimension.p is not None:
            yield Finding("gate.p", p=dimension.p)
        if recall := dimension.of_queries_labelled("trigger", "recall"):
            before, after = recall.scores
            if before != after:
                yield Finding("gate.recall", before=before, after=after)
        if dimension.turns_on_unknowns:
            yield Finding("gate.withheld")
            yield from self._missing_dependencies()
        elif dimension.verdict == "inconclusive":
            yield Finding("gate.noise")

    def _with_lost_checks(self, line: GateLine) -> GateLine:
        lost = [one for one in self.suspects if one.now.dimension == line.name]
        standing = lost[0].standing  # the confirmed ones come first
        count = sum(one.standing == standing for one in lost)
        detail = [*line.detail, Finding(f"gate.lost-{standing}", count=count)]
        if standing == "unknown" and line.verdict == "pass":
            detail += self._missing_dependencies()
        units = [unit for one in self.dimensions if one.name == line.name for unit in one.units]
        cause = line.suspect or self._cause(self._fallen(line.name, units))
        moved = [*(one.finding for one in lost), *line.moved]
        return GateLine(line.name, worst([line.verdict, lost[0].verdict]), detail, moved, cause)

    def _missing_dependencies(self) -> list[Finding]:
        """Returns the first two things that trials needed and did not have."""
        trials = [*self.current.own_trials, *self.baseline.own_trials]
        needs = dict.fromkeys(need for trial in trials if trial.hindered for need in trial.lacked)
        return [Finding("gate.lacked", need=need) for need in list(needs)[:2]]

    def _behaviour_lines(self) -> Iterator[GateLine]:
        """Yields a line for each behaviour case. A check that passed before must still pass."""
        current = {one.name: one for one in self.current.behaviour_results if not one.error}
        for old in self.baseline.behaviour_results:
            if old.name in current and not old.error:
                yield self._behaviour_line(old, current[old.name])
        was, now = self.baseline.held_out, self.current.held_out
        if was and now and (verdict := _held_out_behaviour_verdict(was, now)):
            detail = [Finding("gate.held-out", was=was, now=now)]
            yield GateLine("behaviour: held out", verdict, detail)

    def _behaviour_line(self, old: BehaviourResult, new: BehaviourResult) -> GateLine:
        checks, moved, verdicts, fallen = pairing.behaviour_checks(new), [], [], []
        for wording, was in pairing.behaviour_checks(old).items():
            if not (now := checks.get(wording)):
                continue
            for how, before, after in (("documents", was, now), ("live", was.live, now.live)):
                passes, evidence = (after.passed, after.evidence) if after else (None, "")
                if before and before.passed and not passes:
                    verdicts.append(VERDICT_OF[passes])
                    code = f"gate.{how}-{'ungraded' if passes is None else 'fails'}"
                    moved.append(Finding(code, check=was, evidence=evidence))
                    fallen.append(was.text)
        if new.blocks and not old.blocks:
            verdicts.append("regression")
            moved += [Finding("gate.drift", note=note) for note in new.blocks]
        passed = sum(bool(check.passed) for check in new.checks)
        detail = [Finding("gate.checks", passed=passed, of=len(new.checks))]
        cause = self._cause(fallen) if verdicts else None
        return GateLine(f"behaviour: {old.name}", worst(verdicts), detail, moved, cause)


def _held_out_behaviour_verdict(was: HeldOut, now: HeldOut) -> str | None:
    """Compares the held-out behaviour checks one by one or, failing that, by their totals."""
    if shared := was.outcomes.keys() & now.outcomes.keys():
        return worst(VERDICT_OF[now.outcomes[check]] for check in shared if was.outcomes[check])
    if not now.behaviours or was.behaviours != now.behaviours:
        return None
    if (lost := was.checks_passed - now.checks_passed) <= 0:
        return "pass"
    return "regression" if lost > now.checks_ungraded - was.checks_ungraded else "inconclusive"


def gates_that_count(gates: Sequence[Gate]) -> list[Gate]:
    """Picks from a run's gates, of which the first is against its baseline.

    A gate against a later round counts only if it shows more than a drop that may be luck.
    """
    later = [
        gate
        for gate in gates[1:]
        if gate.got_worse == "regression" or (gate.suspects and not gate.obstacles)
    ]
    return [*gates[:1], *later]
