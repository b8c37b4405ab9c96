"""A small model cannot say what is wrong with a draft, so only its trial's calls are read."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from evallib.improve.drafting.faults import Fault, Opinion
from evallib.measure import estimates
from evallib.measure.run import Run
from evallib.store.trials import Trial
from evallib.suite.cases import Case


def reading_work(run: Run, count: int) -> list[estimates.Work]:
    return []


def read_drafts(run: Run, cases: Sequence[Case]) -> list[Opinion]:
    return [[] for _ in cases]


def review(run: Run, trials: Sequence[tuple[Trial, list[str]]]) -> list[Opinion]:
    return [_missing_files(trial) for trial, _ in trials]


def _missing_files(trial: Trial) -> list[Fault]:
    """Find the files that the prompt names, the agent looked for, and the case does not have."""
    calls = (one for one in trial.trace.events if one.tool == "Read") if trial.trace else ()
    sought = {PurePosixPath(str(one.input.get("file_path"))).name for one in calls if one.failed}
    there = {PurePosixPath(name).name for name in (*trial.case.files, *trial.files())}
    return [
        Fault(f"The prompt names {name}, and the case has no such file.")
        for name in sorted(sought - there)
        if "." in name and name in trial.case.prompt
    ]
