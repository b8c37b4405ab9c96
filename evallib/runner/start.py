"""A notebook's first and last cell: from its parameters to a run, and failing if incomplete."""

import ast
import os
from collections import Counter
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallib.bundled import DEMO_SKILL, any_is_edited
from evallib.errors import Incomplete, InputError, warn
from evallib.measure import gather, opening
from evallib.measure.run import Run
from evallib.runner.notebook_run import NotebookRun
from evallib.settings import Orders, Settings
from evallib.store.iteration import MANIFEST, describe_gaps
from evallib.suite.text import digest
from evallib.view.parts import use_style

INJECTED = "# Parameters\n"  # how papermill begins the cell that it adds
IN_EVERY_PARAMETERS_CELL = {"skill", "iteration", "measure"}
REMEMBERED = "_evallib_parameters"


def start(
    parameters: Mapping[str, Any], *, job: str = "iteration", reuse: bool = False
) -> NotebookRun:
    """Open the iteration that the parameters name, or a scratch one outside the history.

    Pass `globals()`, or any mapping of parameters. With `reuse`, it takes up the scratch iteration
    that earlier notebooks measured in. Under a command, that command's flags alone decide.
    """
    use_style()
    if "In" in parameters and (orders := Orders.received()):
        return _under_orders(orders)
    values, notebook = _parameters(parameters)
    settings = Settings.of(values)
    run = _open(_for_review(settings) if reuse else settings, job, reuse, notebook)
    if len(jobs := {job, run.iteration.manifest.job}) > 1 and jobs & {"catalogue", "body"}:
        folder = run.iteration.folder
        raise InputError(f"{folder} was not made for this notebook. Choose another iteration.")
    return NotebookRun(run.settings, run.iteration, is_edited=_watch_for_edits(parameters))


def _under_orders(orders: Orders) -> NotebookRun:
    settings = Settings.of(orders.settings)
    iteration = opening.reopen(settings.but(measure=False), settings.iteration or Path()).iteration
    return NotebookRun(
        settings,
        iteration,
        agreed=True,
        caps_since=orders.caps_since,
        is_edited=lambda: orders.notebook in orders.edited,
        edited=set(orders.edited),
    )


def _assigned(cell: str) -> set[str]:
    with suppress(SyntaxError):
        names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set()


def _parameters(namespace: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """Their values, and a name for the notebook that declares them.

    They are what was set from the parameters cell down to the first `start` after it. A variable
    that a later cell happens to call `model` or `trials` is the user's own.
    """
    cells = list(namespace.get("In", ()))
    assigned = [_assigned(cell) for cell in cells]
    typed = [at for at, cell in enumerate(cells) if not cell.startswith(INJECTED)]
    declaring = [at for at in typed if assigned[at] >= IN_EVERY_PARAMETERS_CELL]
    known = Settings.model_fields.keys()
    # papermill only warns of a parameter that no cell declares. Here that is an error.
    misspelt = set().union(*assigned) - set().union(*(assigned[at] for at in typed)) - known
    if not declaring or not isinstance(namespace, MutableMapping):
        names = (known | misspelt) & namespace.keys()
        return {name: namespace[name] for name in names}, digest(sorted(names))
    first = declaring[-1]
    place, values = namespace.get(REMEMBERED, (None, {}))
    if place != first:
        names = (set().union(*assigned[first:]) & known | misspelt) & namespace.keys()
        values = {name: namespace[name] for name in names}
        namespace[REMEMBERED] = first, values
    for name in sorted(known & namespace.keys()):
        now = namespace[name]
        if isinstance(now, str | int | float) and now != values.get(name):
            warn(f"`{name}` counts as a parameter only where it is set in the parameters cell.")
    return values, digest(sorted(assigned[first]))


def _watch_for_edits(namespace: Mapping[str, Any]) -> Callable[[], bool]:
    cells = namespace.get("In", [])
    since = len(cells) - 1
    return lambda: not cells or any_is_edited(cells[since:])


def _for_review(settings: Settings) -> Settings:
    """What `evallib review` was told beats whatever is left in the notebook."""
    told: dict[str, Any] = {}
    if folder := os.environ.get("EVALLIB_ITERATION"):
        told = dict.fromkeys(("skill", *opening.AGENT)) | {"iteration": Path(folder)}
    if reviewer := os.environ.get("EVALLIB_REVIEWER"):
        told["reviewer"] = reviewer
    for name, value in settings.given().items():
        if told.get(name, value) != value:
            warn(f"This notebook's `{name}` is not used, since `evallib review` decides that.")
    return settings.but(**told)


def _open(settings: Settings, job: str, reuse: bool, notebook: str) -> Run:
    if not (folder := settings.iteration):
        return _scratch(settings, job, reuse, notebook)
    if folder.is_dir() and any(folder.iterdir()):
        return _reopen(settings, folder)
    if not settings.measure or not settings.skill:
        cure = "Check the path or, to begin one there, also set `skill`."
        raise InputError(f"There is no iteration at {folder}. {cure}")
    return opening.create(settings, folder, job)


def _scratch(settings: Settings, job: str, reuse: bool, notebook: str) -> Run:
    usual = Path(os.environ.get("EVALLIB_SKILL") or DEMO_SKILL)
    larger_suite = usual / "evals" / "tuning" / "twelve.json"  # of a bundled example
    if job == "body" and not (settings.skill or settings.evals) and larger_suite.exists():
        settings = settings.but(evals=larger_suite)
    settings = settings.but(skill=settings.skill or (usual.parent if job == "catalogue" else usual))
    only_follows = reuse or not settings.measure
    folder = opening.scratch_folder(settings, job, follow=only_follows)
    if only_follows and (folder / MANIFEST).exists():
        run = opening.reopen(settings, folder)
        if not (gather.changes(run.iteration, settings.skill) and settings.measure):
            return _reopen(settings, folder)
    return opening.scratch(settings, folder, job, notebook)


def _reopen(settings: Settings, folder: Path) -> Run:
    run = opening.reopen(settings, folder)
    if changed := gather.changes(run.iteration, settings.skill):
        names = " and ".join(changed)
        warn(
            f"{names} changed after {folder.name} began, so its figures are of the old version. "
            "To measure the new one, leave `iteration` as None or name a new folder."
        )
    return run


def finish(run: Run, *parts: str, missing: Counter[str] | None = None) -> None:
    """Fail the notebook if anything is unmeasured. A command reports that by its exit status."""
    if run.agreed or run.settings.dry_run:
        return
    if missing := missing or run.iteration.gaps(parts):
        cap = f" It stopped because {run.ledger.capped}." if run.ledger.capped else ""
        cure = "Finished work is saved: run again to carry on."
        raise Incomplete(f"{describe_gaps(missing)}{cap} {cure}")
