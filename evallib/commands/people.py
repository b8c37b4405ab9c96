"""lab, review and propose: where a person looks, scores and decides."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from evallib.bundled import DATASETS, DEMO_SKILL, NOTEBOOKS, is_outdated
from evallib.commands import Outcome, dry
from evallib.commands.folders import existing, read_only
from evallib.commands.saved import report
from evallib.errors import InputError, warn
from evallib.improve import edits, proposer, trying
from evallib.measure import plan
from evallib.measure.run import Run
from evallib.runner import pipeline
from evallib.settings import Settings
from evallib.store.files import write
from evallib.store.proposals import Edit, Proposals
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
    home = (settings.notebooks or Path("lab")).resolve()
    # Inside a skill, they would be staged for the agent as a part of it.
    if skills := [folder for folder in (home, *home.parents) if (folder / "SKILL.md").exists()]:
        if settings.notebooks:
            raise InputError(f"{home} is inside a skill. Give --notebooks a folder outside it.")
        home = skills[-1].with_name(f"{skills[-1].name}-workspace") / "lab"
    _copy({home / file.name: file for file in NOTEBOOKS.glob("*.ipynb")})
    for name in sorted(file.name for file in NOTEBOOKS.glob("*.ipynb")):
        with suppress(ValueError, LookupError):  # JupyterLab says what is wrong with a broken one
            if is_outdated(home / name):
                cure = f"To get it, move your copy out of {home}, and run this again."
                warn(f"There is a newer {name} than your copy, which counts as edited. {cure}")
    return home


def _serve(home: Path, page: str, variables: dict[str, str], flags: list[str]) -> int:
    ours = variables | {"EVALLIB_HOME": os.getcwd(), "JUPYTER_PREFER_ENV_PATH": "1"}
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={home}"]
    if page:
        command.append(f"--LabApp.default_url=/lab/tree/{page}")
    with subprocess.Popen([*command, *flags], env=os.environ | ours, stdout=sys.stderr) as server:
        try:
            return 2 if server.wait() else 0
        except KeyboardInterrupt:
            server.terminate()
            return 0


def lab(settings: Settings) -> Outcome:
    skill = read_skill(settings.skill).folder if settings.skill else None
    home = _home(settings)
    if not skill:
        files = (file for file in DATASETS.rglob("*") if file.is_file())
        _copy({home / "datasets" / file.relative_to(DATASETS): file for file in files})
        skill = home / "datasets" / DEMO_SKILL.name
    serve = partial(_serve, home, "", {"EVALLIB_SKILL": str(skill)})
    document = {"notebooks": str(home), "skill": str(skill)}
    return Outcome(document, f"Your notebooks are in {home}", then=serve)


def review(settings: Settings) -> Outcome:
    work = read_only(settings)
    iteration, folder = work.iteration, work.iteration.folder
    if not any(trial.reviewable for trial in iteration.trials()):
        raise InputError(f"{folder} has no outputs to review. Run a skill that has cases.")
    if settings.scores:
        pipeline.check(work)
        count = sheet.read_sheet(iteration, settings.scores, settings.reviewer)
        done = report(work)
        return done._replace(text=f"Saved {plural(count, 'answer')}.\n{done.text}")
    if settings.sheet:
        sheet.write_sheet(iteration, settings.sheet, settings.reviewer)
        advice = "Fill in the yellow cells, then read it back with --scores."
        return Outcome({"sheet": str(settings.sheet)}, f"Created {settings.sheet}\n{advice}")
    home = _home(settings)
    variables = {"EVALLIB_ITERATION": str(folder), "EVALLIB_REVIEWER": settings.reviewer or ""}
    advice = f"Choose Run > Run All Cells. Afterwards, update the report: evallib analyze {folder}"
    return Outcome(
        {"notebook": str(home / REVIEW), "iteration": str(folder)},
        f"Opening {home / REVIEW}\n{advice}",
        then=partial(_serve, home, REVIEW, variables),
    )


def propose(settings: Settings) -> Outcome:
    """A stronger model may write the edits. They are tried on the iteration's own."""
    with existing(settings, settings.iteration or Path(), "writer") as run:
        proposals = Proposals.current(run.iteration)
        is_acting = settings.apply or settings.try_first or settings.edit or settings.reject
        is_asking = not (is_acting and proposals.edits)
        if settings.dry_run:
            asking = proposer.estimate(run) if is_asking else []
            return dry(plan.announce(run, *asking, *_trying(run, _chosen(settings, proposals))))
        if is_asking:
            proposals = proposer.ask_for_edits(run)
        chosen = _chosen(settings, proposals)
        plan.announce(run, *_trying(run, chosen))
        run.agreed = True
        said = [edits.reject(run, proposals, edit) for edit in proposals.pick(settings.reject)]
        if settings.try_first:
            said += [line for edit in chosen for line in _try(run, proposals, edit)]
        elif settings.apply:
            objections = (
                {} if settings.edit else {e.number: _why_not_applied(run, e) for e in chosen}
            )
            said += filter(None, objections.values())
            chosen = [edit for edit in chosen if not objections.get(edit.number)]
            said += edits.accept_all(run, proposals, chosen, skipping=not settings.edit)
    lines = []
    for edit in proposals.edits:
        lines.append(f"\n{edit.number}. {edit.file} ({edit.status}): {edit.reason}")
        details = [f"Evidence: {edit.evidence}", *edit.diff, edit.note]
        lines += [f"   {line}" for line in details if line]
    todo = "Try an edit with --try-first --edit N, and take it with --apply --edit N."
    closing = said or [todo if proposals.open else "There is no open edit."]
    rows = [edit.model_dump() | {"diff": "\n".join(edit.diff)} for edit in proposals.edits]
    document = {"model": proposals.model, "edits": rows, "notes": said}
    return Outcome(document, "\n".join([*lines, "", *closing]))


def _chosen(settings: Settings, proposals: Proposals) -> list[Edit]:
    rejected = proposals.pick(settings.reject)
    return proposals.pick(settings.edit) or [e for e in proposals.open if e not in rejected]


def _try(run: Run, proposals: Proposals, edit: Edit) -> list[str]:
    """An edit that cannot be made stops the command only if it was asked for by number."""
    try:
        trying.try_out(run, proposals, edit)
        if not run.settings.apply:
            return []
        return [_why_not_applied(run, edit) or edits.accept(run, proposals, edit)]
    except InputError as fault:
        if run.settings.edit:
            raise
        return [str(fault)]


def _why_not_applied(run: Run, edit: Edit) -> str:
    cure = f"To take it all the same, use --apply --edit {edit.number}."
    if edit.answer == "worse":
        return f"Edit {edit.number} did worse, so it was not applied. {cure}"
    if edit.answer == trying.WITHHELD:
        return f"Edit {edit.number} could be worse, so it was not applied. {cure}"
    if edit.answer == "unsure" and (edit.gain or 0) < 0 and run.iteration.manifest.deterministic:
        return f"Edit {edit.number} scored lower, on too few cases to be sure. {cure}"
    return ""


def _trying(run: Run, chosen: list[Edit]) -> list[plan.Work]:
    """Each edit is as much work as any other, so the skill as it is stands for them all."""
    if not (run.settings.try_first and chosen):
        return []
    with tempfile.TemporaryDirectory() as passing:
        side = trying.copy_with(run, None, Path(passing))
        work = [one for part in side.iteration.manifest.parts for one in plan.PARTS[part](side)]
    return work * len(chosen)
