"""What each command does. Each returns its JSON document, its text and its exit status."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evallib import pipeline
from evallib.bundled import DATASETS, DEMO_SKILL, NOTEBOOKS
from evallib.errors import InputError
from evallib.grade.revise import revise
from evallib.grade.trials import grade_trials
from evallib.measure import opening
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.outcome import Outcome
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.files import write
from evallib.store.foreign import ForeignIteration
from evallib.store.iteration import MANIFEST
from evallib.store.summary import read_summary
from evallib.store.transcripts import uses
from evallib.store.workspace import claim_next, latest
from evallib.suite.skill import read_skill
from evallib.suite.text import plural

SUMMARIES = {"iteration": "summary.json", "tuning": "tuning.json", "catalogue": "catalogue.json"}


@contextmanager
def _numbered(settings: Settings, job: str, prefix: str = "") -> Iterator[Run]:
    """The next numbered folder, or the latest to resume. One that measured nothing is removed."""
    workspace = opening.workspace_of(settings, job)
    pipeline.sources([], settings.notebooks)
    if settings.against:
        read_summary(settings.against)
    last = latest(workspace, job) if settings.resume else None
    if last and (last / MANIFEST).exists():
        if opening.is_stale(last, settings) and not settings.apply:
            raise InputError(f"SKILL.md has changed since {last.name}. Run again without --resume.")
        yield _carry_on(settings, last)
    elif settings.dry_run:
        with tempfile.TemporaryDirectory() as passing:
            yield opening.create(settings, Path(passing), job)
    else:
        folder = claim_next(workspace, prefix or job)
        try:
            yield opening.create(settings, folder, job)
        except BaseException as fault:
            paid = any(usage.input_tokens for usage in ledger.entries(folder))
            if isinstance(fault, InputError | KeyboardInterrupt) and not paid:
                shutil.rmtree(folder)
                with suppress(OSError):
                    workspace.rmdir()
            raise


def _carry_on(settings: Settings, folder: Path) -> Run:
    """Reopen an iteration. This command's caps count from here."""
    run = opening.reopen(settings, folder)
    run.iteration.manifest.caps_since = len(ledger.entries(folder))
    if run.live:
        run.iteration.save()
    return run


def _perform(run: Run, plan: dict[str, Any]) -> Outcome:
    if run.settings.dry_run:
        return Outcome({"dry_run": True, **plan}, "Dry run: nothing was spent or saved.")
    pipeline.execute(run, measure=True)
    return _outcome(run)


def _outcome(run: Run) -> Outcome:
    job = run.iteration.manifest.job
    summary = json.loads((run.out / SUMMARIES[job]).read_bytes())
    summary |= {key: str((run.out / summary[key]).resolve()) for key in ("iteration", "report")}
    lines = list(TEXTS[job](summary))
    if not summary["complete"]:
        capped = run.settings.max_calls is not None or run.settings.max_cost is not None
        cause = (
            "calls failed or the cap was reached"
            if capped
            else "some calls failed or were not made"
        )
        lines.append(f"Incomplete: {cause}. Finished work is kept; carry on with --resume.")
    status = 1 if summary.get("healthy") is False else 0 if summary["complete"] else 3
    return Outcome(summary, "\n".join(["", *lines, f"\nReport: {summary['report']}"]), status)


def _answers(summary: dict[str, Any]) -> Iterator[str]:
    for answer in summary["answers"]:
        yield f"{answer['question']} {answer['headline']}\n    {answer['detail']}"
    for advice in summary["recommendations"][:1]:
        yield f"What to fix first?\n    {advice['text']}"


def _decision(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Decision: {summary['decision']}. {summary['reason']}"
    yield f"Best rewrite: {summary['candidate'] or 'none'}"
    yield summary["applying"]


def _fixes(summary: dict[str, Any]) -> Iterator[str]:
    counts = (plural(len(summary["skills"]), "skill"), plural(summary["queries"], "query"))
    yield (
        f"{', '.join(counts)}, {plural(len(summary['collisions']), 'colliding pair')} "
        f"on {summary['model']}."
    )
    yield from (
        f"{n}. {fix['skill']}: {fix['what_to_do']}" for n, fix in enumerate(summary["fixes"][:5], 1)
    )


TEXTS: dict[str, Callable[[dict[str, Any]], Iterator[str]]] = {
    "iteration": _answers,
    "tuning": _decision,
    "catalogue": _fixes,
}


def run(settings: Settings) -> Outcome:
    with _numbered(settings, "iteration") as work:
        iteration = work.iteration
        parts = iteration.manifest.parts or [
            p for p in iteration.available if settings.only in (None, p)
        ]
        if not parts:
            notes = "".join(f" {problem.message}" for problem in iteration.suite.problems[:3])
            lacking = {"triggers": "queries", "tasks": "cases", None: "queries or cases"}[
                settings.only
            ]
            cure = "Make a suite with `evallib init`, or name one with --triggers or --evals."
            raise InputError(f"Found no {lacking} to run for {settings.skill}.{notes} {cure}")
        for problem in iteration.suite.problems:
            print(f"Warning   {problem.message}", file=sys.stderr)
        plan = announce(work, *parts)
        for part in parts:
            work.begin(part)
        return _perform(work, plan)


def demo(settings: Settings) -> Outcome:
    return run(settings.model_copy(update={"skill": DEMO_SKILL}))


def analyze(settings: Settings) -> Outcome:
    work = opening.reopen(
        settings.model_copy(update={"measure": False}), settings.iteration or Path()
    )
    foreign = isinstance(work.iteration, ForeignIteration)
    if foreign and not any(trial.grading for trial in work.iteration.trials()):
        raise InputError(f"{settings.iteration} has outputs but no verdicts. Run `evallib grade`.")
    return _report(work)


def _report(work: Run) -> Outcome:
    for name in ("summary.json", "report.md", "report.html"):
        if not work.iteration.may_replace(work.out / name):
            raise InputError(
                f"{work.out / name} is another tool's file. Write elsewhere with --out."
            )
    pipeline.execute(work, measure=False)
    return _outcome(work)


def grade(settings: Settings) -> Outcome:
    """On another tool's outputs, or where only the judge differs, --backend names the judge."""
    if settings.iteration and settings.iteration.suffix == ".jsonl":
        return _grade_transcript(settings, settings.iteration)
    sources = settings.model_copy()
    settings.skill = settings.evals = settings.rubric = None
    settings.judge_backend, settings.backend = settings.judge_backend or settings.backend, None
    settings.judge_model, settings.model = settings.judge_model or settings.model, None
    work = opening.reopen(settings, settings.iteration or Path())
    work.iteration.manifest.caps_since = len(ledger.entries(work.iteration.folder))
    for note in revise(work, sources):
        print(f"Warning   {note}", file=sys.stderr)
    announce(work, "grading")
    work.iteration.save()
    with suppress(KeyboardInterrupt):
        grade_trials(work)
    return _report(work)


def _grade_transcript(settings: Settings, file: Path) -> Outcome:
    if not settings.skill:
        raise InputError("A transcript is scored against a skill. Name its folder with --skill.")
    traces, model = uses(file, read_skill(settings.skill).aliases)
    if not traces:
        raise InputError(f"{file} shows no use of {settings.skill.name}. Give another transcript.")
    with _numbered(settings, "iteration", "transcript") as work:
        opening.transcribe(work.iteration, traces, model)
        announce(work, "grading")
        with suppress(KeyboardInterrupt):
            grade_trials(work)
        return _report(work)


def tune(settings: Settings) -> Outcome:
    from evallib.improve.tuning import Tuning

    with _numbered(settings, "tuning") as work:
        tuning = Tuning(work)
        print(tuning.power, file=sys.stderr)
        return _perform(work, announce(work, *tuning.work()))


def catalogue(settings: Settings) -> Outcome:
    with _numbered(settings, "catalogue") as work:
        return _perform(work, announce(work, "triggers"))


def export(settings: Settings) -> Outcome:
    from evallib.analyse.results import Results
    from evallib.view.export import export

    work = opening.reopen(
        settings.model_copy(update={"measure": False}), settings.iteration or Path()
    )
    if work.iteration.manifest.job != "iteration":
        raise InputError(f"{settings.iteration} is no iteration. Its figures are in its JSON file.")
    files = [str(file) for file in export(Results(work.iteration), work.out)]
    return Outcome({"files": files}, "\n".join(files))


def init(settings: Settings) -> Outcome:
    from evallib.improve.scaffold import scaffold

    skill, more, work = read_skill(settings.skill or ""), settings.draft, None
    if more or settings.backend or settings.model:
        settings.draft = True
        work = opening.create(settings, opening.scratch(settings, "iteration"))
    files = scaffold(skill, work, more=more)
    lines = [f"{verb.capitalize()} {file}" for verb, some in files.items() for file in some]
    if files["created"]:
        todo = (
            "Read the drafts, which are model-labelled" if work else "Fill in the rows marked TODO"
        )
        lines.append(f"{todo}; `evallib lab` has an editor. Then: evallib run {settings.skill}")
    if any("drafted" in Path(file).name for file in files["created"]):
        lines.append("The drafted file is your set plus the drafts. Use it with --triggers.")
    return Outcome(files, "\n".join(lines))


def lab(settings: Settings, extra: list[str], announce_folder: Callable[[Outcome], None]) -> int:
    """Copy the notebooks, never over an edited one, and hand over to JupyterLab."""
    home = settings.notebooks or Path("lab").absolute()
    skill = (
        read_skill(settings.skill).folder if settings.skill else home / "datasets" / DEMO_SKILL.name
    )
    copies = {home / file.name: file for file in NOTEBOOKS.glob("*.ipynb")}
    if not settings.skill:
        copies |= {
            home / "datasets" / f.relative_to(DATASETS): f
            for f in DATASETS.rglob("*")
            if f.is_file()
        }
    for copy, original in copies.items():
        if not copy.exists():
            write(copy, original.read_bytes())
    announce_folder(
        Outcome({"notebooks": str(home), "skill": str(skill)}, f"Your notebooks are in {home}")
    )
    ours = {
        "EVALLIB_SKILL": str(skill),
        "EVALLIB_HOME": os.getcwd(),
        "JUPYTER_PREFER_ENV_PATH": "1",
    }
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={home}", *extra]
    with subprocess.Popen(command, env=os.environ | ours, stdout=sys.stderr) as server:
        try:
            return 2 if server.wait() else 0
        except KeyboardInterrupt:
            server.terminate()
            return 0
