"""`history`: show how the skill has done from run to run, and pin the run to compare with."""

from pathlib import Path

from evallib.commands import Outcome
from evallib.compare.rounds import history_of
from evallib.errors import InputError
from evallib.settings import Settings
from evallib.store.history import FILE
from evallib.store.workspace import WorkspaceState, workspace_of
from evallib.view import history_log
from evallib.view.wording import worded

ROUND_KEYS = {"name", "created", "backend", "model", "complete", "note", "digests", "edited"}


def history(settings: Settings) -> Outcome:
    named = settings.skill or Path()
    workspace = named if (named / "workspace.json").exists() else workspace_of(settings)
    if not (rounds := history_of(workspace).rounds):
        raise InputError(
            f"{workspace} has no finished iteration. Use `evallib run`, or --workspace."
        )
    if settings.pin:
        if not any(one.name == f"iteration-{settings.pin}" and one.complete for one in rounds):
            raise InputError(f"{workspace} has no complete iteration-{settings.pin} to pin.")
        with WorkspaceState.editing(workspace) as shared:
            shared.baseline = f"iteration-{settings.pin}"
    found = history_log.write_log(workspace)
    applied = WorkspaceState.of(workspace).applied
    document = {
        "skill": found.rounds[-1].skill,
        "baseline": found.baseline.name,
        "decision": found.decisions[-1],
        "ready": found.ready,
        "next": worded(found.next_step()),
        "warnings": list(map(worded, found.warnings())),
        "checklist": {worded(what): is_met for what, is_met in found.checklist().values},
        "iterations": [
            one.model_dump(include=ROUND_KEYS)
            | {"score": found.comparable_score(one).model_dump(mode="json")}
            | {"changed": worded(found.changed(at))}
            for at, one in enumerate(found.rounds)
        ],
        "applied": [one.model_dump() for one in applied],
        "database": str(workspace / FILE),
    }
    tuned = [f"{one.when}: applied {one.name}. {' '.join(one.reasons)}" for one in applied]
    return Outcome(document, "\n".join([*tuned, history_log.as_text(found)]))
