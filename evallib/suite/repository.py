"""A folder of skills: which it holds, and which of them changed since a git revision."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from evallib.errors import InputError
from evallib.suite import git
from evallib.suite.affected import affected, has_other_rivals
from evallib.suite.find import Survey
from evallib.suite.listing import Entry, skill_folders
from evallib.suite.skill import Skill, parse_skill, skill_file


def skills_under(path: Path) -> list[Path]:
    """None if the path is itself a skill, or a file."""
    return sorted(skill_folders(path)) if path.is_dir() and not skill_file(path) else []


def files_at(commit: str, folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    """Those of a folder's files that a commit has, following links within the repository."""
    if not re.fullmatch(r"[0-9a-f]{7,64}", commit):  # it may come from a stored file
        return {}
    names = [name for name in names if not re.search(r"[\0\r\n]|(^|/)\.\.(/|$)", name)]
    wanted = os.fsencode("".join(f"{commit}:./{name}\n" for name in names))
    answer = git.run(folder, "cat-file", "--batch", "--follow-symlinks", given=wanted)
    said, found = io.BytesIO(answer.stdout), {}
    for name in names:
        if header := re.fullmatch(rb"(?:[0-9a-f]+ )?(\w+) (\d+)\n", said.readline()):
            content = said.read(int(header[2]) + 1)[:-1]
            if header[1] == b"blob":
                found[name] = content
    return found


def _git(folder: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        raise InputError("--since needs git. Install it, or leave the flag out.")
    if (done := git.run(folder, *arguments)).returncode:
        said = done.stderr.decode(errors="replace").strip()[:200]
        cure = "Give a commit or branch that this clone has. In CI, fetch the whole history."
        raise InputError(f"--since: git says “{said}”. {cure}")
    return os.fsdecode(done.stdout)


def changed_since(
    revision: str, skills: Sequence[Path], survey: Survey, rivals: Path | None = None
) -> list[Path]:
    """Those that a change on this branch, committed or not, could bear on."""
    if not skills:
        return []
    top = Path(_git(skills[0], "rev-parse", "--show-toplevel").strip()).resolve()
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    with suppress(InputError):  # a shallow clone may not reach back to where the branches part
        commit = _git(top, "merge-base", commit.strip(), "HEAD")
    names = _git(top, "diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", commit.strip())
    names += _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    changed = {top / name for name in names.split("\0") if name}
    found = affected(skills, changed, top, survey)
    earlier = _as_they_were(commit.strip(), top, changed)
    return [one for one in skills if one in found or has_other_rivals(one, earlier, rivals, survey)]


def _as_they_were(commit: str, top: Path, changed: Iterable[Path]) -> dict[Path, Skill | None]:
    """By folder, the skills that a host would have listed otherwise. None is for a new one."""
    files = [file for file in changed if file.name.lower() == "skill.md"]
    names = {file.relative_to(top).as_posix(): file for file in files}
    then = {names[name].parent: data for name, data in files_at(commit, top, names).items()}
    now = {file.parent: file.read_bytes() for file in files if file.is_file()}
    earlier = {}
    for folder in {*then, *now}:
        old, new = _skill_in(folder, then.get(folder)), _skill_in(folder, now.get(folder))
        if not (old and new) or (Entry.of(old), old.manual_only) != (
            Entry.of(new),
            new.manual_only,
        ):
            earlier[folder] = old
    return earlier


def _skill_in(folder: Path, content: bytes | None) -> Skill | None:
    if content is None:
        return None
    return parse_skill(folder, content.decode("utf-8-sig", "replace").replace("\r\n", "\n"))
