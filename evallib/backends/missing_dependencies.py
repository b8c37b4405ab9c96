"""What an agent reached for and did not find. That is our limit, and not the skill's."""

import re
from collections.abc import Iterator
from pathlib import Path

from evallib.store.records import Event, Trace, TrialSpec
from evallib.suite.contents import named_files
from evallib.suite.needs import HOST_TOOL, MAX_SCANNED, Kind, Need

SECRET = r"\b([A-Z][A-Z0-9_]*(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)[A-Z0-9_]*)\b"
SIGNS: list[tuple[Kind, str]] = [
    ("package", r"No module named '?(\w+)"),
    ("package", r"Because ([\w.-]+) was not found in the (?:cache|provided)"),
    ("npm package", r"Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)"),
    ("command", r": ([\w.+-]+): (?:command )?not found"),
    ("command", r"env: ['‘]?([\w.+-]+)['’]?: No such file"),
    ("command", r"raise child_exception_type.*\nFileNotFoundError: .*: '([\w.+-]+)'"),
    ("command", r"spawn(?:Sync)? ([\w.+-]+) ENOENT"),
    ("browser", r"Executable doesn't exist at \S*ms-playwright"),
    ("variable", rf"KeyError: '{SECRET}'"),
    ("variable", rf"{SECRET}.{{0,40}}(?:not set|unset|not found|missing|required|unbound)"),
    ("variable", rf"(?:[Mm]issing|\b[Ss]et|\bNo) .{{0,30}}?{SECRET}"),
    (
        "network",
        r"Temporary failure in name resolution|Could not resolve (?:host|proxy)|EAI_AGAIN"
        r"|Network is unreachable|ENOTFOUND|ENETUNREACH|Name or service not known|dns error"
        r"|unable to resolve host|UnknownHostException|ERR_NAME_(?:NOT_RESOLVED|RESOLUTION)"
        r"|ERR_INTERNET_DISCONNECTED|error connecting to \w+\.",
    ),
]


def lacked(spec: TrialSpec, trace: Trace, root: Path) -> list[Need]:
    found = [
        need for event in trace.events if event.tool for need in _met(event, spec, trace, root)
    ]
    wanted = [tool.name for tool in spec.conditions.tools]
    wanted += re.findall(r"\bmcp__[\w-]+__[\w-]+", trace.reply) if _made_nothing(trace) else []
    found += [Need(kind="tool", name=name) for name in wanted if name not in trace.tools]
    if spec.scripted and not spec.shell:
        found.append(Need(kind="shell"))
    return list(dict.fromkeys([*trace.lacked, *found]))


def _made_nothing(trace: Trace) -> bool:
    return not (trace.folder and trace.folder.outputs)


def _met(event: Event, spec: TrialSpec, trace: Trace, root: Path) -> Iterator[Need]:
    if event.failed and event.tool not in trace.tools:
        if event.tool == "Bash" and not spec.shell:
            yield Need(kind="shell")
        elif event.tool == "AskUserQuestion" and not spec.conditions.user:
            yield Need(kind="answer")
        elif HOST_TOOL.fullmatch(event.tool or ""):
            yield Need(kind="tool", name=event.tool or "")
    for kind, sign in SIGNS if event.tool == "Bash" else ():
        for match in {one[0]: one for one in re.finditer(sign, event.text)}.values():
            need = Need(kind=kind, name=match[1] if match.groups() else "")
            if not _was_there(need, event, spec, root) and not _was_quoted(match[0], event, spec):
                yield need


def _was_there(need: Need, event: Event, spec: TrialSpec, root: Path) -> bool:
    """A file of the folder that a command did not find is the agent's own slip."""
    if not need.name:
        return need.kind == "network" and spec.conditions.network
    if need.kind == "variable":
        return not event.failed or need.name in (*spec.conditions.env, *spec.supplies.variables)
    names = (need.name, f"{need.name}.py") if need.kind == "package" else (need.name,)
    return any(
        any(root.glob(f"{depth}{name}")) for name in names for depth in ("", "*/", ".claude/*/*/*/")
    )


def _was_quoted(words: str, event: Event, spec: TrialSpec) -> bool:
    """An error that stands in the task, in a log among the inputs, or in the skill's own advice."""
    files = list(spec.inputs.values())
    if spec.skill and not event.failed and ".md" in str(event.input.get("command")):
        files += named_files(spec.skill).values()
    for file in files:
        with file.open("rb") as content:
            if words.encode() in content.read(MAX_SCANNED):
                return True
    return words in spec.prompt
