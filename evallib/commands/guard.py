"""history and gate: is the gain still there?"""

from pathlib import Path

from evallib.analyse.figures import Finding
from evallib.analyse.gate import Gate
from evallib.commands import Outcome, dry
from evallib.commands.folders import existing
from evallib.errors import InputError
from evallib.improve.confirm import Confirmation, doubtful
from evallib.measure import opening
from evallib.measure.plan import announce
from evallib.method.sitting import history_of
from evallib.settings import Settings
from evallib.store.history import FILE
from evallib.store.published import reserve
from evallib.store.summary import Summary, folder_of, read_summary
from evallib.store.workspace import Shared, numbered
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
    current, home = read_summary(path), path if path.is_dir() else path.parent
    baseline, source = _baseline(settings, home, current)
    judged = Gate(baseline, current, strict=settings.strict, require=settings.require)
    reserve(settings.out or home, verdict.FILES)
    if not settings.baseline and baseline.name == current.name:
        judged.notes.append(Finding("gate.is-baseline"))
    plan = {"requests": 0, "cost_usd": 0}
    if settings.confirm and doubtful(judged):
        if not (folder := folder_of(path, current)):
            raise InputError(
                f"--confirm needs the iteration that {path} came from. Give its folder."
            )
        with existing(settings, folder) as run:
            confirmation = Confirmation(run, judged, source)
            plan = announce(run, *confirmation.work())
            if run.measuring:
                confirmation.carry_out()
    if settings.dry_run:
        return dry(plan)
    document = verdict.save_verdict(judged, settings.out or home)
    return Outcome(document, verdict.as_text(document), STATUS[judged.verdict])
