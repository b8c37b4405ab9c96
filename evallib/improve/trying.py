"""Trying a proposed edit on a copy of the skill."""

from functools import partial
from pathlib import Path

from evallib.analyse.gains import Gain
from evallib.compare.lacks import lacks_in
from evallib.compare.reruns import Comparison
from evallib.compare.until_sure import gain_of, is_sure
from evallib.errors import Incomplete, InputError
from evallib.grade.repeats import until_sure
from evallib.grade.whole import complete
from evallib.improve.objections import objection_to
from evallib.improve.versions import Version
from evallib.measure.run import Run
from evallib.sandbox import packages
from evallib.store.frames import Frames
from evallib.store.iteration import Iteration, describe_gaps
from evallib.store.proposals import Edit, Proposals
from evallib.store.workspace import files_now, fork
from evallib.suite.text import clip, digest, plural

UNCHANGED, WITHHELD = "old_skill", "withheld"
ANSWERS = {"better": "better", "worse": "worse", "same": "the same", "unsure": "not sure yet"}
ANSWERS[WITHHELD] = "it could be worse, since some results are unknown"


def copy_with(run: Run, edit: Edit | None, folder: Path) -> Run:
    """Held-out cases stay out of it, since choosing edits by them would use them up."""
    iteration, current = run.iteration, files_now(run.iteration)
    if edit and (why := objection_to(edit, current, iteration.suite.cases)):
        raise InputError(f"Edit {edit.number} cannot be tried: {why}.")
    edited = current | ({edit.file: edit.applied(current.get(edit.file, b""))} if edit else {})
    cases = [case for case in iteration.suite.cases if not case.held_out]
    side = fork(iteration, folder, cases, {"skill": edited, UNCHANGED: current})
    if iteration.manifest.supplies.packages and _packages(side, "skill") != _packages(
        side, UNCHANGED
    ):
        cure = "Apply it, and compare with `evallib run --install --baseline`."
        raise InputError(
            f"An edit to the skill's packages cannot be tried, as arms share them. {cure}"
        )
    behaviours = Version(edited).behaviours(iteration, Version(iteration.files()))
    side.suite.behaviours = [case for case in behaviours if not case.held_out]
    if side.suite.behaviours and iteration.rulings():
        side.manifest.parts = ["tasks", "behaviour"]
    side.save()
    return run.beside(side)


def _packages(side: Iteration, version: str) -> str:
    return packages.key_of([side.staged(version)], allow_builds=False)


def try_out(run: Run, proposals: Proposals, edit: Edit) -> str:
    """Measure the edited skill against the skill as it now is."""
    folder = run.iteration.folder / "tries" / digest(edit.file, edit.old, edit.new)
    complete(side := copy_with(run, edit, folder))
    gain = _gain(side, edit)
    if run.settings.apply and not gain.is_settled and (gain.least.value or 0) < 0:
        until_sure(side, partial(is_sure, side))  # rather than turn it down for bad luck
        gain = _gain(side, edit)
    edit.gain, edit.answer = gain.here.value, _answer(gain)
    objection = ""
    if edit.answer != "worse" and (found := _objection(run, side)):
        edit.answer, objection = found
    elif gain.withheld and (lacks := lacks_in(side.iteration.trials(), side.iteration)):
        objection = f"Some trials lacked {lacks[0].need.label}. {lacks[0].cure}"
    low, high = (100 * (bound or 0) for bound in (gain.here.low, gain.here.high))
    edit.note = (
        f"Tried on {run.agent.model}: {ANSWERS[edit.answer]}. The edit changed the pass rate by "
        f"{100 * (edit.gain or 0):+.0f} points over {plural(gain.here.n, 'case')}, or by "
        f"{low:+.0f} to {high:+.0f} allowing for luck. {objection}"
    ).strip()
    proposals.save(run.iteration)
    return edit.note


def _gain(side: Run, edit: Edit) -> Gain:
    if gaps := side.iteration.gaps(side.iteration.manifest.parts):
        raise Incomplete(f"{describe_gaps(gaps)} Try edit {edit.number} again to carry on.")
    if (gain := gain_of(Frames(side.iteration), UNCHANGED)).here.value is None:
        raise InputError("No case could be graded in both versions. Add assertions.")
    return gain


def _answer(gain: Gain) -> str:
    """Unknowns stand in an edit's way only where they could hide a fall."""
    return WITHHELD if gain.withheld and (gain.least.value or 0) < 0 else gain.answer


def _objection(run: Run, side: Run) -> tuple[str, str] | None:
    """A harm that the pass rate does not show: the answer that it gives, and what it is."""
    passed = {
        (ruling.name, check.text): check.passed
        for _, ruling in side.iteration.rulings()
        for check in ruling.checks
    }
    for _, ruling in run.iteration.rulings():
        for check in ruling.checks:
            if check.passed and not (now := passed.get((ruling.name, check.text), True)):
                answer = WITHHELD if now is None else "worse"
                return answer, f"It loses the behaviour check “{clip(check.text)}”."
    comparison = Comparison.with_arm(side.iteration, side.iteration.trials(), UNCHANGED)
    comparison.settle(side)
    for lost in comparison.objections():
        answer = "worse" if lost.is_confirmed else WITHHELD
        return answer, f"It seems to lose the check “{clip(lost.now.text)}”, in {lost.now.name}."
    return None
