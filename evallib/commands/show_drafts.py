"""Shows a person the drafts that nobody has accepted, and does with them as they say."""

import itertools
import os
import re
import sys
import textwrap
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from evallib.commands.ending import shortest
from evallib.commands.growth import SHOWN_AS
from evallib.commands.steps import Declined
from evallib.improve import growing
from evallib.improve.growing import Unaccepted
from evallib.measure import terminal
from evallib.settings import Settings
from evallib.store.files import decoded
from evallib.store.pilots import Pilots
from evallib.store.proposals import Drafts
from evallib.store.workspace import WorkspaceState, workspace_of
from evallib.suite.assertions import SCRIPT
from evallib.suite.cases import Case
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import Skill
from evallib.suite.suite import Suite
from evallib.suite.text import plural
from evallib.suite.trial_files import input_roots, inputs_of
from evallib.suite.unit import read_unit

FILE_LINES, FILE_CHARACTERS = 15, 1_200  # the most that is shown of one input file
NOT_TEXT = "(not text)"
QUERIES = "Queries are requests that show whether the skill loads when it should:"
CASES = "Cases are tasks that the agent does with the skill and without it:"
CHOICES = """A model drafted these, so no decision can rest on them until you accept them.
  y      accept them all, in {home}
  3 7    delete those with these numbers, and accept the rest
  e      stop, so that you can edit them in {home}
  n      go on with them as drafts
Accept them? [y/numbers/e/N]"""
HINT = "Please type y, e, n, or the numbers to delete. [y/numbers/e/N]"


def offer_drafts(settings: Settings) -> Path | None:
    """Ask about the drafts, if there are any. Gives the suite's folder if they are to be edited."""
    skill = read_unit(settings.skill or "", as_plugin=settings.plugin)
    suite = read_suite(skill, settings.triggers, settings.evals)
    WorkspaceState.of(workspace_of(settings)).holdout.divide(suite.cases)
    drafts = Unaccepted.of(settings, suite)
    drafts = drafts._replace(cases=[case for case in drafts.cases if not case.held_out])
    if not (count := sum(drafts.counts.values())):
        return None
    lines = _listed(drafts, skill, suite, Pilots.of(workspace_of(settings)))
    print(terminal.as_text("\n".join(lines)), file=sys.stderr, flush=True)
    source = suite.sources.get("evals") or suite.sources.get("triggers")
    home = shortest(source.parent if source else skill.folder / "evals")
    answer = _answer(settings, CHOICES.format(home=terminal.as_text(f"{home}{os.sep}")), count)
    if answer == "edit":
        growing.save(settings, drafts.waiting)
        growing.forget(workspace_of(settings), drafts.waiting.queries, drafts.waiting.cases)
        return home
    if isinstance(answer, set):
        unwanted = _numbered(drafts, answer)
        accepted = _numbered(drafts, set(range(1, count + 1)) - answer)
        growing.discard(settings, unwanted)
        if answer:
            terminal.say("Deleted", unwanted.in_words)
        growing.accept(settings, accepted)
        terminal.say("Accepted", f"{accepted.in_words}\n")
    return None


def _answer(settings: Settings, question: str, count: int) -> str | set[int]:
    """Give "edit", "no", or the numbers to delete before the rest are accepted."""
    words: dict[str, str | set[int]] = {"y": set(), "yes": set(), "e": "edit", "edit": "edit"}
    words |= {"": "no", "n": "no", "no": "no"}
    numbers = {str(number) for number in range(1, count + 1)}
    with suppress(KeyboardInterrupt):
        while (said := terminal.ask(settings, question)) is not None:
            if said in words:
                return words[said]
            if (typed := set(re.findall(r"[^\s,]+", said))) and typed <= numbers:
                return set(map(int, typed))
            question = HINT
    raise Declined("Nothing was run. The drafts are kept, and the same command shows them again.")


def _numbered(drafts: Unaccepted, numbers: set[int]) -> Unaccepted:
    """Give the rows with these numbers, which run in the order that they are listed in."""
    is_kept = (number in numbers for number in itertools.count(1))
    queries = [query for query in drafts.queries if next(is_kept)]
    new_queries = [query for query in drafts.waiting.queries if next(is_kept)]
    cases = [case for case in drafts.cases if next(is_kept)]
    new_cases = [case for case in drafts.waiting.cases if next(is_kept)]
    return Unaccepted(queries, cases, Drafts(queries=new_queries, cases=new_cases))


def _listed(drafts: Unaccepted, skill: Skill, suite: Suite, pilots: Pilots) -> Iterator[str]:
    rows = Suite(queries=list(drafts.queries), cases=list(drafts.cases))
    drafts.waiting.add_to(rows)
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    piloted = {one.draft.prompt: one for one in map(pilots.showed, drafts.waiting.cases) if one}
    if rows.queries:
        yield from (QUERIES, *_queries(rows.queries), "")
    if rows.cases:
        yield CASES
    for number, case in enumerate(rows.cases, len(rows.queries) + 1):
        files = {name: decoded(f.read_bytes()) for name, f in inputs_of(case, roots).items()}
        yield from _case(number, case, files | case.drafted_files)
        if pilot := piloted.get(case.prompt):
            yield _under("     Pilot: ", pilot.in_words)
        yield ""


def _queries(queries: Sequence[Query]) -> Iterator[str]:
    for number, query in enumerate(queries, 1):
        yield _under(f"{number:>3}. {SHOWN_AS[query.expect]:<13}", query.text)


def _case(number: int, case: Case, files: Mapping[str, str | None]) -> Iterator[str]:
    """Show a case. All that could run is shown whole, as an accepted case may leave the sandbox."""
    conditions, commands = case.conditions, list(_commands(case))
    yield _under(f"{number:>3}. ", case.prompt)
    yield from (_under("     Then:  ", text) for text in conditions.follow_ups)
    if conditions.user:
        yield _under("     User:  ", conditions.user)
    code = "\n".join(text for _, _, text in commands)
    for name, text in files.items():
        may_run = Path(name).name in code or SCRIPT.fullmatch(name) or (text or "")[:2] == "#!"
        yield _under("     File:  ", Path(name).name)
        yield _block(text if text and commands and may_run else _opening(text))
    mocks = [*conditions.stand_ins, *(tool.name for tool in conditions.tools)]
    if mocks:
        yield _under("     Fakes: ", ", ".join(mocks))
    if conditions.network:
        yield _under("     Needs: ", "the network")
    if case.expected_output:
        yield _under("     Good:  ", case.expected_output)
    for check in case.assertions:
        yield _under("     Check: ", check.text)
    for label, what, text in commands:
        yield from (_under(f"     {label:<7}", what), _block(text))


def _commands(case: Case) -> Iterator[tuple[str, str, str]]:
    """Yield all the code that a case holds, each piece with a label and its purpose."""
    conditions = case.conditions
    if conditions.env:
        lines = (f"{name}={value}" for name, value in conditions.env.items())
        yield "Sets:", "these variables", "\n".join(lines)
    if conditions.setup:
        yield "Runs:", "before the agent starts", conditions.setup
    for name, file in conditions.setup_files.items():
        yield "Uses:", name, decoded(b64decode(file.content)) or NOT_TEXT
    for name, stand_in in conditions.stand_ins.items():
        if stand_in.script:
            yield "Runs:", f"when the agent calls {name}", stand_in.script
    shown: set[str] = set()
    for check in (one for one in case.assertions if one.command):
        yield "Runs:", f"to check: {check.text}", check.command or ""
        yield from (("Uses:", n, text) for n, text in check.scripts.items() if n not in shown)
        shown |= check.scripts.keys()


def _block(text: str) -> str:
    """Set a file's lines off by a rule. Blank ones could push the others off the screen."""
    lines = terminal.as_text(text).split("\n")
    return "\n".join(f"            | {line.rstrip()}" for line in lines if line.strip())


def _under(label: str, text: str) -> str:
    """Wrap a text beside its label, so that none of its lines can pass for one of ours."""
    width, lines = 80 - len(label), terminal.as_text(text).split("\n")
    wrapped = [part for line in lines for part in textwrap.wrap(line, width) or [""]]
    return label + f"\n{' ' * len(label)}".join(wrapped)


def _opening(text: str | None) -> str:
    if text is None:
        return NOT_TEXT
    text = terminal.as_text(text.rstrip())
    shown = "\n".join(text[:FILE_CHARACTERS].split("\n")[:FILE_LINES])
    if rest := len(text) - len(shown):
        return f"{shown}\n(and {plural(rest, 'more character')})"
    return shown
