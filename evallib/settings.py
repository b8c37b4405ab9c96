"""Every option, once: the command line's flags and the notebooks' parameters are these fields."""

import difflib
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from evallib.errors import InputError
from evallib.suite.documents import complaint
from evallib.suite.names import listed


def _absolute(path: Path) -> Path:
    """In `evallib lab`, a path may also start from the folder in which that was run."""
    here, there = (Path(top, path.expanduser()) for top in ("", os.environ.get("EVALLIB_HOME", "")))
    return (there if os.path.exists(there) and not os.path.exists(here) else here).absolute()


Place = Annotated[Path, AfterValidator(_absolute)] | None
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
    out: Place = _option("write to this folder, and leave the iteration untouched")
    source: Place = _option("a transcript or a trial's folder")
    resume: bool = _option("carry on with the latest one, redoing only what failed", False)
    dry_run: bool = _option("show the plan and stop", False)

    only: Literal["triggers", "tasks", "behaviour"] | None = _option(
        "measure one part: triggers, tasks or behaviour"
    )
    quick: bool = _option("the health check: 5 queries and 1 trial", False)
    triggers: Place = _option("the trigger set, if not the one found")
    evals: Place = _option("the cases, if not those found")
    rubric: Place = _option("the rubric, if not the one found")
    behaviour: Place = _option("a folder of behaviour cases, if not the one found")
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

    live: bool = _option("also play each behaviour case's conversation to the agent", False)
    mutate: bool = _option("also judge each behaviour check without the passage it quotes", False)
    hold_out: int | None = _option("cases to show only in totals (a third, from 12 on)", ge=0)
    note: str | None = _option("why the skill was changed, for the history")

    changed: bool = _option("measure only what changed, and carry over the rest", False)
    reuse_baseline: bool = _option("carry over the baseline arm's trials, if unchanged", False)
    baseline: Place = _option("the iteration or summary.json to compare with")
    confirm: bool = _option("rerun what moved, to settle an inconclusive result", False)
    strict: bool = _option("any drop of over 5 points is a regression", False)
    require: list[str] = _option("a target such as recall=0.8 or overall=75; repeatable", [])
    pin: int | None = _option("make this iteration the gate's baseline", ge=1)

    reviewer: str | None = _option("your name (your login)")
    sheet: Place = _option("write the review as this .xlsx, for someone without Jupyter")
    scores: Place = _option("read a filled-in sheet back")
    propose: bool = _option("have the model propose edits", False)
    edit: list[int] = _option("the edit to try or apply (all open ones); repeatable", [])
    reject: list[int] = _option("reject this edit; repeatable", [])
    try_first: bool = _option(
        "run each edit on a copy; --apply then skips one that is worse", False
    )

    case: str | None = _option("a case's id or name")
    check: list[str] = _option("what the agent should have done; repeatable", [])
    anti_check: list[str] = _option("what the agent should not have done; repeatable", [])
    expected: float | None = _option("the share of all requests that should load it", gt=0, le=1)

    backend: BackendName | None = _option(
        "who answers: local (the default), anthropic or claude-code"
    )
    model: str | None = _option("a Claude model, or a hub id or folder for the local backend")
    base_url: str | None = _option("another server that speaks the Messages API")
    judge_backend: BackendName | None = _option("who grades (the backend)")
    judge_model: str | None = _option("the model that grades (the model)")
    concurrency: int | None = _option("calls at a time (8; 10 in a local batch)", ge=1, le=256)
    timeout: float | None = _option("seconds to wait for one reply (600)", gt=0, le=86_400)
    batch: bool = _option("send probes and judge calls as Message Batches, at half price", False)
    scheduler: str | None = _option("the address of a Dask scheduler, for probes and trials")
    max_cost: float | None = _option("stop at this many US dollars", ge=0)
    max_calls: int | None = _option("stop at this many requests", ge=0)
    yes: bool = _option("spend over $2 without asking", False)

    rounds: int | None = _option("rounds of rewriting (3)", ge=1, le=50)
    candidate: list[str] = _option("compare this description instead of rewriting; repeatable", [])
    apply: bool = _option("write the adopted description, or the edits, into the skill", False)
    accept_promising: bool = _option("with --apply, write a promising one too", False)

    draft: bool = _option("have the model draft what the suite lacks", False)
    transcripts: Place = _option("a folder of Claude Code transcripts")

    @field_validator(
        "arm", "candidate", "require", "edit", "reject", "check", "anti_check", mode="before"
    )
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
