"""analyze, grade and export: they work from an iteration's files."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallib.commands import Outcome, dry
from evallib.commands.folders import agreed, existing, planning, read_only
from evallib.errors import InputError, warn
from evallib.grade.behaviour import judge_behaviour
from evallib.grade.revise import revise
from evallib.grade.trials import grade_trials
from evallib.measure.gather import gather_transcript
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.runner import pipeline
from evallib.settings import Settings
from evallib.store.foreign import ForeignIteration
from evallib.store.iteration import describe_gaps
from evallib.store.summary import SUMMARY_FILES, read_summary
from evallib.store.transcripts import uses
from evallib.suite.skill import read_skill
from evallib.suite.text import plural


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


def analyze(settings: Settings) -> Outcome:
    work = read_only(settings)
    is_foreign = isinstance(work.iteration, ForeignIteration)
    if is_foreign and not any(trial.grading for trial in work.iteration.trials()):
        raise InputError(f"{settings.iteration} has outputs but no verdicts. Run `evallib grade`.")
    if settings.against:
        read_summary(settings.against)
    pipeline.check(work)
    return report(work)


def grade(settings: Settings) -> Outcome:
    """Only a judge is called, so here --backend, --model and --base-url name the judge."""
    if settings.iteration and settings.iteration.suffix == ".jsonl":
        return _grade_transcript(settings, settings.iteration)
    with existing(settings, settings.iteration or Path(), "judge") as work:
        for note in revise(work):
            warn(note)
        return _grade(work)


def _grade(planned: Run, prefix: str = "") -> Outcome:
    """Behaviour cases are judged too where their rulings are another judge's."""
    parts = ["grading", "behaviour"] if planned.iteration.rulings() else ["grading"]
    plan = announce(planned, *parts)
    if planned.settings.dry_run:
        return dry(plan)
    with agreed(planned, prefix) as work:
        with suppress(KeyboardInterrupt):
            grade_trials(work, again=True)
            if "behaviour" in parts:
                judge_behaviour(work)
        return report(work)


def _grade_transcript(settings: Settings, file: Path) -> Outcome:
    if not settings.skill:
        raise InputError("A transcript is scored against a skill. Name its folder with --skill.")
    traces, model = uses(file, read_skill(settings.skill).aliases)
    if not traces:
        raise InputError(f"{file} shows no use of {settings.skill.name}. Give another transcript.")
    with planning(settings, "iteration") as work:
        gather_transcript(work.iteration, traces, model)
        return _grade(work, "transcript")


def export(settings: Settings) -> Outcome:
    from evallib.view.export import export

    work = read_only(settings)
    if work.iteration.manifest.job != "iteration":
        raise InputError(f"{settings.iteration} is no iteration. Its figures are in its JSON file.")
    files = [str(file) for file in export(work.iteration)]
    lines = list(files)
    if held := sum(case.held_out for case in work.iteration.suite.cases):
        lines.append(f"Left out: {plural(held, 'held-out case')}, which the report's totals count.")
    return Outcome({"files": files}, "\n".join(lines))
