"""lab, review and propose: where a person looks, scores and decides."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from evallib.analyse import people
from evallib.bundled import DATASETS, DEMO_SKILL, NOTEBOOKS
from evallib.commands import Outcome, dry
from evallib.commands.folders import existing, read_only
from evallib.commands.saved import report
from evallib.errors import InputError
from evallib.improve import edits, proposer
from evallib.improve.tryout import copy_with, try_out
from evallib.measure import plan
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.files import write
from evallib.store.proposals import Proposals
from evallib.suite.skill import read_skill
from evallib.suite.text import plural
from evallib.view import sheet

REVIEW = "05_manual_review.ipynb"


def _copy(copies: Mapping[Path, Path]) -> None:
    for copy, original in copies.items():
        if not copy.exists():
            write(copy, original.read_bytes())


def _home(settings: Settings) -> Path:
    """The user's own copies of the notebooks. An edited one is never written over."""
    home = settings.notebooks or Path("lab").absolute()
    _copy({home / file.name: file for file in NOTEBOOKS.glob("*.ipynb")})
    return home


def _serve(home: Path, page: str, variables: dict[str, str], flags: list[str]) -> int:
    ours = variables | {"EVALLIB_HOME": os.getcwd(), "JUPYTER_PREFER_ENV_PATH": "1"}
    places = [
        f"--ServerApp.root_dir={home}",
        *[f"--LabApp.default_url=/lab/tree/{page}"] * bool(page),
    ]
    command = [sys.executable, "-m", "jupyterlab", *places, *flags]
    with subprocess.Popen(command, env=os.environ | ours, stdout=sys.stderr) as server:
        try:
            return 2 if server.wait() else 0
        except KeyboardInterrupt:
            server.terminate()
            return 0


def lab(settings: Settings) -> Outcome:
    skill, home = settings.skill and read_skill(settings.skill).folder, _home(settings)
    if not skill:
        files = (file for file in DATASETS.rglob("*") if file.is_file())
        _copy({home / "datasets" / file.relative_to(DATASETS): file for file in files})
        skill = home / "datasets" / DEMO_SKILL.name
    serve = partial(_serve, home, "", {"EVALLIB_SKILL": str(skill)})
    return Outcome(
        {"notebooks": str(home), "skill": str(skill)}, f"Your notebooks are in {home}", then=serve
    )


def review(settings: Settings) -> Outcome:
    work = read_only(settings)
    iteration = work.iteration
    if not any(map(people.reviewable, iteration.trials())):
        raise InputError(
            f"{iteration.folder} has no outputs to review. Run a skill that has cases."
        )
    if settings.scores:
        count = sheet.read_sheet(iteration, settings.scores, settings.reviewer)
        done = report(work)
        return done._replace(text=f"Saved {plural(count, 'answer')}.\n{done.text}")
    if settings.sheet:
        sheet.write_sheet(iteration, settings.sheet, settings.reviewer)
        advice = "Fill in the yellow cells, then read it back with --scores."
        return Outcome({"sheet": str(settings.sheet)}, f"Created {settings.sheet}\n{advice}")
    variables = {
        "EVALLIB_ITERATION": str(iteration.folder),
        "EVALLIB_REVIEWER": settings.reviewer or "",
    }
    home = _home(settings)
    advice = (
        f"Choose Run > Run All Cells. Afterwards, update the report: "
        f"evallib analyze {iteration.folder}"
    )
    document = {"notebook": str(home / REVIEW), "iteration": str(iteration.folder)}
    return Outcome(
        document,
        f"Opening {home / REVIEW}\n{advice}",
        then=partial(_serve, home, REVIEW, variables),
    )


def propose(settings: Settings) -> Outcome:
    """A stronger model may write the edits. They are tried on the iteration's own."""
    writer = {"backend": settings.backend, "model": settings.model}
    settings.backend = settings.model = None
    with existing(settings, settings.iteration or Path()) as run:
        iteration, proposals = run.iteration, Proposals.of(run.iteration.folder)
        acting = settings.apply or settings.try_first or settings.edit or settings.reject
        settings = run.settings
        settings.propose, author = not (acting and proposals.edits), run.by(**writer)
        if settings.dry_run:
            work = [proposer.estimate(author, proposer.requests(author)[0])] * settings.propose
            return dry(plan.announce(run, *work, *_trying(run, proposals)))
        proposals = proposer.propose(author)
        said = [
            edits.reject(iteration, proposals, edit) for edit in proposals.pick(settings.reject)
        ]
        chosen = proposals.pick(settings.edit) or proposals.open
        if settings.try_first:
            plan.announce(run, *_trying(run, proposals))
            settings.yes = True
        for edit in chosen:
            try:
                if settings.try_first:
                    try_out(run, proposals, edit)
                if settings.apply and settings.try_first and (edit.gain or 0) < 0:
                    said.append(f"Edit {edit.number} did worse, so it was not applied.")
                elif settings.apply:
                    said.append(edits.accept(iteration, proposals, edit))
            except InputError as fault:
                if settings.edit:
                    raise
                said.append(str(fault))
    lines = []
    for edit in proposals.edits:
        lines += [
            f"\n{edit.number}. {edit.file} ({edit.status}): {edit.reason}",
            f"   Evidence: {edit.evidence}",
        ]
        lines += [f"   {line}" for line in (*edit.diff, edit.note) if line]
    todo = "Try an edit with --try-first --edit N, and take it with --apply --edit N."
    closing = said or [todo if proposals.open else "There is no open edit."]
    rows = [edit.model_dump() | {"diff": "\n".join(edit.diff)} for edit in proposals.edits]
    return Outcome(
        {"model": proposals.model, "edits": rows, "notes": said}, "\n".join([*lines, "", *closing])
    )


def _trying(run: Run, proposals: Proposals) -> list[plan.Work]:
    """Each edit is as much work as any other, so the skill as it is stands for them all."""
    count = len(proposals.pick(run.settings.edit) or proposals.open) * run.settings.try_first
    with tempfile.TemporaryDirectory() as passing:
        one = plan.PARTS["tasks"](copy_with(run, None, Path(passing))) if count else []
    return one * count
