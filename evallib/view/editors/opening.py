"""Opens the editors from a notebook's cell. Their widgets are imported only when one is shown."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from IPython.display import display

from evallib.errors import InputError
from evallib.improve.editing.saving import skill_and_suite
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.proposals import DraftCase
from evallib.suite.queries import Query
from evallib.suite.transcripts import Request
from evallib.view.editors.case_state import CaseEditor
from evallib.view.editors.query_state import QueryEditor
from evallib.view.widgets import interactive


def _settings(run: Run) -> Settings | None:
    """Give the settings that lead to the run's own files, or None if they may not be edited."""
    if not (interactive(run) and run.iteration.source("skill")):
        return None
    run.refresh()
    settings = run.settings.but(skill=run.iteration.source("skill"), workspace=run.workspace)
    found = {}
    with suppress(InputError):  # the run may have been given a file in place of a broken one
        found = {kind: one.resolve() for kind, one in skill_and_suite(settings)[1].sources.items()}
    own = {kind: run.iteration.source(kind) for kind in ("triggers", "evals")}
    return settings.but(
        **{kind: one for kind, one in own.items() if one and one != found.get(kind)}
    )


def query_editor(run: Run, drafts: Sequence[Query] = (), mined: Sequence[Request] = ()) -> None:
    """Show an editor of the suite's queries as they now are, and of the drafts that still wait."""
    if settings := _settings(run):
        from evallib.view.editors.queries import QueryPanel

        display(QueryPanel(QueryEditor(settings, drafts, mined)).widget)


def case_editor(run: Run, drafts: Sequence[DraftCase] = ()) -> None:
    """Show an editor of the suite's cases and of the drafts, beside the untested passages."""
    if settings := _settings(run):
        from evallib.view.editors.cases import CasePanel

        display(CasePanel(CaseEditor(settings, drafts), run).widget)


def assertion_editor(run: Run, drafts: Mapping[int | str, Sequence[Any]]) -> None:
    """Show an editor of the cases for which checks were drafted, with those checks in them."""
    checks = {
        case.prompt: drafts[case.id] for case in run.iteration.suite.cases if drafts.get(case.id)
    }
    if checks and (settings := _settings(run)):
        from evallib.view.editors.cases import CasePanel

        display(CasePanel(CaseEditor(settings, checks=checks), run).widget)
