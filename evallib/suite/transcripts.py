"""Real requests from Claude Code transcripts, with secrets masked. Nothing here calls a model."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.suite.skill import Skill
from evallib.suite.text import fold, likeness

MAX_REQUEST = 2_000  # characters: a longer message is a pasted document
# The client's own tags have a hyphen, or are an editor's. What the user pasted is the user's.
ADDED = re.compile(r"(?s)<([a-z]+(?:-[a-z]+)+|ide_\w+)>(?:.*?</\1>|.*)")
PASTED = re.compile(r"(?s)<pasted_content[^>]*>.*?</pasted_content[^>]*>")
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
    r"((?:passw(?:or)?d|pwd|secret|token|[_ "
    r"-]?key|密[码碼钥鑰]|口令)[A-Za-z_]*[\"']?\s*(?:[:=：是为為]|is\s)\s*)"
    r"(\"[^\"]*\"|'[^']*'|[!-~]+)",
    re.IGNORECASE,
)


@dataclass
class Request:
    text: str
    fired: bool = False


def mask(text: str) -> str:
    for secret in SECRETS:
        text = re.sub(secret, MASK, text)
    return ASSIGNED.sub(rf"\1{MASK}", text)


def mine(folder: Path | None, skill: Skill, most: int = 100) -> list[Request]:
    """Requests on which the skill fired, then those most like its description."""
    if folder is None:
        return []
    found: dict[str, Request] = {}
    for request in requests_in(folder, skill):
        found.setdefault(fold(request.text), request).fired |= request.fired
    scores = likeness(skill.description, [request.text for request in found.values()])
    ranked = sorted(
        zip(found.values(), scores, strict=True), key=lambda pair: (not pair[0].fired, -pair[1])
    )
    return [request for request, _ in ranked[:most]]


def requests_in(folder: Path, skill: Skill) -> list[Request]:
    if not (files := sorted(folder.rglob("*.jsonl")) if folder.is_dir() else []):
        raise InputError(f"{folder} holds no .jsonl transcripts. Try ~/.claude/projects/<project>.")
    return [request for file in files for request in _requests(file, skill.aliases)]


def _requests(file: Path, aliases: set[str]) -> list[Request]:
    requests: list[Request] = []
    current = None
    for entry, blocks in messages(file):
        if entry["type"] == "user" and not _is_result(blocks):
            text = typed(blocks)
            if len(text) > MAX_REQUEST:
                text = PASTED.sub("(pasted text)", text)
            current = Request(mask(text)) if 0 < len(text) <= MAX_REQUEST else None
            if current:
                requests.append(current)
        if current and any(_loads_skill(block, aliases) for block in blocks):
            current.fired = True
    return requests


def _loads_skill(block: dict[str, Any], aliases: set[str]) -> bool:
    if block.get("name") != "Skill" or not isinstance(block.get("input"), dict):
        return False
    return str(block["input"].get("skill")).split(":")[-1] in aliases


def _is_result(blocks: list[dict[str, Any]]) -> bool:
    return any(block.get("type") == "tool_result" for block in blocks)


def typed(blocks: list[dict[str, Any]]) -> str:
    """The user's own words in a message of theirs, without what the client adds."""
    if _is_result(blocks):
        return ""
    texts = (ADDED.sub("", str(block.get("text", ""))).strip() for block in blocks)
    return "\n".join(text for text in texts if text and not text.startswith("[Request interrupted"))


def messages(file: Path) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """What the user and the agents said, in order. Of a subagent there are only its tool calls."""
    aside = [
        one
        for log in sorted(file.with_suffix("").glob("subagents/*.jsonl"))
        for one in _entries(log)
    ]
    aside.sort(key=lambda one: str(one[0].get("timestamp")))
    for entry, blocks in merge(_entries(file), aside, key=lambda one: str(one[0].get("timestamp"))):
        if is_subagents(entry):
            blocks = [block for block in blocks if block.get("type") in ("tool_use", "tool_result")]
        if blocks:
            yield entry, blocks


def is_subagents(entry: dict[str, Any]) -> bool:
    """A session's log marks it in one way, and stream-json in another."""
    return bool(entry.get("isSidechain") or entry.get("parent_tool_use_id"))


def _entries(file: Path) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """A log may end in half a line, which is passed over.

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
