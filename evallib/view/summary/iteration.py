"""summary.json: the figures of one iteration, and its decision."""

from dataclasses import asdict

import pandas as pd

from evallib.analyse.answers import answers
from evallib.analyse.decision import decide, recommend
from evallib.analyse.figures import (
    Figures,
    Finding,
    Score,
    Triggering,
)
from evallib.analyse.scores import StandardScore
from evallib.analyse.targets import SCORES
from evallib.runner.facts import standard_score_of
from evallib.runner.notebook_run import NotebookRun
from evallib.runner.recorded import plain
from evallib.stats import Estimate
from evallib.store.records import Usage
from evallib.store.reviews import comments
from evallib.store.summary import HeldOut, Outline, trial_rows
from evallib.unknowns import Rate
from evallib.view.summary.common import Document, about, query_rows, records
from evallib.view.wording import worded

RATES = ["recall", "precision", "f1", "precision_with_borderline", "f1_with_borderline"]
RATES += ["positive_rate"]


def summary(run: NotebookRun) -> Document:
    figures, score = run.figures, run.recorded.gathered(Score)
    manifest, iteration, facts = run.manifest, run.iteration, run.facts
    version, advice = Outline.of(iteration), recommend(figures, score)
    decision = decide(figures, score, advice)
    held_out = HeldOut.of(iteration, run.saved.records, run.saved.rulings)
    document = about(run, complete=not facts.gaps) | {
        "judge_model": next(iter(facts.judges), manifest.judge_model),
        "judge_key": manifest.judge_key,
        "note": " ".join(filter(None, [manifest.note, *manifest.reasons])),
        "listed_as": manifest.listed_as,
        "commit": manifest.commit,
        "digests": {"skill": manifest.digests.get("skill"), "suite": iteration.suite.digest},
        "version": version and version.model_dump(),
        "carried_over": [
            {"what": what, "from": source, "count": count}
            for (what, source), count in facts.carried.items()
        ],
        "triggers": _triggers(run, figures.triggers, score) if run.saved.asked else None,
        "tasks": _tasks(run) if run.saved.records else None,
        "behaviour": _behaviour(run) if run.saved.rulings else None,
        "inputs": iteration.input_digests,
        "rules": iteration.suite.rubric.rules,
        "held_out": held_out and held_out.model_dump(),
        "score": _score(score, figures) | _unreviewed(run),
        "with_unknowns": _with_unknowns(
            figures.tasks.with_unknowns | {"overall": score.overall_with_unknowns or Rate()}
        ),
        "review": _review(run),
        "quick": manifest.quick,
        "tags": manifest.tag,
        "unread": [one.message for one in manifest.lint if one.rule == "unread"],
        "healthy": score.healthy,
        "decision": {
            "verdict": decision.verdict,
            "headline": worded(Finding(f"decision.{decision.verdict}")),
            "why": worded(decision.why),
            "next": worded(decision.next),
            "evidence": decision.evidence,
        },
        "not_measured": dict(facts.gaps),
        "disagreements": facts.published_faults,
        "answers": [
            {name: worded(said) for name, said in answer._asdict().items()}
            for answer in answers(figures, score)
        ],
        "recommendations": [
            {"text": worded(finding), "evidence": evidence, "code": finding.code}
            for finding, evidence in advice
        ],
        "spent": records(run.saved.spending),
    }
    if document["edited"]:  # for the gate's targets, which no edit may meet
        standard = standard_score_of(run.saved, facts, run.history_so_far())
        scores = standard.dimensions | {"overall": standard.overall}
        points = {name: _points(rate.value) for name, rate in scores.items()}
        document["unedited"] = points | standard.rates
        document["with_unknowns"] = _with_unknowns(standard.with_unknowns)
    return document


def _with_unknowns(rates: dict[str, Rate]) -> Document:
    """The headlines that unknowns could move, each on its own scale."""
    return {
        name: asdict(rate.times(100 if name in SCORES else 1))
        for name, rate in rates.items()
        if rate.seen is not None and not rate.is_known
    }


def _unreviewed(run: NotebookRun) -> Document:
    """Where people have reviewed it, its score by the judge alone, to set beside other rounds."""
    if not any(trial.reviews for trial in run.saved.records):
        return {}
    alone = NotebookRun.reading(run.iteration)
    alone.saved.records = run.iteration.as_judged()
    standard = standard_score_of(alone.saved, alone.facts, alone.history_so_far())
    return {"unreviewed": _rates(standard)}


def _points(rate: float | None) -> float | None:
    return None if rate is None else round(100 * rate, 4)


def _rates(score: Score | StandardScore) -> Document:
    rates = score.dimensions | {"overall": score.overall}
    here = score.overall_here or score.overall
    return {
        **{name: _points(rate.value) for name, rate in rates.items()},
        "grade": score.grade,
        "faults": list(score.faults),
        "low": _points(score.overall.low),
        "high": _points(score.overall.high),
        "here": {"low": _points(here.low), "high": _points(here.high)},
        "intervals": {name: asdict(rate) for name, rate in rates.items()},
    }


def _score(score: Score, figures: Figures) -> Document:
    return _rates(score) | {
        "since_before": score.since_before,
        "partial": bool(score.unmeasured),
        "provisional": bool(figures.people.provisional),
        "ship": bool(score.ship),
        "withheld": score.reasons_not_to_ship,
    }


def _review(run: NotebookRun) -> Document:
    people, trials = run.figures.people, run.saved.trials
    own = trials[trials["arm"] == run.arms[0]]
    return {
        "outputs": plain(people.outputs),
        "scored": plain(people.outputs_scored),
        "own_scored": int(own["fully_scored"].sum()),
        "feedback": comments(run.iteration.folder, run.saved.open_records),
        "judge_and_people": asdict(people.judge_on_sample),
        "between_people": asdict(people.between_people),
        "false_passes": plain(people.false_passes),
    }


def _triggers(run: NotebookRun, triggers: Triggering, score: Score) -> Document:
    rates: dict[str, Estimate] = {name: getattr(triggers, name) for name in RATES}
    agreement = None
    if against := score.against:
        agreement = {"with": against.other, **asdict(against.agreement)}
        agreement["disagreements"] = records(against.disagreements)
    return {
        **{name: rate.value for name, rate in rates.items()},
        "intervals": {name: asdict(rate) for name, rate in rates.items()},
        "rivals": [rival.name for rival in run.iteration.rivals],
        **query_rows(run),
        "misfires": records(triggers.misfires),
        "by_origin": _grouped(triggers.queries_by_origin, "origin"),
        "by_tag": _grouped(triggers.queries_by_tag, "tag"),
        "agreement": agreement,
    }


def _grouped(frame: pd.DataFrame, key: str) -> Document:
    return {
        row.pop(key): {name: asdict(rate) for name, rate in row.items()} for row in records(frame)
    }


def _tasks(run: NotebookRun) -> Document:
    tasks, arms = run.figures.tasks, {}
    for row in records(tasks.arms):
        rate, here = row["pass_rate"], row["on_these_cases"]
        arms[row["arm"]] = {
            **{name: row[name] for name in ("runs", "tokens", "not_measured", "ungraded")},
            "hindered": row.get("hindered", 0),
            **{"pass_rate": rate.value, "low": rate.low, "high": rate.high},
            "here": {"low": here.low, "high": here.high},
            "time_seconds": row["seconds"],
            "cost_usd": _cost_of_a_trial(run, row["arm"]),
        }
    delta = None
    if len(run.manifest.arms) > 1:
        delta = {
            "candidate": run.manifest.arms[0],
            "baseline": run.manifest.arms[1],
            **{"pass_rate": tasks.delta.value, "low": tasks.delta.low, "high": tasks.delta.high},
            "here": {"low": tasks.delta_here.low, "high": tasks.delta_here.high},
            **{"answer": tasks.answer, "scope": tasks.scope, "withheld": bool(tasks.withheld)},
            "forecast": _forecast(run),
            "cases": tasks.delta.n,
            "pass_rates": {
                arm: rate.value for arm, rate in zip(arms, tasks.compared_rates, strict=True)
            },
            "too_few": tasks.too_few,
            "tokens": plain(tasks.extra_tokens),
            "time_seconds": plain(tasks.extra_seconds),
        }
    return {
        "arms": arms,
        "delta": delta,
        "lacked": [lack._asdict() | {"need": lack.need.model_dump()} for lack in run.facts.lacks],
        "by_origin": _grouped(tasks.cases_by_origin, "origin"),
        "by_tag": _grouped(tasks.cases_by_tag, "tag"),
        "execution_quality": tasks.execution.value,
        "loading": tasks.loading and asdict(tasks.loading),
        "preferences": records(tasks.preferences),
        "steps": records(tasks.steps),
        "trials": trial_rows(run.saved),
    }


def _cost_of_a_trial(run: NotebookRun, arm: str) -> float | None:
    """The agent's alone, without its grading."""
    measured = [t for t in run.saved.records if t.arm == arm and not t.problem]
    usages = [t.trace.usage for t in measured if t.trace and not t.bare]
    cost = Usage.total(usages).cost_usd
    return round(cost / len(usages), 6) if usages and cost is not None else None


def _forecast(run: NotebookRun) -> Document | None:
    if not (forecast := run.figures.tasks.forecast):
        return None
    cost = run.facts.trial_cost
    return asdict(forecast) | {"cost_usd": cost and round(cost * forecast.more_trials, 4)}


def _behaviour(run: NotebookRun) -> Document:
    rate = run.figures.behaviour.behaviour_rate
    cases = [
        ruling.model_dump(mode="json") | {"result": ruling.outcome}
        for case, ruling in run.saved.rulings
        if not case.held_out
    ]
    return {"pass_rate": rate.value, "low": rate.low, "high": rate.high, "cases": cases}
