"""Writes a command's result as JSON: summary.json, catalogue.json or tuning.json.

An iteration also gets the files that skill-creator's viewer reads, and enters the history.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict

import pandas as pd

from evallib.analyse.figures import BodyTuned, CatalogueFigures, Finding, Tuned
from evallib.improve.body import BodySearch, Revision
from evallib.improve.description import Search
from evallib.improve.rewrite import Candidates
from evallib.runner.notebook_run import NotebookRun
from evallib.runner.recorded import plain
from evallib.runner.summary import JsonObject, as_document, as_table, summarise
from evallib.store.files import FORMAT, may_replace, relative, reserve, write_json
from evallib.store.reviews import write_feedback
from evallib.store.summary import SUMMARY_FILES, Summary, Tasks, Triggers, header_of
from evallib.store.trials import Trial
from evallib.view.history_log import write_log
from evallib.view.wording import worded

ONLY_PROPOSED = {"feedback", "answer", "clashes", "accepted_after"}  # fields that no tuning sets


def publish(run: NotebookRun, search: Search | BodySearch | None = None) -> JsonObject:
    """Writes and returns the result, from what was recorded. A tuning also passes its search."""
    if isinstance(search, BodySearch):
        return _write(run, "body", _body_tuning(run, search))
    if search:
        return _write(run, "tuning", _description_tuning(run, search))
    if run.manifest.job == "catalogue":
        return _write(run, "catalogue", _catalogue(run))
    summary, iteration = summarise(run), run.iteration
    document = _write(run, "iteration", as_document(summary, run))
    if may_replace(file := run.out / "benchmark.json"):
        write_json(file, _benchmark(run, summary))
    if run.out != iteration.folder:
        return document
    if iteration.is_ours:
        write_feedback(run.out, run.saved.open_records)
        for trial in run.saved.records:
            trial.show_reviews(iteration.cached_grading(trial))
    if run.manifest.listed_as and re.fullmatch(r"iteration-\d+", iteration.folder.name):
        write_log(iteration.folder.parent)  # only a numbered iteration of ours enters the history
    return document


def _write(run: NotebookRun, job: str, document: JsonObject) -> JsonObject:
    reserve(run.out, [SUMMARY_FILES[job]])
    write_json(run.out / SUMMARY_FILES[job], document)
    return document


def _header(run: NotebookRun, *, complete: bool) -> JsonObject:
    return as_document(header_of(run.iteration, complete=complete), run)


def _catalogue(run: NotebookRun) -> JsonObject:
    """Returns catalogue.json: how each skill fares among all the others."""

    def table(frame: pd.DataFrame) -> list[JsonObject]:
        return as_table(frame.rename(columns=lambda name: name.replace(" ", "_")))

    found, skills = run.recorded.gathered(CatalogueFigures), []
    for row in table(found.skills):
        recall, quiet = row["recall"], row.pop("true_negative_rate")
        counts = {"positives": recall.n, "negatives": quiet.n}
        skills.append(row | {"recall": recall.value, "quiet": quiet.value} | counts)
    triggers = Triggers.of(run.saved)
    answer = found.catalogue_answer._asdict() if found.catalogue_answer else {}
    return _header(run, complete=not run.saved.gaps) | {
        "catalogue": run.manifest.skill,
        "triggers": triggers.model_dump(include={"listing", "descriptions", "queries"}),
        "queries": len(run.iteration.queries),
        "skills": skills,
        "collisions": table(found.collisions),
        "fixes": table(found.fixes),
        "answer": {name: worded(said) for name, said in answer.items()},
        "not_measured": dict(run.saved.gaps),
    }


def _answer(
    search: Search | BodySearch, tuned: Tuned | BodyTuned, caveats: Sequence[Finding]
) -> JsonObject:
    """Returns what the page and the terminal lead with, in either tuning."""
    kind, rates = search.sentences, tuned.compared_rates if tuned.decision else None
    return {
        "headline": worded(Finding(f"{kind}.{tuned.decision or 'unfinished'}")),
        "reason": worded([rates and Finding(f"{kind}.rates", **rates), tuned.reason, *caveats]),
        "rates": rates and {name: plain(value) for name, value in rates.items()},
        "next": worded(search.next_step(tuned.decision, tuned.applying)),
        "stopped": worded(tuned.stopped),
        "applied": tuned.applying.code == f"{kind}.applied",
        "applying": worded(tuned.applying),
    }


def _description_tuning(run: NotebookRun, search: Search) -> JsonObject:
    """Returns tuning.json for a search for a better description."""
    tuned = run.recorded.gathered(Tuned)
    candidates: Candidates = tuned.description_candidates
    to_check = [
        query for query in search.unseen if query.text in {*tuned.queries_to_check["query"]}
    ]
    caveats = []
    if tuned.decision and to_check:
        caveats.append(Finding("tuning.model-labels", count=len(to_check), first=to_check[0].text))
    if run.manifest.traits.proxy and candidates.best:
        caveats.append(Finding("tuning.proxy"))
    best = candidates.best.text if candidates.best else None
    if search.gaps and not best:
        best = search.earlier_rewrite()
    applied = tuned.applying.code == "tuning.applied"
    return _header(run, complete=bool(tuned.decision) and not search.gaps) | {
        "decision": tuned.decision,
        "description": best if tuned.decision == "adopt" or applied else candidates.original.text,
        "candidate": best,
        "original": candidates.original.text,
        **_answer(search, tuned, caveats),
        "rests_on_model_labels": bool(to_check),
        "queries_to_check": [query.as_written() for query in to_check],
        "p": tuned.p,
        "more_queries": tuned.reason.values.get("more"),
        "figures": {
            row["side"]: {name: asdict(row[name]) for name in ("original", "rewrite")}
            for row in as_table(tuned.sides)
            if row["side"] in search.sides
        },
        "stolen": [{"query": query.text, "rival": query.rival} for query in tuned.stolen],
        "candidates": [
            {name: value for name, value in asdict(one).items() if name != "right"}
            for one in candidates.tried
        ],
        "not_measured": dict(search.gaps),
        "fingerprint": search.fingerprint,
    }


def _body_tuning(run: NotebookRun, search: BodySearch) -> JsonObject:
    """Returns tuning.json for a search for a better body."""
    tuned = run.recorded.gathered(BodyTuned)
    revision: Revision = tuned.body_revision
    original, best = revision.original, revision.version
    held_out: JsonObject = {"cases": len(search.held), "answer": tuned.answer, "uses": search.uses}
    held_out |= {
        "pass_rate": tuned.held_new.value,
        "low": tuned.held_new.low,
        "high": tuned.held_new.high,
    }
    return _header(run, complete=bool(tuned.decision) and not search.gaps) | {
        "decision": tuned.decision,
        "diff": best.diff_from(original),
        "skill": relative(best.save(run.iteration), run.out),
        "skill_name": run.manifest.skill,
        **_answer(search, tuned, search.caveats),
        "removed": list(map(worded, revision.removed)),
        "edits": [edit.model_dump(exclude=ONLY_PROPOSED) for edit in revision.edits],
        "held_out": held_out | {"here": {"low": tuned.held_here.low, "high": tuned.held_here.high}},
        "open": asdict(tuned.open_gain) | {"fallen": as_table(tuned.fallen)},
        "body_bytes": {"original": original.size, "candidate": best.size},
        "tokens": plain(tuned.extra_tokens),
        "trials": search.trials_made,
        "not_measured": dict(search.gaps),
        "fingerprint": search.fingerprint,
    }


def _benchmark(run: NotebookRun, summary: Summary) -> JsonObject:
    """Returns skill-creator's benchmark.json, in which the delta's figures are signed text."""
    trials, tasks = run.figures.tasks.trials, summary.tasks or Tasks()
    columns = {"pass_rate": "pass_rate", "time_seconds": "seconds", "tokens": "tokens"}
    by_arm: JsonObject = {}
    for arm, figures in tasks.arms.items():
        own = trials[trials["arm"] == arm]
        by_arm[arm] = {name: _spread(own[column].dropna()) for name, column in columns.items()}
        by_arm[arm]["pass_rate"]["mean"] = figures.pass_rate
    if tasks.delta:
        delta = dict(tasks.delta)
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
            "analyzer_model": run.manifest.judge.model,
            "timestamp": run.manifest.created,
            "evals_run": list(dict.fromkeys(trial.case.id for trial in whole)),
            "runs_per_configuration": max((trial.number for trial in whole), default=0),
        },
        "runs": [_benchmark_run(trial) for trial in whole if trial.grading],
        "run_summary": by_arm,
        "notes": [advice["text"] for advice in summary.recommendations],
    }


def _spread(values: "pd.Series[float]") -> JsonObject:
    deviation = values.std() if len(values) != 1 else 0.0
    figures = {"mean": values.mean(), "stddev": deviation, "min": values.min(), "max": values.max()}
    return {name: plain(figure) for name, figure in figures.items()}


def _benchmark_run(trial: Trial) -> JsonObject:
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
