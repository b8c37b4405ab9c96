"""Reads a skill, its suite and its rivals into a new iteration, and notices when they change."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evallib.errors import InputError
from evallib.settings import Settings
from evallib.store.drafts import MODEL
from evallib.store.files import relative
from evallib.store.iteration import HEALTH_CHECK, Iteration, Manifest
from evallib.store.records import Trace, Traits
from evallib.store.summary import Summary, read_summary
from evallib.store.workspace import Shared, snapshot, source_digest, staged_files, without_private
from evallib.suite import git, listing
from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import Case
from evallib.suite.check import lint
from evallib.suite.documents import error, warning
from evallib.suite.find import NotForThisSkill, read_suite
from evallib.suite.inputs import paths_from_skill
from evallib.suite.lint_skill import lint_skill
from evallib.suite.listing import Entry
from evallib.suite.queries import Query
from evallib.suite.skill import Skill, read_skill
from evallib.suite.split import split

RIVALS_QUERIES = 5


def gather_skill(iteration: Iteration, settings: Settings, shared: Shared) -> None:
    """`shared` is only read. What later iterations must keep to is left in the manifest."""
    manifest, skill = iteration.manifest, read_skill(settings.skill or "")
    versions = {"skill": skill}
    if settings.old_skill:
        versions["old_skill"] = read_skill(settings.old_skill)
    elif "old_skill" in settings.arm:
        raise InputError("The old_skill arm needs its folder. Give it with --old-skill.")
    named = (settings.triggers, settings.evals, settings.rubric, settings.behaviour)
    suite = iteration.suite = read_suite(skill, *named)
    if settings.baseline:
        _follow(shared, read_summary(settings.baseline))

    sides = split(suite.queries, shared.sides)
    manifest.sides = {query.key: sides[query.key] for query in suite.queries}
    manifest.holdout = shared.holdout
    if settings.hold_out is not None:
        manifest.holdout.size = settings.hold_out
    manifest.holdout.divide(suite.cases)
    manifest.holdout.divide(suite.behaviours)
    suite.keep_tagged(manifest.tag)

    rivals = _rivals(iteration, list(versions.values()), settings.rivals, shared.rivals)
    _list(manifest, [skill, *rivals])
    suite.rivals_queries = _rivals_queries(rivals, suite.queries)

    manifest.skill = skill.stated_name or skill.name
    manifest.listed_as = skill.name
    manifest.commit = git.head(skill.folder)
    manifest.manual_only = skill.manual_only
    manifest.include = paths_from_skill(manifest.include, skill)
    manifest.lint = lint(skill, suite, sides, manifest.include)
    paths = {name: version.folder for name, version in versions.items()} | suite.sources
    manifest.paths = {name: relative(path, iteration.folder) for name, path in paths.items()}
    manifest.digests = {f"{k} file": source_digest(path) for k, path in suite.sources.items()}
    baseline = "old_skill" if settings.old_skill else "without_skill"
    manifest.arms = list(dict.fromkeys(["with_skill", baseline, *settings.arm]))
    if settings.quick:
        _cut_to_health_check(iteration)
    snapshot(iteration, versions)


def _list(manifest: Manifest, skills: list[Skill]) -> None:
    """Set what the host shows its agent of these skills."""
    manifest.entries = [Entry.of(skill) for skill in skills]
    manifest.listing = listing.shown(manifest.entries, manifest.budget)
    if not manifest.traits.shows_descriptions:
        manifest.listing = dict.fromkeys(manifest.listing, "")


def _cut_to_health_check(iteration: Iteration) -> None:
    suite, chosen = iteration.suite, list[Query]()
    for label, count in HEALTH_CHECK.items():
        chosen += [query for query in iteration.queries if query.expect == label][:count]
    wanted = [c for c in suite.cases if c.should_trigger is not False and not c.held_out]
    suite.queries, suite.cases, suite.behaviours = chosen, wanted[:1], []
    iteration.manifest.arms, iteration.manifest.trials = ["with_skill"], 1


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
    iteration: Iteration, versions: list[Skill], folder: Path | None, first: list[str] | None
) -> list[Skill]:
    """All of a chosen folder, or else the siblings that this workspace first picked."""
    if folder:
        return listing.eligible(listing.skills_in(folder), versions)
    others = listing.eligible(listing.siblings(versions[0]), versions)
    nearest = listing.nearest(versions[0], others, iteration.manifest.budget)
    if not first:
        return nearest
    if new := [other.name for other in nearest if other.name not in first]:
        cause = f"Not listed, as the rivals stay as first chosen: {', '.join(new)}."
        cure = "To list every sibling, give their folder with --rivals."
        iteration.suite.problems.append(warning("new-rival", f"{cause} {cure}"))
    return [other for other in others if other.name in first]


def _rivals_queries(rivals: list[Skill], ours: list[Query]) -> list[Query]:
    """A few positives of each rival, except those that are also ours."""
    wanted = {query.key for query in ours if query.expect != "skip"}
    found = {}
    for rival in rivals:
        with suppress(InputError):  # a rival's broken suite is not this skill's problem
            positives = [query for query in read_suite(rival).queries if query.expect == "trigger"]
            for query in [one for one in positives if one.key not in wanted][:RIVALS_QUERIES]:
                found[query.key] = Query(text=query.text, expect="skip", rival=rival.name)
    return list(found.values())


def _listed_skills(home: Path) -> list[Skill]:
    return [skill for skill in listing.skills_in(home) if not skill.manual_only]


def gather_catalogue(iteration: Iteration, settings: Settings) -> None:
    """Every skill's queries, each marked with its owner. One bad suite does not stop the rest."""
    manifest, home = iteration.manifest, settings.skill or Path()
    if len(skills := _listed_skills(home)) < 2:
        raise InputError(f"{home} holds fewer than two skills. Give the folder above the skills.")
    for skill in skills:
        faults = [problem for problem in lint_skill(skill) if problem.severity == "error"]
        try:
            for query in read_suite(skill, settings.triggers).queries:
                iteration.suite.queries.append(query.model_copy(update={"skill": skill.name}))
        except NotForThisSkill:
            pass
        except InputError as fault:
            faults.append(error("unreadable", str(fault).replace(f"{home}{os.sep}", "")))
        manifest.lint += [error(one.rule, f"{skill.name}: {one.message}") for one in faults]
    if not iteration.suite.queries:
        cause = manifest.lint[0].message if manifest.lint else "Add one with `evallib init SKILL`."
        raise InputError(f"No skill in {home} has a readable trigger set. {cause}")
    manifest.skill, manifest.parts = home.resolve().name, ["triggers"]
    manifest.paths = {"catalogue": relative(home, iteration.folder)}
    _list(manifest, skills)
    is_crowded = manifest.traits.shows_descriptions and not all(manifest.listing.values())
    if is_crowded and len(skills) > listing.NEAREST_FROM:
        manifest.neighbours = listing.neighbours(manifest.entries, manifest.budget)
        manifest.listing = {entry.name: entry.text for entry in manifest.entries}


def gather_transcript(iteration: Iteration, traces: list[Trace], model: str | None) -> None:
    """Make a new iteration hold traces from real use, in place of its own queries and cases."""
    manifest, suite = iteration.manifest, iteration.suite
    suite.queries, suite.behaviours = [], []
    suite.cases = [Case(id=n, name=f"use {n}", prompt=t.prompt) for n, t in enumerate(traces, 1)]
    manifest.arms, manifest.parts, manifest.lint = ["with_skill"], ["tasks"], []
    manifest.transcribed, manifest.backend, manifest.model = True, "claude-code", model
    manifest.traits = Traits(about="It comes from a transcript of real use.", served=False)
    iteration.save()
    for trial, trace in zip(iteration.trials(), traces, strict=True):
        trial.save_trace(iteration.trace_slot(trial), trace)


def skill_has_changed(iteration: Iteration, folder: Path | None = None) -> bool:
    """Whether the skill in `folder`, or else where it came from, differs from the snapshot."""
    manifest = iteration.manifest
    home = folder or iteration.source("skill") or iteration.source("catalogue")
    if home and manifest.job == "catalogue":
        return manifest.entries != [Entry.of(skill) for skill in _listed_skills(home)]
    if home and manifest.listed_as:
        then, now = iteration.files(), staged_files(iteration, home)
        if then.keys() - now.keys():  # the snapshot may hold what git has come to ignore
            then = without_private(iteration, then) | {n: then[n] for n in then.keys() & now.keys()}
        return then != now
    return False


def take_up_acceptance(iteration: Iteration) -> None:
    """A draft in the snapshot is a person's once that very row has been accepted in the suite.

    No record's key has that mark in it, so nothing is measured again.
    """
    suite, home = iteration.suite, iteration.source("skill")
    if not (home and changed_files(iteration)):
        return
    triggers, evals, rubric = map(iteration.source, ("triggers", "evals", "rubric"))
    try:
        today = read_suite(read_skill(home), triggers, evals, rubric)
    except InputError:
        return
    today.keep_tagged(iteration.manifest.tag)
    kinds: dict[str, tuple[Sequence[Query | Case], Sequence[Query | Case]]] = {
        "triggers": (suite.queries, today.queries),
        "evals": (suite.cases, today.cases),
    }
    differing = set()
    for kind, (then, now) in kinds.items():
        marks = {_substance(row): row.labelled_by for row in now}
        for row in then:
            if row.labelled_by == MODEL:
                row.labelled_by = marks.get(_substance(row), MODEL)
        if marks.keys() != set(map(_substance, then)):
            differing.add(iteration.source(kind))
    for kind in kinds:
        if (file := iteration.source(kind)) and file not in differing:
            iteration.manifest.digests[f"{kind} file"] = source_digest(file)


def _substance(row: Query | Case) -> str:
    return row.model_dump_json(exclude={"id", "name", "held_out", "labelled_by"})


def changes(iteration: Iteration, folder: Path | None = None) -> list[str]:
    """The names of what is no longer as it was read: the skill, and the files of its suite."""
    names = [file.name for file in changed_files(iteration)]
    return ["The skill", *names] if skill_has_changed(iteration, folder) else names


def changed_files(iteration: Iteration) -> list[Path]:
    changed = []
    for kind in iteration.manifest.paths:
        file, before = iteration.source(kind), iteration.manifest.digests.get(f"{kind} file")
        if file and before and source_digest(file) != before:
            changed.append(file)
    return changed
