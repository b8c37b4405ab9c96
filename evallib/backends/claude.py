"""The `anthropic` backend: the Messages API through the official SDK."""

import json
import os
import re
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evallib.backends.base import Backend, CallFailed, Chat, Turn
from evallib.backends.prices import CACHE_READ, CACHE_WRITE, price_of
from evallib.backends.tools import definitions
from evallib.errors import InputError
from evallib.store.ledger import Ledger
from evallib.store.records import Usage
from evallib.suite.listing import LARGE_BUDGET, SMALL_BUDGET
from evallib.suite.text import clip

if TYPE_CHECKING:
    import anthropic

RETRIES = 3  # with the SDK's growing pauses, or those that the server asks for
TIMEOUT = 600
MAX_TOKENS = 16_000
UNFINISHED = {
    "refusal": "the model refused",
    "max_tokens": f"the reply was cut at {MAX_TOKENS:,} tokens",
    "model_context_window_exceeded": "the context window was full",
}


class Claude(Backend):
    name = "anthropic"
    default_model = "claude-sonnet-5-6"

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        super().__init__(model, base_url or os.environ.get("ANTHROPIC_BASE_URL"), ledger)
        self.price = price_of(model)

    @classmethod
    def listing_budget(cls, model: str) -> int:
        return SMALL_BUDGET if re.search(r"claude-(3|[a-z]+-4)", model) else LARGE_BUDGET

    def check(self) -> None:
        if self.base_url and not re.match(r"https?://\S+$", self.base_url):
            raise InputError(f"The base URL {self.base_url!r} must start with http:// or https://.")
        if not self._has_key() and not self.base_url:
            raise InputError(
                "The anthropic backend needs a key. Set ANTHROPIC_API_KEY, or use --backend local."
            )

    @staticmethod
    def _has_key() -> bool:
        return bool(os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN"))

    def seconds(self, requests: float, read: float, written: float, workers: int) -> float:
        return (2 * requests + written / 60) / workers

    @cached_property
    def client(self) -> "anthropic.Anthropic":
        import anthropic

        key = None if self._has_key() else "none"  # a server of the user's own may need none
        return anthropic.Anthropic(
            api_key=key, base_url=self.base_url, max_retries=RETRIES, timeout=TIMEOUT
        )

    def turn(self, chat: Chat) -> Turn:
        request: dict[str, Any] = {"messages": chat.messages}
        if chat.system:
            cached = {"cache_control": {"type": "ephemeral"}}
            request["system"] = [{"type": "text", "text": chat.system, **cached}]
        if chat.tools:
            request["tools"] = definitions(chat.tools)
        if chat.shape:
            request["output_config"] = {"format": {"type": "json_schema", "schema": chat.shape}}
        estimate = self.price.of(len(json.dumps(request)) / 4, 200) if self.price else 0
        return self.ledger.spend(self.model, estimate, lambda: self._send(request))

    def _send(self, request: dict[str, Any]) -> Turn:
        import anthropic

        create, started = self.client.messages.create, time.perf_counter()
        try:
            message = create(model=self.model, max_tokens=MAX_TOKENS, **request)
            return self._read(message, time.perf_counter() - started)
        except (anthropic.AuthenticationError, anthropic.PermissionDeniedError) as fault:
            cure = "Check ANTHROPIC_API_KEY, or use --backend local."
            raise InputError(f"The server refused the key ({fault.status_code}). {cure}") from None
        except anthropic.NotFoundError:
            cure = "Check --model and --base-url."
            raise InputError(f"The server has no model {self.model!r} (404). {cure}") from None
        except anthropic.APIError as fault:
            raise CallFailed(f"{type(fault).__name__}: {clip(fault.message, 300)}") from None
        except (AttributeError, TypeError, ValueError, KeyError):
            raise CallFailed("the server's reply was not a Messages API message") from None

    def _read(self, message: Any, seconds: float) -> Turn:
        used = message.usage
        stored, reused = used.cache_creation_input_tokens or 0, used.cache_read_input_tokens or 0
        billed = used.input_tokens + CACHE_WRITE * stored + CACHE_READ * reused
        usage = Usage(
            requests=1,
            input_tokens=used.input_tokens + stored + reused,
            output_tokens=used.output_tokens,
            cost_usd=self.price.of(billed, used.output_tokens) if self.price else None,
        )
        content = [block.to_dict(warnings=False) for block in message.content]
        turn = Turn(content, usage, seconds, UNFINISHED.get(message.stop_reason))
        if not all(isinstance(call["input"], dict) and call["id"] for call in turn.calls):
            turn.unfinished = "a tool call was malformed"
        return turn
