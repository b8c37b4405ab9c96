"""Compares a skill's last round with its earlier ones: did it get worse, and is it still gaining?

A round is a numbered iteration that measured all of the skill's tests.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import pandas as pd

from evallib import stats
from evallib.analyse.changes import changes
from evallib.analyse.decision import SHIP, decision_now
from evallib.analyse.figures import Finding, answer_finding
from evallib.analyse.gate import Gate, gates_that_count
from evallib.analyse.progress import Progress
from evallib.analyse.targets import SCORES
from evallib.stats import GOOD_GRADES, Estimate
from evallib.store.results import AllReruns, Tally
from evallib.store.summary import Assessment, Summary
from evallib.suite.split import WEARS_OUT
from evallib.suite.text import clip

GAIN = 1  # the points by which a round must beat the best so far to count as progress
SHOWN_CHANGES = 5


def _answer(one: Summary) -> Finding | str:
    """Returns whether the skill helped in a round, or a blank if the round does not say."""
    delta = one.tasks and one.tasks.delta
    if not (delta and delta.answer) or delta.pass_rate is None:
        return ""
    answer, rates = answer_finding(delta.answer, delta.scope), [*delta.pass_rates.values()]
    if len(rates) < 2 or None in rates:
        return answer
    return Finding("history.answer", answer=answer, rates=rates)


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

    @property
    def fell_behind(self) -> Summary | None:
        """The earlier round that the last one is, or may be, worse than."""
        return self._worst_gate.baseline if self._worst_gate else None

    @cached_property
    def progress(self) -> Progress | None:
        """What changed since the round that it fell behind, as only those edits can be to blame.

        Otherwise it is since the --baseline, or else the latest comparable round, or else any.
        """
        if self._worst_gate:
            return Progress(self._worst_gate)
        earlier = [self.given] if self.given else self._comparable or self.rounds[:-1]
        return Progress(Gate(earlier[-1], self.rounds[-1], reruns=self.reruns)) if earlier else None

    def lead(self) -> list[Finding]:
        """Returns how the decision opens: that it got worse, or how it does beside --baseline."""
        if not (self._worst_gate or self.given):
            return []
        return Progress(self._worst_gate or self.gates[0]).lead()

    @property
    def causes(self) -> list[Finding]:
        """The edits that probably made it worse: one for its loading, and one for its work."""
        lines = self._worst_gate.lines if self._worst_gate else []
        suspects = [line.suspect for line in lines if line.verdict == self.since_before]
        edits = [one for one in suspects if one and one.code != "suspect.none"]
        by_edit = {repr(one.values.get("change")): one for one in reversed(edits)}
        return [*reversed(by_edit.values())][:2]

    def setback(self) -> list[Finding]:
        """Says what of `since_before` neither `progress` nor the advice does."""
        if self.since_before == "inconclusive":
            return [Finding("progress.cause", cause=cause) for cause in self.causes]
        name = self.failed_gate or self.baseline.name
        return [] if self._worst_gate else [Finding("progress.gate-regression", name=name)]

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

    # The trend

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
        """Returns each score in every round, for the chart. An unfinished round has none."""
        intervals = [self.comparable_score(r).intervals if r.complete else {} for r in self.rounds]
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
                "grade": self.comparable_score(one).grade if one.complete else None,
                "decision": Finding(f"decision.{decisions[at]}"),
                "does it help?": _answer(one),
                "what changed": self.changed(at),
                "why": clip(one.note, 400),
            }
            for at, (one, score) in enumerate(zip(self.rounds, overall, strict=True))
        )

    def _name_with_marks(self, one: Summary) -> Finding | str:
        marks = {
            "pinned": one.name == self.pinned,
            "unfinished": not one.complete,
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

    @property
    def has_stalled(self) -> bool:
        """Whether the last two rounds gained nothing on the best before them."""
        now = self.rounds[-1]
        overalls = (self.comparable_score(one).overall for one in [*self._comparable, now])
        scores = [overall for overall in overalls if overall is not None]
        is_flat = len(scores) > 2 and max(scores[-2:]) < max(scores[:-2]) + GAIN
        return is_flat and now.complete and now.score.since_before == "pass"

    def checklist(self) -> pd.DataFrame:
        """Returns whether each condition of `ready` is met, or None where it does not apply."""
        now, is_reviewed = self.rounds[-1], None
        if now.score.provisional or now.review.scored:
            is_reviewed = bool(now.review.own_scored) and not now.score.provisional
        verdict = self.gates[0].verdict if self.gates else None
        if self.since_before == "regression":
            verdict = "regression"
        conditions = {
            "grade": now.score.grade in GOOD_GRADES,
            "withheld": not now.score.withheld,
            "review": is_reviewed,
            "gate": verdict and verdict == "pass",
            "overfitting": now.held_out and not self.overfitting,
            "twice": self.decisions[-2:] == [SHIP, SHIP],
        }
        rows = [(Finding(f"ready.{code}"), is_met) for code, is_met in conditions.items()]
        return pd.DataFrame(rows, columns=["condition", "met"], dtype=object)

    @property
    def ready(self) -> bool:
        """Whether no condition of the checklist fails."""
        return all(is_met is not False for is_met in self.checklist()["met"])

    def next_step(self) -> Finding:
        """Returns the next step of the last round's report, unless that report is out of date."""
        now = self.rounds[-1]
        if self.decisions[-1] == now.decision.verdict:
            return Finding("as-is", text=now.decision.next)
        return Finding("history.outdated", name=now.name)
