"""Reads a skill's earlier full runs (its rounds), to compare each with those before it."""

from pathlib import Path

from pydantic import BaseModel

from evallib.analyse.history import History
from evallib.store import history
from evallib.store.files import may_replace, restore
from evallib.store.results import AllReruns
from evallib.store.summary import BASELINE, Summary
from evallib.store.workspace import WorkspaceState, open_iteration


class _SavedGate(BaseModel):
    verdict: str
    baseline: str = ""
    results: str = ""  # a digest of the results that were gated


def _failed_gate(file: Path, run: Summary) -> str | None:
    """Returns the baseline's name if `evallib gate` found a regression in these very results.

    The command may have had another baseline, targets or --strict, which the history has not.
    """
    saved = restore(file, _SavedGate) if not run.is_health_check and may_replace(file) else None
    if saved and saved.verdict == "regression" and saved.results == run.results_digest:
        return saved.baseline
    return None


def _reruns_in(folder: Path) -> AllReruns:
    """Reads a round's reruns. There are none if only its summary is left."""
    return AllReruns.of(open_iteration(folder)) if (folder / "snapshot").is_dir() else AllReruns()


def history_of(workspace: Path, last: Summary | None = None) -> History:
    """Returns the rounds, up to `last` if given. A health check gets a history of its own."""
    stored = [] if last and last.is_health_check else history.rounds(workspace)
    rounds = [one for one in stored if not one.is_health_check]
    if last:
        rounds = [one for one in rounds if one.created <= last.created and one.name != last.name]
        rounds.append(last)
    if not rounds:
        return History([])
    shared, folder = WorkspaceState.of(workspace), workspace / rounds[-1].name
    return History(
        rounds,
        pinned=shared.baseline,
        failed_gate=_failed_gate(folder / "gate.json", rounds[-1]),
        tunings=list(shared.tested_on.values()),
        given=restore(folder / BASELINE, Summary),
        reruns=_reruns_in(folder),
    )
