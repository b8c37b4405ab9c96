"""What the backends that call a model's HTTP API share: retries, throttling, billing and errors.

`ApiBackend` also makes sure that an unknown model can call tools, since one that cannot would earn
the skill a false grade.
"""

import json
import math
import os
import random
import re
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from importlib import import_module
from typing import Any, ClassVar

from evallib.backends.loop import Chat, Overflowed, ToolLoopBackend, Turn
from evallib.backends.models import ALIASES, Price, change_of_model, other_model, price_of
from evallib.errors import InputError
from evallib.store.ledger import FREE, Halted, Ledger, Quote
from evallib.store.records import CallFailed, Usage
from evallib.suite.text import clip

RETRIES = 5
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 300  # seconds; a server that asks for more is given up on
OVERLOADED = (429, 503, 529)
MAX_TOKENS = 32_000  # the longest reply, thinking included
NO_CREDIT = re.compile(
    r"credit balance|usage limits|spend.limit|billing_error|insufficient_quota", re.IGNORECASE
)
NO_TOOLS = re.compile(r"(not support|requires?) .{0,30}tool|tool.{0,40}(not support|requires)")
TOO_LONG = re.compile(  # how servers refuse a request that outgrew the context
    r"prompt is too long|request_too_large|context_length_exceeded|maximum context length"
    r"|exceed\w* (the )?(available )?context|exceed_context_size",
    re.IGNORECASE,
)
CONTEXT = re.compile(r"(?:n_ctx\W+|context length is |context size \()(\d+)")
SHORTEST_CONTEXT = 32_000  # tokens; a server with a smaller context is at fault
SPENT = "the account's credit or spend limit was reached"
IMAGE = re.compile(r"[A-Za-z0-9+/=]{6000,}")  # base64: about 1,500 tokens, whatever its size
KNOWN_MODEL = re.compile(rf"(.*[/.])?(claude-|gpt-\d|o\d|gemini-)|({'|'.join(ALIASES)})(\[1m\])?$")
TOOL_TEST = "Call the Read tool on the file notes.txt now. Do not answer in words."
BYTES_A_TOKEN = (2, 6)  # the fewest and most bytes per token that are plausible for a prompt
_tool_callers: set[object] = set()  # models known to call tools, for all notebooks on a kernel
RequestBody = dict[str, Any]


class RetryableError(CallFailed):
    """A failure that another try may get past."""

    def __init__(self, cause: str, response: Any = None) -> None:
        super().__init__(cause)
        self.overloaded = response is not None and response.status_code in OVERLOADED
        self.retry_after = _retry_after(response.headers) if response is not None else None

    def pause(self, backoff: float) -> float:
        """Give the seconds to wait: what the server asks for, or else our own backoff."""
        return backoff if self.retry_after is None else self.retry_after


class RejectedRequest(CallFailed):
    """The server will not take the request in this form."""


def is_overflow(words: str) -> bool:
    """Say whether a server's error means that a request outgrew a context of a fair length."""
    stated = CONTEXT.search(words)
    return bool(TOO_LONG.search(words)) and not (stated and int(stated[1]) < SHORTEST_CONTEXT)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Read the pause that a server asks for, in milliseconds, seconds or as a date."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(0, mktime_tz(date) - time.time()) if date else None


class Throttle:
    """Limits the requests under way to what the server can take.

    The limit halves when the server is overloaded, and grows by one with each round of answers.
    """

    def __init__(self, halt: threading.Event) -> None:
        self.halt, self.limit, self.active = halt, math.inf, 0
        self._not_before = self._lowered = 0.0
        self._changed = threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[float]:
        """Wait for room to send a request, and yield the time at which it is sent."""
        with self._changed:
            while self.active + 1 > self.limit or time.monotonic() < self._not_before:
                if self.halt.is_set():
                    raise Halted
                pause = self._not_before - time.monotonic()
                self._changed.wait(min(pause, 1) if pause > 0 else 1)
            self.active += 1
        try:
            yield time.monotonic()
        finally:
            with self._changed:
                self.active -= 1
                self._changed.notify(2)

    def answered(self) -> None:
        with self._changed:
            self.limit += 1 / self.limit

    def refused(self, sent: float, pause: float) -> None:
        """Pause and halve the limit, unless the request was sent before it was last halved."""
        with self._changed:
            now = time.monotonic()
            self._not_before = max(self._not_before, now + pause)
            if sent > self._lowered:
                self.limit, self._lowered = max(1, min(self.limit, self.active) / 2), now


class ToolSupport:
    """Refuses a model that calls no tools, or a server that cuts prompts short."""

    def __init__(
        self, model: str, server: str | None, ledger: Ledger, send: Callable[[Chat], Turn]
    ) -> None:
        self.model = model
        self.send = send
        self.identity = (model, server, ledger.file)
        self.is_known = bool(KNOWN_MODEL.match(model))
        self.refusal: InputError | None = None
        self.true_counts: set[int] = set()  # the server's token counts that fitted their prompts
        self._under_way = 0
        self._changed = threading.Condition()

    def note_call(self) -> None:
        """Remember that the model has called a tool."""
        _tool_callers.add(self.identity)

    @contextmanager
    def answer(self, *, offers_tools: bool) -> Iterator[None]:
        """Watch one answer, which reports any tool call to `note_call`.

        Until the model has called a tool, an answer without a call waits for the others that are
        under way, and then for one plain test. So nothing is ever saved from a model that cannot
        call tools.
        """
        if self.refusal:
            raise self.refusal
        with self._changed:
            self._under_way += 1
        try:
            yield
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()
        if offers_tools and not self.is_known:
            self._require_tool_call()

    def _require_tool_call(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.identity in _tool_callers or not self._under_way, 5)
            if self.identity not in _tool_callers and not self.refusal:
                chat = Chat("", [{"role": "user", "content": TOOL_TEST}], ["Read"])
                if self.send(chat).calls:
                    self.note_call()
                else:
                    self.refusal = InputError(
                        f"{self.model} calls no tool, even when it is plainly told to, so it can "
                        "neither load a skill nor do a task. Choose a --model that can. With "
                        "llama.cpp, start the server with --jinja; with Ollama, the model's "
                        "template must offer tools."
                    )
        if self.refusal:
            raise self.refusal

    def require_whole_prompt(self, size: int, counted: int) -> None:
        """Raise InputError if the server counted too few tokens for a prompt of `size` bytes.

        That is the only sign that a server gives when it cuts a prompt short.
        """
        fewest, most = BYTES_A_TOKEN
        if self.is_known or not counted:
            return
        if fewest * counted <= size <= most * counted:
            self.true_counts.add(counted)
        is_a_usual_limit = counted in (256, 512, 1024) or any(
            0.99 * 2**power <= counted <= 2**power + 8 for power in range(11, 18)
        )
        is_out_of_step = len(self.true_counts) > 1 and size > 2 * most * counted
        if size > most * counted and (is_a_usual_limit or is_out_of_step):
            raise InputError(
                f"The server read only {counted:,} tokens of a prompt of about {size // 4:,}, so "
                f"its context is too short and {self.model} saw only a part. Give it a longer one: "
                "set OLLAMA_CONTEXT_LENGTH=32768 for Ollama, or --ctx-size for llama.cpp."
            )


class ApiBackend(ToolLoopBackend):
    """A backend on Anthropic's or OpenAI's SDK, whose errors have the same names."""

    sdk: ClassVar[str]
    prefix: ClassVar[str]  # how the names of its environment variables begin
    usual_server: ClassVar[str]

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        super().__init__(model, base_url, ledger)
        self.throttle = Throttle(ledger.halt)
        self.tool_support = ToolSupport(model, base_url, ledger, self.send)
        self._connecting = threading.Lock()
        self._client: Any = None

    @classmethod
    def usual_address(cls) -> str | None:
        return os.environ.get(f"{cls.prefix}_BASE_URL") or None

    @property
    def address(self) -> str:
        return (self.base_url or self.usual_server).rstrip("/")

    @property
    def api_key(self) -> str:
        return os.environ.get(f"{self.prefix}_API_KEY", "") if self.key is None else self.key

    def check(self) -> None:
        if self.base_url and not re.match(r"https?://\S+$", self.base_url):
            raise InputError(f"The base URL {self.base_url!r} must start with http:// or https://.")

    @abstractmethod
    def connect(self) -> Any:
        """Make the SDK's client. It must not retry, so that every request is in the ledger."""

    @property
    def client(self) -> Any:
        with self._connecting:
            self._client = self._client or self.connect()
            return self._client

    @abstractmethod
    def send(self, chat: Chat) -> Turn:
        """Turn a chat into this API's request, and send that with retries."""

    @abstractmethod
    def token_counts(self, used: Mapping[str, Any]) -> tuple[int, int, int, int]:
        """Read a reply's tokens: read afresh, put in the cache, taken from it, and written."""

    def turn(self, chat: Chat) -> Turn:
        """Send a chat, and check that the right model answered and is fit for the job."""
        with self.tool_support.answer(offers_tools=bool(chat.tools)):
            turn = self.send(chat)
            if chat.tools and turn.calls:
                self.tool_support.note_call()
        size = self.size([chat.system, chat.messages])
        self.tool_support.require_whole_prompt(size, turn.usage.input_tokens)
        turn.unfinished = change_of_model(self.model, turn.model) or turn.unfinished
        return turn

    @staticmethod
    def size(request: Any) -> int:
        """Measure a request in bytes, counting every image alike."""
        text = IMAGE.sub("x" * 6_000, json.dumps(request, ensure_ascii=False))
        return len(text.encode(errors="replace"))

    def quote(self, request: Mapping[str, Any]) -> Quote:
        """Estimate the likely and the highest price of a request, at its own model's price."""
        written = request.get("max_tokens") or MAX_TOKENS
        return self.quote_for(request.get("model"), self.size(request), written)

    def quote_for(self, model: object, size: int, written: int) -> Quote:
        """Quote a request of `size` bytes, whose reply may have so many tokens."""
        if not (price := self.price_for(self.billed_model(model))):
            return FREE
        return Quote(price.of(size / 4, 100), price.of_request(0, size / 2, 0, written))

    def billed_as(self, read: float, reread: float) -> tuple[float, float, float]:
        return read, 0, reread

    def billed_model(self, named: object) -> str:
        """Give the model that a request is put down to: our own, unless it is surely another."""
        own = self.model.removesuffix("[1m]")
        return other_model([ALIASES.get(own, own), str(named or "")]) or self.model

    def price_for(self, model: str) -> Price | None:
        """Give the price of the model that really answered."""
        return self.price if model == self.model else price_of(model) or self.price

    def priced_turn(
        self, named: object, used: Mapping[str, Any], content: Sequence[dict[str, Any]] = ()
    ) -> Turn:
        """Make a turn of a reply, from the model that it names and the tokens that it counts."""
        model = self.billed_model(named)
        *read, written = counts = self.token_counts(used)
        cost = price.of_request(*counts) if (price := self.price_for(model)) else None
        usage = Usage(requests=1, input_tokens=sum(read), output_tokens=written, cost_usd=cost)
        return Turn(list(content), usage, model=model)

    def send_with_retries(
        self, request: RequestBody, create: Callable[[RequestBody], Turn]
    ) -> Turn:
        """Send a request within the caps, and send it again after each failure that may pass.

        `create` makes the request through the SDK, and reads the reply.
        """
        _ = self.client  # or its import would count as the first request's time
        retries = 0
        while True:
            backoff = FIRST_PAUSE * 2**retries * random.uniform(0.75, 1)
            send = partial(self._send_once, partial(create, request), backoff)
            try:
                return self.ledger.spend(self.model, self.quote(request), send)
            except RetryableError as fault:
                if retries == RETRIES or fault.pause(backoff) > LONGEST_PAUSE:
                    raise
                self.ledger.halt.wait(fault.pause(backoff))  # an interrupt ends the wait
            retries += 1

    def _send_once(self, create: Callable[[], Turn], backoff: float) -> Turn:
        """Send a request when the throttle allows, and tell the throttle how that went."""
        with self.throttle.slot() as sent:
            try:
                with self.translating_errors():
                    turn = create()
            except RetryableError as fault:
                if (pause := fault.pause(backoff)) > LONGEST_PAUSE:
                    self.ledger.close(f"the server asks for a pause of {pause / 60:.0f} minutes")
                elif fault.overloaded:
                    self.throttle.refused(sent, pause)
                raise
            self.throttle.answered()
            turn.seconds = time.monotonic() - sent
            return turn

    @contextmanager
    def translating_errors(self, wanted: str = "") -> Iterator[None]:
        """Raise the SDK's errors as ours, which say whether a retry may help."""
        sdk = import_module(self.sdk)
        try:
            yield
        except sdk.APIError as fault:
            cause = f"{type(fault).__name__}: {self.without_key(fault.message)}"
            if is_overflow(fault.message):
                raise Overflowed(cause) from None
            if (response := getattr(fault, "response", None)) is None:
                raise RetryableError(cause) from None
            status = response.status_code
            self.refuse_if_hopeless(status, fault.message, wanted)
            ours = 400 <= status < 500 and status not in (408, 409, 429)
            if ours or self.ledger.closed or response.headers.get("x-should-retry") == "false":
                raise RejectedRequest(cause) from None
            raise RetryableError(cause, response) from None
        except import_module("httpx2").HTTPError as fault:  # a stream that broke off
            raise RetryableError(type(fault).__name__) from None
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            raise RetryableError("the server's reply was not a message of its API") from None

    def without_key(self, words: str) -> str:
        """Shorten a server's message, and take out the key, which some servers repeat."""
        return clip(words.replace(self.api_key, "…") if len(self.api_key) > 8 else words, 300)

    def refuse_if_hopeless(self, status: int, words: str, wanted: str = "") -> None:
        """Raise InputError for an answer that every other request would get too."""
        said = f"It said: {self.without_key(words)}"
        if status == 402 or NO_CREDIT.search(words):
            self.ledger.close(SPENT)
        elif status == 401:
            name = f"{self.prefix}_API_KEY" if self.key is None else "EVALLIB_JUDGE_API_KEY"
            raise InputError(f"The server refused the key (401). Check {name}.")
        elif status == 403:
            raise InputError(f"The server gave no permission for this request (403). {said}")
        elif status == 404:
            lacking = wanted or f"model {self.model!r}"
            ending = " It must include /v1." if self.usual_server.endswith("/v1") else ""
            raise InputError(
                f"The server has no {lacking} (404). Check --model and --base-url.{ending}"
            )
        elif NO_TOOLS.search(words):
            raise InputError(
                f"{self.model} cannot call tools there. Choose another --model. {said}"
            )
