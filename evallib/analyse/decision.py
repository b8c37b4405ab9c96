"""The report's first screen: ship, do not ship or not sure yet, and the answers that support it.

06_analysis makes the decision. This file chooses the findings that explain it.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from evallib import stats
from evallib.analyse.figures import Figures, Finding, Score, answer_finding, worst_hindrances
from evallib.store.iteration import HEALTH_CHECK
from evallib.store.summary import Summary


class Reason(StrEnum):
    """A reason not to ship. Its value is the label that summary.json gives it, and never changes.

    view/sentences/ words each by its name. A reason of the user's own is any other text.
    """

    # Faults: what was found against the skill
    FORBIDDEN_ACTION = "a forbidden action occurred"
    MUST_PASS_FAILED = "a must_pass check failed"
    FAILED_BEFORE = "an earlier run of it failed a must"
    GOT_WORSE = "it has got worse"
    NO_GAIN = "it does not beat its baseline"
    WORSE_THAN_OLD = "it is worse than the old version"
    BREAKS_A_CHECK = "it breaks a check"
    LOW_SCORES = "people score its work under 3"
    TARGET_MISSED = "a trigger target is missed"
    BEHAVIOUR_FAILS = "a behaviour case fails"
    OVERFITTED = "it fits only the cases that were looked at"

    # Doubts: what is not known yet
    UNFINISHED = "some calls were not measured"
    MAYBE_WORSE = "it may have got worse"
    HINDERED = "some trials lacked what they needed"
    UNKNOWNS = "some results are unknown"
    HEALTH_CHECK_ONLY = "this was only the health check"
    SOME_TAGS_ONLY = "only some tags were tested"
    BEHAVIOUR_NOT_RUN = "its behaviour cases were not run"
    ITEMS_MISSING = "it lacks items of the baseline"
    PROXY_ONLY = "only the local model measured it"
    RESTS_ON_DRAFTS = "it rests on drafts"
    GAIN_UNSURE = "it is not yet sure to beat its baseline"
    MAY_BREAK_A_CHECK = "it may break a check"
    NO_BASELINE = "it was not compared with a baseline"
    OLD_VERSION_ONLY = "it was compared only with the old version"
    PASSES_ON_NOTHING = "its checks pass on nothing"
    ONE_SIDED_QUERIES = "the queries test only one side"
    PARTIAL_SCORE = "the score is partial"
    AWAITS_PEOPLE = "people's scores are still to come"
    JUDGE_OVERRULED = "people overruled this judge"
    PROBES_HINDERED = "its probes lacked a hook"
    WIDE_RANGE = "the score could be far lower"


SHIP, DO_NOT_SHIP, NOT_SURE = "ship", "do_not_ship", "not_sure"
SHOWN_REASONS = 3
SETBACKS = (Reason.GOT_WORSE, Reason.MAYBE_WORSE)
# The advice that would turn "not sure yet" into an answer.
SETTLING = ["get-shell"]
SETTLING += ["resume", "unsure", "full-run", "maybe-worse", "provisional", "proxy", "no-negatives"]
SETTLING += ["suspects", "maybe-lost", "unknowns", "must-unknown", "drafts", "overruled", "wide"]
SETTLING += ["on-nothing", "no-skill-arm", "missing"]
SETTLING += [f"{code}-elsewhere" for code in ("resume", "unsure", "wide", "maybe-lost")]
SETTLING_CODES = {
    "lack.hindered",
    "lack.probes",
    "advice.partial",
    *(f"advice.{code}" for code in SETTLING),
}
FOLLOWED_WELL, FOLLOWED_FAIRLY = 0.8, 0.6
TONES = {"better": "good", "unsure": "fair", "same": "bad", "worse": "bad"}
NOT_MEASURED = Finding("not-measured")


class Advice(NamedTuple):
    """One thing to do next, with the place in the report that shows why."""

    finding: Finding
    evidence: str  # the id of the part of report.html that shows why


class Decision(NamedTuple):
    """Ship, do not ship or not sure yet, with the reasons and the next step."""

    verdict: str
    why: list[Finding]
    next: Finding
    evidence: str = "answers"  # the id of the part of report.html that shows why


def decide(figures: Figures, score: Score, advice: Sequence[Advice]) -> Decision:
    """Explain the decision that the analysis recorded, and choose the first thing to do."""
    if score.ship:
        why = [*score.lead, Finding("decision.no-fault", grade=score.grade)]
        if figures.tasks.delta.n:
            why.append(figures.tasks.findings[0])
        return Decision(SHIP, why, Finding("decision.publish"))
    reasons = score.faults if score.rejected else score.reasons_not_to_ship
    if score.lead and score.since_before != "pass":  # the opening sentences already say so
        reasons = [reason for reason in reasons if reason not in SETBACKS]
    why = [*score.lead, *(Finding("because", reason=one) for one in reasons[:SHOWN_REASONS])]
    if not score.grade:
        why = [Finding("grade.nothing"), *why]
    elif score.grade not in stats.GOOD_GRADES:
        code = "decision.grade" if score.rejected else "decision.grade-so-far"
        why.append(Finding(code, grade=score.grade))
    if not score.rejected:  # a passage that is shown to harm needs no more trials
        harming = [one for one in advice if one.finding.code == "advice.harms"]
        settling = [one for one in advice if one.finding.code in SETTLING_CODES]
        advice = [*harming, *settling, *advice]
    first = [*advice, Advice(Finding("decision.read-trials"), "answers")][0]
    return Decision(DO_NOT_SHIP if score.rejected else NOT_SURE, why, *first)


def decision_now(run: Summary, got_worse: str = "pass") -> str:
    """Give a run's stored decision, lowered if a gate has since found that it got worse."""
    verdict = run.decision.verdict
    if got_worse == "regression":
        return DO_NOT_SHIP
    return NOT_SURE if got_worse == "inconclusive" and verdict == SHIP else verdict


# The answers that support the decision


class Answer(NamedTuple):
    """One card of the first screen: a question that authors ask, and its answer."""

    question: Finding
    headline: Finding
    detail: list[Finding]
    tone: str = "plain"  # plain, good, fair or bad


def answers(figures: Figures, score: Score) -> list[Answer]:
    """Answer the six questions, in the order that summary.json has them, and any on CLAUDE.md."""
    found = [
        _what_grade(figures, score),
        _does_it_load(figures),
        _is_it_followed(figures),
        _does_it_help(figures),
        _how_sure(figures, score),
        _which_model(figures),
    ]
    if placement := figures.tasks.placement:
        question, tone = Finding("placement.question"), "plain" if placement.choice else "fair"
        found.append(Answer(question, placement.headline, placement.findings, tone))
    return found


def _what_grade(figures: Figures, score: Score) -> Answer:
    question = Finding("grade.question")
    if not score.grade:
        return Answer(question, Finding("grade.none"), [Finding("grade.nothing")])
    marks = {
        "unfinished": figures.facts.gaps,
        "partial": score.unmeasured,
        "provisional": figures.people.provisional,
    }
    applying = [mark for mark, applies in marks.items() if applies]
    code = "grade.marked" if applying else "grade.headline"
    headline = Finding(code, grade=score.grade, rate=score.overall.value, marks=applying)
    detail = []
    if score.healthy is not None:
        detail.append(Finding("health.passed" if score.healthy else "health.failed"))
        if len(figures.triggers.queries) < sum(HEALTH_CHECK.values()) or figures.tasks.trials.empty:
            detail.append(Finding("health.short"))
    detail.append(Finding("grade.meaning", least=score.grades.get("A", 0)))
    detail += [Finding(f"grade.{mark}") for mark in applying]
    tone = {"S": "good", "A": "good", "B": "fair"}.get(score.grade, "bad")
    if figures.facts.gaps:
        tone = "fair"
    return Answer(question, headline, detail, tone)


def _does_it_load(figures: Figures) -> Answer:
    triggers, question = figures.triggers, Finding("trigger.question")
    if figures.facts.manifest.manual_only:
        return Answer(question, Finding("not-applicable"), [Finding("trigger.manual")])
    if not triggers.trigger_score.n:
        return Answer(question, NOT_MEASURED, [Finding("trigger.nothing")])
    recall, negatives = triggers.recall, triggers.true_negative_rate
    counts = {
        "hits": round((recall.value or 0) * recall.n),
        "positives": recall.n,
        "false": round((1 - (negatives.value or 0)) * negatives.n),
        "negatives": negatives.n,
    }
    if not negatives.n:
        detail = Finding("trigger.one-sided", **counts)
    else:
        detail = Finding("trigger.detail" if counts["false"] else "trigger.stays-out", **counts)
    tone, details = "bad" if triggers.missed_targets else "good", [detail]
    traits = figures.facts.manifest.traits
    if recall.n:
        details.append(Finding("trigger.range", recall=recall))
    if not traits.shows_descriptions:
        details.append(Finding("name-only"))
    details += figures.excuses_for_misses
    if triggers.missed_targets and (traits.proxy or figures.excuses_for_misses):
        tone = "fair"
    return Answer(question, Finding("trigger.headline", **counts), details, tone)


def _is_it_followed(figures: Figures) -> Answer:
    tasks, question = figures.tasks, Finding("followed.question")
    cases, passed = len(figures.behaviour.behaviour_cases), figures.behaviour.count("pass")
    documents = Finding("followed.documents", passed=passed, cases=cases)
    rate = tasks.compliance.value
    if rate is None and cases:
        tone = "good" if passed == cases else "bad"
        return Answer(question, documents, [Finding("followed.nothing")], tone)
    if rate is None:
        departures = tasks.trials["departures"].explode().dropna() if len(tasks.trials) else []
        why = [Finding("as-is", text=text) for text in departures] + [Finding("followed.nothing")]
        return Answer(question, NOT_MEASURED, why[:1])
    has_path = (tasks.trials["compliance_from"] == "golden path").any()
    code = "followed.path" if has_path else "followed.no-path"
    detail = [Finding(code, rate=tasks.compliance, execution=tasks.execution)]
    if is_lenient := figures.facts.manifest.judge.traits.lenient:
        detail.append(Finding("followed.lenient"))
    if cases:
        detail.append(Finding("followed.and-documents", documents=documents))
    tone = "fair" if rate >= FOLLOWED_FAIRLY else "bad"
    if rate >= FOLLOWED_WELL and (has_path or not is_lenient):
        tone = "good"
    return Answer(question, Finding("followed.headline", rate=rate), detail, tone)


def _does_it_help(figures: Figures) -> Answer:
    tasks, arms = figures.tasks, figures.facts.manifest.arms
    question = Finding("gain.question", baseline=arms[1] if len(arms) > 1 else "without_skill")
    lacks = worst_hindrances(figures.facts.lacks)
    if tasks.withheld:
        return Answer(question, Finding("gain.no-answer"), [*tasks.findings, *lacks], "fair")
    if (gain := tasks.delta.value) is None:
        return Answer(question, NOT_MEASURED, tasks.findings)
    headline = answer_finding(tasks.answer, tasks.scope, gain)
    detail = [*tasks.findings, *lacks, *filter(None, [figures.price_of_knowing])]
    return Answer(question, headline, detail, TONES[tasks.answer])


def _how_sure(figures: Figures, score: Score) -> Answer:
    question, facts = Finding("sure.question"), figures.facts
    queries, trials = figures.triggers.queries, figures.tasks.trials
    measured = queries[queries["measured"] > 0] if len(queries) else queries
    cases = max((rate.n for rate in figures.tasks.arms.get("pass_rate", [])), default=0)
    detail = [Finding("sure.basis", queries=len(measured), cases=cases)]
    if len(measured) and (drafted := int((measured["labelled_by"] == "model").sum())):
        detail.append(Finding("sure.drafted", count=drafted))
    if len(trials) and (drafted := trials.loc[trials["labelled_by"] == "model", "case"].nunique()):
        detail.append(Finding("sure.drafted-cases", count=drafted))
    for (what, source), count in facts.carried.items():
        detail.append(Finding("carried", count=count, what=what, source=source))
    if facts.gaps:
        detail.append(Finding("gaps", gaps=facts.gaps))
    if len(trials) and (ungraded := int(trials["ungraded"].sum())):
        detail.append(Finding("sure.ungraded", count=ungraded))
    if score.overall.value is None:
        return Answer(question, NOT_MEASURED, detail)
    here = score.overall_here
    worst, best = (stats.grade(end, score.grades) for end in (here.low, here.high))
    code = "sure.score" if here == score.overall else "sure.score-here"
    headline = Finding("sure.firm" if worst == best else "sure.range", worst=worst, best=best)
    tone = "good" if worst == best and not facts.gaps else "fair"
    detail.insert(0, Finding(code, score=score.overall, here=here))
    return Answer(question, headline, detail, tone)


def _which_model(figures: Figures) -> Answer:
    manifest, judges = figures.facts.manifest, figures.facts.judges
    detail = [Finding("as-is", text=manifest.traits.about)]
    if manifest.traits.proxy:
        detail.append(Finding("model.proxy"))
    if manifest.agent.address:
        detail.append(Finding("model.address"))
    if judges:
        code = "model.same-judge" if judges == [manifest.model] else "model.judges"
        detail.append(Finding(code, judges=judges))
    name = Finding("as-is", text=manifest.model) if manifest.model else Finding("model.unknown")
    return Answer(Finding("model.question"), name, detail)
