"""What the calls of a trace do: which fit a matcher, which only look, and which read the skill."""

import json
import re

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


def only_reads_skill(event: Event) -> bool:
    """It loads the skill or looks at its files, and does nothing else."""
    is_look = event.tool in ("Skill", "Read", "Glob", "Grep", "Bash")
    return is_look and reveals_arm(event) and all(map(only_looks, commands_in(event)))


def is_skill_text(event: Event) -> bool:
    """Whether a call's result has the skill's own text. What its scripts print is the work."""
    prints_it = (SKILLS_HOME in one and PRINTS.match(one) for one in commands_in(event))
    return any(prints_it) or only_reads_skill(event)


def without_skill_text(event: Event) -> Event:
    if is_skill_text(event):
        return event.model_copy(update={"text": ""})
    if not event.tool or SKILLS_HOME not in event.text:
        return event
    found_in_skill = rf"(?m)^\S*{re.escape(SKILLS_HOME)}/.*\n?"  # as grep and find list them
    return event.model_copy(update={"text": re.sub(found_in_skill, "", event.text)})
