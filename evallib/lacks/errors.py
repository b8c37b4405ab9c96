"""Reads what commands and hooks complain of, for what no file or refused call showed."""

import re
from pathlib import Path

from evallib.sandbox.folder import TrialFolder
from evallib.store.records import HOST_HOME, Event, Trace, TrialSpec
from evallib.store.repos.stored import tree_of
from evallib.suite.dependencies import MAX_SCANNED, Need, NeedKind
from evallib.suite.trial_files import named_files

SECRET = r"\b([A-Z][A-Z0-9_]*(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)[A-Z0-9_]*)\b"
ABOUT_A_VARIABLE = r"\b(?i:KeyError|set|unset|no|missing|required|unbound|not found)\b"
NO_PROGRAM = r"raise child_exception_type.*\nFileNotFoundError: .*: '([\w.+-]+)'"
SIGNS: list[tuple[NeedKind, str]] = [
    ("package", r"No module named '?(\w+(?:\.\w+)*)"),
    ("npm package", r"Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)"),
    ("command", r": ([\w.+-]+): (?:command )?not found"),
    ("command", r"env: ['‘]?([\w.+-]+)['’]?: No such file"),
    ("command", NO_PROGRAM),
    ("browser", r"Executable doesn't exist at \S*ms-playwright"),
    ("variable", rf"(?m)^(?=.*{ABOUT_A_VARIABLE}).*?{SECRET}"),
    (
        "network",
        r"Temporary failure in name resolution|Could not resolve (?:host|proxy)|EAI_AGAIN"
        r"|Network is unreachable|ENOTFOUND|ENETUNREACH|Name or service not known|dns error"
        r"|unable to resolve host|UnknownHostException|ERR_NAME_(?:NOT_RESOLVED|RESOLUTION)"
        r"|ERR_INTERNET_DISCONNECTED|error connecting to \w+\.|network was disabled"
        r"|nodename nor servname provided",
    ),
]


def named_in(trace: Trace, spec: TrialSpec, folder: TrialFolder) -> list[Need]:
    """List what errors call missing. A skill fails to load if its `!` command fails."""
    found, root = [], folder.root
    of_hooks = (Event(tool="Bash", text=text, failed=True) for text in folder.hook_errors)
    for event in (*trace.events, *of_hooks):
        ran_command = event.tool == "Bash" or (event.tool == "Skill" and event.failed)
        for kind, sign in SIGNS if ran_command else ():
            for match in {one[0]: one for one in re.finditer(sign, event.text)}.values():
                need = Need(kind=kind, name=match[1] if match.groups() else "")
                if not (_was_there(need, event, spec, root) or _was_quoted(match[0], event, spec)):
                    found.append(need)
    return list(dict.fromkeys(found))


def _was_there(need: Need, event: Event, spec: TrialSpec, root: Path) -> bool:
    """Say whether the trial did have the thing, so that the error was the agent's own slip."""
    if not need.name:
        return need.kind == "network" and spec.conditions.network
    if need.kind == "variable":
        return not event.failed or need.name in (*spec.conditions.env, *spec.supplies.variables)
    top = need.name.partition(".")[0]
    names = (top, f"{top}.py") if need.kind == "package" else (need.name,)
    depths = ("", "*/", f"{HOST_HOME}/**/")
    return any(any(root.glob(f"{depth}{name}")) for name in names for depth in depths)


def _was_quoted(words: str, event: Event, spec: TrialSpec) -> bool:
    """Say whether an error's words only come from the task, an input or the skill's text."""
    files = list(spec.inputs.values())
    if spec.skill and not event.failed and ".md" in str(event.input.get("command")):
        files += named_files(spec.skill).values()
    for file in files:
        with file.open("rb") as content:
            if words.encode() in content.read(MAX_SCANNED):
                return True
    return words in spec.prompt or bool(spec.repo and tree_of(spec.repo).holds(words))
