"""tuning.json: the result of a search for a better description or body."""

from dataclasses import asdict

from evallib.analyse.figures import (
    BodyTuned,
    Finding,
    Tuned,
)
from evallib.improve.body import BodySearch
from evallib.improve.tuning import Search
from evallib.runner.notebook_run import NotebookRun
from evallib.runner.recorded import plain
from evallib.store.files import relative
from evallib.view.summary.common import Document, about, records
from evallib.view.wording import worded


def of_description(run: NotebookRun, search: Search) -> Document:
    tuned = run.recorded.gathered(Tuned)
    unconfirmed = Finding("tuning.proxy") if run.manifest.traits.proxy and search.best else None
    is_in_use = tuned.decision == "adopt" or search.applied
    return about(run, complete=not search.gaps) | {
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


def of_body(run: NotebookRun, search: BodySearch) -> Document:
    tuned, best = run.recorded.gathered(BodyTuned), search.best
    held_out: Document = {"cases": len(search.held), "answer": tuned.answer, "uses": search.uses}
    held_out |= {
        "pass_rate": tuned.held_new.value,
        "low": tuned.held_new.low,
        "high": tuned.held_new.high,
    }
    return about(run, complete=not search.gaps) | {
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
        "trials": search.trials_made,
        "not_measured": dict(search.gaps),
    }
