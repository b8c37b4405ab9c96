"""A case whose setup failed: what its author is told, and how a mended one gets into the run."""

import shutil
import tempfile
from pathlib import Path

from evallib.measure.gather import gather_skill
from evallib.measure.run import Run
from evallib.measure.supplies import require_network
from evallib.sandbox.stage import SETUP_FAILED
from evallib.store.files import copy
from evallib.store.iteration import Iteration
from evallib.store.trials import Trial
from evallib.store.workspace import Shared
from evallib.suite.cases import Case
from evallib.suite.contents import named_files
from evallib.suite.whole import Suite


def with_case_and_cure(error: str | None, case: Case, iteration: Iteration) -> str | None:
    """Any other error is left as it is. What a held-out case printed could give it away."""
    if not (error and error.startswith(SETUP_FAILED)):
        return error
    how = "" if case.held_out else error.removeprefix(SETUP_FAILED).rstrip(".")
    name = f' ("{case.name}")' if case.name and not case.held_out else ""
    again = "use --resume" if _can_be_mended(iteration) else "start again"
    return f"the setup of case {case.id}{name} failed{how}. Mend it in the suite, then {again}"


def _can_be_mended(iteration: Iteration) -> bool:
    """A tuning keeps to the cases that it began with."""
    return iteration.manifest.job == "iteration" and bool(iteration.source("skill"))


def take_mended_setups(run: Run) -> None:
    """A case whose setup never led to a trial gets its conditions and inputs as they are now."""
    iteration = run.iteration
    stuck = {trial.case.id for trial in iteration.trials() if _never_began(trial)}
    if not stuck or not _can_be_mended(iteration):
        return
    with tempfile.TemporaryDirectory(prefix="evallib-") as passing:
        fresh = _read_again(run, Path(passing))
        mended = {case.id: case for case in fresh.suite.cases if case.id in stuck}
        require_network(run.settings, (case.conditions for case in mended.values()))
        for case in iteration.suite.cases:
            if (now := mended.get(case.id)) and now.prompt == case.prompt:
                _take(case, now, iteration, fresh)
    iteration.save()


def _never_began(trial: Trial) -> bool:
    trace = trial.trace
    return bool(trial.case.conditions.needs_shell and trace and trace.error and not trace.folder)


def _read_again(run: Run, folder: Path) -> Iteration:
    fresh = Iteration(folder, run.iteration.manifest.model_copy(deep=True), Suite())
    sources = {name: run.iteration.source(name) for name in ("skill", "evals", "rubric")}
    settings = run.settings.but(**sources, include=fresh.manifest.include, quick=False)
    gather_skill(fresh, settings, Shared())
    return fresh


def _take(case: Case, now: Case, iteration: Iteration, fresh: Iteration) -> None:
    case.conditions, case.files = now.conditions, now.files
    shutil.rmtree(iteration.inputs(case), ignore_errors=True)
    for name, file in named_files(fresh.inputs(now)).items():
        copy(file, iteration.inputs(case) / name)
    iteration.manifest.digests[case.folder] = fresh.manifest.digests[now.folder]
