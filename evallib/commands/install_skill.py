"""`install-skill`: copy evallib's own skill to where a coding agent finds it, or upgrade it.

A record in the copy has a digest of each file as it was installed. That tells our files from
those that the user has added or edited, which are never replaced or deleted.
"""

import os
import sys
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel

from evallib import __version__
from evallib.bundled import INSTALLATION, OWN_SKILL
from evallib.commands import Outcome
from evallib.errors import InputError
from evallib.settings import Settings
from evallib.store.changes import together
from evallib.store.files import as_saved, restore
from evallib.suite.skill import skill_file
from evallib.suite.trial_files import UNFINISHED

MOVE_IT = "Nothing was changed. Move it away and run this again, or name another folder."


class Installation(BaseModel):
    version: str
    command: list[str]  # how an agent starts evallib where that is not on its PATH
    files: dict[str, str]  # each file's digest, by its name


def install_skill(settings: Settings) -> Outcome:
    folder = (settings.out or _claude_codes_skills()) / OWN_SKILL.name
    _check_place(folder)
    new, present = _digests(OWN_SKILL), _digests(folder)
    record = restore(folder / INSTALLATION, Installation, MOVE_IT)
    if not record and not present.items() <= new.items():  # a killed install leaves some of ours
        raise InputError(f"{folder} is there already, and evallib did not install it. {MOVE_IT}")
    old = record.files if record else {}
    theirs = [name for name, one in present.items() if one not in (old.get(name), new.get(name))]
    _refuse_clashes(folder, theirs, [name for name in new if new[name] != old.get(name)])

    command = [sys.executable, "-P", "-m", "evallib"]  # -P: no module from the current folder
    installation = Installation(version=__version__, command=command, files=new)
    with together() as changes:
        for name in present.keys() & old.keys() - new.keys() - {*theirs}:
            changes.put(folder / name, None)
        # An agent sees the skill once it has a SKILL.md, so that comes after the other files.
        for name in sorted(new, key=lambda name: name == "SKILL.md"):
            if not any(_overlap(name, one) for one in theirs):
                changes.put(folder / name, (OWN_SKILL / name).read_bytes())
        changes.put(folder / INSTALLATION, as_saved(installation))
        changed = changes.are_needed
    return _outcome(folder, changed=changed, kept=theirs)


def _claude_codes_skills() -> Path:
    home = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    return Path(home, "skills").expanduser().absolute()


def _check_place(folder: Path) -> None:
    if folder.resolve().is_relative_to(OWN_SKILL.resolve()):
        raise InputError(f"{folder} is evallib's own source of the skill. Name another folder.")
    if folder.parent != _claude_codes_skills() and skill_file(folder.parent):
        raise InputError(
            f"{folder.parent} is a skill, and no agent would find evallib's own within it. "
            "Name the folder that holds your agent's skills, or none for Claude Code's."
        )
    for place in (folder.parent, folder):
        if os.path.lexists(place) and not place.is_dir():
            raise InputError(f"{place} is in the way, and is no folder. {MOVE_IT}")


def _digests(folder: Path) -> dict[str, str]:
    """Give a digest of each file in a copy of the skill. A link has a blank one: we make none."""
    found = {}
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder).as_posix()
        if name == INSTALLATION or UNFINISHED in name or "__pycache__" in name:
            continue
        if file.is_symlink():
            found[name] = ""
        elif file.is_file():
            found[name] = sha256(file.read_bytes()).hexdigest()
    return found


def _overlap(name: str, other: str) -> bool:
    """Whether two names are the same, or one lies within the other."""
    return Path(name).is_relative_to(other) or Path(other).is_relative_to(name)


def _refuse_clashes(folder: Path, theirs: list[str], to_change: list[str]) -> None:
    """Refuse an upgrade that could be whole only by replacing something of the user's."""
    if clashes := [one for one in theirs if any(_overlap(name, one) for name in to_change)]:
        raise InputError(
            f"In {folder} you have edited {', '.join(clashes)}, and so has this release. "
            "Nothing was changed. Move yours out of that folder, and run this again."
        )


def _outcome(folder: Path, *, changed: bool, kept: list[str]) -> Outcome:
    lines = [f"evallib's skill is {'now in' if changed else 'up to date in'} {folder}"]
    if kept:
        lines.append(f"What you added or edited there was kept: {', '.join(kept)}.")
    lines.append('In a new session of your coding agent, say "evaluate my skill".')
    return Outcome({"skill": str(folder), "changed": changed, "kept": kept}, "\n".join(lines))
