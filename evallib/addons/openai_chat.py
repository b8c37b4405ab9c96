"""The `openai` backend: Chat Completions through the official SDK, on any server that speaks it."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from evallib.backends.api import ApiBackend, RejectedRequest, RetryableError
from evallib.backends.loop import UNFINISHED, Chat, Turn
from evallib.backends.tools import definitions
from evallib.errors import InputError
from evallib.store.records import ImagesRefused, Traits

FORMATS = ("json_schema", "json_object", None)  # each server refuses some, so we step down
WHOLE = "message"  # the type of a block that holds the server's own form of an assistant's turn


class OpenAI(ApiBackend):
    """Any model behind a Chat Completions server, in evallib's own tool loop."""

    default_model = ""
    sdk, prefix, usual_server = "openai", "OPENAI", "https://api.openai.com/v1"
    imports = ("openai",)
    traits = Traits(
        about="It ran on Chat Completions with evallib's own tools, and not in a real client.",
        provider="openai",
        offers=("inline command", "condition"),
        shortest_cached=1_024,
    )
    _refused_formats = 0
    _takes_images = True

    @classmethod
    def found(cls) -> str | None:
        if cls.usual_address():
            return "the server that OPENAI_BASE_URL names"
        if os.environ.get("OPENAI_API_KEY"):
            return "OpenAI's API, paid for by the key in OPENAI_API_KEY"
        return None

    @classmethod
    def check_model(cls, model: str) -> None:
        if not model:
            raise InputError(
                "This backend has no usual model. Give the server's name for one with --model."
            )

    def check(self) -> None:
        super().check()
        if not self.api_key and not self.base_url:
            raise InputError("This backend needs OPENAI_API_KEY, or your own server's --base-url.")

    def connect(self) -> Any:
        import openai

        key = self.api_key or "none"  # the user's own server may need none
        return openai.OpenAI(
            api_key=key, base_url=self.address, max_retries=0, timeout=self.timeout
        )

    def token_counts(self, used: Mapping[str, Any]) -> tuple[int, int, int, int]:
        """Read a reply's token counts, also under the names that the Responses API has."""
        read = used.get("prompt_tokens") or used.get("input_tokens") or 0
        details = used.get("prompt_tokens_details") or used.get("input_tokens_details") or {}
        reused = min(read, details.get("cached_tokens") or 0)
        return (
            read - reused,
            0,
            reused,
            used.get("completion_tokens") or used.get("output_tokens") or 0,
        )

    def send(self, chat: Chat) -> Turn:
        """Send a chat. If the server rejects its images or its schema, send it again without."""
        form, images = FORMATS[self._refused_formats] if chat.shape else None, self._takes_images
        request = self._request(chat, form, images)
        if chat.shape and not images and request != self._request(chat, form, images=True):
            raise ImagesRefused  # a judge's question says that they are attached
        try:
            return self.send_with_retries(request, self._create)
        except RejectedRequest as fault:
            words = str(fault).lower()
            if (
                images
                and '"image_url"' in json.dumps(request)
                and ("image" in words or "modal" in words)
            ):
                self._takes_images = False
            elif (
                form
                and not self.ledger.closed
                and any(w in words for w in ("format", "json", "schema"))
            ):
                self._refused_formats = max(self._refused_formats, FORMATS.index(form) + 1)
            else:
                raise
        return self.send(chat)

    def _request(self, chat: Chat, form: str | None, images: bool) -> dict[str, Any]:
        messages = [{"role": "system", "content": chat.system}] if chat.system else []
        messages += [one for message in chat.messages for one in _translated(message, images)]
        request: dict[str, Any] = {"model": self.model, "messages": messages}
        if chat.tools:
            request["tools"] = [
                {"type": "function", "function": {"parameters": tool.pop("input_schema"), **tool}}
                for tool in definitions(chat.tools, chat.mocks)
            ]
        if form == "json_schema":
            schema = {"name": "answer", "schema": chat.shape, "strict": True}
            request["response_format"] = {"type": form, "json_schema": schema}
        elif chat.shape:
            told = f"Reply with JSON that fits this schema: {json.dumps(chat.shape)}"
            request["messages"] = [{"role": "system", "content": told}, *messages]
            request |= {"response_format": {"type": form}} if form else {}
        return request

    def _create(self, request: dict[str, Any]) -> Turn:
        reply = self.client.chat.completions.create(**request).to_dict(warnings=False)
        message = (choice := reply["choices"][0])["message"]
        if choice.get("finish_reason") == "error":  # a gateway's way to say so, with the status 200
            raise RetryableError("the reply ended in an error")
        said = message.get("content") or ""
        if not isinstance(said, str):
            said = "".join(part.get("text", "") for part in said)
        said = said.rpartition("</think>")[2] if said.lstrip().startswith("<think>") else said
        content = [{"type": WHOLE, WHOLE: message}, {"type": "text", "text": said}]
        content += map(_call, message.get("tool_calls") or ())
        # A server that states no usage must still not get past a cap.
        guess = {
            "prompt_tokens": self.size(request) // 4,
            "completion_tokens": self.size(message) // 4,
        }
        turn = self.priced_turn(reply.get("model"), reply.get("usage") or guess, content)
        reason = "refusal" if message.get("refusal") else choice.get("finish_reason")
        turn.unfinished = UNFINISHED.get(reason)
        return turn


def _call(call: dict[str, Any]) -> dict[str, Any]:
    """Read a tool call. Arguments that are no JSON count as none, so the tool asks for them."""
    call["id"] = call.get("id") or f"call_{uuid.uuid4().hex[:9]}"
    given = call["function"].get("arguments") or {}
    try:
        given = dict(json.loads(given, strict=False) if isinstance(given, str) else given)
    except (ValueError, TypeError, RecursionError):
        given, call["function"]["arguments"] = {}, "{}"
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": given}


def _translated(message: Mapping[str, Any], images: bool) -> Iterator[dict[str, Any]]:
    """Turn a Messages API message into Chat Completions messages.

    An assistant's turn goes back whole, as the server sent it, with its reasoning.
    """
    if isinstance(blocks := message["content"], str):
        yield dict(message)
        return
    if blocks[0]["type"] == WHOLE:
        whole = blocks[0][WHOLE]
        yield whole if whole.get("tool_calls") else whole | {"content": whole.get("content") or "…"}
        return
    if message["role"] == "assistant":
        yield _from_history(blocks)
        return
    parts = []
    for block in blocks:
        if block["type"] != "tool_result":
            parts.append(_part(block, images))
            continue
        *pictures, result = (
            block["content"] if isinstance(block["content"], list) else [{"text": block["content"]}]
        )
        yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result["text"]}
        parts += [_part(picture, images) for picture in pictures]  # a tool's message takes none
    if parts:
        yield {"role": "user", "content": parts}


def _from_history(blocks: list[dict[str, Any]]) -> dict[str, Any]:
    """Write an assistant's turn of a case's earlier conversation, which no server has sent."""
    said = "\n".join(block["text"] for block in blocks if block["type"] == "text")
    turn: dict[str, Any] = {"role": "assistant", "content": said or None}
    for call in (block for block in blocks if block["type"] == "tool_use"):
        function = {"name": call["name"], "arguments": json.dumps(call["input"])}
        made = {"id": call["id"], "type": "function", "function": function}
        turn.setdefault("tool_calls", []).append(made)
    return turn


def _part(block: dict[str, Any], images: bool) -> dict[str, Any]:
    if block["type"] != "image":
        return block
    if not images:
        return {"type": "text", "text": "(An image, which you cannot see.)"}
    url = "data:{media_type};base64,{data}".format(**block["source"])
    return {"type": "image_url", "image_url": {"url": url}}
