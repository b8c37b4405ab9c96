"""A loopback proxy between a real client and its server, so that each request is in the ledger."""

import json
import math
import selectors
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Self

from evallib.backends.loop import AGENTS_DOING, FULL
from evallib.backends.models import change_of_model
from evallib.backends.relayed import Relayed
from evallib.backends.served import Served, is_overflow
from evallib.errors import Stop
from evallib.store.ledger import Halted
from evallib.store.records import CallFailed, OutOfBounds, Usage

METERED = ("/messages", "/responses", "/chat/completions", "/responses/compact")
NOT_PASSED_ON = {"host", "connection", "content-length", "transfer-encoding", "keep-alive"}
NOT_PASSED_ON |= {"accept-encoding", "content-encoding"}


@dataclass
class _Billed:
    usage: Usage
    model: str


@dataclass
class _Wait:
    """Time that is not the agent's."""

    start: float
    end: float = math.inf


class Finished(Exception):
    """The session has shown what was wanted of it."""


class Meter(ThreadingTCPServer):
    """For one session. `before` gets each request, and may end the session by raising.

    With `behind_walls`, it listens on that Unix socket and adds the key, which the client lacks.
    """

    block_on_close, daemon_threads = False, True

    def __init__(
        self, backend: Served, before: Callable[[Any], None], behind_walls: Path | None = None
    ) -> None:
        self.address_family = socket.AF_UNIX if behind_walls else socket.AF_INET
        super().__init__(str(behind_walls) if behind_walls else ("127.0.0.1", 0), _Relay)  # type: ignore[arg-type]
        self.backend = backend
        self.before = before
        self.behind_walls = behind_walls
        self.prefix = f"/{uuid.uuid4().hex}"  # no other program on this machine knows it
        self.context = copy_context()
        self.usage = Usage()
        self.waits: list[_Wait] = []
        self.models: list[tuple[str, str]] = []  # of each reply: the one asked, and the one named
        self.last = Relayed()  # the last reply that the client was there to get
        self.busy: set[object] = set()
        self.failures: list[tuple[int, str]] = []  # since the last answer: status and words
        self.ended_by: Exception | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}{self.prefix}"

    def clock(self) -> float:
        """In seconds. It stands still for the caps, and from a failed request until the next."""
        now = time.monotonic()
        waited = until = 0.0
        for wait in sorted(self.waits, key=lambda wait: wait.start):
            end = max(until, min(wait.end, now))
            waited += max(0, end - max(wait.start, until))
            until = end
        return now - waited

    def begin_wait(self) -> _Wait:
        """From a request's coming until it is sent, if it is answered, or else until the next."""
        wait = _Wait(time.monotonic())
        for earlier in self.waits:
            earlier.end = min(earlier.end, wait.start)
        self.waits.append(wait)
        return wait

    def require_model(self, own: str, *named: str) -> None:
        """Raise CallFailed if another model took the place of `own`. Side calls ask for others."""
        answered = (model for asked, model in self.models if asked == own)
        if change := change_of_model(self.backend.model, own, *named, *answered):
            raise CallFailed(change)

    @property
    def limit(self) -> str | None:
        """What the agent itself ran into at its last request, in words."""
        if self.failures:
            return FULL if self.usage.requests and is_overflow(self.failures[-1][1]) else None
        return self.last.unfinished if self.last.unfinished in AGENTS_DOING else None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *fault: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *request: object) -> None:
        """A client that has ended leaves a broken pipe."""


class _Relay(BaseHTTPRequestHandler):
    server: Meter

    def do_POST(self) -> None:
        meter = self.server
        self.body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.has_begun = self.was_heard = False
        is_metered = self.command == "POST" and self.path.partition("?")[0].endswith(METERED)
        # From behind the walls, the agent's commands can reach this too.
        if (
            not self.path.startswith(meter.prefix)
            or ".." in self.path
            or (meter.behind_walls and not is_metered)
        ):
            return self._refuse(404, "Not found.")
        meter.busy.add(self)
        try:
            if is_metered:
                meter.context.copy().run(self._metered)
            else:
                self._pass_on()
        except (Finished, Halted, OutOfBounds, Stop) as end:
            meter.ended_by = meter.ended_by or end
            self._refuse(400, "The session is over.")
        except CallFailed as fault:
            self._refuse(502, str(fault))
        finally:
            meter.busy.discard(self)
        return None

    do_GET = do_POST

    def _metered(self) -> None:
        meter, backend = self.server, self.server.backend
        wait = meter.begin_wait()
        try:
            meter.before(asked := json.loads(self.body))
        except CallFailed as fault:
            meter.ended_by = fault
            raise Finished from None

        def request() -> _Billed:
            if self._client_has_left():
                raise ConnectionError  # it gave up while waiting, and will ask again
            sent, meter.last = time.monotonic(), Relayed()
            if (body := self._pass_on()) is None:
                raise CallFailed("the server gave no answer")
            reply, wanted = Relayed.of(body), str(asked.get("model"))
            if reply.error:
                meter.failures.append((200, reply.error))
                if not reply.usage:
                    raise CallFailed(reply.error)
            else:
                meter.failures.clear()
                meter.last, wait.end = reply if self.was_heard else Relayed(), sent
            model = reply.model or wanted
            meter.models.append((wanted, model))
            used = reply.usage or {"input_tokens": len(self.body) // 4}  # or it would pass a cap
            billed = _Billed(backend.billed(used, model), backend.who(model))
            meter.usage = Usage.total([meter.usage, billed.usage])
            return billed

        try:
            backend.ledger.spend(backend.model, backend.quote(asked), request)
        finally:
            meter.busy.discard(self)

    def _client_has_left(self) -> bool:
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(self.connection, selectors.EVENT_READ)
                is_readable = selector.select(0)
            return bool(is_readable) and not self.connection.recv(1, socket.MSG_PEEK)
        except OSError:
            return True

    def _pass_on(self) -> bytes | None:
        """Gives the reply's body, or None if its status is an error."""
        import requests

        backend = self.server.backend
        url = backend.address + self.path.removeprefix(self.server.prefix)
        headers = {k: v for k, v in self.headers.items() if k.lower() not in NOT_PASSED_ON}
        options: dict[str, Any] = {
            "stream": True,
            "timeout": backend.timeout,
            "allow_redirects": False,
        }
        if self.server.behind_walls:
            headers = {k: v for k, v in headers.items() if k.lower() != "authorization"}
            headers["Authorization"] = f"Bearer {backend.api_key or 'none'}"
        if "@" not in url:  # or a login in ~/.netrc would take the place of the client's
            options["auth"] = lambda request: request
        received = bytearray()
        try:
            with requests.request(
                self.command, url, headers=headers, data=self.body, **options
            ) as reply:
                backend.notice({name.lower(): value for name, value in reply.headers.items()})
                self.was_heard = not self._client_has_left()
                self._begin(reply.status_code, dict(reply.headers))
                for chunk in reply.iter_content(None):
                    received += chunk
                    with suppress(OSError):  # it is paid for, whether or not the client listens
                        self.wfile.write(chunk)
        except requests.RequestException as fault:
            if not received:
                self.server.failures.append((0, f"no connection ({type(fault).__name__})"))
                raise CallFailed(f"the server cannot be reached ({type(fault).__name__})") from None
        if reply.status_code >= 300:
            self.server.failures.append((reply.status_code, received.decode(errors="replace")))
            return None
        return bytes(received)

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.has_begun = True
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in NOT_PASSED_ON:
                self.send_header(name, value)
        self.send_header("connection", "close")
        self.end_headers()

    def _refuse(self, status: int, message: str) -> None:
        if not self.has_begun:
            self._begin(status, {"content-type": "application/json"})
            error = {"type": "error", "error": {"type": "api_error", "message": message}}
            self.wfile.write(json.dumps(error).encode())

    def log_message(self, *arguments: Any) -> None:
        pass
