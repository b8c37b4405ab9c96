"""Works out the score from all the records by evallib's own method, with no notebook.

It calls the same functions as the bundled notebooks. The summary needs it where a user has edited
a notebook, and to tell what the score would be without people's reviews.
"""

from typing import Any

import pandas as pd

from evallib import stats
from evallib.analyse import gains, scores
from evallib.analyse.figures import (
    BehaviourFigures,
    Figures,
    OverallScore,
    ReviewFigures,
    TaskFigures,
    TriggerFigures,
)
from evallib.runner.notebook_run import NotebookRun
from evallib.store.summary import Triggers


def standard_score(run: NotebookRun) -> tuple[Figures, OverallScore]:
    """Returns the figures that the score rests on, and the score."""
    triggers, tasks = _trigger_figures(run), _task_figures(run)
    outcomes = [result.outcome for _, result in run.saved.behaviour_results]
    behaviour = BehaviourFigures(behaviour_cases=pd.DataFrame({"result": outcomes}))
    figures = Figures(triggers, tasks, ReviewFigures(), behaviour, run.facts)
    faults = scores.faults(figures, run.history_so_far())

    names = ["trigger", "compliance", "quality"]
    rates = [triggers.trigger_score, tasks.compliance, tasks.quality]
    here = [triggers.trigger_score, tasks.compliance_here, tasks.quality_here]
    weights = [run.rubric.weight(name) for name in names]
    dimensions = pd.DataFrame({"rate": rates, "on_these_cases": here, "weight": weights}, names)
    overall = scores.overall(dimensions, tasks.with_unknowns)
    return figures, OverallScore(
        dimensions=dict(zip(names, rates, strict=True)),
        overall=overall.new,
        overall_here=overall.here,
        overall_with_unknowns=overall.with_unknowns,
        grade=stats.grade(overall.new.value, stats.GRADES),
        faults=faults.index[faults].tolist(),
    )


def _trigger_figures(run: NotebookRun) -> TriggerFigures:
    measured = [query for query in Triggers.of(run.saved).queries if query.measured]
    wanted = [query for query in measured if query.expect == "trigger"]
    wanted_loads = [query.triggered for query in wanted]
    unwanted_loads = [query.triggered for query in measured if query.expect == "skip"]

    recall, positive_rate = stats.share(wanted_loads), stats.share(query.rate for query in wanted)
    precision, f1 = stats.precision_and_f1(wanted_loads, unwanted_loads)
    rates = {"recall": recall, "precision": precision, "F1": f1}
    return TriggerFigures(
        recall=recall,
        precision=precision,
        f1=f1,
        trigger_score=stats.trigger_score(wanted_loads, [not one for one in unwanted_loads]),
        missed_targets=scores.missed_targets(rates, positive_rate, run.rubric),
    )


def _task_figures(run: NotebookRun) -> TaskFigures:
    saved, all_arms, (candidate, _) = run.saved, run.manifest.arms, run.arms
    held_trials, held_verdicts = saved.held_out
    trials = pd.concat([saved.trials, held_trials], ignore_index=True)
    verdicts = pd.concat([saved.verdicts, held_verdicts], ignore_index=True)

    method: dict[str, Any] = {"deterministic": run.manifest.deterministic, "quantile": run.quantile}
    compared = gains.trial_rates(trials, verdicts[verdicts["in_delta"]])
    gain = gains.gain(compared, run.arms, **method)

    scored = gains.trial_rates(trials, verdicts)
    own_trials = scored[scored["arm"] == candidate]
    criteria = saved.reviews.query("kind == 'criterion'").merge(own_trials[gains.TRIAL])
    checks = scores.with_worth(verdicts[verdicts["arm"] == candidate], criteria)
    quality, compliance = scores.quality(checks, own_trials), scores.compliance(own_trials)
    return TaskFigures(
        trials=scored[~scored["held_out"]],
        delta=gain.new,
        answer=gain.answer,
        against_none=gains.against_no_skill(compared, all_arms, **method),
        unscored=int(saved.verdicts["awaits_score"].sum()),
        peoples_score=scores.mean_score(criteria),
        patterns=gains.patterns(saved.verdicts, all_arms),
        quality=quality.new,
        quality_here=quality.here,
        compliance=compliance.new,
        compliance_here=compliance.here,
        with_unknowns={
            "delta": gain.with_unknowns,
            "pass_rate": gains.arm_rate(own_trials),
            "quality": quality.with_unknowns,
            "compliance": compliance.with_unknowns,
        },
    )
