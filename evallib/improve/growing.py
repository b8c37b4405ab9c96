"""Grows a suite. Drafts wait in the workspace, and reach the skill only when the author says so."""

from collections.abc import Sequence
from pathlib import Path

from evallib.improve.editing import accepting
from evallib.improve.editing import cases as case_files
from evallib.improve.editing.queries import Change, save_queries
from evallib.improve.new_cases import new_cases
from evallib.improve.new_queries import calls_for, new_queries
from evallib.measure import opening, plan
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.changes import together
from evallib.store.drafts import MODEL, DraftCase, Drafts
from evallib.store.files import write
from evallib.store.workspace import Shared
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case
from evallib.suite.contents import folder_digest
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import read_skill
from evallib.suite.text import digest, plural

USUAL_QUERIES, USUAL_CASES = 40, 10


def workspace_of(run: Run) -> Path:
    return opening.workspace_of(run.settings) if run.settings.skill else run.iteration.folder.parent


def waiting(run: Run) -> Drafts:
    return Drafts.of(workspace_of(run), run.iteration.suite)


def room_for(run: Run) -> tuple[int, int]:
    """How many queries and cases the suite lacks. To name one size leaves the other as it is."""
    suite, sizes = run.iteration.suite, (run.settings.queries, run.settings.cases)
    queries, cases = (USUAL_QUERIES, USUAL_CASES) if sizes == (None, None) else sizes
    queries = 0 if run.iteration.manifest.manual_only else queries
    return max(0, (queries or 0) - len(suite.queries)), max(0, (cases or 0) - len(suite.cases))


def work(run: Run, queries: int, cases: int) -> list[plan.Work]:
    """About what it takes to draft so many, beyond those that wait."""
    have = waiting(run)
    queries, cases = max(0, queries - len(have.queries)), max(0, cases - len(have.cases))
    calls = calls_for(queries) + 3 * cases
    what = f"drafts of {plural(queries, 'query')} and {plural(cases, 'case')}"
    return plan.estimate(what, run.writer, {"draft": calls}, text=500 * calls)


def grow(run: Run, *, queries: int = 0, cases: int = 0, labelled: bool = False) -> Drafts:
    """Give up to so many drafts: first those that wait, and then new ones by the model.

    New drafts are saved in the workspace. With `labelled`, borderline queries do not count.
    """

    def wanted(drafts: Drafts) -> Drafts:
        usable = [one for one in drafts.queries if not labelled or one.expect != "borderline"]
        return Drafts(queries=usable[:queries], cases=drafts.cases[:cases])

    suite, drafts = run.iteration.suite, waiting(run)
    if run.measuring and (lacking := queries - len(wanted(drafts).queries)):
        found = new_queries(run, [*suite.queries, *drafts.queries], lacking, labelled=labelled)
        with Drafts.editing(workspace_of(run)) as saved:
            saved.queries += found
        drafts.queries += found
    if run.measuring and (lacking := cases - len(wanted(drafts).cases)):
        known = [case.prompt for case in suite.cases] + [case.prompt for case in drafts.cases]
        new = new_cases(run, known, lacking)
        with Drafts.editing(workspace_of(run)) as saved:
            saved.cases += new
        drafts.cases += new
    return wanted(drafts)


def add_cases(run: Run, count: int) -> None:
    """Put drafted cases into this iteration's snapshot, and hold out some of them."""
    iteration, manifest = run.iteration, run.iteration.manifest
    for draft in grow(run, cases=count).cases:
        case = Case(
            id=f"drafted-{digest(draft.prompt)[:6]}",
            prompt=draft.prompt,
            expected_output=draft.expected_output,
            assertions=[Assertion(text=text) for text in draft.assertions],
            files=list(draft.files),
            labelled_by=draft.labelled_by,
        )
        for name, text in draft.files.items():
            write(iteration.inputs(case) / name, text)
        manifest.digests[case.folder] = folder_digest(iteration.inputs(case))
        iteration.suite.cases.append(case)
    for case in iteration.suite.cases:
        case.held_out = False
    manifest.holdout.divide(iteration.suite.cases)
    manifest.grown = True
    with Shared.editing(workspace_of(run)) as shared:
        shared.adopt(iteration, rivals=False)
    iteration.save()


def draft_queries(run: Run, each: int = 3) -> list[Query]:
    """The drafts that wait. With `draft`, there are first made to be about `each` of every kind."""
    if run.settings.draft:
        _announce(run, 8 * each, 0)
        grow(run, queries=8 * each)
    return waiting(run).queries


def draft_cases(run: Run, count: int = 3) -> list[DraftCase]:
    """The same for cases."""
    if run.settings.draft:
        _announce(run, 0, count)
        grow(run, cases=count)
    return waiting(run).cases


def _announce(run: Run, queries: int, cases: int) -> None:
    plan.announce(run, *work(run, queries, cases))


def apply(run: Run, queries: list[Query], cases: list[DraftCase]) -> None:
    """Append them to the author's own files, still marked as a model's."""
    save(
        run.settings.but(skill=run.iteration.source("skill")), Drafts(queries=queries, cases=cases)
    )
    forget(workspace_of(run), queries, cases)


def save(settings: Settings, new: Drafts, accepted: Sequence[Query | Case] = ()) -> None:
    """Add drafts to the suite's files, and take the model's mark off rows that are there."""
    skill = read_skill(settings.skill or "")
    queries = [row for row in accepted if isinstance(row, Query)]
    cases = [row for row in accepted if isinstance(row, Case)]
    with together() as changes:
        if added := [Change(None, query) for query in new.queries]:
            save_queries(skill, settings.triggers, added, changes)
        case_files.add_cases(skill, settings.evals, new.cases, changes)
        suite = read_suite(skill, settings.triggers, settings.evals)
        accepting.accept(suite, queries, cases, changes)


def accept(settings: Settings) -> tuple[list[Query], list[Case], Drafts]:
    """The suite's drafts and, with `apply`, those that wait. Gives both kinds."""
    suite = read_suite(read_skill(settings.skill or ""), settings.triggers, settings.evals)
    workspace = opening.workspace_of(settings)
    queries = [query for query in suite.queries if query.labelled_by == MODEL]
    cases = [case for case in suite.cases if case.labelled_by == MODEL]
    new = Drafts.of(workspace, suite).accepted() if settings.apply else Drafts()
    if not settings.dry_run:
        save(settings, new, [*queries, *cases])
        forget(workspace, new.queries, new.cases)
    return queries, cases, new


def forget(workspace: Path, queries: list[Query], cases: list[DraftCase]) -> None:
    """They wait no longer, so that one which the author deletes does not come back."""
    keys, prompts = {query.key for query in queries}, {case.prompt for case in cases}
    if keys or prompts:
        with Drafts.editing(workspace) as drafts:
            drafts.queries = [query for query in drafts.queries if query.key not in keys]
            drafts.cases = [case for case in drafts.cases if case.prompt not in prompts]
