"""A folder of skills: which it holds, and which of them changed since a git revision."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evallib.errors import InputError
from evallib.suite.find import read_suite
from evallib.suite.listing import skill_folders
from evallib.suite.places import Survey
from evallib.suite.skill import read_skill, skill_file


def skills_under(path: Path) -> list[Path]:
    """None if the path is itself a skill, or a file."""
    return sorted(skill_folders(path)) if path.is_dir() and not skill_file(path) else []


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "-c", "core.fsmonitor=false", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except FileNotFoundError:
        raise InputError("--since needs git. Install it, or leave the flag out.") from None
    if done.returncode:
        cure = "Give a commit or branch that this clone has. In CI, fetch the whole history."
        raise InputError(f"--since: git says “{done.stderr.strip()[:200]}”. {cure}")
    return done.stdout


def changed_since(revision: str, skills: Sequence[Path], survey: Survey) -> list[Path]:
    """Those whose own files or suite changed on this branch, committed or not."""
    if not skills:
        return []
    top = Path(_git(skills[0], "rev-parse", "--show-toplevel").strip()).resolve()
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    with suppress(InputError):  # a shallow clone may not reach back to where the branches part
        commit = _git(top, "merge-base", commit.strip(), "HEAD")
    names = _git(top, "diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", commit.strip())
    names += _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    files = [top / name for name in names.split("\0") if name]
    touched = {*files, *(folder for file in files for folder in file.parents)}

    def has_changed(skill: Path) -> bool:
        if skill.resolve() in touched:
            return True
        with suppress(InputError):
            suite = read_suite(read_skill(skill), survey=survey)
            return not touched.isdisjoint(file.resolve() for file in suite.files)
        return False

    return [skill for skill in skills if has_changed(skill)]
