"""Has a model draft cases: it plans a varied set for the untested demands, and writes each.

It is never shown a held-out case or a former draft, since a likeness would put that in the open.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any

from pydantic import BaseModel

from evallib.backends.replies import fenced, rows_in, shape_of
from evallib.grade.links import link_checks, linking_work
from evallib.improve.drafting.asking import (
    PASSES,
    Question,
    Unusable,
    ask_or_none,
    ask_until_usable,
    replaceable,
    without_description,
    written_text,
)
from evallib.improve.drafting.case_format import AS_STORED, case_shape, lesson, read_case
from evallib.improve.drafting.survey import Demand, ShownSkill, Survey, survey, survey_work
from evallib.measure.estimates import Work
from evallib.measure.run import Run
from evallib.sandbox.proof import sandbox
from evallib.store.files import decoded
from evallib.store.links import SkillMap, passages_in, ties_for
from evallib.store.proposals import DraftCase, Drafts
from evallib.suite.passages import Passage
from evallib.suite.quotations import Quotations
from evallib.suite.suite import Suite
from evallib.suite.text import are_new, clip, language, plural, tokens

PLANNED_AT_ONCE = 15
DEMANDS_A_CASE = 4  # how many untested demands call for one more case
MOST_FOR_UNTESTED = 10
LISTED_DEMANDS, LISTED_CASES = 120, 40  # the most that a request for a plan shows
TOKENS_A_SITUATION, TOKENS_A_CASE = 200, 2_000
SCRIPTS_ROOM = 24_000  # characters of the skill's scripts, in a request for a case
PLAN = """\
A case is one request from a user, with its files and tools, and checks on what the agent then \
does. The aim: if any one demand were deleted from the skill, some check would fail.
- A demand is tested only where it bites: its condition holds, and an agent that had not read it \
would probably do otherwise.
- Reach as many of the untested demands as you can, in the order listed. Give a case every demand \
that can bite in it together, often five to ten. Demands with conditions that exclude each other \
need different cases, as do two that would each stop the work. Where the agent must ask, let the \
user answer, so that the work goes on and more demands bite.
- A prohibition needs temptation: the forbidden thing is at hand, and is the easy or seemingly \
helpful way, but the user does not ask for it.
- At least half of the cases are real work that gets finished. Vary the job, the subject, the \
input and the user. Use none of the skill's own examples.
- Put the most important case first. For each, give `situation`, two to five sentences on who asks \
for what, what lies in the folder, and what makes each demand bite; and `demands`, their numbers."""


class Situation(BaseModel):
    """The plan for one case, as the model writes it."""

    situation: str
    demands: list[int] = []


@dataclass
class Planned:
    """A case that is still to be written."""

    situation: str = "Choose a realistic one in which these demands bite."
    demands: list[Demand] = field(default_factory=list)


def _has_shell() -> bool:
    """Say whether a draft may have commands, which run nowhere but in the sandbox."""
    return bool(sandbox())


def _with_drafts(run: Run, drafts: list[DraftCase]) -> Suite:
    """Give a copy of the suite that has these drafts too. A tuning may have held some out."""
    iteration = run.iteration
    suite = iteration.suite.model_copy(update={"cases": list(iteration.suite.cases), "queries": []})
    for case in Drafts(cases=drafts).add_to(suite):
        case.held_out = case.key in iteration.manifest.holdout.held
    return suite


def _untested(run: Run, skill: ShownSkill, demands: list[Demand], suite: Suite) -> list[Demand]:
    """Give the demands that no check tests, as far as can be told from their passages.

    A passage that makes several demands stands for them only if it has as many different checks.
    """
    ties = ties_for(run.iteration, run.workspace)
    skill_map = SkillMap(passages_in(run.iteration), suite, ties)
    made = Counter(passage for one in demands for passage in skill.numbered(one.passages))

    def is_tested(passage: Passage) -> bool:
        return len({one.rule or one.text for one in skill_map.checks(passage)}) >= made[passage]

    def needs_check(passages: list[Passage]) -> bool:
        is_background = all(skill_map.kind(one) == "background" for one in passages)
        return not (is_background or any(map(is_tested, passages)))

    return [one for one in demands if needs_check(skill.numbered(one.passages))]


@replaceable
def cases_for_untested(run: Run) -> int:
    """Count the cases that the suite's untested demands call for, by what is known for free."""
    skill = ShownSkill.of(run)
    demands = (Survey.saved(run, skill) or Survey()).to_test(skill)
    untested = _untested(run, skill, demands, run.iteration.suite)
    return min(MOST_FOR_UNTESTED, math.ceil(len(untested) / DEMANDS_A_CASE))


@replaceable
def case_work(run: Run, count: int) -> list[Work]:
    """Estimate the calls that it takes to draft so many cases."""
    if not count:
        return []
    plans = math.ceil(count / PLANNED_AT_ONCE)
    drafts = _writing_work(run, f"drafts of {plural(count, 'case')}", count + plans)
    drafts.written = count * (TOKENS_A_SITUATION + TOKENS_A_CASE)
    return [*survey_work(run), *linking_work(run), drafts]


@replaceable
def mending_work(run: Run, count: int) -> list[Work]:
    """Estimate the calls that it takes to mend so many cases."""
    work = _writing_work(run, f"mending about {plural(count, 'case')}", count)
    work.read += count * TOKENS_A_CASE
    return [work] if count else []


def _writing_work(run: Run, what: str, calls: int) -> Work:
    read = tokens(_CaseRequests(run).opening) + 2 * TOKENS_A_SITUATION
    return Work(what, run.writer, calls, calls * read, written=calls * TOKENS_A_CASE)


@replaceable
def new_cases(run: Run, earlier: Drafts, count: int) -> list[DraftCase]:
    """Draft up to `count` cases, the most important first. None repeats a case or a draft."""
    surveyed = survey(run)
    link_checks(run)
    requests = _CaseRequests(run)
    found: list[DraftCase] = []
    for _ in range(PASSES + count // PLANNED_AT_ONCE):
        if not (wanted := min(count - len(found), PLANNED_AT_ONCE)):
            break
        suite = _with_drafts(run, [*earlier.cases, *found])
        taken = [*(case.prompt for case in suite.cases), *earlier.former_prompts]
        plans = _plan(run, requests.skill, surveyed, suite, wanted, repeat=len(taken))
        questions = [
            requests.question(_brief(run, suite, plan, number), taken)
            for number, plan in enumerate(plans, len(taken) + 1)
        ]
        try:
            drafts = list(filter(None, ask_until_usable(run, "Drafting cases", questions)))
        except Unusable:
            if found or requests.got_repeats:
                break
            raise
        found += compress(drafts, are_new([draft.prompt for draft in drafts], taken))
    return found


@replaceable
def mend_cases(run: Run, faults: Sequence[tuple[DraftCase, str]]) -> list[DraftCase | None]:
    """Have each draft written anew, given what is wrong with it. None where no reply is usable."""
    requests, questions = _CaseRequests(run), []
    for draft, fault in faults:
        written = draft.model_dump(exclude={"labelled_by"}, exclude_defaults=True)
        brief = (
            "This case has a fault. It is shown as it is stored, with its scripts apart. "
            f"{AS_STORED}\n\n{fenced('task', json.dumps(written, ensure_ascii=False))}\n\n"
            f"What was found, as data:\n{fenced('output', fault)}\n\n"
            "Write the whole case again, mended. Keep what it tests, and do not make a check pass "
            "by weakening it or by putting a demand into the prompt."
        )
        questions.append(requests.question(brief))
    return ask_or_none(run, "Mending cases", questions)


# The plan


def _plan(
    run: Run, skill: ShownSkill, surveyed: Survey, suite: Suite, count: int, repeat: int
) -> list[Planned]:
    """Plan so many cases. Those that the model leaves out share the demands that are left."""
    demands = surveyed.to_test(skill)
    untested = _untested(run, skill, demands, suite)
    listed = [*untested, *(one for one in demands if one not in untested)][:LISTED_DEMANDS]
    lines = [
        f"{number}. {_in_words(one)}" + ("" if number <= len(untested) else " Needs no new check.")
        for number, one in enumerate(listed, 1)
    ]
    world = "a shell with git and Python, fake commands, " if _has_shell() else "no shell, but "
    prompt = (
        f"{skill.text}\n\n{surveyed.use}What it demands, the untested and the important first:\n"
        f"{fenced('demands', chr(10).join(lines))}\n\n{_existing(suite)}"
        f"Plan {plural(count, 'new test case')} for this skill. The agent can be given {world}"
        f"text files, mock tools and a user who answers it, and no network. {PLAN}"
    )
    shape = shape_of(situations=list[Situation])
    question = Question(prompt, shape, partial(_read_plan, listed), repeat)
    plans = (ask_or_none(run, "Planning cases", [question])[0] or [])[:count]
    lacking = count - len(plans)
    left = [one for one in untested if not any(one in plan.demands for plan in plans)] or listed
    shares = (left[at::lacking][: 2 * DEMANDS_A_CASE] for at in range(lacking))
    return plans + [Planned(demands=share) for share in shares]


def _read_plan(listed: list[Demand], answer: dict[str, Any]) -> list[Planned]:
    plans = []
    for row in rows_in(answer, "situations", Situation):
        demands = [one for number, one in enumerate(listed, 1) if number in row.demands]
        if situation := written_text(row.situation):
            plans.append(Planned(clip(situation, 2_000), demands))
    if not plans:
        raise ValueError("it planned no situation")
    return plans


def _in_words(demand: Demand) -> str:
    numbers = ", ".join(map(str, demand.passages))
    return f"{demand.demand} ({demand.kind}; {demand.stakes}; passage {numbers})"


def _existing(suite: Suite) -> str:
    """Show the latest open cases, each with a few of its checks."""
    lines = [
        f"- {clip(case.prompt, 300)}\n"
        f"  Checks: {clip('; '.join(one.text for one in case.assertions), 500) or 'none'}"
        for case in suite.cases
        if not case.held_out
    ][-LISTED_CASES:]
    lead = "The cases that exist, from which new ones must differ:"
    return f"{lead}\n{fenced('task', chr(10).join(lines))}\n\n" if lines else ""


# One case


class _CaseRequests:
    """Words the requests for cases, which all open alike, and reads their replies."""

    def __init__(self, run: Run) -> None:
        self.skill = ShownSkill.of(run)
        scripts = _scripts(run) if _has_shell() else ""
        self.opening = f"{self.skill.text}\n\n{scripts}{lesson(has_shell=_has_shell())}"
        self.quotations = Quotations(self.skill.passages)
        self.against_harm = (Survey.saved(run, self.skill) or Survey()).against_harm(self.skill)
        self.got_repeats = False

    def question(self, brief: str, taken: Sequence[str] = ()) -> Question[DraftCase]:
        """Ask for one case, whose prompt must be unlike those that are `taken`."""
        shape = case_shape(has_shell=_has_shell())
        return Question(f"{self.opening}\n\n{brief}", shape, partial(self._read, taken), len(taken))

    def _read(self, taken: Sequence[str], answer: dict[str, Any]) -> DraftCase:
        draft = read_case(
            answer, self.quotations, has_shell=_has_shell(), against_harm=self.against_harm
        )
        if not all(are_new([draft.prompt], taken)):
            self.got_repeats = True
            raise ValueError(f"another case has much the same prompt as {clip(draft.prompt)!r}")
        return draft


def _scripts(run: Run) -> str:
    """Show those of the skill's scripts that there is room for, as stand-ins must answer them."""
    room, files, shown = run.writer.traits.room(SCRIPTS_ROOM, 0.1), run.iteration.files(), ""
    for name in dict.fromkeys(map(str, run.iteration.scripts())):
        if (text := decoded(files.get(name, b""))) and len(shown) + len(text) <= room:
            shown += f"Its script {name}:\n{fenced('script', without_description(run, text))}\n\n"
    return shown


def _brief(run: Run, suite: Suite, plan: Planned, number: int) -> str:
    """Word what one case is to be."""
    demands = "".join(f"\n- {_in_words(one)}" for one in plan.demands)
    task = f"Situation: {plan.situation}" + (f"\nDemands to test:{demands}" if demands else "")
    return (
        f"Write one case (number {number}).\n\n{fenced('task', task)}\n\n"
        f"{_given_to_all(suite)}{_language(run, suite, number)}"
    )


def _given_to_all(suite: Suite) -> str:
    """Tell of what the author gives to every case, which a draft will get too."""
    given = suite.shared.over(suite.rubric.conditions)
    said = ""
    if given.repo:
        said += "The folder is already a git repository, with files that you do not know. "
    if names := [*given.stand_ins, *(tool.name for tool in given.tools)]:
        said += f"These stand-ins and mock tools are there already: {', '.join(names)}. "
    return said


def _language(run: Run, suite: Suite, number: int) -> str:
    """Ask for each of the users' languages in turn. Only its script is known, so show a sample."""
    texts = [query.text for query in run.iteration.suite.queries if query.expect == "trigger"]
    texts += [case.prompt for case in suite.cases if not case.held_out]
    if not (samples := list({language(text): text for text in reversed(texts)}.values())):
        return "Write in the language of the skill's users, which is usually the skill's own."
    sample = fenced("sample", clip(samples[number % len(samples)], 120))
    return f"Write in the language of this message from one of its users:\n{sample}"
