"""Asks git about an author's files. Nothing here writes to a repository or fetches."""

import io
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from evallib.suite.text import matches_glob

# Inside a git hook these variables name the hook's repository, which may not be the skill's.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def run(folder: Path, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(folder), *arguments]
    variables = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    variables |= {"GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"}
    try:
        return subprocess.run(command, input=given, capture_output=True, env=variables)
    except (FileNotFoundError, PermissionError):  # the latter, if a folder on the PATH is closed
        return subprocess.CompletedProcess(command, 127, b"", b"git: command not found")


def head(folder: Path) -> str:
    """The commit that the folder's repository is at, if there is one."""
    return run(folder, "rev-parse", "--verify", "--quiet", "HEAD").stdout.decode().strip()


def files_named(folder: Path, name: str) -> list[Path] | None:
    """The files of this name below a folder that git does not ignore. None if git cannot say."""
    options = ("-z", "--cached", "--others", "--exclude-standard")
    answer = run(folder, "ls-files", *options, "--", f":(glob)**/{name}")
    if answer.returncode:
        return None
    return sorted({folder / os.fsdecode(path) for path in answer.stdout.split(b"\0") if path})


def files_at(commit: str, folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    """The content of these files at a commit, following links within the repository."""
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):  # it may come from a stored file
        return {}
    names = [name for name in names if not re.search(r"[\0\r\n]|(^|/)\.\.(/|$)", name)]
    wanted = os.fsencode("".join(f"{commit}:./{name}\n" for name in names))
    answer = run(folder, "cat-file", "--batch", "--follow-symlinks", given=wanted)
    output, found = io.BytesIO(answer.stdout), {}
    for name in names:
        if header := re.fullmatch(rb"(?:[0-9a-f]+ )?(\w+) (\d+)\n", output.readline()):
            content = output.read(int(header[2]) + 1)[:-1]
            if header[1] == b"blob":
                found[name] = content
    return found


def ignored(folder: Path, names: Collection[str]) -> set[str]:
    """The names in a folder that git ignores, or that are reached through what it ignores.

    Give all of its names, which need not exist. Where git ignores them all, the folder was chosen
    in spite of that, and only the rules within the ignored folder count.
    """
    folder = folder.resolve()
    routes = {name: _route(folder, name) for name in names}
    found = _ignored({path for route in routes.values() for path in route})
    own_files = {path for route in routes.values() for path in route[-1:] if folder in path.parents}
    if own_files and own_files <= found:
        outermost = min(_ignored([folder, *folder.parents]), default=folder)
        within = {path for path in found if outermost in path.parents}
        by_own_rules = _matching(outermost, within, "--no-index")
        found -= within if own_files <= by_own_rules else within - by_own_rules
    return {name for name, route in routes.items() if not found.isdisjoint(route)}


def _route(folder: Path, name: str) -> list[Path]:
    """The links on the way to a file, and then the file."""
    links, place = [], folder
    for part in name.split("/"):
        if os.path.islink(place := place / part):
            links.append(place)
            place = Path(os.path.realpath(place))
    return [*links, place]


def _repository_root(folder: Path) -> Path | None:
    """The root of a folder's repository or, with no .git, the outermost folder that has rules."""
    upwards = (folder, *folder.parents)
    repositories = (one for one in upwards if os.path.exists(one / ".git"))
    with_rules = (one for one in reversed(upwards) if os.path.exists(one / ".gitignore"))
    return next(repositories, None) or next(with_rules, None)


def _ignored(paths: Iterable[Path]) -> set[Path]:
    """The paths that their repositories ignore. A tracked file is never ignored."""
    by_folder, by_root = defaultdict[Path, list[Path]](list), defaultdict[Path, list[Path]](list)
    for path in paths:
        by_folder[path.parent].append(path)
    for folder, group in by_folder.items():
        if root := _repository_root(folder):
            by_root[root] += group
    found = set()
    for root, group in by_root.items():
        found |= _matching(root, _matching(root, group, "--no-index"))
    return found


def _matching(tree: Path, paths: Collection[Path], *flags: str) -> set[Path]:
    """The paths that the ignore rules match. This runs no code, so any checkout is safe."""
    if not paths:
        return set()
    options = ["-c", "safe.directory=*", "--work-tree=.", "check-ignore", "--stdin", "-z", *flags]
    result = run(tree, *options, given=b"\0".join(map(os.fsencode, paths)))
    if result.returncode not in (0, 1):
        return _matching_without_git(tree, paths)
    return {Path(os.fsdecode(path)) for path in result.stdout.split(b"\0") if path}


def _matching_without_git(tree: Path, paths: Collection[Path]) -> set[Path]:
    """The paths that the rules within `tree` ignore, for where git is missing or will not say."""
    rules_in = cache(_rules_in)

    @cache
    def is_ignored(path: Path, is_folder: bool) -> bool:
        if path == tree:
            return False
        if is_ignored(path.parent, True):
            return True
        for folder in path.parents[: len(path.parts) - len(tree.parts)]:
            name = path.relative_to(folder).as_posix()
            for rule in reversed(rules_in(folder)):
                if (is_folder or not rule.endswith("/")) and matches_glob(name, _as_glob(rule)):
                    return not rule.startswith("!")
        return False

    return {one for one in paths if is_ignored(one, os.path.isdir(one) and not one.is_symlink())}


def _rules_in(folder: Path) -> list[str]:
    files = filter(os.path.isfile, (folder / ".git/info/exclude", folder / ".gitignore"))
    text = "\n".join(file.read_text("utf-8-sig", "surrogateescape") for file in files)
    lines = (re.sub(r"(?<!\\) +$", "", line) for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith("#")]


def _as_glob(rule: str) -> str:
    """Turn an ignore rule into a glob. A rule that names no folder holds at any depth."""
    pattern = rule.removeprefix("!").removesuffix("/")
    return pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
