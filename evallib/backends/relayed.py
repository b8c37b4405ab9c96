"""What a server's reply to a real client says of itself, in any of the three APIs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evallib.backends.loop import CUT, FULL, REFUSED

UNFINISHED = {
    **dict.fromkeys(("max_tokens", "length", "max_output_tokens"), CUT),
    **dict.fromkeys(("refusal", "content_filter"), REFUSED),
    "model_context_window_exceeded": FULL,
}
CALLS = ("tool_use", "function_call", "custom_tool_call")


@dataclass
class Relayed:
    usage: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    error: str = ""  # a failure that came with the status 200
    unfinished: str | None = None
    has_ended: bool = False
    calls_tool: bool = False

    @classmethod
    def of(cls, body: bytes) -> "Relayed":
        reply = cls()
        if (whole := _parsed(body)) is not None:
            events, reply.has_ended = [whole], True
        else:
            events = list(_events(body))
            reply.has_ended = body.rstrip().endswith(b"[DONE]")
        for event in events:
            with suppress(AttributeError, LookupError, TypeError):
                reply._read(event)
        if not reply.has_ended:
            reply.error = reply.error or "the reply broke off"
        return reply

    def _read(self, event: dict[str, Any]) -> None:
        if event.get("type") == "error" or event.get("error"):
            self.error = json.dumps(event.get("error") or event)
            return
        message = event.get("message") or event.get("response") or event
        stated = message.get("usage") or {}
        self.usage |= {key: count for key, count in stated.items() if count is not None}
        self.model = str(message.get("model") or self.model)
        if message.get("error"):
            self.error = json.dumps(message["error"])

        blocks = [event.get("content_block"), event.get("item"), *(message.get("content") or ())]
        for block in filter(None, blocks):
            self.calls_tool |= block.get("type") in CALLS
            if block.get("type") == "fallback":  # the server went on with another model
                self.model = str(block["to"]["model"])
        for choice in event.get("choices") or ():
            said = choice.get("delta") or choice.get("message") or {}
            self.calls_tool |= bool(said.get("tool_calls"))
            self._end(choice.get("finish_reason"))
        if event.get("type") in ("response.completed", "response.incomplete"):
            self._end((message.get("incomplete_details") or {}).get("reason") or "completed")
        self._end(
            (event["delta"] if event.get("type") == "message_delta" else event).get("stop_reason")
        )

    def _end(self, reason: str | None) -> None:
        if reason == "error":
            self.error = "the reply ended in an error"
        if reason:
            self.has_ended, self.unfinished = True, UNFINISHED.get(reason)


def _parsed(text: bytes) -> dict[str, Any] | None:
    with suppress(ValueError):
        if isinstance(data := json.loads(text), dict):
            return data
    return None


def _events(stream: bytes) -> Iterator[dict[str, Any]]:
    for line in stream.splitlines():
        if line.startswith(b"data:") and (event := _parsed(line.removeprefix(b"data:"))):
            yield event
