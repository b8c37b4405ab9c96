"""The `anthropic` backend: the Messages API through the official SDK."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from evallib.backends.api import MAX_TOKENS, ApiBackend, RetryableError
from evallib.backends.loop import MALFORMED, UNFINISHED, Chat, Turn
from evallib.backends.models import CACHE_READ, CACHE_WRITE
from evallib.backends.tools import definitions
from evallib.errors import InputError
from evallib.store.records import Traits
from evallib.suite.listing import LARGE_BUDGET, SMALL_BUDGET

ALWAYS_CACHED = 4_096  # a prefix of this many tokens is cached on every model
UNSTREAMED_TOKENS = 20_000  # the most that the SDK lets a request ask for without streaming
CACHED = {"cache_control": {"type": "ephemeral"}}


class Claude(ApiBackend):
    """Claude in evallib's own tool loop."""

    default_model = "claude-sonnet-5-6"
    sdk, prefix, usual_server = "anthropic", "ANTHROPIC", "https://api.anthropic.com"
    imports: ClassVar[tuple[str, ...]] = ("anthropic",)
    traits = Traits(
        about="It ran on the Messages API with evallib's own tools, and not in Claude Code.",
        provider="anthropic",
        offers=("inline command", "condition"),
        batches=True,
        shortest_cached=1_024,
    )

    @classmethod
    def found(cls) -> str | None:
        for variable in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
            if os.environ.get(variable):
                return f"Anthropic's API, paid for by the key in {variable}"
        return None

    @classmethod
    def listing_budget(cls, model: str) -> int:
        return SMALL_BUDGET if re.search(r"claude-(3|[a-z]+-4)", model) else LARGE_BUDGET

    @property
    def address(self) -> str:
        """The server's address without /v1, which the SDK and the client add themselves."""
        return super().address.removesuffix("/v1")

    @property
    def login(self) -> dict[str, str]:
        """The variables that hold a key, of those that are set."""
        token = os.environ.get("ANTHROPIC_AUTH_TOKEN") if self.key is None else None
        found = {"ANTHROPIC_API_KEY": self.api_key, "ANTHROPIC_AUTH_TOKEN": token}
        return {name: value for name, value in found.items() if value}

    def check(self) -> None:
        super().check()
        if not self.login and not self.base_url:
            cure = "Set ANTHROPIC_API_KEY, or use --backend claude-code or local."
            raise InputError(f"The anthropic backend needs a key. {cure}")

    def connect(self) -> Any:
        import anthropic

        login = self.login or {"ANTHROPIC_API_KEY": "none"}  # the user's own server may need none
        client = anthropic.Anthropic(
            api_key="none", base_url=self.address, max_retries=0, timeout=self.timeout
        )
        client.api_key = login.get("ANTHROPIC_API_KEY")
        client.auth_token = login.get("ANTHROPIC_AUTH_TOKEN")
        return client

    def token_counts(self, used: Mapping[str, Any]) -> tuple[int, int, int, int]:
        kinds = ("input", "cache_creation_input", "cache_read_input", "output")
        fresh, stored, reused, written = (used.get(f"{kind}_tokens") or 0 for kind in kinds)
        return fresh, stored, reused, written

    def prefix_charges(self, prefix: float, requests: float) -> float:
        if prefix < ALWAYS_CACHED:
            return requests
        return CACHE_WRITE + CACHE_READ * requests

    def billed_as(self, read: float, reread: float) -> tuple[float, float, float]:
        return 0, read, reread

    def send(self, chat: Chat) -> Turn:
        return self.send_with_retries(self._request(chat), self._create)

    def _request(self, chat: Chat) -> dict[str, Any]:
        is_trial = bool(chat.tools and chat.system and not chat.tag)  # only trials write at length
        request: dict[str, Any] = {
            "model": self.model,
            "max_tokens": MAX_TOKENS if is_trial else UNSTREAMED_TOKENS,
            "messages": list(chat.messages),
        }
        if chat.system:
            request["system"] = [{"type": "text", "text": chat.system, **CACHED}]
        if is_trial:  # so that the next turn finds all of this one in the cache
            said = chat.messages[-1]["content"]
            *earlier, last = [{"type": "text", "text": said}] if isinstance(said, str) else said
            request["messages"][-1] = {"role": "user", "content": [*earlier, last | CACHED]}
        if chat.tools:
            request["tools"] = definitions(chat.tools, chat.mocks)
        if chat.shape:
            request["output_config"] = {"format": {"type": "json_schema", "schema": chat.shape}}
        return request

    def _create(self, request: dict[str, Any]) -> Turn:
        if request["max_tokens"] <= UNSTREAMED_TOKENS:
            return self._read(self.client.messages.create(**request).to_dict(warnings=False))
        with self.client.messages.stream(**request) as stream:
            message = stream.get_final_message().to_dict(warnings=False)
        if not message.get("stop_reason"):
            raise RetryableError("the reply broke off")
        for block in message["content"]:
            block.pop("parsed_output", None)  # the SDK adds this key, and the API would refuse it
        return self._read(message)

    def _read(self, message: dict[str, Any]) -> Turn:
        content = [dict(block) for block in message["content"]]
        turn = self.priced_turn(message.get("model"), message["usage"], content)
        turn.unfinished = UNFINISHED.get(message["stop_reason"])
        if not all(isinstance(call["input"], dict) and call["id"] for call in turn.calls):
            turn.unfinished = turn.unfinished or MALFORMED
        _ = turn.text  # a text block without text is no message either
        return turn
