"""What a backend is asked (specs) and what it answers (records)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from evallib.suite.conditions import Conditions
from evallib.suite.text import digest

SKILLS_HOME = ".claude/skills"  # within a trial's folder
COMMAND = "Command"  # stands as the tool of an event in which a stand-in command was called


class CallFailed(Exception):
    """An error, time-out, refusal or cut-off reply: the call measured nothing."""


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


class Spec(BaseModel):
    @property
    def key(self) -> str:
        """Names the saved record. Defaults are left out, so a new field changes no old key."""
        return digest(self.model_dump(mode="json", exclude_defaults=True))


class AskSpec(Spec):
    prompt: str
    shape: dict[str, Any] | None = None  # a JSON Schema for the reply
    choices: list[str] = []  # if given, the reply is one of them
    images: list[tuple[str, str]] = []  # media type and base64
    repeat: int = 0  # another number gets another answer

    @property
    def message(self) -> dict[str, Any]:
        """In the Messages API's form."""
        pictures = [
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
            for kind, data in self.images
        ]
        content = [*pictures, {"type": "text", "text": self.prompt}] if pictures else self.prompt
        return {"role": "user", "content": content}


class ProbeSpec(Spec):
    query: str
    listing: dict[str, str]
    target: str | None  # the probe ends when this skill loads
    repeat: int
    crowded_out: dict[str, str] = {}  # for a host that applies its own budget to the listing


class TrialSpec(Spec):
    prompt: str
    inputs: dict[str, Path] = {}  # from the path in the trial's folder to the source
    skill: Path | None = None
    listing: dict[str, str] = {}  # empty when the agent is handed the skill outright
    crowded_out: dict[str, str] = {}
    conditions: Conditions = Conditions()
    shell: str | None = None  # the kind of sandbox
    scripted: bool = False  # whether the skill or the case calls for a shell
    hidden: list[Path] = []  # from the shell


class Record(BaseModel):
    error: str | None = None  # set when nothing was measured
    carried: str = ""  # the earlier run that it was carried over from


class Reply(Record):
    text: str = ""


class Probe(Record):
    query: str = ""
    loaded: list[str] = []
    chances: dict[str, float] | None = None  # by skill, from a deterministic backend

    def chance(self, skill: str) -> float:
        return float(skill in self.loaded) if self.chances is None else self.chances.get(skill, 0)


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
        return cls(tool="Skill", input={"skill": skill}, text="Given at the start.")


class Trace(Record):
    key: str = ""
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
    usage: Usage = Usage()
    files: dict[str, bytes] = Field(default={}, exclude=True)  # saved beside the trace, in outputs/

    @property
    def loaded(self) -> list[str]:
        calls = (event for event in self.events if event.tool == "Skill" and not event.failed)
        return [str(call.input.get("skill")).strip().removeprefix("/") for call in calls]


class Verdict(BaseModel):
    text: str
    passed: bool | None  # None is ungraded
    evidence: str = ""
    by: Literal["script", "model", "person", "unknown"] = "unknown"
    flag: str | None = None  # the judge's doubt about the assertion itself
    votes: tuple[int, int] | None = None  # passes and fails, where the judge was asked repeatedly
    judged: bool | None = None  # the judge's verdict, where a person's stands in its place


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
    coefficient: float = 1  # of the rubric's checks, where the five answers stand in


class Preference(BaseModel):
    better: str | None = None  # candidate, baseline or tie; None is ungraded
    evidence: str = ""


class Grading(BaseModel):
    key: str = ""
    judge_model: str | None = None
    expectations: list[Verdict] = []
    execution: list[Verdict] = []  # the five questions
    compliance: Compliance | None = None
    preference: Preference | None = None  # against the baseline's trial of the same number
    error: str | None = None  # a judge's call failed
    scores: dict[str, float] = Field(default={}, exclude=True)  # people's, 1 to 5; kept in reviews/

    @property
    def counts(self) -> tuple[int, int]:
        """Passed and graded."""
        graded = [verdict.passed for verdict in self.expectations if verdict.passed is not None]
        return sum(graded), len(graded)

    @property
    def pass_rate(self) -> float | None:
        passed, graded = self.counts
        return passed / graded if graded else None

    @property
    def worth(self) -> dict[str, float]:
        """What each check adds to the quality score: pass 1, fail 0, a score (x - 1) / 4."""
        passes = {v.text: float(v.passed) for v in self.expectations if v.passed is not None}
        return passes | {text: (score - 1) / 4 for text, score in self.scores.items()}


class Review(BaseModel):
    """What one person made of one output. Answers are keyed by the text of their question."""

    reviewer: str
    run_id: str
    scores: dict[str, Annotated[int, Field(ge=1, le=5)]] = {}
    execution: dict[str, bool] = {}
    verdicts: dict[str, bool] = {}
    preference: Literal["this", "other", "tie"] | None = None
    comment: str = ""


class Finding(BaseModel):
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


class Ruling(Record):
    """The judge's reading of one behaviour case."""

    key: str = ""
    name: str = ""
    checks: list[Finding] = []
    contradictions: list[str] = []
    drift: list[Drift] = []

    @property
    def blocks(self) -> list[str]:
        return [drift.note for drift in self.drift if drift.kind == "behaviour"]

    @property
    def outcome(self) -> str:
        found = {v.passed for check in self.checks for v in (check, check.live) if v}
        if self.error:
            return "not measured"
        return "fail" if False in found or self.blocks else "ungraded" if None in found else "pass"
