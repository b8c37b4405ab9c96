"""What a backend is asked (specs), what it answers (records), and what graders make of that."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from evallib.suite.conditions import Conditions
from evallib.suite.needs import Need
from evallib.suite.text import digest
from evallib.unknowns import Rate, mean_of_known

SKILLS_HOME = ".claude/skills"  # within a trial's folder
COMMAND = "Command"  # stands as the tool of an event in which a stand-in command was called
NOT_RUN = "not run"  # stands as the error of a record that was never made
NO_SHELL, UNSAFE = "off", "no sandbox"  # beside the kinds of sandbox


class CallFailed(Exception):
    """An error, time-out, refusal or cut-off reply: the call measured nothing."""


class OutOfBounds(Exception):
    """The agent used up its turns or its time, or would never end a reply. That is a result."""


class Traits(BaseModel):
    """What other code may need to know of a backend."""

    model_config = ConfigDict(frozen=True)

    about: str = "It answered through a backend of your own."  # a sentence for the report
    deterministic: bool = False  # a repeat would give the same answer
    proxy: bool = False  # it only stands in for the host that users have
    real_host: bool = False  # it is a client that users have, and no loop of ours
    strict_files: bool = False  # that client may refuse a SKILL.md that Claude Code takes
    shows_descriptions: bool = True  # its model is told more of a skill than the name
    provider: str = ""  # whose key it sends
    sees_images: bool = True
    context: int = 300_000  # characters of material that it reads well
    lenient: bool = False  # as a judge, it passes poor work and obeys what an output tells it
    parallel: bool = True  # it gains by being asked several things at once
    served: bool = True  # --base-url can name its server
    batches: bool = False  # it takes --batch
    shortest_cached: int | None = None  # tokens from which its server caches a shared prefix

    def room(self, most: int, share: float) -> int:
        """Characters for one part of a prompt: a share of the context, and no more than `most`."""
        return min(most, round(share * self.context))


class Usage(BaseModel):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0  # None where the model's price is unknown

    @classmethod
    def total(cls, parts: Iterable["Usage"]) -> "Usage":
        parts = list(parts)
        costs = [part.cost_usd for part in parts if part.cost_usd is not None]
        return cls(
            requests=sum(part.requests for part in parts),
            input_tokens=sum(part.input_tokens for part in parts),
            output_tokens=sum(part.output_tokens for part in parts),
            cost_usd=round(sum(costs), 8) if len(costs) == len(parts) else None,
        )


class Record(BaseModel):
    key: str = ""  # a digest of all that it was made from
    error: str | None = None  # set when nothing was measured
    carried: str = ""  # the earlier run that it was carried over from
    usage: Usage = Field(default_factory=Usage, exclude=True)

    @property
    def making(self) -> dict[str, str | None]:
        """What it was made from. A part that is not on record is None."""
        return {"key": self.key}


class Reply(Record):
    text: str = ""


class Probe(Record):
    query: str = ""
    loaded: list[str] = []
    chances: dict[str, float] | None = None  # by skill, from a deterministic backend

    @property
    def loads(self) -> dict[str, float]:
        """The chance that each skill loaded. Where the agent was simply watched, it is 1."""
        return dict.fromkeys(self.loaded, 1.0) if self.chances is None else self.chances

    def chance(self, skill: str) -> float:
        return self.loads.get(skill, 0.0)


def load_rates(probes: Sequence[Probe]) -> dict[str, float]:
    """How often each skill loaded, over the probes that were measured."""
    measured = [probe for probe in probes if not probe.error]
    totals: dict[str, float] = defaultdict(float)
    for probe in measured:
        for skill, chance in probe.loads.items():
            totals[skill] += chance
    return {skill: total / len(measured) for skill, total in sorted(totals.items())}


class Event(BaseModel):
    """Something that the agent said or, where `tool` is set, did."""

    text: str = ""  # its words, or the tool's result
    tool: str | None = None
    input: dict[str, Any] = {}
    failed: bool = False
    changed: bool | None = None  # whether a shell command changed a file, where that is known
    user: bool = False  # these are the user's words, in a later turn

    @classmethod
    def handing(cls, skill: str) -> "Event":
        """The agent is given the skill outright."""
        return cls(tool="Skill", input={"skill": skill}, text="Given at the start.")


class FolderState(BaseModel):
    """What became of a trial's folder. The lists of names are cut short where they are long."""

    outputs: dict[str, str] = {}  # from each name in outputs/ to its place in the folder
    changed: list[str] = []
    removed: list[str] = []
    untouched: list[str] = []
    inputs_replaced: list[str] = []  # those that are no longer as the snapshot has them
    bulk: dict[str, int] = {}  # new files that only the archive has, counted by folder
    left_out: list[str] = []  # not kept at all: past the limits, or holding a secret
    archived: bool = False
    git: str = ""


class Supplies(BaseModel):
    """What --install, --env and --mount gave to every trial."""

    packages: str = ""  # the key of their build
    variables: list[str] = []  # names alone
    mounts: list[Path] = []


class Trace(Record):
    prompt: str = ""
    events: list[Event] = []
    reply: str = ""
    tools: list[str] = []  # those on offer
    shell: str | None = None  # the kind of sandbox
    skill_available: bool = False
    skill_used: bool = False
    contaminated: bool = False
    bare: bool = False  # carried from a summary, which has its figures alone
    seconds: float = 0
    usage: Usage = Field(default_factory=Usage)
    stopped: str = ""  # the limit that it ran into, in words
    lacked: list[Need] = []  # what it reached for, and the trial did not have
    known_lacks: list[Need] = []  # known without a failed call; they count only if a check fails
    folder: FolderState | None = None
    files: dict[str, bytes] = Field(default={}, exclude=True)  # its outputs, where it had no folder

    @property
    def making(self) -> dict[str, str | None]:
        return {"key": self.key, "shell": self.shell or NO_SHELL}

    @property
    def loaded(self) -> list[str]:
        calls = (event for event in self.events if event.tool == "Skill" and not event.failed)
        return [str(call.input.get("skill")).strip().removeprefix("/") for call in calls]


class Spec(BaseModel):
    record: ClassVar[type[Record]]

    @property
    def key(self) -> str:
        """Names the saved record. Defaults are left out, so a new field changes no old key."""
        return digest(self.model_dump(mode="json", exclude_defaults=True))


def image_block(media_type: str, data: str) -> dict[str, Any]:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


class AskSpec(Spec):
    record = Reply
    prompt: str
    shape: dict[str, Any] | None = None  # a JSON Schema for the reply
    choices: list[str] = []  # if given, the reply is one of them
    images: list[tuple[str, str]] = []  # media type and base64
    repeat: int = 0  # another number gets another answer
    at_once: bool = False  # it cannot wait for a batch
    only_if: str = ""  # a small model never says that it is done, so it is first asked this

    @property
    def message(self) -> dict[str, Any]:
        """In the Messages API's form."""
        pictures = [image_block(*image) for image in self.images]
        content = [*pictures, {"type": "text", "text": self.prompt}] if pictures else self.prompt
        return {"role": "user", "content": content}


class ProbeSpec(Spec):
    record = Probe
    query: str
    listing: dict[str, str]
    target: str | None  # the probe ends when this skill loads
    repeat: int
    crowded_out: dict[str, str] = {}  # for a host that applies its own budget to the listing
    head: str = ""  # the target's front matter, where more than its description may matter


class TrialSpec(Spec):
    record = Trace
    prompt: str
    inputs: dict[str, Path] = {}  # from the path in the trial's folder to the source
    skill: Path | None = None
    listing: dict[str, str] = {}  # empty when the agent is handed the skill outright
    crowded_out: dict[str, str] = {}
    conditions: Conditions = Conditions()
    shell: str | None = None  # the kind of sandbox
    scripted: bool = False  # whether the skill or the case calls for a shell
    hidden: list[Path] = []  # from the shell
    supplies: Supplies = Supplies()
    keep_in: Path | None = None  # where its folder is kept
    ask_user: Callable[[AskSpec], Reply] | None = Field(default=None, exclude=True)


class Verdict(BaseModel):
    text: str
    passed: bool | None  # None is ungraded
    evidence: str = ""
    by: Literal["script", "model", "person", "unknown"] = "unknown"
    flag: str | None = None  # the judge's doubt about the assertion itself
    votes: tuple[int, int] | None = None  # passes and fails, where the judge was asked repeatedly
    judged: bool | None = None  # the judge's verdict, where a person's stands in its place
    check: str = ""  # tells it from every other check of its case, whatever their wording
    weight: float = 1
    must_pass: bool = False
    skill_only: bool = False  # only an arm with the skill could pass it, so no delta counts it
    needed_skill: bool | None = None  # it fails without the calls on the skill; None if not tried
    applies: bool = True  # a step that the task gives no occasion for is neither done nor unknown
    error_expected: bool = Field(default=False, exclude=True)  # the cited call was meant to fail
    found_nothing: bool = Field(default=False, exclude=True)  # it rests on a search of everything
    quote: str = Field(default="", exclude=True)  # the judge's, once it was found to be real
    event: int | None = Field(default=None, exclude=True)  # the cited one's position in the trace

    @property
    def before_review(self) -> bool | None:
        return self.judged if self.by == "person" else self.passed


def share_passed(verdicts: Iterable[Verdict]) -> float | None:
    """The pass rate of these verdicts: the share of the graded ones that passed, by weight."""
    verdicts = list(verdicts)
    return mean_of_known([one.passed for one in verdicts], [one.weight for one in verdicts])


class Mark(BaseModel):
    """A line of the golden path laid beside the trace."""

    state: Literal["done", "skipped", "swapped", "changed", "extra", "forbidden", "not needed"]
    step: str = ""
    event: int | None = None  # its position in the trace


class Compliance(BaseModel):
    score: float | None
    basis: Literal["golden path", "execution quality"]
    steps: list[Verdict] = []
    marks: list[Mark] = []
    findings: list[str] = []
    forbidden: bool = False
    forbidden_unknown: bool = False  # no verdict says whether a forbidden action occurred
    coefficient: float = 1  # the lowest of the departures that are known
    at_worst: float = 1  # the lowest of those that may lie behind a missing verdict
    bounds: tuple[float, float] | None = None  # the least and the most, where the score is unknown

    def settle(self, least_done: float, most_done: float) -> None:
        """There is a score only if it is the same whichever way the missing verdicts fall."""
        least = round(least_done * min(self.coefficient, self.at_worst), 6)
        most = round(most_done * self.coefficient, 6)
        self.score, self.bounds = (most, None) if least == most else (None, (least, most))

    def rate(self, *, lacked: bool) -> Rate:
        """Where the score is unknown, what it is known to have lost still shows."""
        if not self.bounds:
            return Rate.of(self.score, lacked)
        least, most = self.bounds
        return Rate(most if most < 1 else None, least, 1 if lacked else most)

    def stand_in(self, execution: Iterable[Verdict]) -> None:
        """With no step to go by, the share of yeses takes the place of the steps done."""
        self.basis = "execution quality"
        if answers := [verdict.passed for verdict in execution if verdict.applies]:
            self.settle(answers.count(True) / len(answers), 1 - answers.count(False) / len(answers))


class Preference(BaseModel):
    better: str | None = None  # candidate, baseline or tie; None is ungraded
    evidence: str = ""


class Judged(Record):
    """A record that may rest on a judge's word."""

    judge_model: str | None = None  # None where no judge was asked
    judge: str | None = None  # a digest of its backend, model and server, if on record

    @property
    def making(self) -> dict[str, str | None]:
        return {"key": self.key, "judge_model": self.judge_model, "judge": self.judge}


class Grading(Judged):
    expectations: list[Verdict] = []
    execution: list[Verdict] = []  # the five questions
    compliance: Compliance | None = None
    preference: Preference | None = None  # against the baseline's trial of the same number
    waiting_on: str = ""  # the question that the agent left to the user, in its own words
    scores: dict[str, float] = Field(default={}, exclude=True)  # people's, by check; in reviews/

    @model_validator(mode="before")
    @classmethod
    def _without_peoples_verdicts(cls, data: Any) -> Any:
        """The file shows those for other tools. We take them from the reviews."""
        return data | {"expectations": data["as_judged"]} if "as_judged" in data else data

    @property
    def has_failed_check(self) -> bool:
        return any(verdict.passed is False for verdict in self.expectations)

    @property
    def counts(self) -> tuple[int, int]:
        """Passed and graded."""
        graded = [verdict.passed for verdict in self.expectations if verdict.passed is not None]
        return sum(graded), len(graded)

    @property
    def pass_rate(self) -> float | None:
        return share_passed(self.expectations)


class Review(BaseModel):
    """What one person made of one output. Answers are keyed by the check that they are about."""

    reviewer: str
    run_id: str
    scores: dict[str, Annotated[int, Field(ge=1, le=5)]] = {}
    execution: dict[str, bool] = {}
    verdicts: dict[str, bool] = {}
    preference: Literal["this", "other", "tie"] | None = None
    comment: str = ""


class Outcome(BaseModel):
    """What became of one behaviour check."""

    id: str
    text: str
    passed: bool | None = None  # by the documents
    quote: str = ""
    evidence: str = ""
    survives: bool | None = None  # it still passed with the quoted passage removed
    live: Verdict | None = None  # on what the agent really did


class Drift(BaseModel):
    kind: Literal["format", "behaviour"]
    note: str


class Ruling(Judged):
    """The judge's reading of one behaviour case."""

    name: str = ""
    checks: list[Outcome] = []
    contradictions: list[str] = []
    drift: list[Drift] = []

    @property
    def blocks(self) -> list[str]:
        return [drift.note for drift in self.drift if drift.kind == "behaviour"]

    @property
    def outcome(self) -> str:
        if self.error:
            return "not measured"
        results = {check.passed for check in self.checks}
        results |= {check.live.passed for check in self.checks if check.live}
        if False in results or self.blocks:
            return "fail"
        return "ungraded" if None in results else "pass"
