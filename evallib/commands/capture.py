"""`capture` makes a case of a real failure. `burn` reveals a case that was hidden from tuning."""

from pathlib import Path

from evallib.commands import Outcome
from evallib.errors import InputError
from evallib.improve import capture as capturing
from evallib.settings import Settings
from evallib.store.workspace import WorkspaceState, workspace_of
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.text import fold


def capture(settings: Settings) -> Outcome:
    skill = read_skill(settings.skill or "")
    home = (
        settings.behaviour
        or read_suite(skill).sources.get("behaviour")
        or skill.folder / "evals" / "behaviour"
    )
    file = capturing.capture(
        settings.source or Path(), skill, home, settings.check, settings.anti_check
    )
    advice = "Read it for anything private. It should fail until the skill is mended."
    return Outcome({"file": str(file)}, f"Created {file}\n{advice}")


def burn(settings: Settings) -> Outcome:
    skill, workspace = read_skill(settings.skill or ""), workspace_of(settings)
    suite = read_suite(skill, evals=settings.evals, behaviour=settings.behaviour)
    wanted = fold(settings.case or "")
    keys = {fold(str(name)): c.key for c in suite.cases for name in (c.name, c.id)}
    keys |= {fold(case.name): case.key for case in suite.behaviours}
    if wanted not in keys:
        raise InputError(f"{skill.name} has no case {settings.case!r}. Give its id or its name.")
    if keys[wanted] not in WorkspaceState.of(workspace).holdout.held:
        raise InputError(
            f"Case {settings.case} is not held out in {workspace}, so the report shows it."
        )
    with WorkspaceState.editing(workspace) as shared:
        shared.holdout.burn(keys[wanted], f"Case {settings.case}", settings.note or "")
    text = (
        f"Case {settings.case} is burned: from the next run on it is shown. "
        f"Write a new case to take its place."
    )
    return Outcome({"burned": [one.model_dump() for one in shared.holdout.burned]}, text)
