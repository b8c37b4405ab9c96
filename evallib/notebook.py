"""A notebook's first and last cell: from its parameters to a run, and failing if incomplete."""

import ast
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallib.bundled import DEMO_SKILL
from evallib.errors import Incomplete, InputError
from evallib.measure import opening
from evallib.measure.gaps import describe, gaps
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.iteration import MANIFEST
from evallib.view.parts import use_style

INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds


def _assigned(cell: str) -> set[str]:
    with suppress(SyntaxError):
        names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def _settings(namespace: Mapping[str, Any]) -> Settings:
    """papermill only warns of a parameter that no cell declares. Here that is an error."""
    cells = list(namespace.get("In", ()))
    injected = {name for cell in cells if cell.startswith(INJECTED) for name in _assigned(cell)}
    declared = {name for cell in cells if not cell.startswith(INJECTED) for name in _assigned(cell)}
    names = (Settings.model_fields.keys() | (injected - declared)) & namespace.keys()
    return Settings.of({name: namespace[name] for name in names})


def start(parameters: Mapping[str, Any], *, job: str = "iteration", reuse: bool = False) -> Run:
    """Open the iteration that the parameters name, or a scratch one outside the history.

    Pass `globals()`, or any mapping of parameters. With `reuse`, a scratch iteration keeps the
    suite, rivals and arms that earlier notebooks gave it.
    """
    settings = _settings(parameters)
    use_style()
    opened = reuse and not settings.skill and os.environ.get("EVALLIB_ITERATION")
    folder = settings.iteration or (Path(opened) if opened else None)
    settings.reviewer = settings.reviewer or os.environ.get("EVALLIB_REVIEWER")
    if not (folder and folder.is_dir() and any(folder.iterdir())):
        if folder and not settings.measure:
            raise InputError(f"{folder} holds no iteration to read. Check the path.")
        usual = Path(os.environ.get("EVALLIB_SKILL") or DEMO_SKILL)
        settings.skill = settings.skill or (usual.parent if job == "catalogue" else usual)
        folder = folder or opening.scratch(settings, job)
        if not (
            (reuse or not settings.measure) and (folder / MANIFEST).exists()
        ) or opening.is_stale(folder, settings):
            return opening.create(settings, folder, job)
    run = opening.reopen(settings, folder)
    if (job == "catalogue") != (run.iteration.manifest.job == "catalogue"):
        raise InputError(f"{folder} was not made for this notebook. Choose another iteration.")
    return run


def finish(run: Run, *parts: str, missing: Counter[str] | None = None) -> None:
    """Fail the notebook if anything is unmeasured. The command reports that by its exit status."""
    missing = missing or gaps(run.iteration, parts)
    if missing and not run.settings.dry_run and not os.environ.get("EVALLIB_HEADLESS"):
        cap = f" It stopped because {run.ledger.capped}." if run.ledger.capped else ""
        raise Incomplete(f"{describe(missing)}{cap} Finished work is saved: run again to carry on.")
