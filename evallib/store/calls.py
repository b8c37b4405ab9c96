"""What the calls of a trace do: which fit a matcher, which only look, and which read the skill."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Set
from itertools import takewhile

from evallib.store.records import SKILLS_HOME, Event
from evallib.suite.assertions import SEARCH_SECONDS, Matcher, compiled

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
