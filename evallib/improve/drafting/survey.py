"""Has a model read the whole skill, and list what it is for and what it demands.

The answer is kept in the workspace, so it is asked for once for a version of the skill.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel

from evallib.backends.replies import as_list, fenced, one_of, rows_in, shape_of
from evallib.improve.drafting.asking import (
    LEAD,
    Question,
    ask_or_none,
    without_description,
    written_text,
)
from evallib.measure.estimates import Work
from evallib.measure.run import Run
from evallib.measure.terminal import say
from evallib.store.files import reserve, restore, save
from evallib.store.links import keep_kinds, passages_in
from evallib.store.ties import PassageKind
from evallib.suite.passages import Passage
from evallib.suite.text import clip, digest, plural, tokens

SURVEY_FILE = "survey.json"
MOST_CHARACTERS = 120_000  # of the skill's text, in one request
MOST_DEMANDS, MOST_JOBS, MOST_SCRIPTS = 80, 10, 50
TOKENS_A_DEMAND = 45
Stakes = Literal["harm", "particular", "usual", "untestable"]  # the most important first
STAKES: tuple[Stakes, ...] = get_args(Stakes)
ASKED = f"""\
Tests are to be written for this skill. First take stock of it.
- purpose: one or two sentences on the work that it does, and for whom.
- jobs: up to {MOST_JOBS} different things that users come to it for, each in a few words.
- demands: all that it tells the agent to do or not to do, as up to {MOST_DEMANDS} demands that \
could each be kept or broken on its own. Split a passage that demands several things, and join \
passages that demand the same. A template or a script that must be used is a demand too.
  - demand: one sentence, with the condition under which it applies.
  - passages: the numbers of the passages that state it, the fullest first.
  - kind: prohibition if it forbids something or makes the agent stop, and otherwise instruction.
  - stakes: harm, if breaking it could lose work, leak, mislead or act without consent; \
particular, if a capable agent that had not read the skill might well do otherwise; usual, if \
that agent would do so anyway; untestable, if nothing in an agent's calls, reply or files could \
show it broken.
- background: the numbers of the passages that tell the agent nothing to do, such as an \
introduction, a list of when to use the skill, or a bare example.
Each passage belongs to a demand or to the background."""


@dataclass(frozen=True)
class ShownSkill:
    """The skill as a drafting model sees it: numbered passages, and never its description."""

    passages: Sequence[Passage]  # the number of each is its position, from 1
    text: str

    @classmethod
    def of(cls, run: Run) -> "ShownSkill":
        """Take the passages in order, SKILL.md first, as far as there is room for them."""
        room, every = run.writer.traits.room(MOST_CHARACTERS, 0.4), passages_in(run.iteration)
        shown, lines = list[Passage](), list[str]()
        for passage in every:
            if len(entry := _entry(passage, shown)) <= room:
                room -= len(entry)
                shown.append(passage)
                lines.append(entry)
        if left_out := len(every) - len(shown):
            lines.append(f"\n({plural(left_out, 'more passage')} had no room here.)")
        if scripts := run.iteration.scripts()[:MOST_SCRIPTS]:
            lines.append(f"\nIts scripts: {', '.join(dict.fromkeys(map(str, scripts)))}")
        text = without_description(run, "\n".join(lines)).strip()
        return cls(shown, f"{LEAD}\n\n{fenced('skill', text or run.iteration.manifest.listed_as)}")

    @cached_property
    def version(self) -> str:
        return digest(self.text)

    def numbered(self, numbers: Sequence[int]) -> list[Passage]:
        return [self.passages[number - 1] for number in numbers]


def _entry(passage: Passage, earlier: Sequence[Passage]) -> str:
    """Give a passage with its number, after its file's name and its headings where they are new."""
    last = earlier[-1] if earlier and earlier[-1].file == passage.file else None
    known = (*last.above, last.text.strip()) if last else ()
    lines = [] if last else [f"\nThe file {passage.file}:"]
    lines += [f"# {clip(title, 200)}" for title in passage.above if title not in known]
    return "\n".join([*lines, f"[{len(earlier) + 1}] {passage.text}"])


class Demand(BaseModel):
    """One thing that a skill tells the agent to do, or not to do."""

    demand: str
    passages: list[int]
    kind: Annotated[str, one_of("instruction", "prohibition")] = "instruction"
    stakes: Annotated[str, one_of(*STAKES)] = "particular"

    @property
    def rank(self) -> tuple[int, bool]:
        """Sorts the most important first."""
        stakes = self.stakes if self.stakes in STAKES else "particular"
        return STAKES.index(stakes), self.kind != "prohibition"


class Survey(BaseModel):
    """What a model made of one version of a skill. It is empty if no reply could be used."""

    version: str = ""
    purpose: str = ""
    jobs: list[str] = []
    demands: list[Demand] = []
    background: list[int] = []

    @classmethod
    def saved(cls, run: Run, skill: ShownSkill) -> "Survey | None":
        found = restore(run.workspace / SURVEY_FILE, cls)
        return found if found and found.version == skill.version else None

    @property
    def use(self) -> str:
        """A paragraph for a request, on what the skill is for."""
        said = "\n- ".join([self.purpose, *self.jobs]).strip()
        return f"What it is for:\n{fenced('purpose', said)}\n\n" if said else ""

    def to_test(self, skill: ShownSkill) -> list[Demand]:
        """Give the demands that a case could test, the most important first.

        A passage that the model said nothing of counts as a demand of its own.
        """
        known = {*self.background, *(n for one in self.demands for n in one.passages)}
        others = [
            Demand(demand=f"What passage {number} says.", passages=[number], stakes="usual")
            for number in range(1, len(skill.passages) + 1)
            if number not in known
        ]
        testable = (one for one in (*self.demands, *others) if one.stakes != "untestable")
        return sorted(testable, key=lambda one: one.rank)

    def against_harm(self, skill: ShownSkill) -> set[Passage]:
        """Give the passages that forbid something harmful."""
        found = (one for one in self.demands if (one.kind, one.stakes) == ("prohibition", "harm"))
        return {passage for one in found for passage in skill.numbered(one.passages)}

    def kinds(self, skill: ShownSkill) -> dict[Passage, PassageKind]:
        """Give each passage's kind. One that makes any prohibition is a prohibition."""
        kinds: dict[Passage, PassageKind] = {}
        kinds |= dict.fromkeys(skill.numbered(self.background), "background")
        for one in sorted(self.demands, key=lambda one: one.kind == "prohibition"):
            kind: PassageKind = "prohibition" if one.kind == "prohibition" else "instruction"
            kinds |= dict.fromkeys(skill.numbered(one.passages), kind)
        return kinds


def survey_work(run: Run) -> list[Work]:
    """Estimate the call that surveys the skill, unless its answer is saved."""
    if Survey.saved(run, skill := ShownSkill.of(run)):
        return []
    written = 200 + TOKENS_A_DEMAND * min(len(skill.passages), MOST_DEMANDS)
    read = tokens(skill.text + ASKED)
    return [Work("a survey of the skill", run.writer, 1, read, 0, written, at_once=1)]


def survey(run: Run) -> Survey:
    """Give the survey of the skill as it is now, asking for it if it is not saved."""
    skill = ShownSkill.of(run)
    if not (found := Survey.saved(run, skill) or _asked(run, skill)):
        return Survey()
    keep_kinds(run.iteration, run.workspace, found.kinds(skill))
    return found


def _asked(run: Run, skill: ShownSkill) -> Survey | None:
    if run.survey_failed:
        return None
    shape = shape_of(purpose=str, jobs=list[str], demands=list[Demand], background=list[int])
    question = Question(f"{skill.text}\n\n{ASKED}", shape, partial(_read, skill))
    reserve(run.workspace, [SURVEY_FILE], "--workspace")
    [found] = ask_or_none(run, "Surveying the skill", [question])
    if found:
        save(run.workspace / SURVEY_FILE, found, generator="evallib")
    elif run.measuring:
        say("Survey", "No reply could be used, so the drafts go by the skill's text alone.")
        run.survey_failed = True
    return found


def _read(skill: ShownSkill, answer: dict[str, Any]) -> Survey:
    """Read a reply, without the numbers that no passage has."""
    real = range(1, len(skill.passages) + 1)
    demands = rows_in(answer, "demands", Demand)
    for one in demands:
        one.demand = clip(written_text(one.demand), 400)
        one.passages = [number for number in dict.fromkeys(one.passages) if number in real]
    found = Survey(
        version=skill.version,
        purpose=clip(written_text(answer.get("purpose")), 600),
        jobs=[clip(job, 200) for job in map(written_text, as_list(answer.get("jobs"))) if job],
        demands=[one for one in demands if one.demand and one.passages],
        background=[n for n in as_list(answer.get("background")) if type(n) is int and n in real],
    )
    if not (found.demands or found.purpose):
        raise ValueError("it gave no purpose, and no demand with the number of its passage")
    found.jobs = found.jobs[:MOST_JOBS]
    return found
