"""run, demo, tune and catalogue: each makes a numbered folder and ends in a report."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evallib import pipeline
from evallib.bundled import DEMO_SKILL
from evallib.commands import Outcome, dry
from evallib.commands.folders import numbered, outcome
from evallib.errors import InputError
from evallib.measure import opening
from evallib.measure.carry import carry_over
from evallib.measure.plan import announce, confirm
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.proposals import Proposals
from evallib.store.records import Usage
from evallib.store.workspace import latest
from evallib.store.workspace import numbered as iterations
from evallib.suite.text import slug

LACKING = {
    "triggers": "queries",
    "tasks": "cases",
    "behaviour": "behaviour cases",
    None: "queries or cases",
}


def _perform(run: Run, plan: dict[str, Any]) -> Outcome:
    if run.settings.dry_run:
        return dry(plan)
    interrupted = pipeline.execute(run, measure=True)
    return outcome(run)._replace(interrupted=interrupted)


def run(settings: Settings) -> Outcome:
    with numbered(settings, "iteration") as work:
        iteration, manifest = work.iteration, work.iteration.manifest
        if not manifest.parts:
            manifest.parts = [part for part in iteration.available if settings.only in (None, part)]
            _follow_on(work)
        if not manifest.parts:
            notes = "".join(f" {problem.message}" for problem in iteration.suite.problems[:3])
            cure = (
                "Make a suite with `evallib init`, or name one "
                "with --triggers, --evals or --behaviour."
            )
            raise InputError(
                f"Found no {LACKING[settings.only]} to run for {settings.skill}.{notes} {cure}"
            )
        for problem in iteration.suite.problems:
            print(f"Warning   {problem.message}", file=sys.stderr)
        plan = announce(work, *manifest.parts)
        if work.measuring:
            iteration.save()
        return _perform(work, plan)


def _follow_on(work: Run) -> None:
    """Take from the run before: the reasons for the edits accepted there and, if asked, results."""
    settings, iteration = work.settings, work.iteration
    earlier = [
        f
        for f in iterations(opening.workspace_of(settings)).values()
        if (f / "summary.json").exists()
    ]
    if earlier:
        accepted = (e for e in Proposals.of(earlier[-1]).edits if e.status == "accepted")
        iteration.manifest.reasons = [
            f"Edit {e.number} of {earlier[-1].name}: {e.reason}" for e in accepted
        ]
    if settings.changed or settings.reuse_baseline:
        source = settings.baseline or next(reversed(earlier), None)
        carried = source and carry_over(iteration, source, baseline_arm_only=not settings.changed)
        print(f"Carried   {carried or 'nothing, as there is no earlier run'}", file=sys.stderr)


def run_all(many: Sequence[Settings]) -> Outcome:
    """Several skills or models, within one agreement and one pair of caps, with an index page."""
    if len(many) == 1:
        return run(many[0])
    from evallib.view.index import write_index

    first, home = many[0], many[0].workspace or Path("reports").absolute()
    plans, entries = _planned(many, home)
    costs = [plan["cost_usd"] for _, plan in plans]
    total = {
        "requests": sum(p["requests"] for _, p in plans),
        "cost_usd": None if None in costs else sum(costs),
    }
    print(f"In all    {len(plans)} runs, about {total['requests']:,} calls\n", file=sys.stderr)
    if first.dry_run:
        return dry(total | {"runs": [plan for _, plan in plans] + entries})
    confirm(first, sum(cost or 0 for cost in costs))
    calls, cost, statuses = first.max_calls, first.max_cost, {2} if entries else set()
    for settings, _ in plans:
        before = _spent(settings)
        done = run(
            settings.model_copy(
                update={"max_calls": calls, "max_cost": cost, "yes": None not in costs or first.yes}
            )
        )
        entries.append(done.document)
        statuses.add(done.status)
        usage = done.document["usage"]
        calls = calls and max(0, calls - usage["requests"] + before.requests)
        cost = cost and max(0, cost - (usage["cost_usd"] or 0) + (before.cost_usd or 0))
        if done.interrupted:
            break
    index = write_index(entries, home)
    lines = [
        f"{e['skill']}: "
        + (
            e["error"]["message"]
            if "error" in e
            else f"{e['answers'][0]['headline']} on {e['model']}"
        )
        for e in entries
    ]
    document = {"complete": statuses <= {0, 1}, "index": str(index), "runs": entries}
    document |= {"error": entries[0]["error"]} if 2 in statuses else {}
    return Outcome(
        document,
        "\n".join(["", *lines, f"\nIndex: {index}"]),
        next((s for s in (2, 1, 3) if s in statuses), 0),
    )


def _planned(many: Sequence[Settings], home: Path) -> tuple[list[tuple[Settings, Any]], list[Any]]:
    """Those that can run, each with a workspace of its own and its plan; and the refusals."""
    plans: list[tuple[Settings, Any]] = []
    refused: list[Any] = []
    models = {one.model for one in many}
    for one in many:
        try:
            name = opening.workspace_of(one.model_copy(update={"workspace": None})).name
            place = home / (name + f"--{slug(str(one.model)[-60:])}" * (len(models) > 1))
            if any(other.workspace == place for other, _ in plans):
                raise InputError(
                    f"Two of the skills are named {name}. Run them apart, with --workspace."
                )
            one = one.model_copy(update={"workspace": place})
            plans.append((one, run(one.model_copy(update={"dry_run": True})).document))
        except InputError as fault:
            refused.append({"skill": (one.skill or home).name, "error": {"message": str(fault)}})
    if not plans:
        raise InputError(refused[0]["error"]["message"])
    return plans, refused


def _spent(settings: Settings) -> Usage:
    """What an iteration that is to be resumed has already cost."""
    last = settings.resume and latest(opening.workspace_of(settings), "iteration")
    return Usage.total(ledger.entries(last) if last else [])


def demo(settings: Settings) -> Outcome:
    return run(settings.model_copy(update={"skill": DEMO_SKILL}))


def tune(settings: Settings) -> Outcome:
    from evallib.improve.tuning import Tuning

    with numbered(settings, "tuning") as work:
        tuning = Tuning(work)
        print(tuning.power, file=sys.stderr)
        return _perform(work, announce(work, *tuning.work()))


def catalogue(settings: Settings) -> Outcome:
    with numbered(settings, "catalogue") as work:
        for problem in work.iteration.manifest.lint:
            print(f"Warning   {problem.message}", file=sys.stderr)
        return _perform(work, announce(work, "triggers"))
