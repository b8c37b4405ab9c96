"""The folder that a command works in, held against other commands, and its summary as text."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from evallib import pipeline
from evallib.commands import Outcome
from evallib.errors import InputError
from evallib.measure import opening
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store import history, ledger
from evallib.store.files import locked
from evallib.store.iteration import MANIFEST
from evallib.store.summary import read_summary
from evallib.store.workspace import claim_next, latest
from evallib.suite.text import plural

SUMMARIES = {"iteration": "summary.json", "tuning": "tuning.json", "catalogue": "catalogue.json"}


def _alone(folder: Path) -> AbstractContextManager[None]:
    return locked(
        folder, "run", busy=f"Another evallib is working in {folder}. Wait for it to end."
    )


@contextmanager
def numbered(settings: Settings, job: str, prefix: str = "") -> Iterator[Run]:
    """The next numbered folder, or the latest to resume. One that measured nothing is removed."""
    workspace = opening.workspace_of(settings, job)
    pipeline.sources([], settings.notebooks)
    if settings.against:
        read_summary(settings.against)
    last = latest(workspace, job) if settings.resume else None
    if last and (last / MANIFEST).exists():
        if opening.is_stale(last, settings) and not settings.apply:
            raise InputError(
                f"The skill has changed since {last.name}. Run again without --resume."
            )
        with existing(settings, last) as run:
            yield run
    elif settings.dry_run:
        with tempfile.TemporaryDirectory() as passing:
            yield opening.create(settings, Path(passing), job)
    else:
        kind = prefix or job
        folder = claim_next(workspace, kind, history.last(workspace) if kind == "iteration" else 0)
        try:
            with _alone(folder):
                yield opening.create(settings, folder, job)
        except (InputError, KeyboardInterrupt):
            paid = any(usage.input_tokens for usage in ledger.entries(folder))
            if not paid and not (folder / "batches").exists():
                shutil.rmtree(folder)
                with suppress(OSError):
                    workspace.rmdir()
            raise


@contextmanager
def existing(settings: Settings, folder: Path) -> Iterator[Run]:
    """Reopen an iteration to measure in it. This command's caps count from here."""
    with _alone(folder) if folder.is_dir() and not settings.dry_run else nullcontext():
        run = opening.reopen(settings, folder)
        run.iteration.manifest.caps_since = len(ledger.entries(folder))
        if run.measuring:
            run.iteration.save()
        yield run


def read_only(settings: Settings) -> Run:
    return opening.reopen(
        settings.model_copy(update={"measure": False}), settings.iteration or Path()
    )


def outcome(run: Run) -> Outcome:
    job = run.iteration.manifest.job
    summary = json.loads((run.out / SUMMARIES[job]).read_bytes())
    summary |= {key: str((run.out / summary[key]).resolve()) for key in ("iteration", "report")}
    lines = list(TEXTS[job](summary))
    if not summary["complete"]:
        capped = run.settings.max_calls is not None or run.settings.max_cost is not None
        cause = (
            "calls failed or the cap was reached"
            if capped
            else "some calls failed or were not made"
        )
        lines.append(f"Incomplete: {cause}. Finished work is kept; carry on with --resume.")
    status = 1 if summary.get("healthy") is False else 0 if summary["complete"] else 3
    return Outcome(summary, "\n".join(["", *lines, f"\nReport: {summary['report']}"]), status)


def _answers(summary: dict[str, Any]) -> Iterator[str]:
    for answer in summary["answers"]:
        yield f"{answer['question']} {answer['headline']}\n    {answer['detail']}"
    for advice in summary["recommendations"][:1]:
        yield f"What to fix first?\n    {advice['text']}"


def _decision(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Decision: {summary['decision']}. {summary['reason']}"
    yield f"Best rewrite: {summary['candidate'] or 'none'}"
    yield summary["applying"]


def _fixes(summary: dict[str, Any]) -> Iterator[str]:
    counts = (plural(len(summary["skills"]), "skill"), plural(summary["queries"], "query"))
    yield (
        f"{', '.join(counts)}, {plural(len(summary['collisions']), 'colliding pair')} "
        f"on {summary['model']}."
    )
    yield from (
        f"{n}. {fix['skill']}: {fix['what_to_do']}" for n, fix in enumerate(summary["fixes"][:5], 1)
    )


TEXTS: dict[str, Callable[[dict[str, Any]], Iterator[str]]] = {
    "iteration": _answers,
    "tuning": _decision,
    "catalogue": _fixes,
}
