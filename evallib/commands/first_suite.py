"""`run --grow`: drafts the queries or the cases that a suite lacks, in the workspace.

The run then takes them from there (`measure/prepare.py`), and the skill's folder stays as it is.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from evallib.commands.ending import in_words, shortest
from evallib.commands.grow import drafting_run
from evallib.commands.steps import Draft, agree, planning
from evallib.errors import Incomplete, warn
from evallib.grade.links import linking_after
from evallib.grade.trials import plan_next_look
from evallib.improve import growing
from evallib.improve.drafting.pilot import USUAL_CHECKS
from evallib.measure import plan
from evallib.measure.run import Run
from evallib.measure.terminal import say
from evallib.runner import pipeline
from evallib.settings import Settings, flags_of
from evallib.store import ledger
from evallib.store.iteration import HEALTH_CHECK
from evallib.store.ledger import LedgerEntry
from evallib.store.pilots import Pilots
from evallib.store.proposals import DRAFTS_FILE, DraftCase, Drafts
from evallib.store.records import Usage
from evallib.suite.queries import Query
from evallib.suite.suite import Suite

# With ten queries of each label, one mistake still meets the usual target. Eight cases mostly show
# a large gain at once and a smaller one with more trials, and are few enough to read.
FIRST_QUERIES, FIRST_CASES = 20, 8


class Drafting(NamedTuple):
    """What came of drafting, or of finding that nothing lacks."""

    plan: dict[str, Any] | None = None
    spent: Sequence[LedgerEntry] = ()
    is_agreed: bool = False  # whether the user has let it cost more than $2


def draft_what_lacks(settings: Settings, *, is_guided: bool = False) -> Drafting:
    """Show the plan, and draft. It covers the run as well, unless a person is asked about that."""
    with planning(settings.but(grow=True), "iteration") as planned:
        queries, cases = _lacking(planned)
        if not (queries or cases):
            return Drafting()
        shown = _announce(planned, queries, cases, settings, is_guided)
        if settings.dry_run:
            return Drafting(shown)
        work = drafting_run(_for_drafting(planned))
    since = len(ledger.entries(work.iteration.folder))
    drafts, piloted = growing.grow_and_pilot(work, queries=queries, cases=cases)
    piloted.say()
    if piloted.stopped_by and (work.ledger.capped or not drafts.cases):
        raise Incomplete(piloted.why_stopped)
    spent = ledger.entries(work.iteration.folder)[since:]
    made = growing.rows_in_words(len(drafts.queries), len(drafts.cases))
    file = shortest(work.workspace / DRAFTS_FILE)
    say("Drafted", f"{made}, for {in_words(Usage.total(spent))}. They are kept in {file}\n")
    if piloted.stopped_by:  # one draft that always fails must not keep the others from running
        warn(piloted.why_stopped)
    elif len(drafts.queries) < queries or len(drafts.cases) < cases:
        warn("That is fewer than planned: the rest were repeats, or not sound.")
    return Drafting(shown, spent, planned.settings.yes)


def _lacking(planned: Run) -> tuple[int, int]:
    """Count the queries and cases to draft. A kind is lacking if not even a draft of it waits.

    Cases also are while only drafts stand in for them, and the pilots of some are unfinished.
    """
    manifest, suite = planned.iteration.manifest, planned.iteration.suite
    only = planned.settings.only
    if manifest.tag:  # no draft would have it
        return 0, 0
    lacks_queries = only in (None, "triggers") and not (suite.queries or manifest.manual_only)
    waiting = {case.prompt for case in Drafts.of(planned.workspace, Suite()).cases}
    has_only_drafts = all(case.prompt in waiting for case in suite.cases)
    is_unfinished = has_only_drafts and Pilots.of(planned.workspace).unfinished
    cases = FIRST_CASES if only in (None, "tasks") and (is_unfinished or not suite.cases) else 0
    return FIRST_QUERIES if lacks_queries else 0, cases


def _announce(
    planned: Run, queries: int, cases: int, given: Settings, is_guided: bool
) -> dict[str, Any]:
    """Show what drafting will take and, going by blank drafts, what the run will."""
    more = max(0, cases - len(planned.iteration.suite.cases))
    iteration, drafting = planned.iteration, growing.work(planned, queries, more)
    _add_blanks(planned, queries, more)
    parts = [part for part in iteration.available if given.only in (None, part)]
    iteration.manifest.parts = parts
    pipeline.check(planned)
    if given.until_sure and "tasks" in parts:
        plan_next_look(planned, lambda: False)
    linking = linking_after(planned, parts)
    if not is_guided:
        return plan.announce(planned, *drafting, *parts, *linking, briefly=not given.dry_run)
    later = plan.estimate(planned, *parts, *linking)
    kinds = [kind for kind, count in (("queries", queries), ("cases", cases)) if count]
    say("Suite", f"This {iteration.manifest.unit} has no test {' or '.join(kinds)} yet.")

    def offer(shown: dict[str, Any]) -> None:
        say("Then", f"you read the drafts. Running them takes {plan.size_in_words(later)}")
        if not given.grow:
            planned.settings = agree(planned.settings, "Have the model draft them?", shown)

    return plan.announce(planned, *drafting, before_consent=offer)


def _add_blanks(planned: Run, queries: int, cases: int) -> None:
    """Put rows of a draft's usual size into the planned suite, which is never saved."""
    if planned.iteration.manifest.quick:
        queries, cases = min(queries, sum(HEALTH_CHECK.values())), min(cases, 1)
    text, checks = "word " * 25, [f"Check {n}" for n in range(USUAL_CHECKS)]
    blanks = Drafts(
        queries=[Query(text=f"{text}{n}", expect="trigger") for n in range(queries)],
        cases=[DraftCase(prompt=f"{text}{n}", assertions=checks) for n in range(cases)],
    )
    blanks.add_to(planned.iteration.suite)


def _for_drafting(planned: Run) -> Settings:
    """Give the options that `grow` would take. A resumed iteration's own agent drafts for it."""
    names = {"skill", "real_servers", *flags_of("grow")}
    given = {name: value for name, value in planned.settings.given().items() if name in names}
    if not isinstance(planned, Draft):
        agent = planned.iteration.manifest.agent
        given |= {"backend": agent.backend, "model": agent.model}
        given["base_url"] = planned.agent.base_url
    return Settings.of(given)
