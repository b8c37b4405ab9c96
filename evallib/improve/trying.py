"""Trying a proposed edit on a copy of the skill."""

from functools import partial
from pathlib import Path

from evallib.analyse.gains import Gain
from evallib.analyse.suspects import Suspect
from evallib.errors import Incomplete, InputError
from evallib.grade.repeats import until_sure
from evallib.grade.whole import complete
from evallib.improve.objections import objection_to
from evallib.measure.run import Run
from evallib.method.confirm import BetweenArms
from evallib.method.sitting import gain_of, is_sure, lacks_in
from evallib.store.iteration import describe_gaps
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
    return run.beside(fork(iteration, folder, cases, {"skill": edited, "old_skill": current}))


def try_out(run: Run, proposals: Proposals, edit: Edit) -> str:
    """Measure the edited skill against the skill as it now is."""
    folder = run.iteration.folder / "tries" / digest(edit.file, edit.old, edit.new)
    complete(side := copy_with(run, edit, folder))
    gain = _gain(side, edit)
    if run.settings.apply and not gain.is_settled and (gain.least.value or 0) < 0:
        until_sure(side, partial(is_sure, side))  # rather than turn it down for bad luck
        gain = _gain(side, edit)
    edit.gain, edit.answer = gain.here.value, _answer(gain)
    lost = _lost(side) if edit.answer != "worse" else []
    if lost:
        edit.answer = "worse" if lost[0].verdict == "regression" else WITHHELD
    low, high = (100 * (bound or 0) for bound in (gain.here.low, gain.here.high))
    edit.note = (
        f"Tried on {run.agent.model}: {ANSWERS[edit.answer]}. The edit changed the pass rate by "
        f"{100 * (edit.gain or 0):+.0f} points over {plural(gain.here.n, 'case')}, or by "
        f"{low:+.0f} to {high:+.0f} allowing for luck."
    )
    if lost:
        edit.note += (
            f" It seems to lose the check “{clip(lost[0].now.text)}”, in {lost[0].now.name}."
        )
    for lack in lacks_in(side.iteration.trials(), side.iteration)[:1] if gain.withheld else ():
        edit.note += f" Some trials lacked {lack.need.label}. {lack.cure}"
    proposals.save(run.iteration)
    return edit.note


def _gain(side: Run, edit: Edit) -> Gain:
    if gaps := side.iteration.gaps(["tasks"]):
        raise Incomplete(f"{describe_gaps(gaps)} Try edit {edit.number} again to carry on.")
    if (gain := gain_of(side.iteration, UNCHANGED)).here.value is None:
        raise InputError("No case could be graded in both versions. Add assertions.")
    return gain


def _answer(gain: Gain) -> str:
    """Unknowns stand in an edit's way only where they could hide a fall."""
    return WITHHELD if gain.withheld and (gain.least.value or 0) < 0 else gain.answer


def _lost(side: Run) -> list[Suspect]:
    arms = BetweenArms(side.iteration, side.iteration.trials(), UNCHANGED)
    arms.settle(side)
    return arms.suspects()
