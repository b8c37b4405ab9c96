"""`analyze` and `export`: make a report or tables from saved records, with no model."""

from evallib import registry
from evallib.commands import Outcome
from evallib.commands.steps import read_only, report
from evallib.errors import InputError
from evallib.runner import pipeline
from evallib.settings import Settings
from evallib.store.summary import read_summary
from evallib.suite.text import plural


def analyze(settings: Settings) -> Outcome:
    work = read_only(settings)
    if not work.iteration.is_ours and not any(trial.grading for trial in work.iteration.trials()):
        raise InputError(f"{settings.iteration} has outputs but no verdicts. Run `evallib grade`.")
    if settings.against:
        read_summary(settings.against)
    pipeline.check(work)
    return report(work)


def export(settings: Settings) -> Outcome:
    write_tables = registry.require("spreadsheet", "export", needed_by="evallib export")
    work = read_only(settings)
    if work.iteration.manifest.job != "iteration":
        raise InputError(f"{settings.iteration} is no iteration. Its figures are in its JSON file.")
    files = [str(file) for file in write_tables(work.iteration)]
    lines = list(files)
    if held := sum(case.held_out for case in work.iteration.suite.cases):
        lines.append(f"Left out: {plural(held, 'held-out case')}, which the report's totals count.")
    return Outcome({"files": files}, "\n".join(lines))
