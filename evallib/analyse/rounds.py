"""What a workspace's earlier rounds say against its last one. Above all: did it get worse?

A round is a numbered iteration that measured the whole suite.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from evallib import stats
from evallib.analyse.figures import Finding
from evallib.analyse.gate import Gate, gates_that_count
from evallib.analyse.progress import Progress
from evallib.stats import Estimate
from evallib.store.results import AllReruns, Tally
from evallib.store.summary import Summary

GOOD_GRADES = ("S", "A")


@dataclass
class Rounds:
    """The summaries of the rounds, oldest first. The last is the one being judged."""

    rounds: Sequence[Summary]
    pinned: str | None = None
    failed_gate: str | None = None  # the baseline against which `evallib gate` failed the last one
    tunings: Sequence[Sequence[str]] = ()  # the held-out cases that each was tested on
    given: Summary | None = None  # the last round's --baseline
    reruns: AllReruns = field(default_factory=AllReruns)  # the last round's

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
        if not earlier:
            return None
        return Progress(Gate(earlier[-1], self.rounds[-1], reruns=self.reruns))

    def lead(self) -> list[Finding]:
        """Returns how the decision opens: that it got worse, or how it does beside --baseline."""
        if self._worst_gate:
            return Progress(self._worst_gate).lead()
        return self.progress.lead() if self.given and self.progress else []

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
        return bool(self.given and self.gates and self.gates[0].missing)

    @property
    def has_suspects(self) -> bool:
        """Whether a check seems lost, and reruns could still tell."""
        return any(gate.open_suspects() for gate in self.gates)

    @property
    def failed_before(self) -> list[Tally]:
        """The must_pass checks that this very version failed earlier. A rerun undoes nothing."""
        musts = {(one.case, one.check) for one in self.rounds[-1].tallies if one.must_pass}
        forbidden = set(self.rounds[-1].rules.get("forbidden", ()))
        return [
            one
            for run in self._same_version
            for one in run.tallies
            if one.failed and not one.drafted and (one.case, one.check) in musts
            if not one.is_forbidden_action or forbidden >= {*run.rules.get("forbidden", ())}
        ]

    @property
    def is_overruled(self) -> bool:
        """Whether people's last review counted against it, and the same judge now stands alone."""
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
        return self.held_out_fall() == "worse"

    def held_out_fall(self) -> str | None:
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
