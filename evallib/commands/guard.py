"""history and gate: is the gain still there?"""

from pathlib import Path
from typing import Any

from evallib.analyse.drops import labelled
from evallib.analyse.figures import Finding
from evallib.analyse.gate import Gate
from evallib.commands import Outcome, dry
from evallib.commands.folders import existing
from evallib.errors import InputError
from evallib.improve.confirm import Confirmation, doubtful
from evallib.measure import opening
from evallib.measure.plan import announce, in_all
from evallib.method.sitting import history_of
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.files import restore
from evallib.store.history import FILE, Runs, runs_under
from evallib.store.published import reserve
from evallib.store.records import Usage
from evallib.store.summary import Summary, folder_of, read_summary
from evallib.store.workspace import SELECTION, Selection, Shared, numbered, open_iteration
from evallib.suite.places import Survey
from evallib.suite.repository import changed_since
from evallib.view import log, verdict
from evallib.view.wording import worded

STATUS = {"pass": 0, "regression": 1, "inconclusive": 3}
TICKED = {"pass": True, "fail": False}
OF_A_ROUND = {
    "name",
    "created",
    "backend",
    "model",
    "complete",
    "note",
    "digests",
    "score",
    "edited",
}


def history(settings: Settings) -> Outcome:
    named = settings.skill or Path()
    workspace = named if (named / "workspace.json").exists() else opening.workspace_of(settings)
    if not (rounds := history_of(workspace).rounds):
        raise InputError(
            f"{workspace} has no finished iteration. Use `evallib run`, or --workspace."
        )
    if settings.pin:
        if not any(one.name == f"iteration-{settings.pin}" and one.complete for one in rounds):
            raise InputError(f"{workspace} has no complete iteration-{settings.pin} to pin.")
        with Shared.editing(workspace) as shared:
            shared.baseline = f"iteration-{settings.pin}"
    found = log.write_log(workspace)
    applied = Shared.of(workspace).applied
    document = {
        "skill": found.rounds[-1].skill,
        "baseline": found.baseline.name,
        "decision": found.decisions[-1],
        "ready": found.ready,
        "next": worded(found.next_step()).replace("**", ""),
        "warnings": list(map(worded, found.warnings())),
        "checklist": {
            worded(what): TICKED.get(result) for what, result, _ in found.checklist().values
        },
        "iterations": [
            one.model_dump(include=OF_A_ROUND) | {"changed": worded(found.changed(at))}
            for at, one in enumerate(found.rounds)
        ],
        "applied": [one.model_dump() for one in applied],
        "database": str(workspace / FILE),
    }
    tuned = [f"{one.when}: applied {one.name}. {' '.join(one.reasons)}" for one in applied]
    return Outcome(document, "\n".join([*tuned, log.as_text(found)]))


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
    home = settings.out or (path if path.is_dir() else path.parent)
    runs = runs_under(path)
    if not runs and not (path / SELECTION).is_file():
        runs = {"": (path, read_summary(path))}
    reserve(home, verdict.FILES)
    chosen = _selected(settings, runs)
    baselines = runs_under(settings.baseline, pinned=True) if settings.baseline else {}
    documents, plans = [], []
    for key, (place, current) in chosen.items():
        baseline = settings.baseline
        if baselines:
            baseline = _namesake(key, current, baselines)
        if baselines and not baseline:
            why = Finding("gate.no-baseline", name=current.skill)
            documents.append(verdict.not_compared(current.skill, "pass", why))
            continue
        judged, plan = _judged(settings.but(baseline=baseline), place, current)
        documents.append(verdict.verdict_of(judged))
        plans.append(plan)
        settings = _with_less(settings, plan)
    if settings.dry_run:
        return dry(plans[0] if "" in chosen and plans else in_all(plans))
    if "" not in chosen:
        absent = _absent(settings, path, runs, baselines) if "" not in runs else []
        documents = [verdict.together([*documents, *absent])]
    document = verdict.save_verdict(documents[0], home)
    return Outcome(document, verdict.as_text(document), STATUS[document["verdict"]])


def _selected(settings: Settings, runs: Runs) -> Runs:
    """By --tag and --since. A run whose skill cannot be found counts as changed."""
    if settings.tag:
        runs = {key: (place, one.tagged(settings.tag)) for key, (place, one) in runs.items()}
        runs = {
            k: (place, one) for k, (place, one) in runs.items() if labelled(one) or one.own_trials
        }
    if not settings.since:
        return runs
    folders = {key: folder_of(*run) for key, run in runs.items()}
    skills = {key: open_iteration(one).source("skill") for key, one in folders.items() if one}
    changed = changed_since(settings.since, [one for one in skills.values() if one], Survey())
    return {key: run for key, run in runs.items() if skills.get(key) in (None, *changed)}


def _namesake(key: str, current: Summary, baselines: Runs) -> Path | None:
    """The baseline of the same skill: in the same place, or else on the same model."""
    alike = {name: run for name, run in baselines.items() if run[1].skill == current.skill}
    ranked = sorted(alike, key=lambda name: (name != key, alike[name][1].model != current.model))
    return alike[ranked[0]][0] if ranked else None


def _absent(settings: Settings, path: Path, runs: Runs, baselines: Runs) -> list[verdict.Document]:
    """A skill that could not be run, or that has gone without a word, cannot pass."""
    selection = restore(path / SELECTION, Selection) or Selection()
    why = {k: Finding("gate.refused", name=k, why=v) for k, v in selection.refused.items()}
    known = {*selection.passed_over, *(one.skill for _, one in runs.values())}
    for _, one in () if settings.since or settings.tag else baselines.values():
        if known.isdisjoint([one.skill, one.listed_as]):
            why.setdefault(one.listed_as or one.skill, Finding("gate.no-run", name=one.skill))
    return [verdict.not_compared(name, "inconclusive", finding) for name, finding in why.items()]


def _judged(settings: Settings, path: Path, current: Summary) -> tuple[Gate, dict[str, Any]]:
    """And the plan of --confirm, with what that then spent."""
    baseline, source = _baseline(settings, path if path.is_dir() else path.parent, current)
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


def _with_less(settings: Settings, spent: dict[str, Any]) -> Settings:
    """The caps hold for all the skills together."""
    calls, cost = settings.max_calls, settings.max_cost
    return settings.but(
        max_calls=calls and max(0, calls - spent["requests"]),
        max_cost=cost and max(0, cost - (spent["cost_usd"] or 0)),
    )
