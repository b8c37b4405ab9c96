"""Trying a proposed edit on a copy of the skill."""

from functools import partial
from pathlib import Path

from evallib.analyse.figures import Grading
from evallib.errors import Incomplete, InputError
from evallib.grade.repeats import until_sure
from evallib.grade.whole import complete
from evallib.improve.objections import objection_to
from evallib.measure.run import Run
from evallib.method.sitting import Sitting, is_sure
from evallib.store.iteration import describe_gaps
from evallib.store.proposals import Edit, Proposals
from evallib.store.workspace import files_now, fork
from evallib.suite.text import digest, plural

ANSWERS = {"better": "better", "worse": "worse", "same": "the same", "unsure": "not sure yet"}


def copy_with(run: Run, edit: Edit | None, folder: Path) -> Run:
    """Held-out cases stay out of it, since choosing edits by them would use them up."""
    iteration, current = run.iteration, files_now(run.iteration)
    if edit and (why := objection_to(edit, current, iteration.suite.cases)):
        raise InputError(f"Edit {edit.number} cannot be tried: {why}.")
    edited = current | ({edit.file: edit.applied(current.get(edit.file, b""))} if edit else {})
    cases = [case for case in iteration.suite.cases if not case.held_out]
    return run.beside(fork(iteration, folder, cases, {"skill": edited, "old_skill": current}))


def try_out(run: Run, proposals: Proposals, edit: Edit) -> str:
    """Measure the edited skill against the skill as it now is."""
    folder = run.iteration.folder / "tries" / digest(edit.file, edit.old, edit.new)
    complete(side := copy_with(run, edit, folder))
    tasks = _figures(side, edit)
    if run.settings.apply and tasks.answer == "unsure" and (tasks.delta.value or 0) < 0:
        until_sure(side, partial(is_sure, side))  # rather than turn it down for bad luck
        tasks = _figures(side, edit)
    edit.gain, edit.answer = tasks.delta.value, tasks.answer
    low, high = (100 * (bound or 0) for bound in (tasks.delta_here.low, tasks.delta_here.high))
    edit.note = (
        f"Tried on {run.agent.model}: {ANSWERS[tasks.answer]}. The edit changed the pass rate by "
        f"{100 * (edit.gain or 0):+.0f} points over {plural(tasks.delta.n, 'case')}, or by "
        f"{low:+.0f} to {high:+.0f} allowing for luck."
    )
    proposals.save(run.iteration)
    return edit.note


def _figures(side: Run, edit: Edit) -> Grading:
    if gaps := side.iteration.gaps(["tasks"]):
        raise Incomplete(f"{describe_gaps(gaps)} Try edit {edit.number} again to carry on.")
    tasks = Sitting.reading(side.iteration).figures.tasks
    if tasks.withheld:
        raise InputError("The trials lacked something that they need. See the iteration's report.")
    if tasks.delta.value is None:
        raise InputError("No case could be graded in both versions. Add assertions.")
    return tasks
