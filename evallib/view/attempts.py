"""Each case's trials side by side. Every trial is on the page, and the worst get the most room."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from evallib.analyse import anchors
from evallib.compare.versions import OLD_ARM
from evallib.grade.product import Product
from evallib.improve.body import BodySearch, Revision
from evallib.runner.notebook_run import NotebookRun
from evallib.store.files import relative
from evallib.store.iteration import inputs_in
from evallib.store.trials import Trial
from evallib.view.outputs import BRIEF, ROOM, Viewer
from evallib.view.parts import show
from evallib.view.templates import macro

EVIDENCE = 3_500_000  # bytes of the page, after which trials are shown in brief
LEAST_ROOM = 90_000  # for a trial, while there is any
MAX_STEP = 20_000  # characters of one step's input or result
OPEN_CASES = 12  # up to so many, each case's first trials are unfolded


def evidence(run: NotebookRun, rows: pd.DataFrame) -> None:
    """The trials in these rows, each with its checks, outputs and steps."""
    wanted = set(zip(rows["case"], rows["arm"], rows["run"], strict=True))
    some = [t for t in run.saved.open_records if (t.case.id, t.arm, t.number) in wanted]
    side_by_side(some, run.iteration.folder, unfolded=run.manifest.quick)


def before_and_after(search: BodySearch, best: Revision) -> None:
    """Show the first trial of each open case, with the original and with the best version."""
    before = [replace(one, arm=OLD_ARM) for one in search.open_records(best.original)]
    firsts = [one for one in (*before, *search.open_records(best.version)) if one.number == 1]
    side_by_side(firsts, search.run.iteration.folder)


def side_by_side(some: Sequence[Trial], folder: Path, *, unfolded: bool = False) -> None:
    cases: dict[int | str, dict[int, list[Trial]]] = {}
    for trial in some:
        cases.setdefault(trial.case.id, {}).setdefault(trial.number, []).append(trial)

    def worst_first(trial: Trial) -> tuple[bool, float]:
        return trial.number > 1, (trial.grading and trial.grading.pass_rate) or 0

    left, attempts, inputs = EVIDENCE, {}, {}
    for done, trial in enumerate(sorted(some, key=worst_first)):
        room = min(ROOM, max(LEAST_ROOM, left // (len(some) - done))) if left > 0 else BRIEF
        is_open = unfolded or (trial.number == 1 and len(cases) <= OPEN_CASES)
        attempts[trial.folder] = _attempt(trial, folder, room, is_open=is_open)
        left -= len(attempts[trial.folder])
        if trial.case.id not in inputs:
            given = inputs_in(folder, trial.case)
            inputs[trial.case.id] = Viewer(given, room // 2, relative(given, folder)).given()
            left -= len(inputs[trial.case.id])
    show("trials", "", cases=cases, attempts=attempts, inputs=inputs)


def _attempt(trial: Trial, folder: Path, room: int, *, is_open: bool) -> Markup:
    product, anchor = Product.of(trial), anchors.of_trial(trial.case.id, trial.arm, trial.number)
    viewer = Viewer(inputs_in(folder, trial.case), room, relative(trial.folder, folder), anchor)
    limit = min(MAX_STEP, max(160, room // (8 * len(product.events or [None]))))
    source = partial(_source, product, viewer)
    outputs = Markup() if trial.bare or trial.problem else viewer.outputs(product)
    return macro("attempt")(trial, product, outputs, anchor, source, limit, is_open)


def _source(product: Product, viewer: Viewer, evidence: str) -> str:
    """The anchor of the step, file or reply that a verdict's evidence begins by naming."""
    if step := re.match(r"(?i)(?:\w+ )?events? (\d+)", evidence):
        is_there = 0 < int(step[1]) <= len(product.events or ())
        return f"{viewer.anchor}-step-{step[1]}" if is_there else ""
    named = evidence.removeprefix("file ").removeprefix("outputs/")
    if name := max((name for name in product.shown if named.startswith(name)), default="", key=len):
        return viewer.anchor_of(name)
    is_reply = product.events is not None and re.match(r"(The )?reply\b", evidence)
    return viewer.anchor_of("reply") if is_reply else ""
