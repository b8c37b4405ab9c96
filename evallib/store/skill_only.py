"""Which checks only the skill's arm can pass, told from what its trials did.

A check that a trial passed is tried again on the trace as it would be without the skill. If it
fails there, the pass was no gain: an agent with no skill has nothing to load, read or run.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from statistics import fmean

from evallib.store import calls
from evallib.store.records import SKILLS_HOME, Event, FolderState, Trace, Verdict
from evallib.suite.assertions import RUNNERS, Assertion, Matcher

PATH = re.compile(r"[\w./-]*\w", re.ASCII)
LEFT_OUT = Event()  # stands in a call's place, so that the others keep their numbers


def scripts_among(files: Iterable[str]) -> list[PurePosixPath]:
    return [
        path
        for path in map(PurePosixPath, files)
        if path.suffix[1:] in RUNNERS or path.parent.name in ("scripts", "bin")
    ]


@dataclass
class OwnWork:
    """A trace without the calls that load the skill or touch its files."""

    whole: Trace
    scripts: Sequence[PurePosixPath]  # the skill's

    @cached_property
    def trace(self) -> Trace:
        whole = self.whole
        without_skill = {
            "events": [self._event(event) for event in whole.events],
            "reply": self._unnamed(whole.reply),
            "tools": [tool for tool in whole.tools if tool != "Skill"],
            "skill_available": False,
            "skill_used": False,
        }
        return whole.model_copy(update=without_skill)

    @cached_property
    def _names(self) -> set[str]:
        """Of its scripts, as after a `cd`. A name that a file of the task shares is left out."""
        folder, names = self.whole.folder or FolderState(), set()
        files = [*folder.outputs, *folder.untouched, *folder.removed]
        taken = {_last_part(file) for file in (*files, *PATH.findall(self.whole.prompt))}
        for script in self.scripts:
            if script.name not in taken and script.suffix:
                names.add(script.name)
            if script.name not in taken and script.parent.name:
                names |= {str(script), ".".join(script.with_suffix("").parts)}
        return names

    def _is_script(self, path: str) -> bool:
        return path.removeprefix("./") in self._names or _last_part(path) in self._names

    def _touches_skill(self, command: str) -> bool:
        return SKILLS_HOME in command or any(map(self._is_script, PATH.findall(command)))

    def _unnamed(self, text: str) -> str:
        """To say that it ran one of the scripts takes the skill just as much."""
        return PATH.sub(lambda path: "it" if self._means_script(path[0]) else path[0], text)

    def _means_script(self, path: str) -> bool:
        """A bare name, such as setup.py, may be of any file, unless a call used the script."""
        return self._is_script(path) and ("/" in path or path in self._called)

    @cached_property
    def _called(self) -> set[str]:
        commands = (one for event in self.whole.events for one in calls.commands_in(event))
        return {_last_part(path) for command in commands for path in PATH.findall(command)}

    def _event(self, event: Event) -> Event:
        if not event.tool:
            return event.model_copy(update={"text": self._unnamed(event.text)})
        if event.tool not in ("Bash", *calls.WRITING) and calls.reveals_arm(event):
            return LEFT_OUT
        if calls.is_skill_text(event):
            event = event.model_copy(update={"text": ""})
        event, commands = calls.without_skill_text(event), calls.commands_in(event)
        own = [command for command in commands if not self._touches_skill(command)]
        if own == commands:
            return event
        if all(map(calls.only_looks, own)):
            return LEFT_OUT
        return event.model_copy(update={"input": {"command": "; ".join(own)}})

    def lacks_call_for(self, check: Assertion) -> bool:
        """Whether each call that met the check was the skill's. It needs no grader."""
        with suppress(TimeoutError):
            return any(map(self._lacks, _sought(check)))
        return False

    def _lacks(self, matcher: Matcher) -> bool:
        fitting = [event for event in self.whole.events if calls.fits(matcher, event)]
        return bool(fitting) and not any(calls.fits(matcher, self._event(one)) for one in fitting)


def _last_part(path: str) -> str:
    return path.rpartition("/")[2]


def _sought(check: Assertion) -> Iterator[Matcher]:
    yield from filter(None, (check.before, check.after))
    for part in check.parts:
        yield from _sought(part)
    if check.type == "tool_used" and check.least:
        yield check.call
    if check.on_trace and check.type in ("contains", "regex"):
        for value in check.values:
            pattern = re.escape(value) if check.type == "contains" else value
            yield Matcher(tool="Skill|Bash|Read", pattern=pattern)


def without_reads(trace: Trace, check: Assertion) -> Trace:
    """Without its looks at the skill's files, but for a Read of one that the check names."""
    patterns = " ".join(filter(None, _patterns(check)))

    def is_excused(event: Event) -> bool:
        name = PurePosixPath(str(event.input.get("file_path", ""))).stem
        is_named = bool(name) and name in patterns
        return event.tool != "Skill" and calls.only_reads_skill(event) and not is_named

    events = [LEFT_OUT if is_excused(event) else event for event in trace.events]
    return trace.model_copy(update={"events": events})


def _patterns(check: Assertion) -> Iterator[str | None]:
    yield from (*check.values, check.command, *check.scripts.values())
    yield check.after.pattern if check.after else None
    for part in check.parts:
        yield from _patterns(part)


def is_skill_only(
    check: Assertion, by_arm: Mapping[str, Sequence[Verdict]], scripts: Iterable[PurePosixPath]
) -> bool:
    """From the verdicts on one check of one case. It never hides what the baseline does better."""
    if check.requires_skill:
        return True
    ours, theirs = (_pass_rate(by_arm.get(arm, ())) for arm in ("with_skill", "without_skill"))
    if check.arm == "both" or theirs > ours:
        return False
    verdicts = [verdict for some in by_arm.values() for verdict in some]
    if check.type not in ("judge", "manual"):
        return any(verdict.needed_skill for verdict in verdicts)
    judge_says_so = 2 * sum(verdict.skill_only for verdict in verdicts) > len(verdicts)
    named = {path.removeprefix("./") for path in PATH.findall(check.text) if "/" in path}
    return judge_says_so or any(str(script) in named for script in scripts)


def _pass_rate(verdicts: Iterable[Verdict]) -> float:
    return fmean([verdict.passed for verdict in verdicts if verdict.passed is not None] or [0])
