"""Tries an edit on a copy of the skill, against the skill as it now is."""

from pathlib import Path

from evallib.analyse import tasks
from evallib.errors import Incomplete, InputError
from evallib.grade import complete
from evallib.improve.edits import unfit
from evallib.measure.gaps import describe, gaps
from evallib.measure.run import Run
from evallib.store.proposals import Edit, Proposals
from evallib.store.workspace import files_now, fork
from evallib.suite.text import digest, plural


def copy_with(run: Run, edit: Edit | None, folder: Path) -> Run:
    """Held-out cases stay out of it, since choosing edits by them would use them up."""
    iteration, current = run.iteration, files_now(run.iteration)
    if edit and (why := unfit(edit, current, iteration.suite.cases)):
        raise InputError(f"Edit {edit.number} cannot be tried: {why}.")
    edited = current | ({edit.file: edit.applied(current.get(edit.file, b""))} if edit else {})
    cases = [case for case in iteration.suite.cases if not case.held_out]
    return run.beside(fork(iteration, folder, cases, {"skill": edited, "old_skill": current}))


def try_out(run: Run, proposals: Proposals, edit: Edit) -> str:
    iteration = run.iteration
    side = copy_with(run, edit, iteration.folder / "tries" / digest(edit.file, edit.old, edit.new))
    complete(side)
    if missing := gaps(side.iteration, ["tasks"]):
        raise Incomplete(f"{describe(missing)} Try edit {edit.number} again to carry on.")
    delta = tasks.delta(tasks.trial_table(side.iteration.trials()), side.iteration.manifest.arms)
    if not delta or (gain := delta.pass_rate.value) is None:
        raise InputError("No case could be graded in both versions. Add assertions.")
    low, high = (100 * (bound or 0) for bound in (delta.pass_rate.low, delta.pass_rate.high))
    sure = "too few to tell" if delta.too_few else f"95% interval {low:+.0f} to {high:+.0f}"
    edit.gain, edit.note = (
        gain,
        (
            f"Tried on {run.agent.model}: {100 * gain:+.0f} points of pass rate. "
            f"Better on {delta.better} "
            f"and worse on {delta.worse} of {plural(delta.pass_rate.n, 'case')}: {sure}."
        ),
    )
    proposals.save(iteration)
    return edit.note
