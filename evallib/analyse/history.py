"""The trend of a skill's scores from round to round, and whether it is time to stop."""

from statistics import fmean
from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse.changes import changes
from evallib.analyse.decision import SHIP, decision_now
from evallib.analyse.figures import Finding, answer_finding
from evallib.analyse.rounds import GOOD_GRADES, Rounds
from evallib.analyse.targets import SCORES
from evallib.forecast import LOOKS
from evallib.stats import Estimate
from evallib.store.summary import Assessment, Summary
from evallib.suite.split import WEARS_OUT
from evallib.suite.text import clip

GAIN = 1  # point, for a round to count as gaining
SHOWN_CHANGES = 5
RESULTS = {True: "pass", False: "fail", None: "does not apply"}


def _answer(one: Summary) -> Finding | str:
    """Returns whether the skill helped in a round, or a blank if the round does not say."""
    delta = one.tasks and one.tasks.delta
    if not (delta and delta.answer) or delta.pass_rate is None:
        return ""
    return answer_finding(delta.answer, delta.scope, delta.pass_rate)


def _score(score: Estimate) -> Finding:
    return Finding("history.score" if score.n else "not-measured", score=score)


class History(Rounds):
    """The rounds as the report and `evallib history` show them."""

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
        """Returns a row for each round."""
        overall, decisions = self.scores()["overall"], self.decisions
        return pd.DataFrame(
            {
                "round": self._name_with_marks(one),
                "date": one.created[:10],
                "model": one.model,
                "score": _score(overall[at]),
                "grade": self.comparable_score(one).grade,
                "decision": Finding(f"decision.{decisions[at]}"),
                "does it help?": _answer(one),
                "what changed": self.changed(at),
                "why": clip(one.note, 400),
            }
            for at, one in enumerate(self.rounds)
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
            "history.maybe-overfitting": self.held_out_fall() == "unsure",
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
        now = self.rounds[-1]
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
            "gate": (
                verdict and verdict == "pass",
                {"name": self.baseline.name, "verdict": verdict},
            ),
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
        if now.is_health_check:
            return Finding("advice.full-run")
        if not now.complete:
            return Finding("next.resume")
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
            return Finding("next.more-cases" if is_last_look else "next.unsure")
        comparable = [one for one in self.rounds if one.model == now.model and one.complete]
        overalls = (self.comparable_score(one).overall for one in comparable)
        scores = [overall for overall in overalls if overall is not None]
        if len(scores) > 2 and max(scores[-2:]) < max(scores[:-2]) + GAIN:
            return Finding("next.flat")
        return Finding("next.carry-on")
