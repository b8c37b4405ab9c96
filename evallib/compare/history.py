"""Reads a workspace's rounds, so that each can be set beside those before it."""

from pathlib import Path

from evallib.analyse.trend import History
from evallib.store import history
from evallib.store.files import restore
from evallib.store.reruns import AllReruns
from evallib.store.summary import BASELINE, Gated, Summary
from evallib.store.workspace import Shared, open_iteration


def reruns_in(folder: Path) -> AllReruns:
    """A round of which only the summary is left has none."""
    return AllReruns.of(open_iteration(folder)) if (folder / "snapshot").is_dir() else AllReruns()


def history_of(workspace: Path, last: Summary | None = None) -> History:
    """Health checks are no rounds, and one that is `last` stands alone."""
    stored = [] if last and last.is_health_check else history.rounds(workspace)
    rounds = [one for one in stored if not one.is_health_check]
    if last:
        rounds = [one for one in rounds if one.created <= last.created and one.name != last.name]
        rounds.append(last)
    if not rounds:
        return History([])
    shared, folder = Shared.of(workspace), workspace / rounds[-1].name
    return History(
        rounds,
        pinned=shared.baseline,
        gated=None if rounds[-1].is_health_check else Gated.of(folder, rounds[-1]),
        tunings=list(shared.tested_on.values()),
        given=restore(folder / BASELINE, Summary),
        reruns=reruns_in(folder),
    )
