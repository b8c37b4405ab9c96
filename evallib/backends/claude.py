"""The `anthropic` backend: the Messages API through the official SDK."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Any

from evallib.backends.base import Backend
from evallib.backends.batches import Batches
from evallib.backends.loop import Chat, Looping, Turn
from evallib.backends.prices import CACHE_READ, CACHE_WRITE
from evallib.backends.throttle import Throttle
from evallib.backends.tools import definitions
from evallib.errors import InputError
from evallib.store.ledger import FREE, Ledger, Quote
from evallib.store.records import CallFailed, Traits, Usage
from evallib.suite.listing import LARGE_BUDGET, SMALL_BUDGET
from evallib.suite.text import clip

if TYPE_CHECKING:
    import anthropic

RETRIES = 5
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 300  # seconds; a server that asks for more is given up on
OVERLOADED = (429, 503, 529)
ALWAYS_CACHED = 4_096  # tokens of prefix, on every model
MAX_TOKENS = 32_000  # thinking included
CACHED = {"cache_control": {"type": "ephemeral"}}
NO_CREDIT = re.compile(r"credit balance|usage limits|spend.limit|billing_error", re.IGNORECASE)
SPENT = "the account's credit or spend limit was reached"
IMAGE = re.compile(r'(?<="data": ")[A-Za-z0-9+/=]{6000,}')  # about 1,500 tokens, whatever its size
UNFINISHED = {
    "refusal": "the model refused",
    "max_tokens": f"the reply was cut at {MAX_TOKENS:,} tokens",
    "model_context_window_exceeded": "the context window was full",
    "schema_enforcement_failed": "the reply could not be given in the form asked for",
}


class Hosted(Backend):
    """What the two ways to reach Claude have in common."""

    default_model = "claude-sonnet-5-6"
    meters_itself = True

    @classmethod
    def usual_address(cls) -> str | None:
        return os.environ.get("ANTHROPIC_BASE_URL") or None

    @classmethod
    def listing_budget(cls, model: str) -> int:
        return SMALL_BUDGET if re.search(r"claude-(3|[a-z]+-4)", model) else LARGE_BUDGET

    def check(self) -> None:
        if self.base_url and not re.match(r"https?://\S+$", self.base_url):
            raise InputError(f"The base URL {self.base_url!r} must start with http:// or https://.")

    def quote(self, request: Mapping[str, Any]) -> Quote:
        if not self.price:
            return FREE
        size = len(IMAGE.sub("x" * 6_000, json.dumps(request)))
        most = self.price.of(CACHE_WRITE * size / 2, request.get("max_tokens") or MAX_TOKENS)
        return Quote(self.price.of(size / 4, 100), most)

    def billed(self, used: Mapping[str, Any]) -> Usage:
        """From the API's `usage`."""
        kinds = ("input", "cache_creation_input", "cache_read_input", "output")
        fresh, stored, reused, written = (used.get(f"{kind}_tokens") or 0 for kind in kinds)
        read = fresh + CACHE_WRITE * stored + CACHE_READ * reused
        return Usage(
            requests=1,
            input_tokens=fresh + stored + reused,
            output_tokens=written,
            cost_usd=self.price.of(read, written) if self.price else None,
        )


def api_key() -> dict[str, str]:
    """The variables that hold a key, of those that are set."""
    names = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    return {name: os.environ[name] for name in names if os.environ.get(name)}


class _Passing(CallFailed):
    """A failure that another try may get past."""

    def __init__(self, cause: str, response: Any = None) -> None:
        super().__init__(cause)
        self.overloaded = response is not None and response.status_code in OVERLOADED
        self.pause = _retry_after(response.headers) if response is not None else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds, from milliseconds, seconds or a date."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0, mktime_tz(date) - time.time()) if date else None


class Claude(Hosted, Looping):
    imports = ("anthropic",)
    traits = Traits(
        about="It answered through the Messages API, with evallib's tool loop.",
        batches=True,
        shortest_cached=1_024,
    )

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        super().__init__(model, base_url, ledger)
        self.throttle, self._making = Throttle(ledger.halt), threading.Lock()
        self._client: anthropic.Anthropic | None = None
        self._batches: Batches | None = None

    def check(self) -> None:
        super().check()
        if not api_key() and not self.base_url:
            cure = "Set ANTHROPIC_API_KEY, or use --backend claude-code or local."
            raise InputError(f"The anthropic backend needs a key. {cure}")

    @property
    def client(self) -> "anthropic.Anthropic":
        """It never retries by itself, so that every request is in the ledger."""
        with self._making:
            if not self._client:
                import anthropic

                key = None if api_key() else "none"  # a server of the user's own may need none
                self._client = anthropic.Anthropic(
                    api_key=key, base_url=self.base_url, max_retries=0, timeout=self.timeout
                )
            return self._client

    def readings(self, prefix: float, requests: float) -> float:
        if prefix < ALWAYS_CACHED or self._batches:
            return requests
        return CACHE_WRITE + CACHE_READ * requests

    def use_batches(self) -> None:
        self._batches = Batches(self.client, self.model, self.ledger, self.billed)

    def settle(self) -> bool:
        with self._translated("Message Batches API"):
            return bool(self._batches and self._batches.settle())

    def turn(self, chat: Chat) -> Turn:
        request: dict[str, Any] = {
            "model": self.model,
            "max_tokens": MAX_TOKENS,
            "messages": list(chat.messages),
        }
        if chat.system:
            request["system"] = [{"type": "text", "text": chat.system, **CACHED}]
        if (
            chat.tools
            and not chat.tag
            and isinstance(results := chat.messages[-1]["content"], list)
        ):
            request["messages"][-1] = {
                "role": "user",
                "content": [*results[:-1], results[-1] | CACHED],
            }
        if chat.tools:
            request["tools"] = definitions(chat.tools, chat.mocks)
        if chat.shape:
            request["output_config"] = {"format": {"type": "json_schema", "schema": chat.shape}}
        quote = self.quote(request)
        if self._batches and chat.tag:
            with self._translated():
                return self._read(self._batches.answer(chat.tag, request, quote), 0)
        return self._persist(request, quote)

    def _persist(self, request: dict[str, Any], quote: Quote, tried: int = 0) -> Turn:
        pause = FIRST_PAUSE * 2**tried * random.uniform(0.75, 1)

        def send() -> Turn:
            with self.throttle.slot() as sent:
                try:
                    turn = self._send(request)
                except _Passing as fault:
                    fault.pause = pause if fault.pause is None else fault.pause
                    if fault.pause > LONGEST_PAUSE:
                        minutes = f"{fault.pause / 60:.0f} minutes"
                        self.ledger.close(f"the server asks for a pause of {minutes}")
                    elif fault.overloaded:
                        self.throttle.refused(sent, fault.pause)
                    raise
                self.throttle.answered()
                return turn

        try:
            return self.ledger.spend(self.model, quote, send)
        except _Passing as fault:
            if tried == RETRIES or (pause := fault.pause or 0) > LONGEST_PAUSE:
                raise
        self.ledger.halt.wait(pause)
        return self._persist(request, quote, tried + 1)

    def _send(self, request: dict[str, Any]) -> Turn:
        create, started = self.client.messages.create, time.perf_counter()
        with self._translated():
            message = create(**request).to_dict(warnings=False)
            return self._read(message, time.perf_counter() - started)

    @contextmanager
    def _translated(self, wanted: str = "") -> Iterator[None]:
        """The SDK's errors as ours."""
        import anthropic

        try:
            yield
        except (anthropic.AuthenticationError, anthropic.PermissionDeniedError) as fault:
            cure = "Check ANTHROPIC_API_KEY, or use --backend local."
            raise InputError(f"The server refused the key ({fault.status_code}). {cure}") from None
        except anthropic.NotFoundError:
            lacking = wanted or f"model {self.model!r}"
            raise InputError(
                f"The server has no {lacking} (404). Check --model and --base-url."
            ) from None
        except anthropic.APIError as fault:
            cause = f"{type(fault).__name__}: {clip(fault.message, 300)}"
            response = getattr(fault, "response", None)
            if response is None:
                raise _Passing(cause) from None
            if response.status_code == 402 or NO_CREDIT.search(fault.message):
                self.ledger.close(SPENT)
                raise CallFailed(cause) from None
            ours = 400 <= response.status_code < 500 and response.status_code not in (408, 409, 429)
            if ours or response.headers.get("x-should-retry") == "false":
                raise CallFailed(cause) from None
            raise _Passing(cause, response) from None
        except (AttributeError, TypeError, ValueError, KeyError):
            raise _Passing("the server's reply was not a Messages API message") from None

    def _read(self, message: dict[str, Any], seconds: float) -> Turn:
        usage, content = self.billed(message["usage"]), [dict(b) for b in message["content"]]
        turn = Turn(content, usage, seconds, UNFINISHED.get(message["stop_reason"]))
        if not all(isinstance(call["input"], dict) and call["id"] for call in turn.calls):
            turn.unfinished = "a tool call was malformed"
        _ = turn.text  # a text block without text is no message either
        return turn
