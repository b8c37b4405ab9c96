"""Starts a suite and grows it with a model's drafts: `evallib init` and `evallib grow`.

Drafts wait in the workspace, and reach the skill's own files only when the author says so.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evallib.errors import Incomplete
from evallib.grade.links import link_checks
from evallib.improve.drafting.cases import cases_for_untested
from evallib.improve.drafting.checks import Written, draft_golden_path, golden_path_work
from evallib.improve.drafting.pilot import Piloted, pilot_cases, pilot_work
from evallib.improve.drafting.queries import new_queries, query_work
from evallib.improve.drafting.survey import survey
from evallib.improve.editing.cases import save_cases
from evallib.improve.editing.drafts import (
    adding,
    drop_queries,
    settling,
    unmark_queries,
    unmark_shared_checks,
)
from evallib.improve.editing.queries import QueryChange, save_queries
from evallib.improve.editing.saving import editing
from evallib.measure import estimates, plan
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.files import unused, write
from evallib.store.proposals import DraftCase, Drafts
from evallib.store.snapshot import finish_inputs
from evallib.store.workspace import WorkspaceState, workspace_of
from evallib.suite.cases import Case
from evallib.suite.find import read_suite
from evallib.suite.names import MODEL
from evallib.suite.queries import Query
from evallib.suite.skill import Skill
from evallib.suite.suite import PLACEHOLDER, Suite
from evallib.suite.text import digest, plural

USUAL_QUERIES, USUAL_CASES = 40, 10
STARTER_QUERIES, STARTER_CASES = 24, 3
KINDS_OF_QUERY = 8
BLANK_QUERIES = [
    Query(text=f"{PLACEHOLDER} a request that plainly needs the skill", expect="trigger"),
    Query(text=f"{PLACEHOLDER} one that sounds alike but must not load it", expect="skip"),
    Query(text=f"{PLACEHOLDER} one that you cannot decide", expect="borderline"),
]
BLANK_CASE = DraftCase(prompt=f"{PLACEHOLDER} a task, as a user would put it", labelled_by=None)
RUBRIC = """skill: {name}
kind: default  # or security, content, tool, experimental: sets the weights
tier: core  # or safety, auxiliary, experimental: sets how often it must trigger
dimensions:
  instruction_compliance:
    # The skill's steps in order: sentences, or matchers like {{tool: Write, pattern: outputs/}}
    golden_path:{path}
"""


def rows_in_words(queries: int, cases: int) -> str:
    if queries and cases:
        return f"{plural(queries, 'query')} and {plural(cases, 'case')}"
    return plural(queries, "query") if queries else plural(cases, "case")


def waiting(run: Run) -> Drafts:
    """Give the drafts that wait for the author to accept or discard them."""
    return Drafts.of(run.workspace, run.iteration.suite)


def shortfall(run: Run) -> tuple[int, int]:
    """Count the queries and the cases that the suite lacks. If one size is set, only that grows.

    If none is, it also lacks cases for what is untested, however many it has.
    """
    suite, queries, cases = run.iteration.suite, run.settings.queries, run.settings.cases
    if (queries, cases) == (None, None):
        queries, cases = USUAL_QUERIES, max(USUAL_CASES, len(suite.cases) + cases_for_untested(run))
    queries = 0 if run.iteration.manifest.manual_only else queries
    return max(0, (queries or 0) - len(suite.queries)), max(0, (cases or 0) - len(suite.cases))


def cases_once_surveyed(run: Run, planned: int) -> int:
    """Count the lacking cases again, as the plan could only guess which passages are untested."""
    usual = USUAL_CASES - len(run.iteration.suite.cases)
    if run.settings.cases is not None or planned <= max(usual, len(waiting(run).cases)):
        return planned
    survey(run)
    link_checks(run)
    return min(planned, shortfall(run)[1])


def work(run: Run, queries: int, cases: int) -> list[estimates.Work]:
    """Estimate the calls that it takes until so many drafts wait."""
    have = waiting(run)
    queries, cases = max(0, queries - len(have.queries)), max(0, cases - len(have.cases))
    first = query_work(run, queries)  # both may list the survey, which is made once
    return first + [one for one in pilot_work(run, cases) if one not in first]


def grow(run: Run, *, queries: int = 0, cases: int = 0, labelled: bool = False) -> Drafts:
    """Give up to so many drafts, and say what was dropped. Raises Incomplete if calls failed."""
    drafts, piloted = grow_and_pilot(run, queries=queries, cases=cases, labelled=labelled)
    piloted.say()
    if piloted.stopped_by:
        raise Incomplete(piloted.why_stopped)
    return drafts


def grow_and_pilot(
    run: Run, *, queries: int = 0, cases: int = 0, labelled: bool = False
) -> tuple[Drafts, Piloted]:
    """Give up to so many drafts: first those that wait, and then new ones by the model.

    New drafts are saved in the workspace, and a case only once its pilot has found it sound. With
    `labelled`, borderline queries do not count.
    """

    def wanted() -> Drafts:
        drafts = waiting(run)
        usable = [one for one in drafts.queries if not labelled or one.expect != "borderline"]
        return Drafts(queries=usable[:queries], cases=drafts.cases[:cases])

    if run.measuring and (lacking := queries - len(wanted().queries)):
        found = new_queries(run, waiting(run), lacking, labelled=labelled)
        with Drafts.editing(run.workspace) as saved:
            saved.queries += found
    piloted = Piloted()
    if run.measuring and (lacking := cases - len(wanted().cases)):
        piloted = pilot_cases(run, lacking)
    return wanted(), piloted


def add_cases(run: Run, count: int) -> None:
    """Put drafted cases into this iteration's snapshot, and hold out some of them."""
    iteration, manifest = run.iteration, run.iteration.manifest
    for case in grow(run, cases=count).add_to(iteration.suite):
        finish_inputs(iteration, case)
    for case in iteration.suite.cases:
        case.held_out = False
    manifest.holdout.divide(iteration.suite.cases)
    manifest.grown = True
    with WorkspaceState.editing(run.workspace) as shared:
        shared.adopt(iteration, rivals=False)
    iteration.save()


def draft_queries(run: Run, each: int = 3) -> list[Query]:
    """Give the drafted queries that wait. With `draft` set, first draft `each` of every kind."""
    return _draft_once(run, queries=KINDS_OF_QUERY * each).queries


def draft_cases(run: Run, count: int = 3) -> list[DraftCase]:
    """Give the drafted cases that wait. With `draft` set, first draft until `count` wait."""
    return _draft_once(run, cases=count).cases


def _draft_once(run: Run, *, queries: int = 0, cases: int = 0) -> Drafts:
    """Draft for a notebook's cell, unless it has done so with these sizes, model and skill body.

    Otherwise each Run All would pay to replace the drafts that the author has dealt with.
    """
    run.refresh()
    body = run.iteration.manifest.digests.get("skill body")
    batch = digest(queries, cases, run.writer_choice.key, body)
    if run.settings.draft and batch not in waiting(run).batches:
        plan.announce(run, *work(run, queries, cases))
        grow(run, queries=queries, cases=cases)
        if run.measuring:
            with Drafts.editing(run.workspace) as saved:
                saved.batches.append(batch)
    return waiting(run)


def save(
    settings: Settings, new: Drafts, queries: Sequence[Query] = (), cases: Sequence[Case] = ()
) -> None:
    """Add drafts to the suite's files, and take the model's mark off these rows of the suite."""
    with editing(settings) as (skill, suite, changes):
        if added := [QueryChange(None, query) for query in new.queries]:
            save_queries(skill, suite, added, changes)
        if edits := adding(skill, new.cases) + settling(suite, cases, accepted=True):
            save_cases(skill, suite, edits, changes)
        if queries:
            unmark_queries(suite, queries, changes)
        if cases:
            unmark_shared_checks(suite, changes)


class Unaccepted(NamedTuple):
    """Drafts that no person has accepted: the suite's marked rows, and some that wait."""

    queries: list[Query]
    cases: list[Case]
    waiting: Drafts

    @classmethod
    def of(cls, settings: Settings, suite: Suite) -> "Unaccepted":
        """Give those that `run --grow` would run."""
        return cls(
            [query for query in suite.queries if query.labelled_by == MODEL],
            [case for case in suite.cases if case.labelled_by == MODEL],
            Drafts.of(workspace_of(settings), suite).lacked_by(suite),
        )

    @property
    def counts(self) -> dict[str, int]:
        return {
            "queries": len(self.queries) + len(self.waiting.queries),
            "cases": len(self.cases) + len(self.waiting.cases),
        }

    @property
    def in_words(self) -> str:
        return rows_in_words(**self.counts)


def accept(settings: Settings, drafts: Unaccepted) -> None:
    """Have the suite's files hold these drafts, with no mark of a model."""
    save(settings, drafts.waiting.accepted(), drafts.queries, drafts.cases)
    forget(workspace_of(settings), drafts.waiting.queries, drafts.waiting.cases)


def discard(settings: Settings, drafts: Unaccepted) -> None:
    """Take these drafts out of the suite's files, and off the waiting list."""
    with editing(settings) as (skill, suite, changes):
        if drafts.cases:
            save_cases(skill, suite, settling(suite, drafts.cases, accepted=False), changes)
        if drafts.queries:
            drop_queries(suite, drafts.queries, changes)
    forget(workspace_of(settings), drafts.waiting.queries, drafts.waiting.cases)


def forget(workspace: Path, queries: Sequence[Query], cases: Sequence[DraftCase | Case]) -> None:
    """Take drafts off the waiting list, so that one which the author deletes does not come back."""
    keys, prompts = {query.key for query in queries}, {case.prompt for case in cases}
    if keys or prompts:
        with Drafts.editing(workspace) as drafts:
            drafts.former_queries += [query for query in drafts.queries if query.key in keys]
            drafts.former_prompts += [one.prompt for one in drafts.cases if one.prompt in prompts]
            drafts.queries = [query for query in drafts.queries if query.key not in keys]
            drafts.cases = [case for case in drafts.cases if case.prompt not in prompts]


# evallib init


def _as_json_lines(queries: Sequence[Query]) -> str:
    """Write queries as a JSON list with one query a line."""
    rows = (json.dumps(query.as_written(), ensure_ascii=False, default=str) for query in queries)
    return "[\n " + ",\n ".join(rows) + "\n]\n"


def _rubric(skill_name: str, steps: Sequence[Written]) -> str:
    listed = "".join(f"\n      - {json.dumps(step, ensure_ascii=False)}" for step in steps)
    path = f"  # model-labelled: check these steps{listed}" if steps else " []"
    return RUBRIC.format(name=json.dumps(skill_name, ensure_ascii=False), path=path)


def scaffold_work(run: Run, *, more: bool) -> list[estimates.Work]:
    """Estimate the calls that `scaffold` would make."""
    found = run.iteration.suite.sources
    queries = STARTER_QUERIES if more or "triggers" not in found else 0
    drafts = work(run, queries, 0 if "evals" in found else STARTER_CASES)
    return drafts if "rubric" in found else drafts + golden_path_work(run)


def scaffold(skill: Skill, run: Run | None, *, more: bool = False) -> dict[str, list[str]]:
    """Write the files that the suite lacks, drafted if there is a run. Never overwrite."""
    found, home = read_suite(skill).sources, skill.folder / "evals"
    skill_name = skill.stated_name or skill.name
    files: dict[Path, str] = {}
    wanted = not skill.manual_only and (more or "triggers" not in found)
    drafted = grow(run, queries=STARTER_QUERIES).queries if run and wanted else []
    tasks = grow(run, cases=STARTER_CASES).cases if run and "evals" not in found else []
    if "triggers" not in found and not skill.manual_only:
        files[home / "triggers.json"] = _as_json_lines(drafted or BLANK_QUERIES)
    elif drafted and run:  # beside the set in use, which stays the author's
        files[unused(home / "drafted.json")] = _as_json_lines(run.iteration.suite.queries + drafted)
    if "evals" not in found:
        rows = [{"id": n} | case.as_written() for n, case in enumerate(tasks or [BLANK_CASE], 1)]
        cases = {"skill_name": skill_name, "evals": rows}
        files[home / "evals.json"] = json.dumps(cases, ensure_ascii=False, indent=1) + "\n"
        for case in tasks:
            files |= {
                skill.folder / n: text for n, text in (case.files | case.script_files).items()
            }
    if "rubric" not in found:
        steps = draft_golden_path(run) if run else []
        files[home / "eval-rubric.yaml"] = _rubric(skill_name, steps)
    created = [str(write(file, text)) for file, text in files.items() if not file.exists()]
    if run:
        forget(run.workspace, drafted if "triggers" not in found else [], tasks)
    return {"created": created, "kept": [str(path) for path in found.values()]}
