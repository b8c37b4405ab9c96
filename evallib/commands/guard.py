"""history and gate: is the gain still there?"""

from pathlib import Path

from evallib.analyse.confirm import Confirmation, doubtful
from evallib.analyse.gate import Gate
from evallib.analyse.trend import Trend
from evallib.commands import Outcome, dry
from evallib.commands.folders import existing
from evallib.errors import InputError
from evallib.measure import opening
from evallib.measure.plan import announce
from evallib.settings import Settings
from evallib.store import history as database
from evallib.store.summary import Summary, folder_of, read_summary
from evallib.store.workspace import Shared, numbered
from evallib.view import verdict
from evallib.view.log import write_log

TICKS = {"pass": "x", "fail": " "}
STATUS = {"pass": 0, "regression": 1, "inconclusive": 3}


def history(settings: Settings) -> Outcome:
    named = settings.skill or Path()
    workspace = named if (named / "workspace.json").exists() else opening.workspace_of(settings)
    if not (rounds := Trend.of(workspace).rounds):
        raise InputError(
            f"{workspace} has no finished iteration. Use `evallib run`, or --workspace."
        )
    if settings.pin:
        if not any(one.name == f"iteration-{settings.pin}" and one.complete for one in rounds):
            raise InputError(f"{workspace} has no complete iteration-{settings.pin} to pin.")
        with Shared.editing(workspace) as shared:
            shared.baseline = f"iteration-{settings.pin}"
    trend = write_log(workspace)
    table, checklist, lines = (
        trend.table().to_dict("records"),
        trend.checklist().to_dict("records"),
        [],
    )
    for at, row in enumerate(table):
        lines.append(
            f"{row['round']}, {row['date']}, {row['model']}: "
            f"{row['grade'] or 'no grade'}, {row['score']}"
        )
        lines += [
            f"    {name:<11}{rates[at]}"
            for name, rates in list(trend.scores().items())[:3]
            if rates[at].n
        ]
        lines += [
            f"    {text}"
            for text in (row["what changed"], row["why"] and f"Why: {row['why']}")
            if text
        ]
    lines += [
        "",
        *(
            f"[{TICKS.get(r['result'], '-')}] {r['ready to ship?']}. {r['why not']}"
            for r in checklist
        ),
    ]
    lines += ["", *trend.warnings(), trend.held_out, trend.next_step]
    document = {
        "skill": trend.rounds[-1].skill,
        "baseline": trend.baseline.name,
        "ready": trend.ready,
        "next": trend.next_step.replace("**", ""),
        "warnings": trend.warnings(),
        "checklist": {row["ready to ship?"]: row["result"] != "fail" for row in checklist},
        "iterations": [
            one.model_dump(
                include={
                    "name",
                    "created",
                    "backend",
                    "model",
                    "complete",
                    "note",
                    "digests",
                    "score",
                }
            )
            | {"changed": trend.changed(at)}
            for at, one in enumerate(trend.rounds)
        ],
        "database": str(workspace / database.FILE),
    }
    return Outcome(document, "\n".join(lines).replace("**", "").replace("\n\n\n", "\n\n"))


def _baseline(settings: Settings, home: Path, current: Summary) -> tuple[Summary, Path]:
    """The one given, or else the one pinned, or else the first."""
    if settings.baseline:
        return read_summary(settings.baseline), settings.baseline
    if current.catalogue:
        earlier = [
            f
            for f in numbered(home.parent, "catalogue").values()
            if (f / "catalogue.json").exists()
        ]
        found = read_summary(earlier[0]) if earlier else None
    else:
        found = trend.baseline if (trend := Trend.of(home.parent)).rounds else None
    if not found:
        raise InputError(
            f"There is no history beside {home}. Give the run to compare with, with --baseline."
        )
    return found, home.parent / found.name


def gate(settings: Settings) -> Outcome:
    path = settings.iteration or Path()
    current, home = read_summary(path), path if path.is_dir() else path.parent
    baseline, source = _baseline(settings, home, current)
    judged = Gate(baseline, current, strict=settings.strict, require=settings.require)
    if not settings.baseline and baseline.name == current.name:
        judged.notes.append("This run is itself the baseline.")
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
    return Outcome(document, verdict.as_text(judged), STATUS[judged.verdict])
