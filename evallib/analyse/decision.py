"""Ship, do not ship, or not sure yet: why, and what to do next. All pages and commands say it."""

from collections.abc import Sequence
from typing import NamedTuple

from evallib.analyse.advice import Advice
from evallib.analyse.figures import Figures, Finding, Score
from evallib.store.summary import Summary

SHIP, DO_NOT_SHIP, NOT_SURE = "ship", "do_not_ship", "not_sure"
SHOWN_REASONS = 3
SETBACKS = ("it has got worse", "it may have got worse")
# The advice that would turn "not sure yet" into an answer.
SETTLING = ["resume", "unsure", "full-run", "maybe-worse", "provisional", "proxy", "no-negatives"]
SETTLING += ["suspects", "maybe-lost", "unknowns", "must-unknown", "drafts", "overruled", "wide"]
SETTLING += ["on-nothing", "no-skill-arm", "missing"]
SETTLING_CODES = {"lack.hindered", "advice.partial", *(f"advice.{code}" for code in SETTLING)}


class Decision(NamedTuple):
    verdict: str
    why: list[Finding]
    next: Finding
    evidence: str = "answers"  # an id in report.html


def decide(figures: Figures, score: Score, advice: Sequence[Advice]) -> Decision:
    if score.ship:
        return Decision(SHIP, [*score.lead, *_merits(figures, score)], Finding("decision.publish"))
    reasons = score.faults if score.rejected else score.reasons_not_to_ship
    if score.lead and score.since_before != "pass":  # which says it more fully
        reasons = [reason for reason in reasons if reason not in SETBACKS]
    why = [*score.lead, *(Finding("because", reason=one) for one in reasons[:SHOWN_REASONS])]
    if not score.grade:
        why = [Finding("grade.nothing"), *why]
    elif score.grade not in ("S", "A"):
        code = "decision.grade" if score.rejected else "decision.grade-so-far"
        why.append(Finding(code, grade=score.grade))
    settling = [] if score.rejected else [a for a in advice if a.finding.code in SETTLING_CODES]
    first = [*settling, *advice, Advice(Finding("decision.read-trials"), "answers")][0]
    return Decision(DO_NOT_SHIP if score.rejected else NOT_SURE, why, *first)


def _merits(figures: Figures, score: Score) -> list[Finding]:
    found = [Finding("decision.no-fault", grade=score.grade)]
    return found + figures.tasks.findings[:1] if figures.tasks.delta.n else found


def standing(run: Summary, gate: str | None = None) -> str:
    """The stored decision, unless a gate has since found the run worse, or maybe worse."""
    verdict = run.decision.get("verdict") or (SHIP if run.score.get("ship") else NOT_SURE)
    if gate == "regression":
        return DO_NOT_SHIP
    return NOT_SURE if gate == "inconclusive" and verdict == SHIP else verdict
