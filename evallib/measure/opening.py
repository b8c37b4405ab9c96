"""From settings to an iteration: a new one with its snapshot, or one that exists."""

import os
import re
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evallib.backends import BACKENDS
from evallib.errors import InputError
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store import ledger
from evallib.store.files import relative, restore
from evallib.store.foreign import ForeignIteration
from evallib.store.iteration import MANIFEST, Iteration, Manifest
from evallib.store.records import Trace
from evallib.store.summary import Summary, read_summary
from evallib.store.workspace import Shared, locate, open_iteration, snapshot, staged_files
from evallib.suite import listing
from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import Case
from evallib.suite.check import lint
from evallib.suite.documents import error, warning
from evallib.suite.find import Suite, read_suite
from evallib.suite.lint_skill import lint_skill
from evallib.suite.listing import Entry
from evallib.suite.queries import Query
from evallib.suite.skill import Skill, read_skill
from evallib.suite.split import split
from evallib.suite.text import slug

QUICK = {"trigger": 3, "skip": 2}
RIVALS_QUERIES = 5
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def models(settings: Settings) -> dict[str, Any]:
    """The backend and model of agent and judge. A key in the environment changes nothing."""
    usual = os.environ.get("EVALLIB_BACKEND") or "local"
    backend = settings.backend or usual
    if backend not in BACKENDS:
        raise InputError(f"EVALLIB_BACKEND is {backend!r}. Use {' or '.join(BACKENDS)}.")
    model = settings.model or (backend == usual and os.environ.get("EVALLIB_MODEL"))
    model = model or BACKENDS[backend].default_model
    judge = settings.judge_backend or backend
    if backend == "local" and re.fullmatch(r"claude-[\w.-]+|sonnet|opus|haiku", model):
        raise InputError(f"{model} is no local model. Add --backend anthropic or claude-code.")
    if settings.base_url and backend == judge == "local":
        raise InputError("--base-url is not for the local backend. Add --backend anthropic.")
    if settings.batch and "anthropic" not in (backend, judge):
        raise InputError("--batch is for the Messages API. Add --backend anthropic.")
    if settings.batch and settings.scheduler:
        raise InputError("--batch and --scheduler are two ways to send probes. Choose one.")
    return {
        "backend": backend,
        "model": model,
        "base_url": _without_login(settings.base_url),
        "deterministic": BACKENDS[backend].small,
        "listing_budget": settings.listing_budget or BACKENDS[backend].listing_budget(model),
        "judge_backend": judge,
        "judge_model": settings.judge_model
        or (model if judge == backend else BACKENDS[judge].default_model),
    }


def _without_login(url: str | None) -> str | None:
    if not url or "@" not in url:
        return url
    return f"{url.partition('://')[0]}://{url.rpartition('@')[2]}"


def workspace_of(settings: Settings, job: str = "iteration") -> Path:
    if not settings.skill:
        raise InputError("Name the skill's folder.")
    if job == "catalogue":
        return locate(settings.skill.resolve().name, settings.skill, settings.workspace)
    skill = read_skill(settings.skill)
    return locate(skill.stated_name or skill.name, skill.folder, settings.workspace)


def scratch(settings: Settings, job: str) -> Path:
    """Where exploring goes: outside the numbered history, and apart for each model."""
    return (
        workspace_of(settings, job) / "scratch" / f"{job}-{slug(models(settings)['model'][-60:])}"
    )


def is_stale(folder: Path, settings: Settings) -> bool:
    """Whether the skill has changed since the iteration took its snapshot."""
    iteration = open_iteration(folder)
    if iteration.manifest.job == "catalogue" and settings.skill:
        skills = listing.skills_in(settings.skill)
        return iteration.manifest.entries != [Entry.of(s) for s in skills if not s.manual_only]
    if not (iteration.manifest.listed_as and settings.skill):
        return False
    return iteration.files() != staged_files(
        read_skill(settings.skill), iteration.manifest.withheld
    )


def create(settings: Settings, folder: Path, job: str = "iteration") -> Run:
    """Snapshot the skill and its suite into `folder`. Records already there stay usable."""
    manifest = Manifest(
        skill="",
        job=job,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        quick=settings.quick,
        caps_since=len(ledger.entries(folder)),
        **models(settings),
    )
    if earlier := restore(folder / MANIFEST, Manifest):
        manifest.parts = earlier.parts
    _overlay(manifest, settings)
    iteration = Iteration(folder, manifest, Suite())
    if job == "catalogue":
        _fill_catalogue(iteration, settings)
    else:
        _fill(iteration, settings)
    manifest.listing = listing.shown(manifest.entries, manifest.listing_budget)
    if (
        job == "catalogue"
        and len(manifest.entries) > listing.NEAREST_FROM
        and not all(manifest.listing.values())
    ):
        manifest.neighbours = listing.neighbours(manifest.entries, manifest.listing_budget)
        manifest.listing = {entry.name: entry.text for entry in manifest.entries}
    iteration.save()
    return Run(settings, iteration)


def _overlay(manifest: Manifest, settings: Settings) -> None:
    """The settings that may change after an iteration has begun."""
    manifest.probes = settings.probes or manifest.probes
    manifest.trials = settings.trials or manifest.trials
    manifest.rounds = settings.rounds or manifest.rounds
    manifest.candidates = settings.candidate or manifest.candidates
    manifest.ablate |= settings.ablate
    manifest.compare |= settings.compare
    manifest.live |= settings.live
    manifest.mutate |= settings.mutate
    manifest.batch |= settings.batch
    manifest.note = settings.note or manifest.note
    manifest.votes = settings.votes or manifest.votes


def _fill(iteration: Iteration, settings: Settings) -> None:
    manifest, folder = iteration.manifest, iteration.folder
    versions = {"skill": (skill := read_skill(settings.skill or ""))}
    if folder.resolve().is_relative_to(skill.folder.resolve()):
        raise InputError(f"{folder} is inside the skill. Choose a folder outside it.")
    if settings.old_skill:
        versions["old_skill"] = read_skill(settings.old_skill)
    elif "old_skill" in settings.arm:
        raise InputError("The old_skill arm needs its folder. Give it with --old-skill.")
    named = (settings.triggers, settings.evals, settings.rubric, settings.behaviour)
    suite, workspace = read_suite(skill, *named), workspace_of(settings)
    iteration.suite = suite
    with (
        nullcontext(Shared.of(workspace))
        if settings.dry_run
        else Shared.editing(workspace) as shared
    ):
        shared.sides = split(suite.queries, shared.sides)
        if settings.baseline:
            _follow(shared, read_summary(settings.baseline))
        shared.holdout.size = (
            shared.holdout.size if settings.hold_out is None else settings.hold_out
        )
        shared.holdout.divide(suite.cases)
        shared.holdout.divide(suite.behaviours)
        rivals = _rivals(iteration, list(versions.values()), settings.rivals, shared)
    manifest.holdout = shared.holdout
    manifest.skill, manifest.listed_as = skill.stated_name or skill.name, skill.name
    manifest.manual_only = skill.manual_only
    manifest.lint = lint(skill, suite, shared.sides)
    manifest.sides = {query.key: shared.sides[query.key] for query in suite.queries}
    paths = {name: version.folder for name, version in versions.items()} | suite.sources
    manifest.paths = {k: relative(p, folder) for k, p in paths.items()}
    manifest.entries = [Entry.of(one) for one in (skill, *rivals)]
    suite.rivals_queries = _rivals_queries(rivals, suite.queries)
    baseline = "old_skill" if settings.old_skill else "without_skill"
    manifest.arms = list(dict.fromkeys(["with_skill", baseline, *settings.arm]))
    if settings.quick:
        by_label = (
            [q for q in iteration.queries if q.expect == label][:n] for label, n in QUICK.items()
        )
        suite.queries = [query for some in by_label for query in some]
        suite.cases = [c for c in suite.cases if c.should_trigger is not False and not c.held_out][
            :1
        ]
        suite.behaviours = []
        manifest.arms, manifest.trials = ["with_skill"], 1
    snapshot(iteration, versions)


def _follow(shared: Shared, baseline: Summary) -> None:
    """In a fresh checkout, take the rivals and the held-out cases that the baseline had."""
    if shared.rivals is None and baseline.triggers:
        shared.rivals = sorted(baseline.triggers.listing)
    if not (holdout := shared.holdout).shown:
        holdout.shown = [trial.key for trial in baseline.own_trials]
        holdout.shown += [Behaviour(name=one.name, checks=[]).key for one in baseline.rulings]
        if held := baseline.held_out:
            holdout.held, holdout.burned = held.cases + held.behaviours, held.burned


def _rivals(
    iteration: Iteration, versions: list[Skill], chosen: Path | None, shared: Shared
) -> list[Skill]:
    """All of a chosen folder, or else the siblings that this workspace first picked."""
    if chosen:
        return listing.eligible(listing.skills_in(chosen), versions)
    others = listing.eligible(listing.siblings(versions[0]), versions)
    nearest = listing.nearest(versions[0], others, iteration.manifest.listing_budget)
    if not shared.rivals:
        shared.rivals = sorted(other.name for other in nearest)
        return nearest
    if new := [other.name for other in nearest if other.name not in shared.rivals]:
        cause = f"Not listed, as the rivals stay as first chosen: {', '.join(new)}."
        cure = "To list every sibling, give their folder with --rivals."
        iteration.suite.problems.append(warning("new-rival", f"{cause} {cure}"))
    return [other for other in others if other.name in shared.rivals]


def _rivals_queries(rivals: list[Skill], ours: list[Query]) -> list[Query]:
    """A few positives of each rival, except those that are also ours."""
    wanted = {query.key for query in ours if query.expect != "skip"}
    found = []
    for rival in rivals:
        with suppress(InputError):  # a rival's broken suite is not this skill's problem
            theirs = [
                q
                for q in read_suite(rival).queries
                if q.expect == "trigger" and q.key not in wanted
            ]
            found += [
                Query(text=q.text, expect="skip", rival=rival.name) for q in theirs[:RIVALS_QUERIES]
            ]
    return list({query.key: query for query in found}.values())


def _fill_catalogue(iteration: Iteration, settings: Settings) -> None:
    """Every skill's queries, each marked with its owner. One bad suite does not stop the rest."""
    manifest, home = iteration.manifest, settings.skill or Path()
    skills = [skill for skill in listing.skills_in(home) if not skill.manual_only]
    if len(skills) < 2:
        raise InputError(f"{home} holds fewer than two skills. Give the folder above the skills.")
    for skill in skills:
        faults = [problem for problem in lint_skill(skill) if problem.severity == "error"]
        try:
            queries = read_suite(skill, settings.triggers).queries
        except InputError as fault:
            queries = []
            if not settings.triggers or " has no triggers for " not in str(fault):
                faults.append(error("unreadable", str(fault).replace(f"{home}{os.sep}", "")))
        iteration.suite.queries += [q.model_copy(update={"skill": skill.name}) for q in queries]
        manifest.lint += [
            f.model_copy(update={"message": f"{skill.name}: {f.message}"}) for f in faults
        ]
    if not iteration.suite.queries:
        cause = manifest.lint[0].message if manifest.lint else "Add one with `evallib init SKILL`."
        raise InputError(f"No skill in {home} has a readable trigger set. {cause}")
    manifest.skill, manifest.parts = home.resolve().name, ["triggers"]
    manifest.entries = [Entry.of(skill) for skill in skills]


def transcribe(iteration: Iteration, traces: list[Trace], model: str | None) -> None:
    """Make a new iteration hold traces from real use, in place of its own queries and cases."""
    manifest, suite = iteration.manifest, iteration.suite
    suite.queries, suite.behaviours = [], []
    suite.cases = [Case(id=n, name=f"use {n}", prompt=t.prompt) for n, t in enumerate(traces, 1)]
    manifest.arms, manifest.parts, manifest.lint = ["with_skill"], ["tasks"], []
    manifest.transcribed, manifest.backend, manifest.model = True, "claude-code", model
    iteration.save()
    for trial, trace in zip(iteration.trials(), traces, strict=True):
        trace.key = iteration.trial_key(trial)
        trial.save_trace(trace)


def reopen(settings: Settings, folder: Path) -> Run:
    """An existing iteration keeps its backend and model. Its judge may change."""
    iteration = open_iteration(folder)
    manifest = iteration.manifest
    if not settings.measure:
        return Run(settings, iteration)
    if isinstance(iteration, ForeignIteration):
        chosen = models(settings.model_copy(update={"backend": settings.judge_backend}))
        manifest.judge_backend = chosen["judge_backend"]
        manifest.judge_model = chosen["judge_model"]
        _overlay(manifest, settings)
        return Run(settings, iteration)
    for name in ("backend", "model"):
        if (given := getattr(settings, name)) not in (None, kept := getattr(manifest, name)):
            raise InputError(
                f"{folder} was measured with the {name} {kept}, not {given}. "
                f"Start a new iteration or, to change who grades, use --judge-{name}."
            )
    if (
        settings.skill
        and manifest.listed_as
        and read_skill(settings.skill).name != manifest.listed_as
    ):
        raise InputError(f"{folder} belongs to the skill {manifest.skill}. Choose another folder.")
    for name in ("triggers", "evals", "rubric", "behaviour", "old_skill"):
        if (path := getattr(settings, name)) and path.resolve() != iteration.source(name):
            raise InputError(f"{folder} began without {path}. Start a new iteration to use it.")
    if settings.judge_backend and settings.judge_backend != manifest.judge_backend:
        manifest.judge_backend = settings.judge_backend
        manifest.judge_model = BACKENDS[settings.judge_backend].default_model
    manifest.judge_model = settings.judge_model or manifest.judge_model
    _overlay(manifest, settings)
    manifest.arms = list(
        dict.fromkeys(manifest.arms + [a for a in settings.arm if a != "old_skill"])
    )
    url = _inherited_url(manifest, settings)
    manifest.base_url = manifest.base_url or _without_login(url)
    run = Run(settings.model_copy(update={"base_url": url}), iteration)
    if run.measuring:
        iteration.save()
    return run


def _inherited_url(manifest: Manifest, settings: Settings) -> str | None:
    """A stored address gets the user's key only if it is on this machine: iterations are shared."""
    if settings.base_url or not manifest.base_url:
        return settings.base_url
    if urlsplit(manifest.base_url).hostname not in LOOPBACK:
        raise InputError(f"This was measured on {manifest.base_url}. Confirm it with --base-url.")
    return manifest.base_url
