"""The `anthropic` backend: the Messages API through the official SDK."""

import json
import os
import re
import time
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evallib.backends.base import Backend
from evallib.backends.loop import Chat, Looping, Turn
from evallib.backends.prices import CACHE_READ, CACHE_WRITE, price_of
from evallib.backends.tools import definitions
from evallib.errors import InputError
from evallib.store.ledger import Ledger
from evallib.store.records import CallFailed, Usage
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


class Hosted(Backend):
    """What the two ways to reach Claude have in common."""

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

    def seconds(self, requests: float, read: float, written: float, workers: int) -> float:
        return (2 * requests + written / 60) / workers

    def billed(self, used: Mapping[str, Any], requests: int = 1) -> Usage:
        """From the API's `usage`."""
        kinds = ("input", "cache_creation_input", "cache_read_input", "output")
        fresh, stored, reused, written = (used.get(f"{kind}_tokens") or 0 for kind in kinds)
        read = fresh + CACHE_WRITE * stored + CACHE_READ * reused
        return Usage(
            requests=requests,
            input_tokens=fresh + stored + reused,
            output_tokens=written,
            cost_usd=self.price.of(read, written) if self.price else None,
        )


def api_key() -> dict[str, str]:
    """The variables that hold a key, of those that are set."""
    names = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    return {name: os.environ[name] for name in names if os.environ.get(name)}


class Claude(Hosted, Looping):
    name = "anthropic"

    def check(self) -> None:
        super().check()
        if not api_key() and not self.base_url:
            cure = "Set ANTHROPIC_API_KEY, or use --backend claude-code or local."
            raise InputError(f"The anthropic backend needs a key. {cure}")

    @cached_property
    def client(self) -> "anthropic.Anthropic":
        import anthropic

        key = None if api_key() else "none"  # a server of the user's own may need none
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
        usage = self.billed(message.usage.to_dict(warnings=False))
        content = [block.to_dict(warnings=False) for block in message.content]
        turn = Turn(content, usage, seconds, UNFINISHED.get(message.stop_reason))
        if not all(isinstance(call["input"], dict) and call["id"] for call in turn.calls):
            turn.unfinished = "a tool call was malformed"
        return turn
