"""benchmark.json, for skill-creator's viewer."""

import pandas as pd

from evallib.runner.notebook_run import NotebookRun
from evallib.runner.recorded import plain
from evallib.store.files import FORMAT
from evallib.store.trials import Trial
from evallib.view.summary.common import Document


def benchmark(run: NotebookRun, document: Document) -> Document:
    """skill-creator's. The arms come candidate first, and the delta's figures are signed text."""
    trials, tasks = run.figures.tasks.trials, document["tasks"] or {"arms": {}, "delta": None}
    columns = {"pass_rate": "pass_rate", "time_seconds": "seconds", "tokens": "tokens"}
    by_arm: Document = {}
    for arm, figures in tasks["arms"].items():
        own = trials[trials["arm"] == arm]
        by_arm[arm] = {name: _spread(own[column].dropna()) for name, column in columns.items()}
        by_arm[arm]["pass_rate"]["mean"] = figures["pass_rate"]
    if delta := tasks["delta"]:
        by_arm["delta"] = {
            name: None if delta[name] is None else f"{delta[name]:+.{digits}f}"
            for name, digits in (("pass_rate", 2), ("time_seconds", 1), ("tokens", 0))
        }
    whole = run.saved.open_records
    return {
        "format": FORMAT,
        "metadata": {
            "generator": "evallib",
            "skill_name": run.manifest.skill,
            "executor_model": run.manifest.model,
            "analyzer_model": run.manifest.judge_model,
            "timestamp": run.manifest.created,
            "evals_run": list(dict.fromkeys(trial.case.id for trial in whole)),
            "runs_per_configuration": max((trial.number for trial in whole), default=0),
        },
        "runs": [_benchmark_run(trial) for trial in whole if trial.grading],
        "run_summary": by_arm,
        "notes": [advice["text"] for advice in document["recommendations"]],
    }


def _spread(values: "pd.Series[float]") -> Document:
    deviation = values.std() if len(values) != 1 else 0.0
    figures = {"mean": values.mean(), "stddev": deviation, "min": values.min(), "max": values.max()}
    return {name: plain(figure) for name, figure in figures.items()}


def _benchmark_run(trial: Trial) -> Document:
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
