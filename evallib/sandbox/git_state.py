"""Says what became of the git repositories in a trial's folder, for the judge and for people.

A repository's settings can name commands, so git runs in the sandbox too.
"""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from evallib.sandbox.folder import TrialFolder
from evallib.suite.text import clip, first_few

MAX_REPOSITORIES, MAX_NAMED = 5, 8
GIT = 'git() { command git --no-optional-locks -c core.quotePath=false "$@"; }'
STATUS_AND_LOG = """echo 'git status:'; git status --short --branch | head -40
echo 'git log:'; git log --all --decorate --stat --format='%h%d %B' -8 {given} | head -80"""
BRANCHES = """git for-each-ref --format='%(objectname) %(refname)' refs/heads refs/remotes &&
git worktree list --porcelain | sed -n '/^HEAD 0*$/d; s/^HEAD \\(.*\\)/\\1 HEAD:\\1/p'"""
COMMON_FOLDER = 'cd "$(git rev-parse --git-common-dir)" && pwd -P'
BRANCH = re.compile(r"([0-9a-f]{40,64}) (?:refs/(?:heads/)?)?(\S+)")
Branches = dict[str, str]  # from the name of each, or a worktree's `HEAD:…`, to its commit


class Repositories:
    """The repositories of a folder. Make it before the agent starts, to note where they stood."""

    def __init__(self, folder: TrialFolder) -> None:
        self.folder = folder
        self.before = {name: self._branches(place) for name, place in self._distinct().items()}

    def status_and_log(self) -> str:
        """Give git's own account of each. A case's `repo` shows only the commits made since."""
        checkout, parts = self.folder.checkout, []
        for place in self._places():
            is_root = place == self.folder.root
            given = f"--not {checkout.repo.commit}" if checkout and is_root else ""
            parts.append(f"In {place}:\n{self._run(place, STATUS_AND_LOG.format(given=given))}")
        return str(self.folder.relative("\n\n".join(parts)))

    def changes(self) -> list[str]:
        """List the commits and branches that differ from the start, as the log alone does not."""
        lines = []
        for name, place in self._distinct().items():
            before, after = self.before.get(name, {}), self._branches(place)
            if before is not None and after is not None:
                where = "" if place == self.folder.root else f"In {place}: "
                lines += [where + line for line in self._differences(place, before, after)]
        return [self.folder.relative(line) for line in lines]

    def _differences(self, place: Path, before: Branches, after: Branches) -> Iterator[str]:
        if (made := self._commits(place, after, without=before)) is not None:
            yield f"Commits new since the start: {made or 'none'}"
        if lost := self._commits(place, before, without=after):
            yield f"Earlier commits that are now on no branch: {lost}"
        names = sorted(name for name in before | after if not name.startswith("HEAD:"))
        changed = [name for name in names if before.get(name) != after.get(name)]
        for what, some in {
            "made": [name for name in changed if name not in before],
            "moved": [name for name in changed if name in before and name in after],
            "deleted": [name for name in changed if name not in after],
        }.items():
            if some:
                yield f"Branches {what}: {first_few(some, MAX_NAMED)}"

    def _commits(self, place: Path, of: Branches, *, without: Branches) -> str | None:
        """Count and name the commits that only these branches have. None if git cannot tell."""
        if not (tips := set(of.values()) - set(without.values())):
            return ""
        which = " ".join([*sorted(tips), "--not", *sorted(set(without.values()))])
        log = f"git log --no-show-signature --format='%h %<(100,trunc)%s' -{MAX_NAMED} {which}"
        count, *named = self._run(place, f"git rev-list --count {which} && {log}").split("\n")
        if not count.isdecimal():
            return None
        subjects = "; ".join(clip(line, 120) for line in named)
        return f"{count} ({subjects}{'; …' if int(count) > len(named) else ''})" if named else ""

    def _branches(self, place: Path) -> Branches | None:
        """Read the branches, or give None if git fails or there are too many to list."""
        found = [BRANCH.fullmatch(line) for line in self._run(place, BRANCHES).splitlines()]
        return {one[2]: one[1] for one in found if one} if all(found) else None

    def _distinct(self) -> dict[str, Path]:
        """Give one place for each repository, since its worktrees share their branches."""
        found: dict[str, Path] = {}
        for place in self._places():
            found.setdefault(self._run(place, COMMON_FOLDER), place)
        return found

    def _places(self) -> list[Path]:
        if not self.folder.shell or self.folder.disk.was_full:
            return []
        found = (git for at in ("", "*/", "*/*/") for git in self.folder.root.glob(f"{at}.git"))
        return [git.parent for git in found][:MAX_REPOSITORIES]

    def _run(self, place: Path, command: str) -> str:
        """Run a command past the stand-ins, and leave the shell in the folder where it was."""
        assert self.folder.shell
        script = f"(PATH=${{PATH#*:}}; cd {shlex.quote(str(place))} || exit\n{GIT}\n{command}\n)"
        with self.folder.watched():
            output, status = self.folder.shell.run(script, 20)
        return output.strip() if status is not None else f"{output.strip()}\n(git took too long)"
