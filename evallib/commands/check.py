"""`check`: lint skills and their test suites, without calling a model."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from evallib.commands import Outcome
from evallib.errors import InputError, warn
from evallib.grade.empty_trial import passes_on_nothing
from evallib.settings import Settings
from evallib.store.ledger import Ledger
from evallib.store.links import SkillMap, checks_in
from evallib.store.repos.suites import read_repos
from evallib.store.ties import Ties
from evallib.store.workspace import SHARED, WorkspaceState, workspace_of
from evallib.suite.affected import changed_since
from evallib.suite.check import check as check_path
from evallib.suite.documents import main_files, read_documents
from evallib.suite.find import SearchCache, require_tags, tags_in
from evallib.suite.listing import skills_under
from evallib.suite.parsing import Problem, error
from evallib.suite.passages import passages_of
from evallib.suite.skill import Skill, read_skill, skill_file
from evallib.suite.suite import Suite
from evallib.suite.text import plural
from evallib.suite.unit import WholePlugin, plugins_under

PARALLEL_FROM = 100  # from this many skills on, several processes share the work


def check(flags: dict[str, Any]) -> Outcome:
    paths, settings = flags["source"], Settings.of(flags | {"source": None})
    require_tags(settings.tag, _tags_under(paths))
    cache, entries, lines = SearchCache(), [], []
    for path in map(Path, paths):
        entries += _entries(path, settings, cache)
    said, found = set(), Counter[str]()
    for entry in entries:
        counts = [f"{name.replace('_', ' ')}: {n}" for name, n in entry["counts"].items() if n]
        lines.append(
            f"{_display_path(entry['path'])}: {', '.join([entry['kind'] or 'unreadable', *counts])}"
        )
        if entry["kind"] == "skill":  # a file of its suite need not repeat what was said of it
            said = {problem["message"] for problem in entry["problems"]}
        own = [p for p in entry["problems"] if entry["kind"] == "skill" or p["message"] not in said]
        lines += [f"  {p['severity']} [{p['rule']}] {p['message']}" for p in own]
        found.update(problem["severity"] for problem in own)
        if settings.host:
            skill = read_skill(entry["path"]) if entry["kind"] == "skill" else None
            entry["hosts"] = {name: _ask_host(name, skill) for name in settings.host if skill}
            lines += [f"  {name} {_in_words(seen, entry)}" for name, seen in entry["hosts"].items()]
        if entry.get("coverage"):
            lines.append(f"  {_coverage_in_words(entry['coverage'])}")
        lines += [f"  {entry['advice']}"] if "advice" in entry else []
    lines.append(", ".join(plural(found[severity], severity) for severity in ("error", "warning")))
    return Outcome(entries, "\n".join(lines), int(found["error"] > 0))


def _tags_under(paths: Sequence[str]) -> Iterator[str]:
    for path in map(Path, paths):
        yield from tags_in(skills_under(path) or [path])


def _entries(path: Path, settings: Settings, cache: SearchCache) -> list[dict[str, Any]]:
    """Check a path or, if it is a folder of skills, each skill and each file of their suites."""
    skills = skills_under(path)
    check_one = partial(
        check_path,
        try_cases=partial(_try_cases, mounts=settings.mount),
        tags=settings.tag,
        include=settings.include,
        cover=partial(_coverage, workspace=settings.workspace),
    )
    plugins = plugins_under(path) if settings.plugin or not skills else []
    if plugins or settings.plugin:
        chosen = plugins or [path]
        chosen = changed_since(settings.since, chosen) if settings.since else chosen
        return [check_one(one, cache=cache, as_plugin=True) for one in chosen]
    if not skills and not (settings.since and skill_file(path)):
        return [check_one(path, cache=cache)]
    chosen = changed_since(settings.since, skills or [path]) if settings.since else skills
    work = partial(_check_all, check_one=check_one, tags=settings.tag, with_files=bool(skills))
    if len(chosen) < PARALLEL_FROM:
        return work(chosen)
    workers = min(os.cpu_count() or 1, 8)
    size = math.ceil(len(chosen) / workers)
    with ProcessPoolExecutor(workers) as pool:
        parts = pool.map(work, [chosen[at : at + size] for at in range(0, len(chosen), size)])
        return list({entry["path"]: entry for part in parts for entry in part}.values())


def _try_cases(suite: Suite, roots: list[Path], mounts: Sequence[Path]) -> list[Problem]:
    """Read the suite's repositories, and run its checks on trials in which nothing was done."""
    try:
        found = read_repos(suite, roots, mounts)
    except InputError as fault:
        return [error("repo", str(fault))]
    return [*found.problems, *passes_on_nothing(suite, roots, found.repo_of)]


def _coverage(
    skill: Skill, suite: Suite, files: dict[str, Path], workspace: Path | None
) -> dict[str, Any] | None:
    """Give the coverage from the links that are made. With none yet, it is unknown."""
    if not (checks := list(checks_in(suite))):
        return None
    ties = _ties_of(skill, workspace)
    if not any(one.rule or one.key in ties.checks for one in checks):
        return dict.fromkeys(("share", "tested", "passages")) | {"untied_checks": len(checks)}
    passages = passages_of(read_documents(files), main_files(skill))
    coverage = SkillMap(passages, suite, ties).coverage
    counts = {"tested": coverage.tested, "passages": coverage.passages}
    return {"share": coverage.share, **counts, "untied_checks": coverage.untied}


def _ties_of(skill: Skill, workspace: Path | None) -> Ties:
    """Read a skill's ties from its workspace. --workspace may also name a folder of those."""
    place = workspace_of(
        Settings.of({"skill": skill.folder, "plugin": isinstance(skill, WholePlugin)})
    )
    if workspace:
        place = workspace if (workspace / SHARED).exists() else workspace / place.name
    try:
        return WorkspaceState.of(place).ties
    except InputError as fault:  # which is no fault of the skill or its suite
        warn(str(fault))
        return Ties()


def _coverage_in_words(coverage: dict[str, Any]) -> str:
    share, passages, untied = (coverage[key] for key in ("share", "passages", "untied_checks"))
    waiting = (
        f"{plural(untied, 'check')} {'is' if untied == 1 else 'are'} not tied to a passage yet. "
        "A run has the judge do that, or a check can quote its passage in `rule`."
    )
    if passages is None:
        return f"Coverage is not known. {waiting}"
    if share is None:
        return "Coverage is not known, as no passage tells the agent what to do."
    tested = f"{coverage['tested']:,} of its {plural(passages, 'instruction')}"
    figure = f"Coverage is {share:.0%}: there is a check for {tested}."
    return f"{figure} {waiting}" if untied else figure


def _check_all(
    skills: Sequence[Path],
    check_one: Callable[..., dict[str, Any]],
    tags: Sequence[str],
    *,
    with_files: bool,
) -> list[dict[str, Any]]:
    cache, entries, seen = SearchCache(), [], set()
    for skill in skills:
        entry = check_one(skill, cache=cache)
        if not tags or any(entry["counts"].values()) or "files" not in entry:
            entries.append(entry)
            files = [file for file in entry.get("files", ()) if with_files and file not in seen]
            entries += [check_path(Path(file)) for file in files]
            seen.update(files)
    return entries


def _display_path(path: str) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


def _ask_host(host: str, skill: Skill) -> dict[str, Any]:
    from evallib.backends import backend_named, listed_backend, listed_backends

    if not listed_backend(host).traits.real_host:
        hosts = [name for name in listed_backends() if listed_backend(name).traits.real_host]
        raise InputError(f"--host {host} is no real client. Use {' or '.join(hosts)}.")
    kind, nothing_to_spend = backend_named(host), Ledger(skill.folder, None, 0, 0)
    backend = kind(kind.default_model or "any", "http://127.0.0.1:1", nothing_to_spend)
    backend.key = ""
    return backend.describe_listing(skill)


def _in_words(seen: dict[str, Any], entry: dict[str, Any]) -> str:
    if not seen["listed"]:
        return "does not list this skill, so its model can never choose it."
    if not seen["description"]:
        return "tells its model the skill's name, and no description."
    written, shown = entry["description"] or "", seen["description"]
    is_whole = " ".join(written.split()) in " ".join(shown.split())
    how = "the whole description" if is_whole else "only this of the description"
    return f"tells its model {how}: {shown}"
