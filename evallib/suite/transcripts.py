"""Reads Claude Code's transcripts, and finds real requests in them, with secrets masked."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import merge
from pathlib import Path, PureWindowsPath
from typing import Any

from evallib import system
from evallib.errors import InputError
from evallib.suite.names import listed
from evallib.suite.skill import Skill
from evallib.suite.text import fold, likeness, map_texts

MAX_REQUEST = 2_000  # characters: a longer message is a pasted document
# The client's own tags have a hyphen, or are an editor's. What the user pasted is the user's.
ADDED = re.compile(r"(?s)<([a-z]+(?:-[a-z]+)+|ide_\w+)>(?:.*?</\1>|.*)")
PASTED = re.compile(r"(?s)<pasted_content[^>]*>.*?</pasted_content[^>]*>")
SLASH_COMMAND = re.compile(
    r"(?s)<command-name>/?([^<]+)</command-name>(?:.*<command-args>(.*)</c)?"
)
BY_THE_CLIENT = ("isMeta", "isSynthetic", "isCompactSummary")  # such as the text of a loaded skill
MASK = "[masked]"
SECRETS = [
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*-----|$)",
    r"(?<![A-Za-z0-9])(?:sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm)[-_][\w-]{12,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{12,}|AIza[\w-]{20,}|eyJ[\w-]{8,}\.[\w.-]+",
    r"(?<=://)[^/\s:@]*:[^\s@]+(?=@)",
    r"(?i:(?<=bearer )|(?<=basic ))(?=\S*[\d=])[\w.~+/=-]{8,}",
    r"[A-Za-z0-9._+-]+@[A-Za-z0-9-]+\.[A-Za-z0-9.-]+",
    r"(?<=/Users/)[^/\s]+|(?<=/home/)[^/\s]+|(?<=\\Users\\)[^\\\s]+",
    r"(?=[A-Za-z0-9+_-]*\d)(?=[A-Za-z0-9+_-]*[A-Za-z])[A-Za-z0-9+_-]{32,}",
]
ASSIGNED = re.compile(
    r"((?:passw(?:or)?d|pwd|secret|token|[_ -]?key|密[码碼钥鑰]|口令)"
    r"[A-Za-z_]*[\"']?\s*(?:[:=：是为為]|is\s)\s*)"
    r"(\"[^\"]*\"|'[^']*'|[!-~]+)",
    re.IGNORECASE,
)

Block = dict[str, Any]  # a part of a message: text, a tool call or its result


@dataclass
class Action:
    """A tool call, whose `text` is its result, or else something that the agent said."""

    tool: str | None = None
    input: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    failed: bool = False


@dataclass
class Exchange:
    """A message of the user's, and what the agent did before the next."""

    request: str = ""
    command: str = ""  # the name of a slash command that the user gave
    arguments: str = ""
    actions: list[Action] = field(default_factory=list)


@dataclass
class Transcript:
    exchanges: list[Exchange]
    model: str | None = None
    tools: set[str] = field(default_factory=set)  # those that the session says it offered


@dataclass
class Request:
    """What a real user asked, and whether the skill loaded for it."""

    text: str
    fired: bool = False


def mask(text: str) -> str:
    for secret in SECRETS:
        text = re.sub(secret, MASK, text)
    return ASSIGNED.sub(rf"\1{MASK}", text)


def mine(folder: Path | None, skill: Skill, most: int = 100) -> list[Request]:
    """List real requests: first where the skill loaded, then the most like its description."""
    if folder is None:
        return []
    found: dict[str, Request] = {}
    for request in requests_in(folder, skill):
        found.setdefault(fold(request.text), request).fired |= request.fired
    scores = likeness(skill.description, [request.text for request in found.values()])
    scored = zip(found.values(), scores, strict=True)
    ranked = sorted(scored, key=lambda pair: (not pair[0].fired, -pair[1]))
    return [request for request, _ in ranked[:most]]


def requests_in(folder: Path, skill: Skill) -> list[Request]:
    if not (files := sorted(folder.rglob("*.jsonl")) if folder.is_dir() else []):
        raise InputError(f"{folder} holds no .jsonl transcripts. Try ~/.claude/projects/<project>.")
    return [request for file in files for request in _requests(file, skill.aliases)]


def _requests(file: Path, aliases: set[str]) -> Iterator[Request]:
    for exchange in read_transcript(file).exchanges:
        text = exchange.request
        if len(text) > MAX_REQUEST:
            text = PASTED.sub("(pasted text)", text)
        if 0 < len(text) <= MAX_REQUEST:
            calls = (action.input for action in exchange.actions if action.tool == "Skill")
            loaded = {str(call.get("skill")).split(":")[-1] for call in calls}
            yield Request(mask(text), fired=bool(loaded & aliases))


def read_transcript(file: Path) -> Transcript:
    """Read a session's log, with paths made relative to its folder. Secrets are not masked."""
    transcript = Transcript([Exchange()])
    calls: dict[Any, Action] = {}  # by the id that a result refers to
    for entry, blocks in _messages(file):
        folder = str(entry.get("cwd") or "")
        relative = partial(_relative, folder)
        transcript.tools.update(map(str, listed(entry.get("tools"))))
        if entry["type"] == "assistant" and not _is_from_subagent(entry):
            transcript.model = entry["message"].get("model") or transcript.model
        if entry["type"] == "user" and (exchange := _open_exchange(blocks)):
            transcript.exchanges.append(exchange)
        actions = transcript.exchanges[-1].actions
        for block in blocks:
            if block.get("type") == "tool_result" and (call := calls.get(block.get("tool_use_id"))):
                call.text = relative(_result_text(block))
                call.failed = bool(block.get("is_error"))
            elif block.get("type") == "tool_use" and isinstance(block.get("input"), dict):
                given = map_texts(block["input"], relative)
                if PureWindowsPath(folder).drive:
                    given = system.with_slashes_in_paths(given)
                calls[block.get("id")] = Action(tool=str(block.get("name")), input=given)
                actions.append(calls[block.get("id")])
            elif entry["type"] == "assistant" and (said := str(block.get("text") or "").strip()):
                actions.append(Action(text=relative(said)))
    return transcript


def _relative(folder: str, text: str) -> str:
    text = system.with_slashes_in(folder, text)
    home = PureWindowsPath(folder).as_posix() if PureWindowsPath(folder).drive else folder
    return text.replace(f"{home}/", "") if home else text


def _open_exchange(blocks: list[Block]) -> Exchange | None:
    """The user's own words, without what the client adds. None for a tool's result alone."""
    texts = [str(block.get("text", "")) for block in blocks]
    command = SLASH_COMMAND.search(" ".join(texts))
    exchange = Exchange(command=command[1], arguments=command[2] or "") if command else Exchange()
    if any(block.get("type") == "tool_result" for block in blocks):
        return exchange if command else None
    typed = (ADDED.sub("", text).strip() for text in texts)
    own = (text for text in typed if text and not text.startswith("[Request interrupted"))
    exchange.request = "\n".join(own)
    return exchange


def _result_text(result: Block) -> str:
    content = result.get("content") or ""
    blocks = content if isinstance(content, list) else [{"text": content}]
    return "\n".join(str(block.get("text", "")) for block in blocks if isinstance(block, dict))


def _messages(file: Path) -> Iterator[tuple[dict[str, Any], list[Block]]]:
    """What the user and the agents said, in order. Of a subagent there are only its tool calls."""
    logs = sorted(file.with_suffix("").glob("subagents/*.jsonl"))
    of_subagents = sorted((one for log in logs for one in _entries(log)), key=_timestamp)
    for entry, blocks in merge(_entries(file), of_subagents, key=_timestamp):
        if _is_from_subagent(entry):
            blocks = [block for block in blocks if block.get("type") in ("tool_use", "tool_result")]
        if blocks:
            yield entry, blocks


def _timestamp(message: tuple[dict[str, Any], list[Block]]) -> str:
    return str(message[0].get("timestamp"))


def _is_from_subagent(entry: dict[str, Any]) -> bool:
    """Tell a subagent's message, which a session's log and stream-json mark differently."""
    return bool(entry.get("isSidechain") or entry.get("parent_tool_use_id"))


def _entries(file: Path) -> Iterator[tuple[dict[str, Any], list[Block]]]:
    """Yield a log's messages. A line that cannot be read, such as a last half line, is skipped.

    Stream-json gives the folder and the tools once, at its start, so each entry gets them here.
    """
    session: dict[str, Any] = {}
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            try:
                entry = session | json.loads(line)
                if entry.get("subtype") == "init":
                    session = {key: entry.get(key) for key in ("cwd", "tools")}
                content = entry["message"]["content"]
                blocks = [{"text": content}] if isinstance(content, str) else list(content)
            except (ValueError, KeyError, TypeError, RecursionError):
                continue
            if "type" in entry and not any(map(entry.get, BY_THE_CLIENT)):
                yield entry, [block for block in blocks if isinstance(block, dict)]
