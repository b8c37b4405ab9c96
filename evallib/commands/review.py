"""`review`: let a person score the outputs of an iteration, in a form or a spreadsheet."""

import sys
from functools import partial

from evallib import registry
from evallib.commands import Outcome
from evallib.commands.steps import read_only, report
from evallib.errors import InputError
from evallib.runner import pipeline
from evallib.settings import Settings
from evallib.suite.text import plural
from evallib.view.review_form import ReviewForm
from evallib.view.review_widget import reviewer_of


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
    pipeline.check(work)
    form = ReviewForm(iteration, reviewer_of(settings), can_end=True)
    text = (
        f"{form.reviewer} reviews {plural(len(form.outputs), 'output')} of {folder}\n"
        "Each answer is saved at once. The report is updated when you end the review, "
        "in the form or with Ctrl+C here."
    )
    document = {"iteration": str(folder), "reviewer": form.reviewer}
    return Outcome(document, text, then=partial(_serve, form, settings))


def _serve(form: ReviewForm, settings: Settings, flags: list[str]) -> int:
    """Serve the form, and then update the report. Its results are not printed: they tell arms."""
    from evallib.view.review_server import serve

    serve(form, flags)
    if form.has_answered:
        print("Updating the report, which calls no model.", file=sys.stderr)
        print(f"Report: {report(read_only(settings)).document['report']}", file=sys.stderr)
    return 0
