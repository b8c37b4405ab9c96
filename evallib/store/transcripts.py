"""Each use of a skill in a Claude Code transcript, as a trace with its secrets masked."""

import re
from pathlib import Path
from typing import Any

from evallib.store.records import Event, Trace
from evallib.suite.names import listed
from evallib.suite.transcripts import is_subagents, mask, messages, typed

INVOKED = re.compile(r"<command-name>/?([^<]+)</command-name>(?:.*<command-args>(.*)</c)?", re.S)


def uses(file: Path, aliases: set[str]) -> tuple[list[Trace], str | None]:
    """The traces, and the model. One runs from a request to the next that answers no question."""
    traces, calls, model = [Trace()], dict[Any, Event](), None
    offered = {"Skill", "Read", "Write", "Edit", "Glob", "Grep", "Bash"}
    for entry, blocks in messages(file):
        trace, home = traces[-1], f"{entry['cwd']}/" if entry.get("cwd") else ""
        offered.update(map(str, listed(entry.get("tools"))))
        if entry["type"] == "assistant" and not is_subagents(entry):
            model = entry["message"].get("model") or model
        invoked = INVOKED.search(" ".join(str(block.get("text")) for block in blocks))
        if entry["type"] == "user" and invoked:
            handed = [Event.handing(invoked[1])]
            traces.append(Trace(prompt=mask(invoked[2] or f"/{invoked[1]}"), events=handed))
        elif entry["type"] == "user" and (said := mask(typed(blocks))):
            if trace.reply.endswith(("?", "？")) and _used(trace, aliases):
                trace.events.append(Event(text=said, user=True))
            else:
                traces.append(Trace(prompt=said))
        for block in blocks:
            if block.get("type") == "tool_result" and (call := calls.get(block.get("tool_use_id"))):
                call.text, call.failed = _clean(_text(block), home), bool(block.get("is_error"))
            elif block.get("type") == "tool_use" and isinstance(block.get("input"), dict):
                given = {key: _clean(value, home) for key, value in block["input"].items()}
                calls[block.get("id")] = Event(tool=str(block.get("name")), input=given)
                trace.events.append(calls[block.get("id")])
            elif entry["type"] == "assistant" and str(block.get("text") or "").strip():
                trace.reply = _clean(str(block["text"]).strip(), home)
                trace.events.append(Event(text=trace.reply))
    return [_finished(trace, offered) for trace in traces if _used(trace, aliases)], model


def _used(trace: Trace, aliases: set[str]) -> bool:
    return any(name.split(":")[-1] in aliases for name in trace.loaded)


def _text(result: dict[str, Any]) -> str:
    content = result.get("content") or ""
    blocks = content if isinstance(content, list) else [{"text": content}]
    return "\n".join(str(block.get("text", "")) for block in blocks if isinstance(block, dict))


def _clean(value: Any, home: str) -> Any:
    if isinstance(value, dict):
        return {key: _clean(inner, home) for key, inner in value.items()}
    if isinstance(value, list):
        return [_clean(inner, home) for inner in value]
    return mask(value.replace(home, "")) if isinstance(value, str) else value


def _finished(trace: Trace, offered: set[str]) -> Trace:
    """What the agent wrote with Write, and then edited, stands as its outputs."""
    trace.skill_available = trace.skill_used = True
    trace.tools = sorted(offered | {event.tool for event in trace.events if event.tool})
    written: dict[str, str] = {}
    for event in (one for one in trace.events if not one.failed):
        given, path = event.input, str(event.input.get("file_path"))
        if event.tool == "Write":
            written[path] = str(given.get("content"))
        elif event.tool == "Edit" and path in written:
            old, new = str(given.get("old_string")), str(given.get("new_string"))
            written[path] = written[path].replace(old, new, -1 if given.get("replace_all") else 1)
    for path, content in written.items():
        name = re.sub(r"[^\w.-]", "_", Path(path).name)
        trace.files[name.strip(".")[:100] or "file"] = content.encode()
    return trace
