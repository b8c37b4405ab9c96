"""What the calls of a trace do: which fit a matcher, which only look, and which read the skill."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import PurePosixPath
from statistics import fmean

from evallib.store.records import SKILLS_HOME, Event, FolderState, Trace, Verdict
from evallib.suite.assertions import RUNNERS, SEARCH_SECONDS, Assertion, Matcher, compiled

CONTENT = ("content", "old_string", "new_string")
WRITING = ("Write", "Edit", "MultiEdit", "NotebookEdit")
# It runs to a separator that is not quoted, escaped or a part of a redirection such as 2>&1.
ONE_COMMAND = re.compile(r"""(?s)(?:\\.|"(?:\\.|[^"\\])*+"|'[^']*'|[<>]&|&>|[^;&|\n])++""")
PRINTS = re.compile(r"(?:awk|cat|grep|head|less|more|nl|rg|sed|tail)\b")
LOOKS = re.compile(
    rf"{PRINTS.pattern}|(?:cd|cut|diff|echo|file|find|ls|pwd|sort|stat|tree|uniq|wc|which"
    r"|git (?:blame|diff|log|show|status))\b"
)
WRITES = re.compile(r">(?! ?/dev/null|&)|-delete|-exec|^(?:awk|sed)\b.*\s-(?:[a-zA-Z]*i|-in-place)")
EXPANDS = re.compile(r"`|\$[({\w]|<\(")
DISCARDS = re.compile(r"[\d&]?> ?(?:/dev/null|&\d)")
LINE_NUMBER = re.compile(r"^ *\d+[\t→:]")
# As grep and find list them. A path that leads out again is not the skill's.
FOUND_IN_SKILL = re.compile(rf"\S*{re.escape(SKILLS_HOME)}/(?!\S*\.\./)")


def commands_in(event: Event) -> list[str]:
    """The commands of a call to the shell. Any other call has none."""
    line = str(event.input.get("command", "")) if event.tool == "Bash" else ""
    return list(filter(None, map(str.strip, ONE_COMMAND.findall(line))))


def only_looks(command: str) -> bool:
    return bool(LOOKS.match(command)) and not WRITES.search(command)


def fits(matcher: Matcher, event: Event, *, in_content: bool = True) -> bool:
    """Whether its input, as JSON or one value at a time, has the pattern."""
    if event.tool not in matcher.tools:
        return False
    search = compiled(matcher.pattern or "").search
    given = {key: value for key, value in event.input.items() if in_content or key not in CONTENT}
    whole = (json.dumps(given, ensure_ascii=False, separators=(",", s)) for s in (":", ": "))
    return any(search(str(form), timeout=SEARCH_SECONDS) for form in (*whole, *given.values()))


def reveals_arm(event: Event) -> bool:
    return event.tool == "Skill" or SKILLS_HOME in json.dumps(event.input)


def paths_seen(event: Event) -> list[str]:
    """Where a call looks. There are none if it does more than look, or if they cannot be told."""
    given = event.input
    if event.tool in ("Read", "Grep"):
        return [posixpath.normpath(str(given.get("file_path") or given.get("path") or "."))]
    if event.tool == "Glob":
        place = posixpath.join(str(given.get("path") or ""), str(given.get("pattern")))
        return [posixpath.normpath(place)]
    folder, paths = ".", list[str]()
    for command in commands_in(event):
        if not only_looks(command) or EXPANDS.search(command):
            return []
        try:
            name, *words = shlex.split(DISCARDS.sub("", command))
        except ValueError:
            return []
        places = [posixpath.normpath(posixpath.join(folder, one)) for one in _operands(name, words)]
        if name == "cd":
            folder = places[0] if places else "~"
        paths += places
    return paths


def _operands(name: str, words: list[str]) -> list[str]:
    """The files and folders that a command reads. A filter in a pipe has none."""
    if name in ("echo", "pwd"):
        return []
    if name == "find":
        words = list(takewhile(lambda word: not word.startswith("-"), words))
    operands = [word for word in words if not word.startswith("-") and not word.isdigit()]
    if name in ("awk", "grep", "rg", "sed"):
        operands = operands[1:]  # the first is its pattern or program
    is_recursive = name == "grep" and any(re.match(r"-\w*[rR]|--rec", word) for word in words)
    if not operands and (is_recursive or name in ("find", "ls", "rg", "tree")):
        return ["."]
    return operands


def only_reads_skill(event: Event) -> bool:
    """It loads the skill or looks at its files, and at nothing else."""
    if event.tool == "Skill":
        return True
    paths = paths_seen(event)
    return bool(paths) and all(f"/{SKILLS_HOME}/" in f"/{path}/" for path in paths)


def is_skill_text(event: Event) -> bool:
    """Whether a call's result has the skill's own text. What its scripts print is the work."""
    commands = commands_in(event)
    prints_it = any(SKILLS_HOME in one and PRINTS.match(one) for one in commands)
    moves_there = any(SKILLS_HOME in one and one.startswith("cd ") for one in commands)
    only_looks_there = moves_there and all(map(only_looks, commands))
    return prints_it or only_looks_there or only_reads_skill(event)


def without_skill_text(event: Event, skill_files: Iterable[Set[str]] = ()) -> Event:
    """`skill_files` has the lines of each. The rest of a result stays: it may be from elsewhere."""
    if not event.tool:
        return event
    if only_reads_skill(event):
        return event.model_copy(update={"text": ""})
    shown, has_part = lines_of(event.text), is_skill_text(event)
    own = {line for file in skill_files if has_part or file <= shown for line in file}
    kept = (
        line
        for line in event.text.split("\n")
        if own.isdisjoint(lines_of(line)) and not FOUND_IN_SKILL.match(line)
    )
    return event.model_copy(update={"text": "\n".join(kept)})


def lines_of(text: str) -> frozenset[str]:
    """As `without_skill_text` compares them."""
    return frozenset(LINE_NUMBER.sub("", line).strip() for line in text.split("\n")) - {""}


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
        commands = (one for event in self.whole.events for one in commands_in(event))
        return {_last_part(path) for command in commands for path in PATH.findall(command)}

    def _event(self, event: Event) -> Event:
        if not event.tool:
            return event.model_copy(update={"text": self._unnamed(event.text)})
        if event.tool not in ("Bash", *WRITING) and reveals_arm(event):
            return LEFT_OUT
        if is_skill_text(event):
            event = event.model_copy(update={"text": ""})
        event, commands = without_skill_text(event), commands_in(event)
        own = [command for command in commands if not self._touches_skill(command)]
        if own == commands:
            return event
        if all(map(only_looks, own)):
            return LEFT_OUT
        return event.model_copy(update={"input": {"command": "; ".join(own)}})

    def lacks_call_for(self, check: Assertion) -> bool:
        """Whether each call that met the check was the skill's. It needs no grader."""
        with suppress(TimeoutError):
            return any(map(self._lacks, _sought(check)))
        return False

    def _lacks(self, matcher: Matcher) -> bool:
        fitting = [event for event in self.whole.events if fits(matcher, event)]
        return bool(fitting) and not any(fits(matcher, self._event(one)) for one in fitting)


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
        return event.tool != "Skill" and only_reads_skill(event) and not is_named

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
