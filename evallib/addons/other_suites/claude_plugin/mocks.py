"""Reads mocks/SERVER/TOOL.md, of a suite, its groups and a case, as mock tools."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evallib.addons.other_suites.base import fields_of
from evallib.addons.other_suites.claude_plugin.folders import CaseFolder, front_and_body
from evallib.suite.names import listed
from evallib.suite.parsing import Document, load, read_text
from evallib.suite.templates import files_named
from evallib.suite.trial_files import may_hold_secrets
from evallib.suite.trial_setup import MockTool

PLUGINS_TOOL = "mcp__plugin_"  # how the name of a tool of a plugin's own server begins
SERVER_FILE, TOOL_LIST = "_server.md", "_tools.json"
TYPES = ("string", "number", "boolean", "array", "object")


def mock_tools(case: CaseFolder, *, of_whole_plugin: bool) -> list[MockTool]:
    """The case's mocks. Where several levels mock a tool, the innermost one answers."""
    levels = [one for one in (case.path, *case.path.parents) if one.is_relative_to(case.suite)]
    files: dict[tuple[str, str], Path] = {}
    described: dict[tuple[str, str], dict[str, Any]] = {}
    for level in reversed(levels):
        for folder in sorted(level.glob("mocks/[!.]*/")):
            files |= {(folder.name, tool): file for tool, file in _tool_files(case, folder)}
            described |= {(folder.name, one["name"]): one for one in _tool_list(case, folder)}
    tools = []
    for (server, tool), file in files.items():
        about, name = described.get((server, tool), {}), _host_name(case, server, tool)
        fields = _answering(case, file, tool) | {"name": name}
        fields["description"] = about.get("description") or ""
        fields["input_schema"] = about.get("inputSchema") or {"additionalProperties": True}
        if of_whole_plugin and name.startswith(PLUGINS_TOOL):
            fields["arm"] = "with_skill"  # the server comes with the plugin
        tools.append(Document(file).build(MockTool, "", fields | {"replaces_server": True}))
    return tools


def _host_name(case: CaseFolder, server: str, tool: str) -> str:
    """Name a tool as Claude Code does, which is after its plugin if that declares the server."""
    if plugin := case.plugin:
        for declared in plugin.servers:
            own, whole = map(_as_identifier, (declared, f"plugin_{plugin.name}_{declared}"))
            if server in (declared, own, whole):
                return f"mcp__{whole}__{tool}"
    return f"mcp__{server}__{tool}"


def _as_identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _tool_files(case: CaseFolder, server: Path) -> Iterator[tuple[str, Path]]:
    """Yield each tool with the file that answers it. A tool's own file comes last, and so wins."""
    if (shared := server / SERVER_FILE).is_file():
        if not (tools := listed(front_and_body(case.checked(shared))[0].get("tools"))):
            raise Document(shared).refuse("tools", "list the tools that it answers.")
        yield from ((str(tool), shared) for tool in tools)
    for file in sorted(server.glob("*.md")):
        if file.name not in (SERVER_FILE, "README.md"):
            yield file.stem, case.checked(file)


def _tool_list(case: CaseFolder, server: Path) -> list[dict[str, Any]]:
    """Read a saved `tools/list` response, with or without its envelope."""
    if not (file := server / TOOL_LIST).is_file():
        return []
    data = (document := load(case.checked(file))).data
    for key in ("result", "tools"):
        data = data.get(key, data) if isinstance(data, dict) else data
    tools = listed(data)
    if not all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in tools):
        raise document.refuse("", "expected a `tools/list` response, where each tool has a `name`.")
    return tools


def _answering(case: CaseFolder, file: Path, tool: str) -> dict[str, Any]:
    """The fields of a mock tool that say how it answers."""
    front, body = front_and_body(file)
    document, kind = Document(file), front.get("type", "fixed")
    fields: dict[str, Any] = {"files": _fixtures(case, document, body)}
    fields["expect"] = _schema(document, front)
    if kind == "fixed":
        fields_of(document, front, "", "type", "expect", "tools", "error")
        fields["replies"] = [{"text": body, "error": front.get("error") or False}]
    elif kind == "agent":
        fields_of(document, front, "", "type", "expect", "tools", "abort_when")
        fields["played"] = body or "Answer as such a server would."
        fields["abort_when"] = str(front.get("abort_when") or "").strip()
        fields["replies"] = _recordings(case, document, tool)
    else:
        raise document.refuse("type", f"{kind!r} is no type of mock. Write fixed or agent.")
    case.document.noticed += document.problems
    return fields


def _fixtures(case: CaseFolder, mock: Document, body: str) -> dict[str, str]:
    """The text of each file that the mock may insert. They lie within its own folder."""
    home, found = mock.path.parent, dict[str, str]()
    for pattern in files_named(body):
        path = Path(pattern)
        is_within = path.parts and not (path.anchor or ".." in path.parts)
        files = [one for one in home.glob(pattern) if one.is_file()] if is_within else []
        files = [one for one in files if not may_hold_secrets(case.checked(one).resolve())]
        if not files:
            mock.warn("unread", "", f"it inserts {pattern}, and no such fixture lies beside it.")
        found |= {one.relative_to(home).as_posix(): read_text(one) for one in sorted(files)}
    return found


def _schema(mock: Document, front: dict[str, Any]) -> dict[str, Any] | None:
    """Turn `expect`, which maps dotted paths to what must be there, into a JSON Schema."""
    if not (expected := fields_of(Document(mock.path), front.get("expect"), "expect")):
        return None
    rules = []
    for path, wanted in expected.items():
        rule = _rule(wanted)
        for step in reversed(str(path).split(".")):
            inner, rule = rule, {"type": "object", "required": [step], "properties": {step: rule}}
            if re.fullmatch("[0-9]{1,3}", step):
                before = [True] * int(step)
                in_list = {"minItems": len(before) + 1, "prefixItems": [*before, inner]}
                rule |= in_list | {"type": ["object", "array"]}
        rules.append(rule)
    return {"allOf": rules}


def _rule(wanted: Any) -> dict[str, Any]:
    if wanted in TYPES:
        return {"type": wanted}
    if isinstance(wanted, str) and (pattern := re.fullmatch("(?s)/(.+)/([is]*)", wanted)):
        flags = f"(?{pattern[2]})" if pattern[2] else ""
        return {"type": ["string", "number", "boolean"], "pattern": flags + pattern[1]}
    literals = wanted if isinstance(wanted, list) else [wanted]
    return {"enum": [form for literal in literals for form in _forms(literal)]}


def _forms(literal: Any) -> list[Any]:
    """Literals are compared by their text, so 7 and "7" are the same."""
    if not isinstance(literal, str):
        return [literal, json.dumps(literal, default=str)]
    is_also_data = re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,15})(\.[0-9]+)?", literal)
    return [literal, json.loads(literal)] if is_also_data else [literal]


def _recordings(case: CaseFolder, mock: Document, tool: str) -> list[dict[str, Any]]:
    """The replies in .replay/, each for the very input that it was recorded on."""
    server = mock.path.parent
    by_input = defaultdict[str, set[tuple[str, str]]](set)
    for file in sorted((server.parent / ".replay" / server.name).glob("*.json")):
        if file.stem.rpartition("-")[0] == tool:
            saved = fields_of(document := load(case.checked(file)), document.data, "")
            given = json.dumps(saved.get("input"), sort_keys=True)
            by_input[given].add((str(saved.get("output", "")), str(saved.get("verdict", "ok"))))
    replies = []
    for given, answers in by_input.items():
        text, verdict = min(answers)
        if len(answers) == 1 and verdict in ("ok", "tool_error"):
            when = rf"\A{re.escape(given)}\Z"
            replies.append({"when": when, "text": text, "error": verdict != "ok"})
        else:
            cause = "its recordings of one input differ, or end the run"
            mock.warn("unread", ".replay", f"{cause}, so a model answers that call.")
    return replies
