"""How a command ends: it runs the notebooks, and prints what their summary says."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evallib.commands import Outcome, dry
from evallib.commands.folders import agreed
from evallib.measure.run import Run
from evallib.runner import pipeline
from evallib.store.iteration import describe_gaps
from evallib.store.summary import SUMMARY_FILES, Summary, keep_baseline
from evallib.suite.text import plural


def measure_and_report(
    planned: Run, plan: dict[str, Any], baseline: Summary | None = None
) -> Outcome:
    if planned.settings.dry_run:
        return dry(plan)
    with agreed(planned) as work:
        if baseline and (source := work.settings.baseline):
            keep_baseline(work.iteration, baseline, source)
        return report(work, measure=True)


def report(work: Run, *, measure: bool = False) -> Outcome:
    """Run the notebooks, and give the summary that they leave."""
    interrupted = pipeline.execute(work, measure=measure)
    job = work.iteration.manifest.job
    summary = json.loads((work.out / SUMMARY_FILES[job]).read_bytes())
    paths = ("iteration", "report", "skill") if job == "body" else ("iteration", "report")
    summary |= {key: str((work.out / summary[key]).resolve()) for key in paths}
    wording = {"iteration": _answers, "tuning": _decision, "body": _edits, "catalogue": _fixes}
    lines = list(wording[job](summary))
    if summary.get("edited"):
        lines.append("These figures come from edited notebooks.")
    status = 0
    if not summary["complete"]:
        capped = (work.settings.max_calls, work.settings.max_cost) != (None, None)
        gaps = Counter(summary.get("not_measured", {}))
        cause = describe_gaps(gaps) if gaps else "Some calls failed or were not made."
        cap = " The cap may have been reached." if capped else ""
        lines.append(f"Incomplete. {cause}{cap} Finished work is kept; carry on with --resume.")
        status = 3
    if summary.get("healthy") is False:
        status = 1
    text = "\n".join(["", *lines, f"\nReport: {summary['report']}"])
    return Outcome(summary, text, status, interrupted)


def _answers(summary: dict[str, Any]) -> Iterator[str]:
    from evallib.view.parts import leading

    decision = summary["decision"]
    yield f"{decision['headline']} {decision['why']}\nNext: {decision['next']}\n"
    for answer in leading(summary):
        yield f"{answer['question']} {answer['headline']}.\n    {answer['detail']}"


def _decision(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Decision: {summary['decision'] or 'none yet'}. {summary['reason']}"
    yield f"Best rewrite: {summary['candidate'] or 'none'}"
    yield summary["applying"]


def _edits(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Decision: {summary['decision'] or 'none yet'}. {summary['reason']}\n"
    if summary["diff"]:
        yield summary["diff"]
    yield summary["applying"]


def _fixes(summary: dict[str, Any]) -> Iterator[str]:
    counts = [
        plural(len(summary["skills"]), "skill"),
        plural(summary["queries"], "query"),
        plural(len(summary["collisions"]), "colliding pair"),
    ]
    yield f"{', '.join(counts)} on {summary['model']}."
    for number, fix in enumerate(summary["fixes"][:5], 1):
        yield f"{number}. {fix['skill']}: {fix['what_to_do']}"
