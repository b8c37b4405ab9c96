"""Every option, once: the command line's flags and the notebooks' parameters are these fields."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from evallib.errors import InputError
from evallib.suite.documents import complaint
from evallib.suite.names import listed

Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] | None
BackendName = Literal["local", "anthropic", "claude-code"]
Arm = Literal["with_skill", "without_skill", "old_skill", "skill_listed"]


def _option(text: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=text, **limits)


class Settings(BaseModel):
    """None means the iteration's own value or, for a new iteration, the default."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    skill: Place = _option("the skill's folder")
    iteration: Place = _option("the folder to work in")
    measure: bool = _option("False only reads what is saved", True)
    workspace: Place = _option("where iterations go (reports/<skill name>)")
    notebooks: Place = _option("a folder of edited notebooks to use")
    out: Place = _option("write here, and leave the iteration untouched")
    resume: bool = _option("carry on with the latest one, redoing only what failed", False)
    dry_run: bool = _option("show the plan and stop", False)

    only: Literal["triggers", "tasks"] | None = _option("measure one part")
    quick: bool = _option("the health check: 5 queries and 1 trial", False)
    triggers: Place = _option("the trigger set, if not the one found")
    evals: Place = _option("the cases, if not those found")
    rubric: Place = _option("the rubric, if not the one found")
    rivals: Place = _option("list every skill of this folder (the nearest siblings)")
    old_skill: Place = _option("compare with this version instead of with no skill")
    arm: list[Arm] = _option("add an arm: skill_listed or without_skill", [])
    probes: int | None = _option("probes a query (3)", ge=1, le=100)
    trials: int | None = _option("trials a case and arm (1)", ge=1, le=100)
    listing_budget: int | None = _option("characters in the host's listing (by model)", ge=1)
    ablate: bool = _option("also probe without each sentence of the description", False)
    unsafe_shell: bool = _option("run the agent's and the suite's commands with no sandbox", False)
    compare: bool = _option("also show a judge both arms' outputs, blind, in both orders", False)
    votes: int | None = _option("times the judge is asked; the majority decides (1)", ge=1, le=15)
    against: Place = _option("another run of this suite, to show how far the two agree")

    backend: BackendName | None = _option(
        "who answers: local (the default), anthropic or claude-code"
    )
    model: str | None = _option("a Claude model, or a hub id or folder for the local backend")
    base_url: str | None = _option("another server that speaks the Messages API")
    judge_backend: BackendName | None = _option("who grades (the backend)")
    judge_model: str | None = _option("the model that grades (the model)")
    concurrency: int | None = _option("calls at a time (8; 10 in a local batch)", ge=1, le=256)
    max_cost: float | None = _option("stop at this many US dollars", ge=0)
    max_calls: int | None = _option("stop at this many requests", ge=0)
    yes: bool = _option("spend over $2 without asking", False)

    rounds: int | None = _option("rounds of rewriting (3)", ge=1, le=50)
    candidate: list[str] = _option("compare this description instead of rewriting; repeatable", [])
    apply: bool = _option("write an adopted description into SKILL.md", False)
    accept_promising: bool = _option("with --apply, write a promising one too", False)

    draft: bool = _option("have the model draft what the suite lacks", False)
    transcripts: Place = _option("a folder of Claude Code transcripts to mine")

    @field_validator("arm", "candidate", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> list[Any]:
        return listed(value)

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        for name in sorted(given.keys() - cls.model_fields.keys()):
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use {', '.join(cls.model_fields)}."
            raise InputError(f"There is no parameter {name!r}. {hint}")
        try:
            return cls(**{name: value for name, value in given.items() if value not in (None, "")})
        except ValidationError as fault:
            raise InputError(complaint(fault)) from None
