"""Fills a new iteration with the skill, its tests and its rivals (the skills listed beside it).

This file also reads the tests again for --resume, and tells what was edited since they were copied.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

from evallib import system
from evallib.backends import backend_named
from evallib.errors import InputError
from evallib.settings import Settings
from evallib.store.arms import role_of
from evallib.store.files import relative
from evallib.store.iteration import HEALTH_CHECK, Iteration, Manifest
from evallib.store.links import take_ties
from evallib.store.plugin_snapshot import plugin_has_changed, snapshot_plugin
from evallib.store.proposals import Drafts
from evallib.store.records import host_name
from evallib.store.snapshot import (
    RevisedIteration,
    note_answer_files,
    snapshot,
    snapshot_inputs,
    snapshot_repos,
    source_digest,
    staged_files,
    without_private,
)
from evallib.store.summary import Summary, read_summary
from evallib.store.workspace import WorkspaceState, workspace_of
from evallib.store.world import snapshot_world, unconfined_parts, world_has_changed
from evallib.suite import git, listing, revisions
from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import Case
from evallib.suite.find import NotForThisSkill, read_suite
from evallib.suite.lint import lint, lint_skill
from evallib.suite.listing import ListingEntry
from evallib.suite.parsing import error, warning
from evallib.suite.plugin import installed, plugin_of
from evallib.suite.queries import Query
from evallib.suite.skill import Skill, read_skill
from evallib.suite.split import split
from evallib.suite.suite import SuitePart
from evallib.suite.trial_files import paths_from_skill
from evallib.suite.unit import WholePlugin, earlier_version, read_plugin_whole, read_unit

RIVALS_QUERIES = 5
ANEW = "Use --changed in place of --resume: it starts an iteration with the trials that still fit."


def prepare_skill(iteration: Iteration, settings: Settings) -> None:
    """Reads the skill, its suite and its rivals into a new iteration, and takes the snapshot.

    Nothing is saved in the workspace. What later iterations must keep to is left in the manifest.
    """
    with _versions(iteration, settings) as versions:
        _fill(iteration, settings, versions)
    take_ties(iteration, WorkspaceState.of(workspace_of(settings)).ties)


@contextmanager
def _versions(iteration: Iteration, settings: Settings) -> Iterator[dict[str, Skill]]:
    """Reads the skill and any old version, and notes in the manifest where they came from."""
    manifest, old = iteration.manifest, settings.old_skill
    versions = {"skill": (skill := read_unit(settings.skill or "", as_plugin=settings.plugin))}
    manifest.plugin = skill.parts if isinstance(skill, WholePlugin) else None
    require_fit_for_plugin(manifest, settings)
    backend = manifest.agent.backend
    if manifest.plugin and backend and not backend_named(backend).loads_plugins:
        cure = "Use claude-code, or run each of its skills without --plugin."
        raise InputError(f"The backend {backend} cannot load a plugin. {cure}")
    if isinstance(old, Path):
        if not (earlier := earlier_version(skill, old)):
            raise InputError(f"{old} holds no {manifest.unit}. Give --old-skill one that does.")
        versions["old_skill"] = earlier
    elif not old and "old_skill" in settings.arm:
        raise InputError("The old_skill arm needs --old-skill, with a folder or a revision.")
    manifest.paths = {name: relative(v.folder, iteration.folder) for name, v in versions.items()}
    if not isinstance(old, str):
        yield versions
        return
    manifest.old_commit = revisions.commit_of(old, skill.folder)
    with revisions.folder_at(manifest.old_commit, skill.folder) as folder:
        if not (earlier := earlier_version(skill, folder)):
            raise InputError(
                f"{skill.folder} did not exist at {old}. Give a later revision, or leave out "
                f"--old-skill. Has it moved since? {revisions.CHECK_OUT}"
            )
        yield versions | {"old_skill": earlier}


def require_one_skill(manifest: Manifest) -> None:
    """Refuses a whole plugin, for a command that rewrites a skill."""
    if manifest.plugin:
        raise InputError(
            "This command changes one skill, and cannot take a whole plugin. "
            "Use it on one of the plugin's skills, or on a run of that skill."
        )


def require_fit_for_plugin(manifest: Manifest, settings: Settings) -> None:
    """Refuses the jobs and options that have no meaning for a whole plugin."""
    if manifest.job != "iteration":
        require_one_skill(manifest)
    roles = {arm: role_of(arm) for arm in settings.arm}
    flags = [f"--arm {arm}" for arm, role in roles.items() if role.is_listed or role.is_always_on]
    if settings.ablate:
        flags.append("--ablate")
    if manifest.plugin and flags:
        raise InputError(f"{flags[0]} is for one skill, and not for a whole plugin. Leave it out.")


def _fill(iteration: Iteration, settings: Settings, versions: dict[str, Skill]) -> None:
    manifest, skill = iteration.manifest, versions["skill"]
    named = (settings.triggers, settings.evals, settings.rubric, settings.behaviour)
    suite = iteration.suite = read_suite(skill, *named)
    _add_drafts(iteration, workspace_of(settings))
    shared = WorkspaceState.of(workspace_of(settings))
    if settings.baseline:
        _follow_baseline(shared, read_summary(settings.baseline))
    _divide(iteration, shared, settings.hold_out)

    rivals = _rivals(iteration, list(versions.values()), settings.rivals, shared.rivals)
    near = rivals if settings.rivals else listing.nearest(skill, rivals, manifest.budget)
    suite.rivals_queries = _rivals_queries(near, suite.queries)
    if settings.rivals:
        manifest.paths["rivals"] = relative(settings.rivals, iteration.folder)

    manifest.skill = skill.stated_name or skill.name
    manifest.listed_as = skill.name
    manifest.commit = git.head(skill.folder)
    manifest.manual_only = skill.manual_only
    manifest.include = paths_from_skill(manifest.include, skill)
    _note_suite(iteration, skill)
    baseline = "old_skill" if settings.old_skill else "without_skill"
    manifest.arms = list(dict.fromkeys(["with_skill", baseline, *settings.arm]))
    is_fixed = "trials" in settings.given() or settings.quick or manifest.deterministic
    manifest.trials_by_case = any(case.trials for case in suite.cases) and not is_fixed
    if settings.quick:
        _cut_to_health_check(iteration)
        manifest.arms, manifest.trials = ["with_skill"], 1
    snapshot_repos(iteration, skill, workspace_of(settings), settings.mount)
    if plugins := {name: one for name, one in versions.items() if isinstance(one, WholePlugin)}:
        snapshot_plugin(iteration, plugins)
    else:
        snapshot(iteration, versions)
        snapshot_world(iteration, skill)
    manifest.lint += unconfined_parts(iteration)
    entries = [ListingEntry.of(one) for one in (skill, *rivals)]
    _set_listing(manifest, entries + _entries_of_plugins(iteration, entries))
    if plugins and manifest.listing[skill.name]:  # a host cuts each part's text, and not the sum
        manifest.listing[skill.name] = skill.description


def _add_drafts(iteration: Iteration, workspace: Path) -> None:
    """Under `run --grow`, has the workspace's drafts stand in for what the suite lacks."""
    if iteration.manifest.grow and iteration.manifest.job == "iteration":
        Drafts.of(workspace, iteration.suite).lacked_by(iteration.suite).add_to(iteration.suite)


def with_todays_suite(saved: Iteration, settings: Settings, temporary: Path) -> RevisedIteration:
    """Returns a saved iteration with its suite read anew, writing only in `temporary`.

    The iteration keeps its skill, its rivals and its records.
    """
    folder = settings.skill or saved.source("skill") or ""
    skill = read_unit(folder, as_plugin=bool(saved.manifest.plugin))
    manifest = saved.manifest.model_copy(deep=True)
    suite = read_suite(skill, **files_named_by_flags(saved, skill))
    iteration = RevisedIteration(
        saved.folder, manifest, suite, temporary, elsewhere=saved.elsewhere
    )
    _add_drafts(iteration, saved.folder.parent)
    _require_same_ids(saved, suite.cases)
    _divide(iteration, _with_what_was_seen(saved, suite.cases), settings.hold_out)

    suite.rivals_queries = saved.suite.rivals_queries
    manifest.paths["skill"] = relative(skill.folder, saved.folder)
    manifest.digests.pop("beside", None)
    _note_suite(iteration, skill)
    manifest.lint += unconfined_parts(saved)
    suite.ignored = sorted({*suite.ignored, *saved.suite.ignored})
    if manifest.quick:
        _cut_to_health_check(iteration)
    if manifest.parts == saved.available:  # no part was left out, so a new one is wanted too
        manifest.parts += [part for part in iteration.available if settings.only in (None, part)]
    manifest.parts = [part for part in iteration.available if part in manifest.parts]
    note_answer_files(iteration, skill)
    snapshot_repos(iteration, skill, saved.folder.parent, settings.mount)
    snapshot_inputs(iteration, skill, saved.folder)
    return iteration


def files_named_by_flags(saved: Iteration, skill: Skill) -> dict[str, Any]:
    """Returns, by kind, the files of an iteration's suite that would not be found unless named."""
    paths, named = saved.manifest.paths, dict[str, Any]()
    then = {name: os.path.normpath(saved.folder.resolve() / paths[name]) for name in paths}
    for kind in then.keys() & get_args(SuitePart):
        file = (skill.folder.resolve() / system.path_from(then["skill"], then[kind])).resolve()
        if not file.exists():
            raise InputError(f"{saved.folder.name} began with {file}, which is gone. {ANEW}")
        named[kind] = file
    with suppress(InputError):  # it may be of a file that is not used
        found = {kind: file.resolve() for kind, file in read_suite(skill).sources.items()}
        named = {kind: file for kind, file in named.items() if file != found.get(kind)}
    return named


def _require_same_ids(saved: Iteration, cases: list[Case]) -> None:
    """Refuses a case whose id has changed, since trials and reviews are filed by id."""
    then = {(case.key, case.folder): case for case in saved.suite.cases}
    now = {(case.key, case.folder): case for case in cases}
    left = {case.key: case.id for place, case in then.items() if place not in now}
    for place, case in now.items():
        if place not in then and case.key in left:
            raise InputError(
                f"Case {left[case.key]} of {saved.folder.name} now has the id {case.id}. {ANEW}"
            )


def _with_what_was_seen(saved: Iteration, cases: list[Case]) -> WorkspaceState:
    """Returns the workspace's state, with corrected cases still counted as shown."""
    shared = WorkspaceState.of(saved.folder.parent)
    shared.adopt(saved, rivals=False)
    seen = {case.folder for case in saved.suite.cases if not case.held_out}
    keys = {case.key for case in cases if case.folder in seen}
    shared.holdout.shown += keys.difference(shared.holdout.held)
    return shared


def _divide(iteration: Iteration, shared: WorkspaceState, hold_out: int | None) -> None:
    """Splits the queries, chooses the held-out cases, and then keeps the rows that --tag names."""
    manifest, suite = iteration.manifest, iteration.suite
    sides = split(suite.queries, shared.sides)
    manifest.sides = {query.key: sides[query.key] for query in suite.queries}
    manifest.holdout = shared.holdout
    if hold_out is not None:
        manifest.holdout.size = hold_out
    manifest.holdout.divide(suite.cases)
    manifest.holdout.divide(suite.behaviours)
    suite.keep_tagged(manifest.tag)


def _note_suite(iteration: Iteration, skill: Skill) -> None:
    """Notes in the manifest the suite's problems, and the files that it was read from."""
    manifest, suite = iteration.manifest, iteration.suite
    manifest.lint = lint(skill, suite, manifest.sides, manifest.include)
    for kind, file in suite.sources.items():
        manifest.paths[kind] = relative(file, iteration.folder)
        manifest.digests[f"{kind} file"] = source_digest(file)


def _entries_of_plugins(iteration: Iteration, chosen: list[ListingEntry]) -> list[ListingEntry]:
    """Returns the rest of what a host lists: the skills and commands of the world's plugins.

    Like the rivals, each goes without its plugin's name, unless that is needed to tell it apart.
    """
    if not (world := iteration.world):
        return []
    around, entries = installed(world.folder), []
    listed = {around.named(entry.name) for entry in chosen[1:]} | {host_name(world.home)}
    for name, one in around.skills.items():
        short = name.partition(":")[2]
        if short and name not in listed and not one.manual_only:
            is_clear = around.named(short) == name and short != chosen[0].name
            entries.append(ListingEntry.of_installed(short if is_clear else name, one))
    return entries


def _set_listing(manifest: Manifest, entries: list[ListingEntry]) -> None:
    manifest.entries = entries
    manifest.listing = listing.shown(manifest.entries, manifest.budget)
    if not manifest.traits.shows_descriptions:
        manifest.listing = dict.fromkeys(manifest.listing, "")


def _cut_to_health_check(iteration: Iteration) -> None:
    """Keeps only the few queries and the one case that --quick runs."""
    suite, chosen = iteration.suite, list[Query]()
    for label, count in HEALTH_CHECK.items():
        chosen += [query for query in iteration.queries if query.expect == label][:count]
    wanted = [c for c in suite.cases if c.should_trigger is not False and not c.held_out]
    suite.queries, suite.cases, suite.behaviours = chosen, wanted[:1], []


def _follow_baseline(shared: WorkspaceState, baseline: Summary) -> None:
    """In a fresh checkout, takes over the rivals and the held-out cases that the baseline had."""
    if shared.rivals is None and baseline.triggers:
        shared.rivals = sorted(baseline.triggers.listing)
    if not (holdout := shared.holdout).shown:
        holdout.shown = [trial.key for trial in baseline.own_trials]
        holdout.shown += [
            Behaviour(name=one.name, checks=[]).key for one in baseline.behaviour_results
        ]
        if held := baseline.held_out:
            holdout.held, holdout.burned = held.cases + held.behaviours, held.burned


def _rivals(
    iteration: Iteration, versions: list[Skill], folder: Path | None, first: list[str] | None
) -> list[Skill]:
    """Returns the skills in --rivals, or else the siblings that this workspace first picked."""
    if isinstance(whole := versions[0], WholePlugin):
        own = [*versions, *whole.plugin.skills.values()]
        return listing.eligible(listing.skills_in(folder), own) if folder else []
    if folder:
        return listing.eligible(listing.skills_in(folder), versions)
    others = listing.eligible(listing.siblings(versions[0]), versions)
    nearest = listing.nearest(versions[0], others, iteration.manifest.budget)
    if not first:
        return nearest
    plugin = plugin_of(versions[0].folder)
    listed = {*first, *(one.name for one in plugin.skill_folders)} if plugin else set(first)
    if new := [other.name for other in nearest if other.name not in listed]:
        cause = f"Not listed, as the rivals stay as first chosen: {', '.join(new)}."
        cure = "To list every sibling, give their folder with --rivals."
        iteration.suite.problems.append(warning("new-rival", f"{cause} {cure}"))
    return [other for other in others if other.name in first]


def _rivals_queries(rivals: list[Skill], ours: list[Query]) -> list[Query]:
    """Returns a few queries meant for each rival, for which this skill should not load."""
    wanted = {query.key for query in ours if query.expect != "skip"}
    found = {}
    for rival in rivals:
        with suppress(InputError):  # a rival's broken suite is not this skill's problem
            positives = [query for query in read_suite(rival).queries if query.expect == "trigger"]
            for query in [one for one in positives if one.key not in wanted][:RIVALS_QUERIES]:
                found[query.key] = Query(text=query.text, expect="skip", rival=rival.name)
    return list(found.values())


def _listed_skills(home: Path) -> list[Skill]:
    """Returns the skills in a folder that the agent may load by itself."""
    return [skill for skill in listing.skills_in(home) if not skill.manual_only]


def prepare_catalogue(iteration: Iteration, settings: Settings) -> None:
    """Reads every skill's queries into a new iteration. One bad suite does not stop the rest."""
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
    _set_listing(manifest, [ListingEntry.of(skill) for skill in skills])
    is_crowded = manifest.traits.shows_descriptions and not all(manifest.listing.values())
    if is_crowded and len(skills) > listing.NEAREST_FROM:
        manifest.neighbours = listing.neighbours(manifest.entries, manifest.budget)
        manifest.listing = {entry.name: entry.text for entry in manifest.entries}


def skill_has_changed(iteration: Iteration, folder: Path | None = None) -> bool:
    """Returns whether the skill, in `folder` or where it came from, or its world was edited."""
    manifest = iteration.manifest
    home = folder or iteration.source("skill") or iteration.source("catalogue")
    if home and manifest.job == "catalogue":
        return manifest.entries != [ListingEntry.of(skill) for skill in _listed_skills(home)]
    if home and manifest.plugin:
        return plugin_has_changed(iteration, read_plugin_whole(home))
    if home and manifest.listed_as:
        then, now = iteration.files(), staged_files(iteration, home)
        if then.keys() - now.keys():  # the snapshot may hold what git has come to ignore
            then = without_private(iteration, then) | {n: then[n] for n in then.keys() & now.keys()}
        return then != now or world_has_changed(iteration, read_skill(home))
    return False


def edited_sources(iteration: Iteration, folder: Path | None = None) -> list[str]:
    """Names what has been edited since it was read: the skill, and the files of its suite."""
    names = [f"The {iteration.manifest.unit}"] if skill_has_changed(iteration, folder) else []
    for kind in iteration.manifest.paths:
        file, before = iteration.source(kind), iteration.manifest.digests.get(f"{kind} file")
        if file and before and source_digest(file) != before:
            names.append(file.name)
    return names
