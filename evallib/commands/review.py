"""`review`: let a person score the outputs of an iteration."""

from functools import partial
from typing import Any

from evallib import registry
from evallib.commands import Outcome
from evallib.commands.lab import _notebooks_folder, _serve
from evallib.commands.steps import read_only, report
from evallib.errors import InputError
from evallib.runner import pipeline
from evallib.settings import MODEL_OPTIONS, KernelSettings, Settings
from evallib.suite.text import plural
from evallib.system import quoted

REVIEW = "05_manual_review.ipynb"


def review(settings: Settings) -> Outcome:
    work = read_only(settings)
    iteration, folder = work.iteration, work.iteration.folder
    if not any(trial.reviewable for trial in iteration.trials()):
        raise InputError(f"{folder} has no outputs to review. Run a skill that has cases.")
    if settings.scores:
        pipeline.check(work)
        read_sheet = registry.require("spreadsheet", "read review", needed_by="--scores")
        count = read_sheet(iteration, settings.scores, settings.reviewer)
        done = report(work)
        return done._replace(text=f"Saved {plural(count, 'answer')}.\n{done.text}")
    if settings.sheet:
        write_sheet = registry.require("spreadsheet", "write review", needed_by="--sheet")
        created = " and ".join(map(str, write_sheet(iteration, settings.sheet, settings.reviewer)))
        advice = "Fill in the yellow cells, then read it back with --scores."
        return Outcome({"sheet": str(settings.sheet)}, f"Created {created}\n{advice}")
    home = _notebooks_folder(settings)
    given: dict[str, Any] = dict.fromkeys(("skill", *MODEL_OPTIONS))
    given["iteration"] = str(iteration.path)
    if settings.reviewer:
        given["reviewer"] = settings.reviewer
    command = f"evallib analyze {quoted(folder)}"
    advice = f"Choose Run > Run All Cells. Afterwards, update the report: {command}"
    return Outcome(
        {"notebook": str(home / REVIEW), "iteration": str(folder)},
        f"Opening {home / REVIEW}\n{advice}",
        then=partial(_serve, home, REVIEW, KernelSettings(settings=given)),
    )
