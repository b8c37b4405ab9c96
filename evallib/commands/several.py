"""run, of several skills or models: one agreement, one pair of caps, and one page."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evallib.commands import Outcome, dry
from evallib.commands.measuring import run
from evallib.errors import InputError, NothingToRun
from evallib.measure import opening
from evallib.measure.consent import confirm, has_consent, may_go_on
from evallib.measure.plan import in_all
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.files import save
from evallib.store.published import reserve
from evallib.store.records import Usage
from evallib.store.workspace import SELECTION, Selection, latest
from evallib.suite.places import Survey
from evallib.suite.repository import changed_since, skills_under
from evallib.suite.text import digest, plural, slug

SEAT = ("backend", "model", "base_url")
Planned = tuple[Settings, dict[str, Any]]


def run_all(given: Sequence[Settings]) -> Outcome:
    first = given[0]
    many = [one.but(skill=skill) for one in given for skill in _skills_of(one)]
    is_one_skill = many == list(given) and len(many) == 1
    many, passed_over = _changed(many)
    if is_one_skill and many:
        try:
            return run(first)
        except NothingToRun as nothing:
            if not first.tag:
                raise
            passed_over = {_name(first): str(nothing)}
            many = []
    home = first.workspace or Path("reports").absolute()
    if many:
        reserve(home, ["index.html", SELECTION], "--workspace")
    plans, refusals = _plan_each(many, home, passed_over)
    if not plans and (refusals or not (first.since or first.tag)):
        raise InputError(
            refusals[0]["error"]["message"] if refusals else next(iter(passed_over.values()))
        )
    costs = [plan["cost_usd"] for _, plan in plans]
    total = in_all([plan for _, plan in plans])
    requests = total["requests"]
    print(f"In all    {plural(len(plans), 'run')}, about {requests:,} calls\n", file=sys.stderr)
    if first.dry_run:
        runs = [plan for _, plan in plans] + refusals
        return dry(total | {"runs": runs, "passed_over": passed_over})
    has_agreed = confirm(first, sum(cost or 0 for cost in costs))
    agreed = [one.but(yes=has_agreed or first.yes) for one, _ in plans]
    outcomes = _run_each(agreed, costs) if agreed else []
    entries = refusals + [one.document for one in outcomes]
    statuses = {one.status for one in outcomes} | ({2} if refusals else set())
    document: dict[str, Any] = {
        "complete": statuses <= {0, 1},
        "index": None,
        "runs": entries,
        "passed_over": passed_over,
    }
    lines = [
        *map(_line, entries),
        *(f"{name}: passed over. {why}" for name, why in passed_over.items()),
    ]
    if not is_one_skill:
        document["index"] = _write_index(entries, passed_over, home)
        lines.append(f"\nIndex: {document['index']}")
    if errors := [entry["error"] for entry in entries if "error" in entry]:
        document["error"] = errors[0]
    return Outcome(
        document, "\n".join(["", *lines]), next((s for s in (2, 1, 3) if s in statuses), 0)
    )


def _name(settings: Settings) -> str:
    return (settings.skill or Path()).resolve().name


def _skills_of(settings: Settings) -> list[Path | None]:
    return [*skills_under(settings.skill or Path())] or [settings.skill]


def _changed(many: list[Settings]) -> tuple[list[Settings], dict[str, str]]:
    """Those that --since picks, and why each of the others is passed over."""
    if not (since := many[0].since):
        return many, {}
    skills = list(dict.fromkeys(one.skill for one in many if one.skill))
    changed = set(changed_since(since, skills, Survey()))
    why = f"It has not changed since {since}."
    passed_over = {_name(one): why for one in many if one.skill not in changed}
    return [one for one in many if one.skill in changed], passed_over


def _write_index(entries: list[Any], passed_over: dict[str, str], home: Path) -> str:
    from evallib.view.index import write_index

    reserve(home, ["index.html", SELECTION], "--workspace")
    refused = {one["skill"]: one["error"]["message"] for one in entries if "error" in one}
    save(home / SELECTION, Selection(passed_over=passed_over, refused=refused))
    return str(write_index(entries, home, passed_over))


def _refusal(settings: Settings, fault: InputError) -> dict[str, Any]:
    return {"skill": _name(settings), "error": {"message": str(fault)}}


def _line(entry: dict[str, Any]) -> str:
    if "error" in entry:
        return f"{entry['skill']}: {entry['error']['message']}"
    seat = f"{entry['model']} ({entry['backend']})"
    return f"{entry['skill']} on {seat}: {entry['decision']['headline']} {entry['decision']['why']}"


def _plan_each(
    many: Sequence[Settings], home: Path, passed_over: dict[str, str]
) -> tuple[list[Planned], list[Any]]:
    """Those that can run, each with a workspace of its own and its plan; and the refusals."""
    plans, refusals, places = list[Planned](), [], set()
    differing = [n for n in SEAT if len({getattr(one, n) for one in many}) > 1]
    for one in many:
        try:
            name = opening.workspace_of(one.but(workspace=None)).name
            seat = [
                digest(one.base_url)[:6] if n == "base_url" else getattr(one, n) for n in differing
            ]
            place = home / "--".join([name, *(slug(part[-60:]) for part in seat if part)])
            if place in places:  # a namesake, in another plugin
                above = (one.skill or home).resolve().parts[-3:-1]
                place = place.with_name(f"{place.name}--{slug('-'.join(above))}")
            if place in places:
                raise InputError(f"Two skills are named {name}. Run them apart, with --workspace.")
            places.add(place)
            placed = one.but(workspace=place)
            plans.append((placed, run(placed.but(dry_run=True)).document))
        except NothingToRun as nothing:
            passed_over[_name(one)] = str(nothing)
        except InputError as fault:
            refusals.append(_refusal(one, fault))
    return plans, refusals


def _run_each(many: Sequence[Settings], estimates: Sequence[float | None]) -> list[Outcome]:
    """Each gets what those before it have left of the caps, or of the $2 that need no consent."""
    calls, cost, outcomes, spent = many[0].max_calls, many[0].max_cost, [], 0.0
    for settings, estimate in zip(many, estimates, strict=True):
        if spent and estimate and not has_consent(settings):
            if spent + estimate > ledger.ASK_ABOVE and may_go_on(id(many)):
                settings = settings.but(yes=True)
            else:
                settings = settings.but(max_cost=max(0, ledger.ASK_ABOVE - spent))
        else:
            settings = settings.but(max_calls=calls, max_cost=cost)
        last = latest(opening.workspace_of(settings), "iteration") if settings.resume else None
        before = Usage.total(ledger.entries(last) if last else [])
        try:
            outcomes.append(done := run(settings))
        except InputError as fault:
            outcomes.append(Outcome(_refusal(settings, fault), "", 2))
            continue
        usage = done.document["usage"]
        calls = calls and max(0, calls - usage["requests"] + before.requests)
        own = (usage["cost_usd"] or 0) - (before.cost_usd or 0)
        cost, spent = cost and max(0, cost - own), spent + own
        if done.interrupted:
            break
    return outcomes
