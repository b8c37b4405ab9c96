"""Fills in a run's `Summary` from the figures that its notebooks recorded."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from evallib.analyse.advice import recommend
from evallib.analyse.decision import answers, verdict_of, why
from evallib.analyse.figures import Figures, Finding, OverallScore, Score
from evallib.analyse.passages import Passages, about_coverage
from evallib.analyse.targets import SCORES
from evallib.compare.rounds import history_of
from evallib.runner.facts import commands_for
from evallib.runner.notebook_run import NotebookRun
from evallib.runner.recorded import encode, plain
from evallib.runner.standard_score import standard_score
from evallib.store.files import FORMAT, relative
from evallib.store.records import Usage
from evallib.store.reviews import comments
from evallib.store.summary import (
    ArmSummary,
    Assessment,
    Breakdown,
    DecisionSummary,
    Delta,
    Header,
    Range,
    Reviews,
    Scores,
    Summary,
    Table,
    Tasks,
    Triggers,
)
from evallib.unknowns import Rate
from evallib.view.wording import worded, worded_frame

JsonObject = dict[str, Any]
TRIGGER_RATES = [
    "recall",
    "precision",
    "f1",
    "precision_with_borderline",
    "f1_with_borderline",
    "positive_rate",
]


def as_document(header: Header, run: NotebookRun) -> JsonObject:
    """Returns a summary, or a header alone, as the JSON that is written in the run's folder."""
    header.edited = _is_edited(run)
    header.iteration = relative(run.iteration.folder, run.out)
    header.usage = run.iteration.usage
    header.recorded = encode(run.recorded.own)
    return {"format": FORMAT, **header.model_dump(mode="json")}


def as_table(frame: pd.DataFrame) -> Table:
    """Returns a frame's rows, with sentences in place of findings and no pandas types."""
    rows = worded_frame(frame).to_dict("records")
    return [{str(name): plain(value) for name, value in row.items()} for row in rows]


def _is_edited(run: NotebookRun) -> bool:
    return bool(run.edited or run.is_edited())


def summarise(run: NotebookRun) -> Summary:
    """Returns the run's results, with the recorded figures and the decision added."""
    summary = Summary.of(run.saved)
    figures, score, facts = run.figures, run.recorded.gathered(Score), run.facts
    if summary.triggers:
        _add_trigger_figures(summary.triggers, run, score)
    if summary.tasks:
        _add_task_figures(summary.tasks, run)
    if behaviour := summary.behaviour:
        rate = figures.behaviour.behaviour_rate
        behaviour.pass_rate, behaviour.low, behaviour.high = rate.value, rate.low, rate.high
    summary.review = _reviews(run)
    summary.score = _assessment(run, score)
    summary.healthy = score.healthy
    summary.with_unknowns = _with_unknowns(figures, score)
    if _is_edited(run):  # the gate's targets go by our own method, so that no edit can meet them
        _add_unedited_figures(summary, *standard_score(run))
    summary.carried_over = [
        {"what": what, "from": source, "count": count}
        for (what, source), count in facts.carried.items()
    ]
    summary.disagreements = facts.published_faults
    summary.spent = as_table(run.saved.spending)
    _add_map(summary, figures)
    summary.ties = run.saved.skill_map.ties_in_use
    _add_sentences(summary, run, score)
    return summary


def _add_map(summary: Summary, figures: Figures) -> None:
    passages = Passages(figures)
    if passages.all:
        summary.rules, summary.coverage = passages.all, passages.coverage
        unit = figures.facts.manifest.unit
        summary.coverage.sentence = worded(about_coverage(summary.coverage), unit)


def _add_sentences(summary: Summary, run: NotebookRun, score: Score) -> None:
    """Adds the list of what to do, the decision with that list's first item, and the answers."""
    figures, unit = run.figures, run.manifest.unit
    past = history_of(run.iteration.folder.parent, summary)
    summary.recommendations = [
        {"text": worded(finding, unit), "evidence": evidence, "code": finding.code}
        for finding, evidence, _ in recommend(figures, score, past, commands_for(run.iteration))
    ]
    verdict, first = verdict_of(score), summary.recommendations[0]
    summary.decision = DecisionSummary(
        verdict=verdict,
        headline=worded(Finding(f"decision.{verdict}")),
        why=worded(why(figures, score), unit),
        next=first["text"],
        evidence=first["evidence"],
    )
    summary.answers = [
        {name: worded(said, unit) for name, said in answer._asdict().items()}
        for answer in answers(figures, score)
    ]


def _add_unedited_figures(summary: Summary, figures: Figures, score: OverallScore) -> None:
    summary.with_unknowns = _with_unknowns(figures, score)
    summary.unedited = _scores(score).model_dump(include={*score.dimensions, "overall"})
    if summary.triggers:
        for name in ("recall", "precision", "f1"):
            summary.unedited[name] = getattr(figures.triggers, name).value
    if summary.tasks:
        summary.unedited["pass_rate"] = figures.tasks.with_unknowns["pass_rate"].seen
        summary.unedited["delta"] = figures.tasks.delta.value


def _with_unknowns(figures: Figures, score: OverallScore) -> dict[str, Rate]:
    """Returns the figures that unknown results could move, with scores out of 100."""
    rates = figures.tasks.with_unknowns | {"overall": score.overall_with_unknowns}
    return {
        name: rate.times(100 if name in SCORES else 1)
        for name, rate in rates.items()
        if rate.seen is not None and not rate.is_known
    }


def _points(rate: float | None) -> float | None:
    return None if rate is None else round(100 * rate, 4)


def _scores(score: OverallScore) -> Scores:
    rates, here = score.dimensions | {"overall": score.overall}, score.overall_here
    points: JsonObject = {name: _points(rate.value) for name, rate in rates.items()}
    return Scores(
        **points,
        low=_points(score.overall.low),
        high=_points(score.overall.high),
        here=Range(low=_points(here.low), high=_points(here.high)),
        intervals=rates,
        grade=score.grade,
        faults=list(score.faults),
    )


def _assessment(run: NotebookRun, score: Score) -> Assessment:
    return Assessment(
        **dict(_scores(score)),
        since_before=score.since_before,
        partial=bool(score.unmeasured),
        provisional=bool(run.figures.people.provisional),
        ship=bool(score.ship),
        withheld=score.reasons_not_to_ship,
        unreviewed=_unreviewed(run),
    )


def _unreviewed(run: NotebookRun) -> Scores | None:
    """Returns a reviewed run's scores by the judge alone, to compare with unreviewed rounds."""
    if not any(trial.reviews for trial in run.saved.records):
        return None
    alone = NotebookRun.reading(run.iteration)
    alone.saved.records = run.iteration.unreviewed_trials()
    _, score = standard_score(alone)
    return _scores(score)


def _reviews(run: NotebookRun) -> Reviews:
    people, trials = run.figures.people, run.saved.trials
    return Reviews(
        outputs=people.outputs,
        scored=people.outputs_scored,
        own_scored=int(trials[trials["arm"] == run.arms[0]]["fully_scored"].sum()),
        feedback=comments(run.iteration.folder, run.saved.open_records),
        judge_and_people=people.judge_on_sample,
        between_people=people.between_people,
        false_passes=people.false_passes,
    )


def _breakdown(frame: pd.DataFrame, by: str) -> Breakdown:
    return {row.pop(by): row for row in as_table(frame)}


def _add_trigger_figures(triggers: Triggers, run: NotebookRun, score: Score) -> None:
    figures = run.figures.triggers
    triggers.intervals = {name: getattr(figures, name) for name in TRIGGER_RATES}
    for name, rate in triggers.intervals.items():
        setattr(triggers, name, rate.value)
    triggers.rivals = [rival.name for rival in run.iteration.rivals]
    triggers.misfires = as_table(figures.misfires)
    triggers.by_origin = _breakdown(figures.queries_by_origin, "origin")
    triggers.by_tag = _breakdown(figures.queries_by_tag, "tag")
    if against := score.against:
        triggers.agreement = {"with": against.other, **asdict(against.agreement)}
        triggers.agreement["disagreements"] = as_table(against.disagreements)


def _add_task_figures(tasks: Tasks, run: NotebookRun) -> None:
    figures = run.figures.tasks
    tasks.arms = {row["arm"]: _arm(row, run) for row in as_table(figures.arms)}
    if len(run.manifest.arms) > 1:
        tasks.delta = _delta(run)
    tasks.lacked = [lack._asdict() for lack in run.facts.lacks]
    tasks.unmatched = [one._asdict() for one in run.facts.missing_replies]
    tasks.by_origin = _breakdown(figures.cases_by_origin, "origin")
    tasks.by_tag = _breakdown(figures.cases_by_tag, "tag")
    tasks.execution_quality = figures.execution.value
    tasks.loading = asdict(figures.loading) if figures.loading else None
    if placement := figures.placement:
        tasks.placement = asdict(placement) | {"choice": placement.choice}
    tasks.preferences = as_table(figures.preferences)
    tasks.steps = as_table(figures.steps)


def _arm(row: dict[str, Any], run: NotebookRun) -> ArmSummary:
    rate, here = row["pass_rate"], row["on_these_cases"]
    measured = [one for one in run.saved.records if one.arm == row["arm"] and not one.problem]
    usages = [trial.trace.usage for trial in measured if trial.trace and not trial.bare]
    usages += [Usage(cost_usd=one.cost_usd) for one in measured if one.cost_usd is not None]
    cost = Usage.total(usages).cost_usd
    return ArmSummary(
        pass_rate=rate.value,
        low=rate.low,
        high=rate.high,
        here=Range(low=here.low, high=here.high),
        runs=row["runs"],
        not_measured=row["not_measured"],
        ungraded=row["ungraded"],
        hindered=row["hindered"],
        tokens=row["tokens"],
        time_seconds=row["seconds"],
        cost_usd=round(cost / len(usages), 6) if usages and cost is not None else None,
    )


def _delta(run: NotebookRun) -> Delta:
    figures, cost = run.figures.tasks, run.facts.trial_cost
    compared = zip(figures.arms["arm"], figures.arms["compared_rate"], strict=True)
    delta = Delta(
        candidate=run.arms[0],
        baseline=run.arms[1],
        pass_rate=figures.delta.value,
        low=figures.delta.low,
        high=figures.delta.high,
        here=Range(low=figures.delta_here.low, high=figures.delta_here.high),
        answer=figures.answer,
        scope=figures.scope,
        withheld=bool(figures.withheld),
        cases=figures.delta.n,
        too_few=figures.too_few,
        pass_rates={arm: rate.value for arm, rate in compared},
        tokens=plain(figures.extra_tokens),
        time_seconds=plain(figures.extra_seconds),
    )
    if forecast := figures.forecast:
        price = cost and round(cost * forecast.more_trials, 4)
        delta.forecast = asdict(forecast) | {"cost_usd": price}
    return delta
