"""analyze, grade and export: they work from an iteration's files."""

import sys
from contextlib import suppress
from pathlib import Path

from evallib import pipeline
from evallib.commands import Outcome, dry
from evallib.commands.folders import existing, numbered, outcome, read_only
from evallib.errors import InputError
from evallib.grade.revise import revise
from evallib.grade.trials import grade_trials
from evallib.measure import opening
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.foreign import ForeignIteration
from evallib.store.transcripts import uses
from evallib.suite.skill import read_skill
from evallib.suite.text import plural


def analyze(settings: Settings) -> Outcome:
    work = read_only(settings)
    foreign = isinstance(work.iteration, ForeignIteration)
    if foreign and not any(trial.grading for trial in work.iteration.trials()):
        raise InputError(f"{settings.iteration} has outputs but no verdicts. Run `evallib grade`.")
    return report(work)


def report(work: Run) -> Outcome:
    for name in ("summary.json", "report.md", "report.html"):
        if not work.iteration.may_replace(work.out / name):
            raise InputError(
                f"{work.out / name} is another tool's file. Write elsewhere with --out."
            )
    pipeline.execute(work, measure=False)
    return outcome(work)


def grade(settings: Settings) -> Outcome:
    """On another tool's outputs, or where only the judge differs, --backend names the judge."""
    if settings.iteration and settings.iteration.suffix == ".jsonl":
        return _grade_transcript(settings, settings.iteration)
    sources = settings.model_copy()
    settings.skill = settings.evals = settings.rubric = None
    settings.judge_backend, settings.backend = settings.judge_backend or settings.backend, None
    settings.judge_model, settings.model = settings.judge_model or settings.model, None
    with existing(settings, settings.iteration or Path()) as work:
        for note in revise(work, sources):
            print(f"Warning   {note}", file=sys.stderr)
        return _grade(work)


def _grade(work: Run) -> Outcome:
    plan = announce(work, "grading")
    if work.settings.dry_run:
        return dry(plan)
    work.iteration.save()
    with suppress(KeyboardInterrupt):
        grade_trials(work, again=True)
    return report(work)


def _grade_transcript(settings: Settings, file: Path) -> Outcome:
    if not settings.skill:
        raise InputError("A transcript is scored against a skill. Name its folder with --skill.")
    traces, model = uses(file, read_skill(settings.skill).aliases)
    if not traces:
        raise InputError(f"{file} shows no use of {settings.skill.name}. Give another transcript.")
    with numbered(settings, "iteration", "transcript") as work:
        opening.transcribe(work.iteration, traces, model)
        return _grade(work)


def export(settings: Settings) -> Outcome:
    from evallib.analyse.results import Results
    from evallib.view.export import export

    work = read_only(settings)
    if work.iteration.manifest.job != "iteration":
        raise InputError(f"{settings.iteration} is no iteration. Its figures are in its JSON file.")
    files = [str(file) for file in export(Results(work.iteration), work.out)]
    held = sum(case.held_out for case in work.iteration.suite.cases)
    note = [f"Left out: {plural(held, 'held-out case')}, which the report's totals count."] * bool(
        held
    )
    return Outcome({"files": files}, "\n".join(files + note))
