"""The folder that a command works in. Nothing is written to it until the plan has been agreed."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from evallib.errors import InputError
from evallib.measure import prepare
from evallib.measure.open_run import draft_run, read_run, reopen_run, save_draft
from evallib.measure.run import Run
from evallib.runner import pipeline
from evallib.settings import Settings
from evallib.store import history, ledger
from evallib.store.files import locked, write
from evallib.store.iteration import MANIFEST, Iteration
from evallib.store.snapshot import RevisedIteration, move
from evallib.store.summary import read_summary
from evallib.store.workspace import SHARED, WorkspaceState, claim_next, latest, workspace_of


class Draft(Run):
    """A run whose new iteration lies in a temporary folder until its plan is agreed."""


def _alone(folder: Path) -> AbstractContextManager[None]:
    busy = f"Another evallib is working in {folder}. Wait for it to end."
    return locked(folder, "run", busy=busy)


@contextmanager
def planning(settings: Settings, job: str) -> Iterator[Run]:
    """The latest iteration, to resume, or else a draft of the next in a temporary folder."""
    last = latest(workspace_of(settings, job), job) if settings.resume else None
    if settings.against:
        read_summary(settings.against)
    with tempfile.TemporaryDirectory(prefix="evallib-") as temporary:
        if not (last and (last / MANIFEST).exists()):
            yield Draft(settings, draft_run(settings, Path(temporary), job).iteration)
            return
        with existing(settings, last) as run:
            if job == "iteration":  # a tuning keeps the suite that it began with
                run.iteration = prepare.with_todays_suite(run.iteration, settings, Path(temporary))
            if prepare.skill_has_changed(run.iteration, settings.skill) and not settings.apply:
                raise InputError(
                    f"The skill has changed since {last.name}. Run again without --resume."
                )
            yield run


@contextmanager
def existing(
    settings: Settings, folder: Path, reopen: Callable[[Settings, Path], Run] = reopen_run
) -> Iterator[Run]:
    """Reopen an iteration to measure in it, held against other commands."""
    with _alone(folder) if folder.is_dir() and not settings.dry_run else nullcontext():
        yield reopen(settings, folder)


def read_only(settings: Settings) -> Run:
    return read_run(settings, settings.iteration or Path())


@contextmanager
def agreed(run: Run, prefix: str = "") -> Iterator[Run]:
    """Save what was planned. If it is refused before a model has answered, take that back."""
    pipeline.check(run)
    iteration, since = run.iteration, len(ledger.entries(run.iteration.folder))
    with ExitStack() as undo, ExitStack() as held:
        if isinstance(run, Draft):
            workspace = workspace_of(run.settings, iteration.manifest.job)
            kind = prefix or iteration.manifest.job
            used = history.last(workspace) if kind == "iteration" else 0
            folder = claim_next(workspace, kind, used)
            undo.callback(_remove, folder, _restorer(workspace / SHARED))
            held.enter_context(_alone(folder))
            move(iteration, folder)
            save_draft(run)
        else:
            undo.callback(_restorer(iteration.folder / MANIFEST))
            undo.callback(_restorer(iteration.folder / "snapshot" / "suite.json"))
            if isinstance(iteration, RevisedIteration):
                iteration = _take_suite(iteration, undo)
            iteration.save()
        was_refused = False
        try:
            yield Run(run.settings, iteration, agreed=True, caps_since=since)
        except (InputError, KeyboardInterrupt):
            was_refused = not _was_answered(iteration.folder, since)
            raise
        finally:
            if not was_refused:
                undo.pop_all()


def _take_suite(revised: RevisedIteration, undo: ExitStack) -> Iteration:
    """The workspace learns where the new queries and cases belong before any result is seen."""
    workspace = revised.folder.parent
    undo.callback(_restorer(workspace / SHARED))
    with WorkspaceState.editing(workspace) as shared:
        shared.adopt(revised, rivals=False)
    iteration = revised.put_in_place()
    undo.callback(revised.take_back)
    return iteration


def _was_answered(folder: Path, since: int) -> bool:
    """A server may report no tokens, so the ledger says which requests got an answer."""
    answered = any(entry.answered for entry in ledger.entries(folder)[since:])
    return answered or any((folder / "batches").glob("*.json"))


def _restorer(file: Path) -> Callable[[], object]:
    """A function that puts the file back as it is now."""
    if not file.exists():
        return partial(file.unlink, missing_ok=True)
    return partial(write, file, file.read_bytes())


def _remove(folder: Path, restore_workspace: Callable[[], object]) -> None:
    """The workspace stays as it is if another command has begun in it since."""
    if latest(folder.parent, folder.name.rpartition("-")[0]) == folder:
        restore_workspace()
    shutil.rmtree(folder)
    with suppress(OSError):
        folder.parent.rmdir()
