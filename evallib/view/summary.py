"""The JSON that outside scripts depend on: recorded figures, beside rows that always stay whole."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from evallib.analyse.advice import recommend
from evallib.analyse.answers import answers
from evallib.analyse.decision import decide
from evallib.analyse.figures import (
    BodyTuned,
    Competition,
    Figures,
    Finding,
    Score,
    Triggering,
    Tuned,
)
from evallib.improve.body import BodySearch
from evallib.improve.tuning import Search
from evallib.method.recorded import encode, plain
from evallib.method.sitting import ANALYSIS, Sitting
from evallib.stats import Estimate
from evallib.store.feedback import comments, write_feedback
from evallib.store.files import FORMAT, relative, write_json
from evallib.store.foreign import ForeignIteration
from evallib.store.published import may_replace, reserve
from evallib.store.records import Usage
from evallib.store.summary import SUMMARY_FILES, HeldOut, QueryResult, Summary, TrialResult, Version
from evallib.store.trials import Trial
from evallib.view.log import log_round
from evallib.view.wording import worded, worded_frame

Document = dict[str, Any]
RATES = ["recall", "precision", "f1", "precision_with_borderline", "f1_with_borderline"]
RATES += ["positive_rate"]


def publish(run: Sitting, search: Search | BodySearch | None = None) -> Document:
    """Write the summary from what was recorded, and give it. A tuning also takes its search."""
    job = run.manifest.job
    if isinstance(search, BodySearch):
        document = _body(run, search)
    elif search:
        job, document = "tuning", _tuning(run, search)
    elif job == "catalogue":
        document = _catalogue(run)
    else:
        job, document = "iteration", summary(run)
    reserve(run.out, [SUMMARY_FILES[job]])
    write_json(run.out / SUMMARY_FILES[job], document)
    if job == "iteration":
        if may_replace(file := run.out / "benchmark.json"):
            write_json(file, _benchmark(run, document))
        if run.out == run.iteration.folder and not isinstance(run.iteration, ForeignIteration):
            write_feedback(run.out, run.saved.open_records)
            for trial in run.saved.records:
                trial.show_reviews(run.iteration.grading_slot(trial))
        log_round(run)
    return document


def records(frame: pd.DataFrame) -> list[Document]:
    rows = worded_frame(frame).to_dict("records")
    return [{str(name): plain(value) for name, value in row.items()} for row in rows]


def _about(run: Sitting, *, complete: bool) -> Document:
    manifest = run.manifest
    return {
        "format": FORMAT,
        "complete": complete,
        "generator": "evallib",
        "edited": bool(run.edited or run.is_edited()),
        "skill": manifest.skill,
        "backend": manifest.backend,
        "model": manifest.model,
        "agent_key": manifest.agent_key,
        "real_host": manifest.traits.real_host,
        "proxy": not manifest.traits.real_host,
        "deterministic": manifest.deterministic,
        "iteration": relative(run.iteration.folder, run.out),
        "report": "report.html",
        "name": run.iteration.folder.name,
        "created": manifest.created,
        "usage": run.iteration.usage.model_dump(),
        **({"recorded": encode(own)} if (own := run.own_figures) else {}),
    }


def summary(run: Sitting) -> Document:
    figures, score = run.figures, run.gathered(Score)
    manifest, iteration, facts = run.manifest, run.iteration, run.facts
    version, advice = Version.of(iteration), recommend(figures, score)
    decision = decide(figures, score, advice)
    held_out = HeldOut.of(iteration, run.saved.records, run.saved.rulings)
    document = _about(run, complete=not facts.gaps) | {
        "judge_model": next(iter(facts.judges), manifest.judge_model),
        "judge_key": manifest.judge_key,
        "note": " ".join(filter(None, [manifest.note, *manifest.reasons])),
        "listed_as": manifest.listed_as,
        "digests": {"skill": manifest.digests.get("skill"), "suite": iteration.suite.digest},
        "version": version and version.model_dump(),
        "carried_over": [
            {"what": what, "from": source, "count": count}
            for (what, source), count in facts.carried.items()
        ],
        "triggers": _triggers(run, figures.triggers, score) if run.saved.asked else None,
        "tasks": _tasks(run) if run.saved.records else None,
        "behaviour": _behaviour(run) if run.saved.rulings else None,
        "held_out": held_out and held_out.model_dump(),
        "score": _score(score, figures),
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
        unedited = summary(run.computed(ANALYSIS))
        document["unedited"] = Summary.model_validate(unedited).headlines
    return document


def _points(rate: float | None) -> float | None:
    return None if rate is None else round(100 * rate, 4)


def _score(score: Score, figures: Figures) -> Document:
    rates = score.dimensions | {"overall": score.overall}
    here = score.overall_here or score.overall
    return {
        **{name: _points(rate.value) for name, rate in rates.items()},
        "grade": score.grade,
        "low": _points(score.overall.low),
        "high": _points(score.overall.high),
        "here": {"low": _points(here.low), "high": _points(here.high)},
        "intervals": {name: asdict(rate) for name, rate in rates.items()},
        "partial": bool(score.unmeasured),
        "provisional": bool(figures.people.provisional),
        "ship": bool(score.ship),
        "withheld": score.reasons_not_to_ship,
    }


def _review(run: Sitting) -> Document:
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


def _query_rows(run: Sitting) -> Document:
    manifest, rows = run.manifest, []
    for query, probes in run.saved.asked:
        row = QueryResult.of(query, probes, manifest.listed_as or query.skill or "").model_dump()
        rows.append(row | {"skill": None if manifest.listed_as else query.skill})
    crowded_out = run.iteration.crowded_out(manifest.listing)
    return {"listing": manifest.listing, "descriptions": crowded_out, "queries": rows}


def _triggers(run: Sitting, triggers: Triggering, score: Score) -> Document:
    rates: dict[str, Estimate] = {name: getattr(triggers, name) for name in RATES}
    agreement = None
    if against := score.against:
        agreement = {"with": against.other, **asdict(against.agreement)}
        agreement["disagreements"] = records(against.disagreements)
    return {
        **{name: rate.value for name, rate in rates.items()},
        "intervals": {name: asdict(rate) for name, rate in rates.items()},
        "rivals": [rival.name for rival in run.iteration.rivals],
        **_query_rows(run),
        "misfires": records(triggers.misfires),
        "by_origin": _grouped(triggers.queries_by_origin, "origin"),
        "by_tag": _grouped(triggers.queries_by_tag, "tag"),
        "agreement": agreement,
    }


def _grouped(frame: pd.DataFrame, key: str) -> Document:
    return {
        row.pop(key): {name: asdict(rate) for name, rate in row.items()} for row in records(frame)
    }


def _tasks(run: Sitting) -> Document:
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
        "trials": [TrialResult.row(trial) for trial in run.saved.open_records],
    }


def _cost_of_a_trial(run: Sitting, arm: str) -> float | None:
    """The agent's alone, without its grading."""
    measured = [t for t in run.saved.records if t.arm == arm and not t.problem]
    usages = [t.trace.usage for t in measured if t.trace and not t.bare]
    cost = Usage.total(usages).cost_usd
    return round(cost / len(usages), 6) if usages and cost is not None else None


def _forecast(run: Sitting) -> Document | None:
    if not (forecast := run.figures.tasks.forecast):
        return None
    cost = run.facts.trial_cost
    return asdict(forecast) | {"cost_usd": cost and round(cost * forecast.more_trials, 4)}


def _behaviour(run: Sitting) -> Document:
    rate = run.figures.behaviour.behaviour_rate
    cases = [
        ruling.model_dump(mode="json") | {"result": ruling.outcome}
        for case, ruling in run.saved.rulings
        if not case.held_out
    ]
    return {"pass_rate": rate.value, "low": rate.low, "high": rate.high, "cases": cases}


def _benchmark(run: Sitting, document: Document) -> Document:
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


def _tuning(run: Sitting, search: Search) -> Document:
    tuned = run.gathered(Tuned)
    unconfirmed = Finding("tuning.proxy") if run.manifest.traits.proxy and search.best else None
    is_in_use = tuned.decision == "adopt" or search.applied
    return _about(run, complete=not search.gaps) | {
        "decision": tuned.decision,
        "description": search.best_text if is_in_use else search.original,
        "candidate": search.best_text,
        "original": search.original,
        "reason": worded([tuned.reason, search.about_labels(tuned.decision), unconfirmed]),
        "rests_on_model_labels": bool(search.rests_on),
        "queries_to_check": [query.as_written() for query in search.rests_on],
        "stopped": tuned.stopped,
        "applied": search.applied,
        "applying": worded(tuned.applying),
        "p": tuned.p,
        "more_queries": tuned.more_queries,
        "figures": {
            row["side"]: {name: asdict(row[name]) for name in ("original", "rewrite")}
            for row in records(tuned.sides)
            if row["side"] in search.sides
        },
        "stolen": [{"query": query.text, "rival": query.rival} for query in tuned.stolen],
        "candidates": [
            {name: value for name, value in asdict(one).items() if name != "right"}
            for one in search.candidates
        ],
        "not_measured": dict(search.gaps),
    }


def _body(run: Sitting, search: BodySearch) -> Document:
    tuned, best = run.gathered(BodyTuned), search.best
    held_out: Document = {"cases": len(search.held), "answer": tuned.answer, "uses": search.uses}
    held_out |= {
        "pass_rate": tuned.held_new.value,
        "low": tuned.held_new.low,
        "high": tuned.held_new.high,
    }
    return _about(run, complete=not search.gaps) | {
        "decision": tuned.decision,
        "diff": best.diff_from(search.original),
        "skill": relative(best.save(run.iteration), run.out),
        "skill_name": run.manifest.skill,
        "reason": worded([tuned.reason, *search.caveats]),
        "stopped": tuned.stopped,
        "applied": search.applied,
        "applying": worded(tuned.applying),
        "edits": [edit.model_dump(exclude={"feedback", "answer"}) for edit in search.edits],
        "held_out": held_out | {"here": {"low": tuned.held_here.low, "high": tuned.held_here.high}},
        "open": asdict(tuned.open_gain) | {"fallen": records(tuned.fallen)},
        "body_bytes": {"original": search.original.size, "candidate": best.size},
        "tokens": plain(tuned.extra_tokens),
        "trials": sum(search.trials_made.values()),
        "not_measured": dict(search.gaps),
    }


def _catalogue(run: Sitting) -> Document:
    found, skills = run.gathered(Competition), []
    for row in _keyed(found.skills):
        recall, quiet = row["recall"], row.pop("true_negative_rate")
        counts = {"positives": recall.n, "negatives": quiet.n}
        skills.append(row | {"recall": recall.value, "quiet": quiet.value} | counts)
    return _about(run, complete=not run.saved.gaps) | {
        "catalogue": run.manifest.skill,
        "triggers": _query_rows(run),
        "queries": len(run.iteration.queries),
        "skills": skills,
        "collisions": _keyed(found.collisions),
        "fixes": _keyed(found.fixes),
        "not_measured": dict(run.saved.gaps),
    }


def _keyed(frame: pd.DataFrame) -> list[Document]:
    return records(frame.rename(columns=lambda name: name.replace(" ", "_")))
