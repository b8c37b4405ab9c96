"""tuning.json: the result of a search for a better description or body."""

from dataclasses import asdict

from evallib.analyse.figures import (
    BodyTuned,
    Finding,
    Tuned,
)
from evallib.improve.body import BodySearch, Revision
from evallib.improve.description import Search
from evallib.improve.rewrite import Candidates
from evallib.runner.notebook_run import NotebookRun
from evallib.runner.recorded import plain
from evallib.store.files import relative
from evallib.view.summary.common import Document, about, records
from evallib.view.wording import worded


def of_description(run: NotebookRun, search: Search) -> Document:
    tuned = run.recorded.gathered(Tuned)
    candidates: Candidates = tuned.description_candidates
    to_check = [
        query for query in search.unseen if query.text in {*tuned.queries_to_check["query"]}
    ]
    reason = [tuned.reason]
    if tuned.decision and to_check:
        reason.append(Finding("tuning.model-labels", count=len(to_check), first=to_check[0].text))
    if run.manifest.traits.proxy and candidates.best:
        reason.append(Finding("tuning.proxy"))
    best = candidates.best.text if candidates.best else None
    if search.gaps and not best:
        best = search.earlier_rewrite()
    applied = tuned.applying.code == "tuning.applied"
    return about(run, complete=bool(tuned.decision) and not search.gaps) | {
        "decision": tuned.decision,
        "description": best if tuned.decision == "adopt" or applied else candidates.original.text,
        "candidate": best,
        "original": candidates.original.text,
        "reason": worded(reason),
        "rests_on_model_labels": bool(to_check),
        "queries_to_check": [query.as_written() for query in to_check],
        "stopped": worded(tuned.stopped),
        "applied": applied,
        "applying": worded(tuned.applying),
        "p": tuned.p,
        "more_queries": tuned.reason.values.get("more"),
        "figures": {
            row["side"]: {name: asdict(row[name]) for name in ("original", "rewrite")}
            for row in records(tuned.sides)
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


def of_body(run: NotebookRun, search: BodySearch) -> Document:
    tuned = run.recorded.gathered(BodyTuned)
    revision: Revision = tuned.body_revision
    original, best = revision.original, revision.version
    held_out: Document = {"cases": len(search.held), "answer": tuned.answer, "uses": search.uses}
    held_out |= {
        "pass_rate": tuned.held_new.value,
        "low": tuned.held_new.low,
        "high": tuned.held_new.high,
    }
    return about(run, complete=bool(tuned.decision) and not search.gaps) | {
        "decision": tuned.decision,
        "diff": best.diff_from(original),
        "skill": relative(best.save(run.iteration), run.out),
        "skill_name": run.manifest.skill,
        "reason": worded([tuned.reason, *search.caveats]),
        "stopped": worded(tuned.stopped),
        "applied": tuned.applying.code == "body.applied",
        "applying": worded(tuned.applying),
        "edits": [edit.model_dump(exclude={"feedback", "answer"}) for edit in revision.edits],
        "held_out": held_out | {"here": {"low": tuned.held_here.low, "high": tuned.held_here.high}},
        "open": asdict(tuned.open_gain) | {"fallen": records(tuned.fallen)},
        "body_bytes": {"original": original.size, "candidate": best.size},
        "tokens": plain(tuned.extra_tokens),
        "trials": search.trials_made,
        "not_measured": dict(search.gaps),
        "fingerprint": search.fingerprint,
    }
