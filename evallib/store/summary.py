"""summary.json as another run reads it: all that a comparison needs of a baseline."""

from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from evallib.errors import InputError
from evallib.store.files import restore
from evallib.store.iteration import MANIFEST, Iteration, Manifest
from evallib.store.records import Compliance, Ruling, Verdict
from evallib.suite.holdout import Burn
from evallib.suite.names import Label


class Version(BaseModel):
    """The skill, in enough detail to tell what an edit changed."""

    description: str = ""
    front: dict[str, str] = {}
    body: str = ""
    files: dict[str, str] = {}  # digests of the other files

    @classmethod
    def of(cls, iteration: Iteration) -> "Version | None":
        if not (skill := iteration.skill()):
            return None
        files = {name: sha256(data).hexdigest()[:16] for name, data in iteration.files().items()}
        del files["SKILL.md"]
        front = {
            k: str(v) for k, v in skill.front.items() if k not in ("description", "when_to_use")
        }
        return cls(description=iteration.entry.text, front=front, body=skill.body, files=files)


class QueryResult(BaseModel):
    query: str
    expect: Label
    fired: int
    measured: int
    errors: int = 0
    rate: float | None = None
    threshold: float | None = None
    rival: str = ""  # the other skill that loaded most
    rival_rate: float = 0
    skill: str | None = None  # whose query it is, in a catalogue

    @property
    def triggered(self) -> bool:
        rate = self.fired / max(self.measured, 1) if self.rate is None else self.rate
        return rate > 0 and rate >= (0.5 if self.threshold is None else self.threshold)


class Triggers(BaseModel):
    queries: list[QueryResult]
    listing: dict[str, str] = {}  # as the agent saw it
    descriptions: dict[str, str] = {}  # those that the listing had no room for
    recall: float | None = None
    precision: float | None = None
    f1: float | None = None


class TrialResult(BaseModel):
    case: int | str
    name: str = ""
    key: str
    arm: str
    run: int
    attempt: str = ""  # a digest of all that the agent was given
    grading: str = ""  # and of all that it was graded by
    not_measured: str | None = None
    skill_used: bool | None = None
    time_seconds: float | None = None
    tokens: float | None = None
    compliance: float | None = None
    conduct: Compliance | None = None
    execution: list[bool | None] = []
    assertions: list[Verdict] = []


class Tasks(BaseModel):
    arms: dict[str, dict[str, Any]] = {}
    delta: dict[str, Any] | None = None
    trials: list[TrialResult] = []


class Behaviours(BaseModel):
    pass_rate: float | None = None
    cases: list[Ruling] = []


class HeldOut(BaseModel):
    """Totals alone."""

    cases: list[str] = []  # keys
    behaviours: list[str] = []
    quality: list[float] = []  # over all the cases, for each repeat
    compliance: list[float] = []
    checks_passed: int = 0
    checks: int = 0
    open_quality: float | None = None  # of the other cases
    lacking: int = 0
    burned: list[Burn] = []


class Summary(BaseModel):
    complete: bool
    skill: str
    backend: str | None
    model: str | None
    judge_model: str | None = None
    deterministic: bool = False
    catalogue: str | None = None
    name: str = ""  # of its folder
    listed_as: str = ""
    created: str = ""
    note: str = ""
    digests: dict[str, str | None] = {}
    version: Version | None = None
    triggers: Triggers | None = None
    tasks: Tasks | None = None
    behaviour: Behaviours | None = None
    held_out: HeldOut | None = None
    score: dict[str, Any] = {}
    review: dict[str, Any] = {}
    carried_over: list[dict[str, Any]] = []
    healthy: bool | None = None
    recommendations: list[dict[str, str]] = []

    @property
    def own_trials(self) -> list[TrialResult]:
        """Those of the skill under test."""
        arm = next(iter(self.tasks.arms), None) if self.tasks else None
        return [trial for trial in self.tasks.trials if trial.arm == arm] if self.tasks else []

    @property
    def rulings(self) -> list[Ruling]:
        return self.behaviour.cases if self.behaviour else []


def read_summary(path: Path) -> Summary:
    """From the file, or from the folder of an iteration or a catalogue."""
    files = [path / "summary.json", path / "catalogue.json"] if path.is_dir() else [path]
    cure = "Give an iteration's folder or its summary.json; `evallib analyze` writes one."
    if not (summary := next(filter(None, (restore(file, Summary, cure) for file in files)), None)):
        raise InputError(f"{path} has no summary.json. {cure}")
    return summary


def folder_of(path: Path, summary: Summary) -> Path | None:
    """The iteration that a summary tells of, if it lies in it."""
    folder = path if path.is_dir() else path.parent
    manifest = restore(folder / MANIFEST, Manifest)
    same = manifest and manifest.digests.get("skill") == summary.digests.get("skill")
    return folder if manifest and same and manifest.created == summary.created else None
