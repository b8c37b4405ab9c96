"""Shows the trials of each case side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pandas as pd
from markupsafe import Markup

from evallib.analyse.advice import trial_anchor
from evallib.compare.versions import OLD_ARM
from evallib.grade.trial_output import TrialOutput
from evallib.improve.body import BodySearch, Revision
from evallib.store.files import relative
from evallib.store.frames import Frames
from evallib.store.iteration import inputs_in
from evallib.store.trials import Trial
from evallib.view.outputs import BRIEF, ROOM, Viewer, render_inputs
from evallib.view.parts import show
from evallib.view.templates import macro

PAGE_ROOM = 3_500_000  # bytes of the page, after which trials are shown in brief
LEAST_ROOM = 90_000  # the fewest bytes that a trial gets, while the page has any left
MAX_STEP = 20_000  # characters of one step's input or result
OPEN_CASES = 12  # with up to this many cases, each one's first trials are shown unfolded


class NotebookRecords(Protocol):
    """A notebook's `run`, which has already read its saved records."""

    @property
    def saved(self) -> Frames: ...


def evidence(run: NotebookRecords, rows: pd.DataFrame) -> None:
    """Show the trials in these rows, each with its checks, outputs and steps."""
    wanted = set(zip(rows["case"], rows["arm"], rows["run"], strict=True))
    some = [t for t in run.saved.open_records if (t.case.id, t.arm, t.number) in wanted]
    side_by_side(some, run.saved.iteration.folder, unfolded=run.saved.iteration.manifest.quick)


def before_and_after(search: BodySearch, best: Revision) -> None:
    """Show the first trial of each open case, with the original and with the best version."""
    before = [replace(one, arm=OLD_ARM) for one in search.open_records(best.original)]
    firsts = [one for one in (*before, *search.open_records(best.version)) if one.number == 1]
    side_by_side(firsts, search.run.iteration.folder)


def side_by_side(some: Sequence[Trial], folder: Path, *, unfolded: bool = False) -> None:
    """Show each case's trials side by side. All are on the page, and the worst get most room."""
    cases: dict[int | str, dict[int, list[Trial]]] = {}
    for trial in some:
        cases.setdefault(trial.case.id, {}).setdefault(trial.number, []).append(trial)

    def worst_first(trial: Trial) -> tuple[bool, float]:
        return trial.number > 1, (trial.grading and trial.grading.pass_rate) or 0

    left, attempts, inputs = PAGE_ROOM, {}, {}
    for done, trial in enumerate(sorted(some, key=worst_first)):
        room = min(ROOM, max(LEAST_ROOM, left // (len(some) - done))) if left > 0 else BRIEF
        is_open = unfolded or (trial.number == 1 and len(cases) <= OPEN_CASES)
        attempts[trial.folder] = _render_trial(trial, folder, room, is_open=is_open)
        left -= len(attempts[trial.folder])
        if trial.case.id not in inputs:
            given = inputs_in(folder, trial.case)
            inputs[trial.case.id] = render_inputs(given, room // 2, relative(given, folder))
            left -= len(inputs[trial.case.id])
    show("trials", "", cases=cases, attempts=attempts, inputs=inputs)


def _render_trial(trial: Trial, folder: Path, room: int, *, is_open: bool) -> Markup:
    output, anchor = TrialOutput.of(trial), trial_anchor(trial.case.id, trial.arm, trial.number)
    inputs, home = inputs_in(folder, trial.case), relative(trial.folder, folder)
    limit = min(MAX_STEP, max(160, room // (8 * len(output.events or [None]))))
    return macro("attempt")(trial, Viewer(output, inputs, room, home, anchor), limit, is_open)
