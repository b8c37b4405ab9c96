"""gate: is a run, or a folder of runs, worse than its baseline?"""

from pathlib import Path
from typing import Any

from evallib.analyse.drops import labelled
from evallib.analyse.figures import Finding
from evallib.analyse.gate import Gate
from evallib.commands import Outcome, dry
from evallib.commands.folders import existing
from evallib.errors import InputError, warn
from evallib.improve.confirm import Confirmation, doubtful
from evallib.measure.plan import announce, in_all
from evallib.method.sitting import history_of
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.files import restore
from evallib.store.history import Runs, baselines_under, namesake, runs_under
from evallib.store.published import reserve
from evallib.store.records import Usage
from evallib.store.summary import Summary, folder_of, read_summary
from evallib.store.workspace import SELECTION, Selection, numbered, open_iteration
from evallib.suite.places import Survey
from evallib.suite.repository import changed_since
from evallib.view import verdict

STATUS = {"pass": 0, "regression": 1, "inconclusive": 3}


def _baseline(settings: Settings, home: Path, current: Summary) -> tuple[Summary, Path]:
    """The one given, or else the one pinned, or else the first."""
    if settings.baseline:
        return read_summary(settings.baseline), settings.baseline
    if current.catalogue:
        for folder in numbered(home.parent, "catalogue").values():
            if (folder / "catalogue.json").exists():
                return read_summary(folder), folder
    elif (found := history_of(home.parent)).rounds:
        return found.baseline, home.parent / found.baseline.name
    cure = "Give the run to compare with, with --baseline."
    raise InputError(f"There is no history beside {home}. {cure}")


def gate(settings: Settings) -> Outcome:
    path = settings.iteration or Path()
    home, runs = settings.out or _folder_at(path), runs_under(path)
    is_one_run = not (runs or (path / SELECTION).is_file())
    if is_one_run:
        runs = {path.name: (path, read_summary(path))}
    reserve(home, verdict.FILES)
    baselines = baselines_under(settings.baseline)
    documents, plans = [], []
    for key, (place, current) in _selected(settings, runs).items():
        baseline = namesake(baselines, current.skill, current.model, key) or settings.baseline
        if baselines and baseline == settings.baseline:
            documents.append(verdict.of_new_skill(Gate(current, current, require=settings.require)))
            continue
        judged, plan = _judged(settings.but(baseline=baseline), place, current)
        documents.append(verdict.verdict_of(judged, beside_report=home == _folder_at(place)))
        plans.append(plan)
        settings = settings.after_spending(plan["requests"], plan["cost_usd"])
    if settings.dry_run:
        return dry(plans[0] if is_one_run and plans else in_all(plans))
    if not is_one_run:
        documents += _absent(settings, path, runs, baselines)
    whole = documents[0] if is_one_run and documents else verdict.together(documents)
    document = verdict.save_verdict(whole, home)
    return Outcome(document, verdict.as_text(document), STATUS[document["verdict"]])


def _folder_at(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _selected(settings: Settings, runs: Runs) -> Runs:
    """By --tag and --since. A run whose skill cannot be found counts as changed."""
    if settings.tag:
        tagged = {key: (place, one.tagged(settings.tag)) for key, (place, one) in runs.items()}
        runs = {key: run for key, run in tagged.items() if labelled(run[1]) or run[1].own_trials}
        if tagged and not runs:
            warn(f"No row has the tag {' or '.join(settings.tag)}, so nothing is compared.")
    if not settings.since:
        return runs
    folders = {key: folder_of(*run) for key, run in runs.items()}
    skills = {key: open_iteration(one).source("skill") for key, one in folders.items() if one}
    changed = changed_since(settings.since, [one for one in skills.values() if one], Survey())
    return {key: run for key, run in runs.items() if skills.get(key) in (None, *changed)}


def _absent(settings: Settings, path: Path, runs: Runs, baselines: Runs) -> list[verdict.Document]:
    """A skill cannot pass if it could not be run, has lost its suite, or went without a word."""
    selection = restore(path / SELECTION, Selection) or Selection()
    why = {k: Finding("gate.refused", name=k, why=v) for k, v in selection.refused.items()}
    known = {*selection.passed_over, *(one.skill for _, one in runs.values())}
    for _, one in baselines.values():
        names, name = {one.skill, one.listed_as}, one.listed_as or one.skill
        if names & set(selection.without_suite):
            why.setdefault(name, Finding("gate.no-suite", name=one.skill))
        elif known.isdisjoint(names) and not (settings.since or settings.tag):
            why.setdefault(name, Finding("gate.no-run", name=one.skill))
    return [verdict.not_compared(name, "inconclusive", finding) for name, finding in why.items()]


def _judged(settings: Settings, path: Path, current: Summary) -> tuple[Gate, dict[str, Any]]:
    """And the plan of --confirm, with what that then spent."""
    baseline, source = _baseline(settings, _folder_at(path), current)
    judged = Gate(baseline, current, strict=settings.strict, require=settings.require)
    if not settings.baseline and baseline.name == current.name:
        judged.notes.append(Finding("gate.is-baseline"))
    if not (settings.confirm and doubtful(judged)):
        return judged, {"requests": 0, "cost_usd": 0}
    if not (folder := folder_of(path, current)):
        raise InputError(f"--confirm needs the iteration that {path} came from. Give its folder.")
    with existing(settings, folder) as run:
        confirmation, before = Confirmation(run, judged, source), len(ledger.entries(folder))
        plan = announce(run, *confirmation.work())
        if run.measuring:
            confirmation.carry_out()
            plan |= Usage.total(ledger.entries(folder)[before:]).model_dump()
    return judged, plan
