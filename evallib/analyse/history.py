"""Compares a skill's last round with its earlier ones: did it get worse, and is it time to stop?

A round is a numbered iteration that measured all of the skill's tests.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse.changes import changes
from evallib.analyse.decision import SHIP, decision_now
from evallib.analyse.figures import Finding, answer_finding
from evallib.analyse.gate import Gate, gates_that_count
from evallib.analyse.progress import Progress
from evallib.analyse.targets import SCORES
from evallib.forecast import LOOKS
from evallib.stats import GOOD_GRADES, Estimate
from evallib.store.results import AllReruns, Tally
from evallib.store.summary import Assessment, Summary
from evallib.suite.split import WEARS_OUT
from evallib.suite.text import clip

GAIN = 1  # the points by which a round must beat the best so far to count as progress
SHOWN_CHANGES = 5
RESULTS = {True: "pass", False: "fail", None: "does not apply"}


def _answer(one: Summary) -> Finding | str:
    """Returns whether the skill helped in a round, or a blank if the round does not say."""
    delta = one.tasks and one.tasks.delta
    if not (delta and delta.answer) or delta.pass_rate is None:
        return ""
    return answer_finding(delta.answer, delta.scope, delta.pass_rate)


@dataclass
class History:
    """The summaries of the rounds, oldest first. The last is the one being judged."""

    rounds: Sequence[Summary]
    pinned: str | None = None
    failed_gate: str | None = None  # the baseline against which `evallib gate` failed the last one
    tunings: Sequence[Sequence[str]] = ()  # for each tuning, the held-out cases it was tested on
    given: Summary | None = None  # the last round's --baseline
    reruns: AllReruns = field(default_factory=AllReruns)  # those made for the last round

    @property
    def baseline(self) -> Summary:
        """The --baseline, or else the pinned round, or else the first that was complete."""
        named = [one for one in self.rounds if one.name == self.pinned]
        complete = [one for one in self.rounds if one.complete]
        return self.given or (named[-1] if named else [*complete, *self.rounds][0])

    @property
    def _comparable(self) -> list[Summary]:
        """The earlier rounds that were complete, and on the last one's model."""
        *earlier, now = self.rounds
        return [one for one in earlier if one.complete and one.model == now.model]

    @property
    def _same_version(self) -> list[Summary]:
        """The earlier rounds of the very same skill, on the same model."""
        *earlier, now = self.rounds
        return [one for one in earlier if one.model == now.model and one.has_same_skill_as(now)]

    # Did the last round get worse?

    @property
    def to_beat(self) -> list[Summary]:
        """The baseline, and the latest round after it that had not itself got worse."""
        baseline = self.baseline
        if baseline is self.rounds[-1]:
            return []
        sound = [
            one
            for one in ([] if self.given else self._comparable)
            if one is not baseline and one.created >= baseline.created
            if one.score.since_before == "pass"
        ]
        return [baseline, *sound[-1:]]

    @cached_property
    def gates(self) -> list[Gate]:
        """The last round's gate against each round that it has to beat."""
        return [Gate(one, self.rounds[-1], reruns=self.reruns) for one in self.to_beat]

    @cached_property
    def _worst_gate(self) -> Gate | None:
        """The gate by which the last round has most surely got worse, if it has by any."""
        failing = [gate for gate in gates_that_count(self.gates) if gate.got_worse != "pass"]
        return min(failing, key=lambda gate: gate.got_worse != "regression", default=None)

    @property
    def since_before(self) -> str:
        """The worst `got_worse` that the last round has had from a gate."""
        if self.failed_gate is not None or self._was_worse_under_another_judge:
            return "regression"
        return self._worst_gate.got_worse if self._worst_gate else "pass"

    @property
    def _was_worse_under_another_judge(self) -> bool:
        """A change of judge makes runs hard to compare, but does not undo a regression."""
        obstacles = self.gates[0].obstacles if self.gates else []
        return any(one.code == "gate.other-judge" for one in obstacles) and any(
            one.score.since_before == "regression" and one.created > self.baseline.created
            for one in self._same_version
        )

    @cached_property
    def progress(self) -> Progress | None:
        """What changed since the --baseline, or else the latest comparable round, or else any."""
        earlier = [self.given] if self.given else self._comparable or self.rounds[:-1]
        return Progress(Gate(earlier[-1], self.rounds[-1], reruns=self.reruns)) if earlier else None

    def lead(self) -> list[Finding]:
        """Returns how the decision opens: that it got worse, or how it does beside --baseline."""
        if not (self._worst_gate or self.given):
            return []
        return Progress(self._worst_gate or self.gates[0]).lead()

    def setback(self) -> list[Finding]:
        """Explains `since_before`: which round the last one fell behind, and the likely cause."""
        code = f"progress.gate-{self.since_before}"
        if not (gate := self._worst_gate):
            return [Finding(code, name=self.failed_gate or self.baseline.name)]
        failing = [line for line in gate.lines if line.verdict != "pass"]
        causes = [Finding("progress.cause", cause=one.suspect) for one in failing if one.suspect]
        found = causes[:1] or failing[0].detail
        if self.progress and self.progress.before.is_run(gate.baseline):
            return found
        return [Finding(code, name=gate.baseline.name), *found]

    @property
    def lacks_baselines_items(self) -> bool:
        """Whether the last round left out something that its --baseline measured."""
        return bool(self.given and self.gates[0].missing)

    @property
    def has_suspects(self) -> bool:
        """Whether a check seems lost, and reruns could still tell."""
        return any(gate.open_suspects() for gate in self.gates)

    @property
    def failed_before(self) -> list[Tally]:
        """The must_pass checks that this very version failed earlier. A rerun undoes nothing."""
        musts = {(one.case, one.check) for one in self.rounds[-1].tallies if one.must_pass}
        forbidden = set(self.rounds[-1].rubric_rules.get("forbidden", ()))
        return [
            one
            for run in self._same_version
            for one in run.tallies
            if one.failed and not one.drafted and (one.case, one.check) in musts
            if not one.is_forbidden_action or forbidden >= {*run.rubric_rules.get("forbidden", ())}
        ]

    @property
    def is_overruled(self) -> bool:
        """Whether people's last review marked the skill down, and now the same judge is alone."""
        *earlier, now = self.rounds
        reviewed = [(one, alone) for one in earlier if (alone := one.score.unreviewed)]
        if not reviewed or now.checks_reviewed or now.review.scored:
            return False
        last, alone = reviewed[-1]
        lost_its_grade = alone.grade in GOOD_GRADES and last.score.grade not in GOOD_GRADES
        added_faults = set(last.score.faults) - set(alone.faults)
        checks = {(trial.key, one.check) for trial in now.own_trials for one in trial.assertions}
        is_same_judging = last.judge_model == now.judge_model and checks & last.checks_reviewed
        return bool((lost_its_grade or added_faults) and is_same_judging)

    @property
    def overfitting(self) -> bool:
        """Whether the open cases went up while the held-out ones went down."""
        if len(self.rounds) < 2:
            return False
        before, now = self.rounds[-2:]
        if not ((old := before.held_out) and (new := now.held_out)):
            return False
        had_passed, passed = (
            sum(bool(check.passed) for result in one.behaviour_results for check in result.checks)
            for one in (before, now)
        )
        fell = new.checks_passed + new.checks_ungraded < old.checks_passed
        if old.behaviours == new.behaviours and passed > had_passed and fell:
            return True
        return self._held_out_fall() == "worse"

    def _held_out_fall(self) -> str | None:
        """If open cases rose and held-out ones fell, returns how sure that is: worse or unsure."""
        old, new = (one.held_out for one in self.rounds[-2:])
        if not (old and new and old.cases == new.cases and old.quality and new.quality):
            return None
        fall = fmean(old.quality) - fmean(new.quality)
        if fall <= 0 or (new.open_quality or 0) <= (old.open_quality or 0):
            return None
        here = stats.on_these_cases([new.quality], [old.quality])
        if self.rounds[-1].deterministic or min(len(old.quality), len(new.quality)) < 2:
            # Only totals are kept, so assume that the cases fell as unevenly as they could.
            falls = [[min(1, max(0, fall * len(new.cases) - n))] for n in range(len(new.cases))]
            here = stats.on_these_cases([[0]] * len(falls), falls)
        return stats.answer(here, Estimate())[0]

    # The trend, and whether it is time to stop

    def comparable_score(self, one: Summary) -> Assessment:
        """Returns a round's score. People's verdicts count only if every round has some."""
        if not one.score.unreviewed or all(each.score.unreviewed for each in self.rounds):
            return one.score
        return one.score.model_copy(update=dict(one.score.unreviewed))

    @property
    def decisions(self) -> list[str]:
        """Each round's decision: ship, do_not_ship or not_sure."""
        *earlier, now = self.rounds
        return [*map(decision_now, earlier), decision_now(now, self.since_before)]

    def scores(self) -> dict[str, list[Estimate]]:
        """Returns each score in every round, for the chart."""
        intervals = [self.comparable_score(one).intervals for one in self.rounds]
        return {name: [one.get(name, Estimate()) for one in intervals] for name in SCORES}

    def changed(self, at: int) -> list[Finding]:
        """Returns the first few edits between the round at this position and the one before."""
        if not at:
            return [Finding("history.first")]
        found = changes(self.rounds[at - 1], self.rounds[at])
        shown = [Finding("history.change", change=one.finding) for one in found[:SHOWN_CHANGES]]
        if len(found) > len(shown):
            shown.append(Finding("history.more", count=len(found) - len(shown)))
        return shown or [Finding("history.unchanged")]

    def table(self) -> pd.DataFrame:
        overall, decisions = self.scores()["overall"], self.decisions
        return pd.DataFrame(
            {
                "round": self._name_with_marks(one),
                "date": one.created[:10],
                "model": one.model,
                "score": Finding("history.score" if score.n else "not-measured", score=score),
                "grade": self.comparable_score(one).grade,
                "decision": Finding(f"decision.{decisions[at]}"),
                "does it help?": _answer(one),
                "what changed": self.changed(at),
                "why": clip(one.note, 400),
            }
            for at, (one, score) in enumerate(zip(self.rounds, overall, strict=True))
        )

    def _name_with_marks(self, one: Summary) -> Finding | str:
        marks = {
            "baseline": one.is_run(self.baseline),
            "incomplete": not one.complete,
            "scored without people's verdicts": dict(self.comparable_score(one)) != dict(one.score),
            "edited": one.edited,
        }
        applying = [mark for mark, applies in marks.items() if applies]
        return Finding("history.marked", name=one.name, marks=applying) if applying else one.name

    def warnings(self) -> list[Finding]:
        """Warns if the last round changed two things at once, or seems to overfit."""
        if len(self.rounds) < 2:
            return []
        parts = {change.part for change in changes(*self.rounds[-2:])}
        found = {
            "history.two-changes": "description" in parts and parts & {"body", "file"},
            "history.overfitting": self.overfitting,
            "history.maybe-overfitting": self._held_out_fall() == "unsure",
        }
        return [Finding(code) for code, applies in found.items() if applies]

    def held_out(self) -> list[Finding]:
        """Returns the last round's totals on held-out cases, and how often those were used."""
        if not (held := self.rounds[-1].held_out):
            return []
        uses = sum(bool(one.held_out and held.keys & one.held_out.keys) for one in self.rounds)
        tunings = sum(not held.keys.isdisjoint(cases) for cases in self.tunings)
        found = [Finding("held.count", count=len(held.keys))]
        if held.quality and held.open_quality is not None:
            rate = stats.wilson(fmean(held.quality) * len(held.cases), len(held.cases))
            found.append(Finding("held.quality", rate=rate, others=held.open_quality))
        if held.checks:
            found.append(Finding("held.checks", passed=held.checks_passed, of=held.checks))
        found.append(Finding("held.uses", count=uses + tunings))
        if tunings >= WEARS_OUT:
            found.append(Finding("held.worn", count=tunings))
        found += [Finding("held.burned", case=burn.case, when=burn.when) for burn in held.burned]
        if held.lacking:
            found.append(Finding("held.lacking", count=held.lacking))
        return found

    def checklist(self) -> pd.DataFrame:
        """Returns the conditions for stopping, each with its result and why it fails."""
        now, baseline = self.rounds[-1], self.baseline.name
        grade, reasons = now.score.grade, now.score.withheld
        is_reviewed = None
        if now.score.provisional or now.review.scored:
            is_reviewed = bool(now.review.own_scored) and not now.score.provisional
        verdict = self.gates[0].verdict if self.gates else None
        if self.since_before == "regression":
            verdict = "regression"
        conditions: dict[str, tuple[Any, dict[str, Any]]] = {
            "grade": (grade in GOOD_GRADES, {"grade": grade or "missing"}),
            "withheld": (not reasons, {"reasons": reasons}),
            "review": (is_reviewed, {}),
            "gate": (verdict and verdict == "pass", {"name": baseline, "verdict": verdict}),
            "overfitting": (now.held_out and not self.overfitting, {}),
            "twice": (self.decisions[-2:] == [SHIP, SHIP], {}),
        }
        rows = []
        for code, (met, values) in conditions.items():
            why_not = Finding(f"unready.{code}", **values) if met is False else ""
            rows.append((Finding(f"ready.{code}"), RESULTS[met], why_not))
        return pd.DataFrame(rows, columns=["before you stop", "result", "why not"])

    @property
    def ready(self) -> bool:
        """Whether no condition of the checklist fails."""
        return bool((self.checklist()["result"] != "fail").all())

    def next_step(self) -> Finding:
        """Says what to do next: carry on, or stop because targets are met or gains have ended."""
        now, review = self.rounds[-1], self.rounds[-1].review
        where = "" if now.listed_as else "-elsewhere"  # we cannot add to another tool's runs
        if now.is_health_check:
            return Finding("advice.full-run")
        if not now.complete:
            return Finding(f"next.resume{where}")
        if self.decisions[-1] == SHIP:
            return Finding("next.ship" if self.ready else "next.targets-met")
        if self.since_before == "regression":
            return Finding("next.undo")
        is_all_scored = review.outputs and review.scored == review.outputs
        if is_all_scored and not any(review.feedback.values()):
            return Finding("next.no-feedback")
        delta = now.tasks and now.tasks.delta
        if delta and delta.pass_rate is not None and delta.answer == "unsure":
            is_last_look = any(trial.run >= LOOKS[-1] for trial in now.own_trials)
            return Finding("next.more-cases" if is_last_look else f"next.unsure{where}")
        overalls = (self.comparable_score(one).overall for one in [*self._comparable, now])
        scores = [overall for overall in overalls if overall is not None]
        if len(scores) > 2 and max(scores[-2:]) < max(scores[:-2]) + GAIN:
            return Finding("next.flat")
        return Finding("next.carry-on")
