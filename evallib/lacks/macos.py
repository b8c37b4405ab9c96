"""Finds what a trial has on Linux, and lacks in macOS's sandbox."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evallib.lacks.programs import texts_that_run
from evallib.store.records import Event, Trace, TrialSpec
from evallib.suite.dependencies import Need
from evallib.suite.skill import Skill
from evallib.suite.trial_files import named_files

REFUSED = r"(?:[Nn]ot permitted|EPERM)"  # Seatbelt's one answer
IN_TMP = r"(?<![\w/.~}$-])(?:/private)?(?:/var)?/tmp\b"
IN_USERS_TMP = r"/var/folders/\w+/\w+/[TC]/(?!evallib-)"
LOOPBACK = r"(?:localhost|127\.0\.0\.1)"

# Apple's git, make and cc are stubs, which are always there, and say this if they find no program.
NO_TOOLS = re.compile(r"(?m)^(?:xcode-select: (?:note|error)|xcrun: error):")


class Closed(NamedTuple):
    name: str
    named: str | None  # the pattern of a text that calls for it
    refused: str  # that of a command's output when Seatbelt has refused it

    @property
    def need(self) -> Need:
        return Need(kind="closed on macOS", name=self.name)


TMP = Closed(
    "/tmp",
    f"{IN_TMP}/",
    rf"(?m)^(?=.*{REFUSED}).*(?:{IN_TMP}|{IN_USERS_TMP}|temp file for here.document)",
)
LOCALHOST = Closed(
    "a server on localhost",
    rf"//{LOOPBACK}:\d",
    rf"(?:listen|connect) EPERM|\b(?:bind|connect)\b(?:.*\n){{0,2}}.*{REFUSED}"
    rf"|Failed to connect to {LOOPBACK}|urlopen error \[Errno 1\]",
)
PROCESSES = Closed(
    "the list of processes", None, rf"\b(?:ps|top): Operation {REFUSED}|Cannot get process list"
)
SERVICES = Closed(
    "the system services of a browser or an app", None, r"bootstrap_check_in .*denied"
)


def named_by(specs: Sequence[TrialSpec], skills: Iterable[Skill]) -> list[Need]:
    """List what these tasks and skills call for, and their trials will not have."""
    texts = [text for spec in specs for text in (spec.prompt, spec.conditions.setup)]
    for skill in skills:
        files = named_files(skill.folder) if skill.folder.is_dir() else {"SKILL.md": skill.folder}
        texts += texts_that_run(files).values()
    closed = dict.fromkeys(one for spec in specs for one in _closed_to(spec))
    return [one.need for one in closed if one.named and re.search(one.named, "\n".join(texts))]


def refused_in(spec: TrialSpec, trace: Trace) -> list[Need]:
    closed = _closed_to(spec)
    needs = [one.need for one in closed if any(_was_refused(one, event) for event in trace.events)]
    if closed and any(one.tool == "Bash" and NO_TOOLS.search(one.text) for one in trace.events):
        needs.append(Need(kind="developer tools"))
    return needs


def _closed_to(spec: TrialSpec) -> list[Closed]:
    if spec.shell != "seatbelt":
        return []
    if spec.conditions.network:
        return [TMP, PROCESSES, SERVICES]
    return [TMP, LOCALHOST, PROCESSES, SERVICES]


def _was_refused(closed: Closed, event: Event) -> bool:
    if event.tool == "Bash":
        return bool(re.search(closed.refused, event.text))
    path = str(event.input.get("file_path") or event.input.get("path") or "")
    return closed == TMP and event.failed and bool(re.match(IN_TMP, path))
