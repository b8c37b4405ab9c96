"""`grade`: judge saved outputs again, or score a Claude Code transcript."""

from contextlib import suppress
from pathlib import Path

from evallib.commands import Outcome, dry
from evallib.commands.steps import agreed, existing, planning, report
from evallib.errors import InputError, warn
from evallib.grade.behaviour import judge_behaviour
from evallib.grade.links import link_when_measured, linking_after
from evallib.grade.trials import grade_trials, revise
from evallib.measure.model_choice import named_backend
from evallib.measure.open_run import reopen_to_grade
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.transcripts import fill_from_transcript, uses
from evallib.suite.skill import read_skill


def grade(settings: Settings) -> Outcome:
    if settings.iteration and settings.iteration.suffix == ".jsonl":
        return _grade_transcript(settings, settings.iteration)
    with existing(settings, settings.iteration or Path(), reopen_to_grade) as work:
        for note in revise(work):
            warn(note)
        return _grade(work)


def _grade(planned: Run, prefix: str = "") -> Outcome:
    """Grade the saved outputs and any behaviour cases that were judged before, then report."""
    parts = ["grading", "behaviour"] if planned.iteration.behaviour_results() else ["grading"]
    plan = announce(planned, *parts, *linking_after(planned, planned.iteration.manifest.parts))
    if planned.settings.dry_run:
        return dry(plan)
    with agreed(planned, prefix) as work:
        with suppress(KeyboardInterrupt):
            grade_trials(work, again=True)
            if "behaviour" in parts:
                judge_behaviour(work)
            if work.ledger.calls:  # grading again by scripts alone stays free
                link_when_measured(work)
        return report(work)


def _grade_transcript(settings: Settings, file: Path) -> Outcome:
    if not settings.skill:
        raise InputError("A transcript is scored against a skill. Name its folder with --skill.")
    traces, model = uses(file, read_skill(settings.skill).aliases)
    if not traces:
        raise InputError(f"{file} shows no use of {settings.skill.name}. Give another transcript.")
    if settings.judge_backend and not named_backend(settings):  # only the judge is called
        model = settings.judge_model or settings.model
        settings = settings.but(backend=settings.judge_backend, model=model)
    with planning(settings, "iteration") as work:
        fill_from_transcript(work.iteration, traces, model)
        return _grade(work, "transcript")
