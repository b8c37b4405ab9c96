"""summary.json, which outside scripts depend on, and skill-creator's benchmark.json."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from evallib.analyse import behaviour, people, tasks
from evallib.analyse.advice import recommend
from evallib.analyse.answers import answers
from evallib.analyse.conduct import step_table
from evallib.analyse.results import Results
from evallib.analyse.score import points
from evallib.analyse.stats import known
from evallib.store import ledger
from evallib.store.feedback import write_feedback
from evallib.store.files import FORMAT, relative, write_json
from evallib.store.foreign import ForeignIteration
from evallib.store.iteration import Iteration
from evallib.store.records import Usage
from evallib.store.summary import HeldOut, Summary, TrialResult, Version
from evallib.store.trials import Trial

RATES = (
    "recall",
    "precision",
    "f1",
    "precision_with_borderline",
    "f1_with_borderline",
    "positive_rate",
)
QUERY_KEYS = ["query", "expect", "fired", "measured", "errors", "rate", "outcome", "marginal"]
QUERY_KEYS += ["threshold", "rival", "rival_rate"]


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [{str(k): known(v) for k, v in row.items()} for row in frame.to_dict("records")]


def save_summary(results: Results, folder: Path) -> Summary:
    iteration = results.iteration
    write_json(folder / "summary.json", document := summary(results, folder))
    if iteration.may_replace(folder / "benchmark.json"):
        write_json(folder / "benchmark.json", benchmark(results))
    if folder == iteration.folder and not isinstance(iteration, ForeignIteration):
        write_feedback(folder, results.trials)
    return Summary.model_validate(document)


def summary(results: Results, folder: Path) -> dict[str, Any]:
    manifest, score, iteration = results.manifest, results.score, results.iteration
    judges = (t.grading.judge_model for t in results.trials if t.grading and t.grading.judge_model)
    return {
        "format": FORMAT,
        "generator": "evallib",
        "complete": not results.gaps,
        "skill": manifest.skill,
        "backend": manifest.backend,
        "model": manifest.model,
        "judge_model": next(judges, manifest.judge_model),
        "deterministic": manifest.deterministic,
        "iteration": relative(iteration.folder, folder),
        "report": "report.html",
        "name": iteration.folder.name,
        "created": manifest.created,
        "note": " ".join(filter(None, [manifest.note, *manifest.reasons])),
        "listed_as": manifest.listed_as,
        "digests": {"skill": manifest.digests.get("skill"), "suite": iteration.suite.digest},
        "version": (version := Version.of(iteration)) and version.model_dump(),
        "carried_over": [
            {"what": what, "from": source, "count": count}
            for (what, source), count in results.carried.items()
            if source
        ],
        "triggers": _triggers(results) if len(results.rates) else None,
        "tasks": _tasks(results) if results.every_trial else None,
        "behaviour": _behaviour(results) if results.rulings else None,
        "held_out": _held_out(results),
        "score": {
            **{name: points(rate.value) for name, rate in score.dimensions.items()},
            "overall": points(score.overall.value),
            "grade": score.grade,
            "low": points(score.overall.low),
            "high": points(score.overall.high),
            "intervals": {name: asdict(rate) for name, rate in score.labelled.items()},
            "partial": bool(score.missing),
            "provisional": results.provisional,
            "ship": score.grade in ("S", "A") and not results.holds,
            "withheld": results.holds,
        },
        "review": _review(results),
        "healthy": results.healthy,
        "not_measured": dict(results.gaps),
        "disagreements": iteration.disagreements(),
        "answers": [answer._asdict() for answer in answers(results)],
        "recommendations": [advice._asdict() for advice in recommend(results)],
        "usage": iteration.usage.model_dump(),
        "spent": records(spending(iteration)),
    }


def _review(results: Results) -> dict[str, Any]:
    found, trials = results.calibration, list(filter(people.reviewable, results.trials))
    return {
        "outputs": len(trials),
        "scored": sum(people.is_scored(trial, results.rubric) for trial in trials),
        "feedback": results.comments,
        "judge_and_people": asdict(found.sampled),
        "between_people": asdict(found.between),
        "false_passes": found.false_passes,
    }


def _triggers(results: Results) -> dict[str, Any]:
    rates = {name: getattr(results.triggers, name) for name in RATES}
    return {
        **{name: rate.value for name, rate in rates.items()},
        "intervals": {name: asdict(rate) for name, rate in rates.items()},
        "rivals": [rival.name for rival in results.iteration.rivals],
        "listing": results.manifest.listing,
        "descriptions": results.iteration.crowded_out(results.manifest.listing),
        "queries": records(results.rates[QUERY_KEYS]),
        "misfires": records(results.misfires),
        "agreement": results.against
        and {
            "with": results.against.other,
            **asdict(results.against.agreement),
            "disagreements": records(results.against.disagreements),
        },
    }


def _tasks(results: Results) -> dict[str, Any]:
    delta, loading = results.delta, results.loading
    return {
        "arms": {
            row["arm"]: {
                "runs": row["runs"],
                "pass_rate": row["pass_rate"].value,
                "tokens": row["tokens"],
                "time_seconds": row["seconds"],
                "low": row["pass_rate"].low,
                "high": row["pass_rate"].high,
                "not_measured": row["not_measured"],
                "ungraded": row["ungraded"],
            }
            for row in records(results.arms)
        },
        "delta": delta
        and {
            "candidate": delta.candidate,
            "baseline": delta.baseline,
            "pass_rate": delta.pass_rate.value,
            "low": delta.pass_rate.low,
            "high": delta.pass_rate.high,
            "cases": delta.pass_rate.n,
            "too_few": delta.too_few,
            "tokens": delta.tokens,
            "time_seconds": delta.seconds,
        },
        "execution_quality": results.execution.value,
        "loading": loading and asdict(loading) | {"share_lost": loading.share, "fix": loading.fix},
        "preferences": records(results.preferences),
        "steps": records(step_table([t for t in results.own_trials if not t.case.held_out])),
        "trials": [_trial(results.iteration, trial) for trial in results.trials],
    }


def _trial(iteration: Iteration, trial: Trial) -> dict[str, Any]:
    grading, trace = trial.grading, trial.trace
    conduct, verdicts = grading and grading.compliance, grading.expectations if grading else []
    return {
        "case": trial.case.id,
        "name": trial.case.title,
        "key": trial.case.key,
        "arm": trial.arm,
        "run": trial.number,
        "attempt": trace.key if trace else "",
        "grading": grading.key if grading and not grading.error else "",
        "carried_from": (trace and trace.carried) or None,
        "not_measured": trial.problem,
        "skill_available": trace and trace.skill_available,
        "skill_used": trace and trace.skill_used,
        "shell": trace and trace.shell,
        "time_seconds": trial.seconds,
        "tokens": trial.tokens,
        "pass_rate": grading and grading.pass_rate,
        "compliance": conduct and conduct.score,
        "conduct": conduct and conduct.model_dump(exclude={"steps", "marks"}),
        "execution": [verdict.passed for verdict in (grading.execution if grading else ())],
        "assertions": [
            verdict.model_dump(include={"text", "passed", "by"}) for verdict in verdicts
        ],
    }


def trial_result(iteration: Iteration, trial: Trial) -> TrialResult:
    return TrialResult.model_validate(_trial(iteration, trial))


def _behaviour(results: Results) -> dict[str, Any]:
    rate, shown = behaviour.pass_rate(results.rulings), behaviour.shown(results.rulings)
    cases = [ruling.model_dump(mode="json") | {"result": ruling.outcome} for ruling in shown]
    return {"pass_rate": rate.value, "low": rate.low, "high": rate.high, "cases": cases}


def held_out_totals(trials: Sequence[Trial]) -> dict[str, list[float]]:
    """Quality and compliance over all the trials' cases, for each repeat."""
    totals: dict[str, list[float]] = {"quality": [], "compliance": []}
    for number in sorted({trial.number for trial in trials}):
        some = [trial for trial in trials if trial.number == number]
        rates = (tasks.quality(some), tasks.compliance(tasks.trial_table(some), some[0].arm))
        for values, rate in zip(totals.values(), rates, strict=True):
            values += [] if rate.value is None else [rate.value]
    return totals


def _held_out(results: Results) -> dict[str, Any] | None:
    holdout, suite = results.manifest.holdout, results.iteration.suite
    trials = [trial for trial in results.own_trials if trial.case.held_out]
    judged = [(case, ruling) for case, ruling in results.rulings if case.held_out]
    if not (trials or judged or holdout.burned):
        return None
    checks = [check.passed for _, ruling in judged for check in ruling.checks]
    kinds = (suite.cases, suite.behaviours)
    lacking = sum(max(0, holdout.wanted(len(k)) - sum(c.held_out for c in k)) for k in kinds)
    return HeldOut(
        cases=sorted({trial.case.key for trial in trials}),
        behaviours=sorted(case.key for case, _ in judged),
        checks_passed=checks.count(True),
        checks=len(checks),
        open_quality=tasks.quality([t for t in results.own_trials if not t.case.held_out]).value,
        lacking=lacking,
        burned=holdout.burned,
    ).model_dump() | held_out_totals(trials)


def spending(iteration: Iteration) -> pd.DataFrame:
    """What was spent, by stage and model."""
    groups = defaultdict(list)
    for entry in ledger.entries(iteration.folder):
        groups[entry.stage, entry.model].append(entry)
    rows = [
        {"stage": s, "model": m} | Usage.total(some).model_dump() for (s, m), some in groups.items()
    ]
    return pd.DataFrame(rows)


def benchmark(results: Results) -> dict[str, Any]:
    """The arms come candidate first, and the delta's figures are signed text, as there."""
    table, manifest, delta = results.table, results.manifest, results.delta
    by_arm: dict[str, Any] = {}
    for row in records(results.arms):
        own = table[table["arm"] == row["arm"]]
        names = {"pass_rate": "pass_rate", "time_seconds": "seconds", "tokens": "tokens"}
        by_arm[row["arm"]] = {name: _spread(own[column].dropna()) for name, column in names.items()}
        by_arm[row["arm"]]["pass_rate"]["mean"] = row["pass_rate"].value
    if delta:
        figures = {
            "pass_rate": (delta.pass_rate.value, 2),
            "time_seconds": (delta.seconds, 1),
            "tokens": (delta.tokens, 0),
        }
        by_arm["delta"] = {
            k: None if v is None else f"{v:+.{digits}f}" for k, (v, digits) in figures.items()
        }
    return {
        "format": FORMAT,
        "metadata": {
            "generator": "evallib",
            "skill_name": manifest.skill,
            "executor_model": manifest.model,
            "analyzer_model": manifest.judge_model,
            "timestamp": manifest.created,
            "evals_run": list(dict.fromkeys(trial.case.id for trial in results.trials)),
            "runs_per_configuration": max((trial.number for trial in results.trials), default=0),
        },
        "runs": [_run(trial) for trial in results.trials if trial.grading],
        "run_summary": by_arm,
        "notes": [advice.text for advice in recommend(results)],
    }


def _spread(values: "pd.Series[float]") -> dict[str, Any]:
    deviation = values.std() if len(values) != 1 else 0.0
    figures = {"mean": values.mean(), "stddev": deviation, "min": values.min(), "max": values.max()}
    return {name: known(figure) for name, figure in figures.items()}


def _run(trial: Trial) -> dict[str, Any]:
    assert trial.grading
    passed, graded = trial.grading.counts
    result = {"pass_rate": trial.grading.pass_rate, "passed": passed, "failed": graded - passed}
    return {
        "eval_id": trial.case.id,
        "eval_name": trial.case.title,
        "configuration": trial.arm,
        "run_number": trial.number,
        "result": result | {"total": graded, "time_seconds": trial.seconds, "tokens": trial.tokens},
        "expectations": [verdict.model_dump() for verdict in trial.grading.expectations],
    }
