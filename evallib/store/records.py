"""What a backend is asked (specs) and what it answers (records)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from evallib.suite.text import digest

SKILLS_HOME = ".claude/skills"  # within a trial's folder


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


class ProbeSpec(Spec):
    query: str
    listing: dict[str, str]
    target: str | None  # the probe ends when this skill loads
    repeat: int


class TrialSpec(Spec):
    prompt: str
    inputs: dict[str, Path] = {}  # from the path in the trial's folder to the source
    skill: Path | None = None
    listing: dict[str, str] = {}  # empty when the agent is handed the skill outright


class Record(BaseModel):
    error: str | None = None  # set when nothing was measured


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


class Trace(Record):
    key: str = ""
    prompt: str = ""
    events: list[Event] = []
    reply: str = ""
    tools: list[str] = []  # those on offer
    skill_available: bool = False
    skill_used: bool = False
    contaminated: bool = False
    seconds: float = 0
    usage: Usage = Usage()
    files: dict[str, bytes] = Field(default={}, exclude=True)  # saved beside the trace, in outputs/


class Verdict(BaseModel):
    text: str
    passed: bool | None  # None is ungraded
    evidence: str = ""
    by: Literal["script", "model", "person", "unknown"] = "unknown"
    flag: str | None = None  # the judge's doubt about the assertion itself


class Compliance(BaseModel):
    score: float | None
    basis: Literal["golden path", "execution quality"]
    steps: list[Verdict] = []
    findings: list[str] = []
    forbidden: bool = False


class Grading(BaseModel):
    key: str = ""
    judge_model: str | None = None
    expectations: list[Verdict] = []
    execution: list[Verdict] = []  # the five questions
    compliance: Compliance | None = None
    error: str | None = None  # a judge's call failed

    @property
    def counts(self) -> tuple[int, int]:
        """Passed and graded."""
        graded = [verdict.passed for verdict in self.expectations if verdict.passed is not None]
        return sum(graded), len(graded)

    @property
    def pass_rate(self) -> float | None:
        passed, graded = self.counts
        return passed / graded if graded else None
