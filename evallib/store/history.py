"""Lists a skill's past runs, and finds the runs and baselines that lie under a folder.

history.sqlite keeps each iteration's summary. It outlives the iterations' folders, and can be
rebuilt from them.
"""

import json
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from evallib.errors import InputError
from evallib.store.files import FORMAT, as_saved, locked, parse, relative, restore
from evallib.store.summary import Summary
from evallib.store.workspace import WorkspaceState, numbered
from evallib.suite.trial_files import BUILT

FILE = "history.sqlite"
RUN_FILES = ("summary.json", "catalogue.json", "iteration.json")
SUMMARY_KEYS = {"format", "complete", "score"}
MAX_DEPTH = 4
Runs = dict[str, tuple[Path, Summary]]  # each run's path and summary, by its place in a folder
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS iterations (
    name TEXT, created TEXT, backend TEXT, model TEXT, skill_digest TEXT, suite_digest TEXT,
    note TEXT, overall REAL, summary TEXT, PRIMARY KEY (name, created));
PRAGMA user_version = {FORMAT};
"""
INSERT = "INSERT OR REPLACE INTO iterations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"


def _in_folders(workspace: Path) -> Iterator[Summary]:
    """Yields the summary of each iteration that evallib made."""
    for folder in numbered(workspace).values():
        is_ours = (folder / "snapshot").is_dir()
        if is_ours and (summary := restore(folder / "summary.json", Summary)):
            yield summary.model_copy(update={"name": folder.name})


def _in_database(workspace: Path) -> list[Summary] | None:
    """Returns the summaries in history.sqlite, or None if the file is damaged."""
    if not (file := workspace.absolute() / FILE).exists():
        return []
    address = f"file:{quote(bytes(file), safe='')}?mode=ro"  # SQLite refuses a network share's URL
    try:
        with closing(sqlite3.connect(address, timeout=60, uri=True)) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise InputError(f"{file} was written by a newer evallib. Upgrade to open it.")
            rows = database.execute("SELECT summary FROM iterations").fetchall()
        return [parse(text, Summary, file) for (text,) in rows]
    except (sqlite3.DatabaseError, ValueError, AttributeError, LookupError, TypeError):
        return None


def rounds(workspace: Path) -> list[Summary]:
    """Returns every iteration's summary, oldest first. A folder overrules the database."""
    found = [*(_in_database(workspace) or []), *_in_folders(workspace)]
    distinct = {(one.created, _number(one)): one for one in found}
    return [distinct[key] for key in sorted(distinct)]


def runs_under(folder: Path, *, pinned: bool = False) -> Runs:
    """Finds each workspace's latest or pinned run under a folder, and each loose summary.

    A run's own folder gives none.
    """
    if not folder.is_dir() or any((folder / name).exists() for name in RUN_FILES):
        return {}
    return {relative(place, folder): run for place, run in _runs_in(folder, MAX_DEPTH, pinned)}


def _runs_in(folder: Path, depth: int, pinned: bool) -> Iterator[tuple[Path, tuple[Path, Summary]]]:
    if runs := list(_finished(folder)):
        baseline = WorkspaceState.of(folder).baseline if pinned else None
        named = [run for run in runs if run[0].name == baseline]
        yield folder, (named or runs)[-1]
        return
    if (folder / "SKILL.md").exists():
        return
    for entry in sorted(folder.iterdir()):
        if not entry.is_dir():
            if _is_summary(entry) and (summary := restore(entry, Summary)):
                yield entry, (entry, summary)
        elif depth and not (
            entry.name.startswith(".") or entry.name in BUILT or entry.is_symlink()
        ):
            yield from _runs_in(entry, depth - 1, pinned)


def _is_summary(file: Path) -> bool:
    """Returns whether a file looks like a summary. A damaged one does, so that it is refused."""
    content = file.read_bytes() if file.suffix == ".json" else b""
    if not all(f'"{key}"'.encode() in content for key in SUMMARY_KEYS):
        return False
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        return True
    is_whole = isinstance(data, dict) and data.keys() >= SUMMARY_KEYS
    return is_whole and isinstance(data["score"], dict)


def baselines_under(path: Path | None) -> Runs:
    """Finds the baselines in a --baseline folder. There are none if it names one run."""
    if not path or path.is_file() or any((path / name).exists() for name in RUN_FILES):
        return {}
    if not (found := runs_under(path, pinned=True)):
        cure = "Give an iteration, its summary.json, or a folder of workspaces or of summaries."
        raise InputError(f"{path} has no summary.json. {cure}")
    return found


def baseline_for(baselines: Runs, skill: str, model: str | None, place: str = "") -> Path | None:
    """Returns a skill's baseline: the one at the same path, else the latest on the same model."""
    alike = {name: run for name, run in baselines.items() if run[1].skill == skill}

    def distance(name: str) -> tuple[bool, bool]:
        is_elsewhere = name.removesuffix(".json") != place.removesuffix(".json")
        return is_elsewhere, alike[name][1].model != model

    latest_first = sorted(alike, key=lambda name: alike[name][1].created, reverse=True)
    return alike[min(latest_first, key=distance)][0] if alike else None


def _finished(workspace: Path) -> Iterator[tuple[Path, Summary]]:
    """Yields the iterations that have a summary, except health checks such as --quick."""
    for folder in numbered(workspace).values():
        summary = restore(folder / "summary.json", Summary)
        if summary and not (summary.quick or summary.healthy is not None):
            yield folder, summary


def last(workspace: Path) -> int:
    """Returns the highest iteration number so far, which stays taken if its folder is deleted."""
    return max(map(_number, _in_database(workspace) or []), default=0)


def _number(one: Summary) -> int:
    return int(one.name.rpartition("-")[2])


def record(workspace: Path) -> None:
    """Brings the database up to date with the folders. A damaged one is set aside."""
    file = workspace / FILE
    with locked(workspace, "history"):
        if _in_database(workspace) is None:
            file.rename(file.with_suffix(f".damaged-{uuid.uuid4().hex[:6]}"))
        try:
            with closing(sqlite3.connect(file, timeout=60)) as database, database:
                database.executescript(SCHEMA)
                database.executemany(INSERT, map(_row, _in_folders(workspace)))
        except sqlite3.OperationalError as fault:
            raise InputError(f"Cannot write {file}: {fault}. Check the disk.") from None


def _row(one: Summary) -> tuple[str | float | None, ...]:
    digests = one.digests.get("skill"), one.digests.get("suite")
    about = one.name, one.created, one.backend, one.model, *digests, one.note
    return *about, one.score.overall, as_saved(one).decode()
