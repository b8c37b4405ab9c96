"""A version of a skill's files: made by edits or given by the author, and written back."""

import difflib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from evallib.errors import InputError, warn
from evallib.improve.edits import file_in
from evallib.improve.growing import workspace_of
from evallib.measure.run import Run
from evallib.store.files import decoded, is_executable, replace, write
from evallib.store.iteration import Iteration
from evallib.store.proposals import Edit
from evallib.store.workspace import Applied, Shared, files_now, numbered, staged_files
from evallib.suite.behaviour import Behaviour
from evallib.suite.skill import head_and_body, read_skill
from evallib.suite.text import clip, digest

CANDIDATE = "candidate"


@dataclass(frozen=True)
class Version:
    files: Mapping[str, bytes]

    @property
    def key(self) -> str:
        return digest({name: sha256(data).hexdigest() for name, data in self.files.items()})

    @property
    def size(self) -> int:
        """Of the body, in bytes. All of it is read at every load."""
        _, body = head_and_body(self.files["SKILL.md"])
        return len(body.strip())

    @property
    def texts(self) -> dict[str, str]:
        return {
            name: decoded(data) or f"({len(data):,} bytes)" for name, data in self.files.items()
        }

    def with_edit(self, edit: Edit) -> "Version":
        return Version({**self.files, edit.file: edit.applied(self.files.get(edit.file, b""))})

    def diff_from(self, old: "Version") -> str:
        before, after, lines = old.texts, self.texts, list[str]()
        for name in sorted(before.keys() | after.keys()):
            was, now = (texts.get(name, "").splitlines() for texts in (before, after))
            lines += difflib.unified_diff(was, now, f"a/{name}", f"b/{name}", lineterm="")
        return "".join(f"{line}\n" for line in lines)

    def behaviours(self, iteration: Iteration, original: "Version") -> list[Behaviour]:
        """The suite's behaviour cases, with this version's text in place of the original's."""
        now = {text: self.texts.get(name) for name, text in original.texts.items()}
        return [
            case.model_copy(
                update={"documents": {k: now.get(v or "", v) for k, v in case.documents.items()}}
            )
            for case in iteration.suite.behaviours
        ]

    def save(self, iteration: Iteration) -> Path:
        """As a skill's folder, beside the report."""
        home = iteration.out / CANDIDATE / iteration.manifest.listed_as
        shutil.rmtree(home, ignore_errors=True)
        for name, content in self.files.items():
            was = iteration.staged() / name
            write(home / name, content).chmod(
                0o755 if was.exists() and is_executable(was) else 0o644
            )
        return home


def given(iteration: Iteration) -> Version | None:
    """That of --candidate, under the skill's own front matter. It is read once, and then kept."""
    if not (named := iteration.manifest.candidate):
        return None
    if len(named) > 1:
        raise InputError("With --body, give one --candidate: each would use up the hidden cases.")
    if not (home := iteration.staged(CANDIDATE)).is_dir():
        if not Path(named[0]).is_dir():
            raise InputError(
                f"With --body, --candidate is a skill's folder. {named[0]:.80} is none."
            )
        files = staged_files(read_skill(named[0]), iteration.manifest.withheld)
        head, _ = head_and_body(iteration.files()["SKILL.md"])
        its_head, body = head_and_body(files["SKILL.md"])
        if its_head.split() != head.split():
            warn("The candidate's front matter is not used. It gets the skill's own.")
        if lacking := sorted(iteration.files().keys() - files.keys()):
            names = clip(", ".join(lacking), 300)
            warn(f"The candidate lacks {names}. It is tried so, and --apply deletes what it lacks.")
        files["SKILL.md"] = head + body
        for name, content in files.items():
            write(home / name, content)
    return Version(iteration.files(CANDIDATE))


def apply(run: Run, original: Version, version: Version, reasons: Sequence[str]) -> None:
    """The files as they were are kept in before/, and the workspace records why."""
    iteration = run.iteration
    if not (home := iteration.source("skill")):
        raise InputError(f"The skill's folder has moved. Copy the files in {CANDIDATE}/ by hand.")
    if (now := files_now(iteration)) == version.files:
        return
    if now != original.files:
        raise InputError(f"{home} has changed since this tuning began, so it is left alone.")
    names = [name for name in {**now, **version.files} if now.get(name) != version.files.get(name)]
    for name, file in {name: file_in(home, name) for name in names}.items():
        replace(file, version.files.get(name, b""), iteration.folder / "before" / name)
        if name not in version.files:
            file.unlink()
    workspace, today = workspace_of(run), datetime.now(UTC).date().isoformat()
    with Shared.editing(workspace) as shared:
        after = max(numbered(workspace), default=0)
        why = list(reasons) or ["The author's own version did better."]
        shared.applied.append(
            Applied(name=iteration.folder.name, when=today, after=after, reasons=why)
        )
