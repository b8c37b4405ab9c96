"""A loopback proxy between a real client and its server, so that each request is in the ledger."""

import json
import select
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from evallib.backends.claude import Hosted
from evallib.errors import Stop
from evallib.store.ledger import Halted
from evallib.store.records import CallFailed, OutOfBounds, Usage

USUAL_SERVER = "https://api.anthropic.com"
NOT_PASSED_ON = {"host", "connection", "content-length", "transfer-encoding", "keep-alive"}
NOT_PASSED_ON |= {"accept-encoding", "content-encoding"}


@dataclass
class _Billed:
    usage: Usage


class Meter(ThreadingHTTPServer):
    """For one session. `before` may raise OutOfBounds, to end it instead of the next request."""

    block_on_close = False

    def __init__(self, backend: Hosted, before: Callable[[], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.backend = backend
        self.before = before
        self.prefix = f"/{uuid.uuid4().hex}"  # no other program on this machine knows it
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        self.context = copy_context()
        self.usage = Usage()
        self.waited = 0.0  # seconds, for the caps or for requests that failed
        self.busy: set[object] = set()
        self.ended_by: Exception | None = None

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
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        meter = self.server
        self.body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.has_begun = False
        if not self.path.startswith(meter.prefix):
            return self._refuse(404, "Not found.")
        meter.busy.add(self)
        try:
            if self.path.partition("?")[0].endswith("/v1/messages"):
                meter.context.copy().run(self._metered)
            else:
                self._pass_on()
        except (Halted, OutOfBounds, Stop) as end:
            meter.ended_by = end
            self._refuse(400, "The session is over.")
        except CallFailed as fault:
            self._refuse(502, str(fault))
        finally:
            meter.busy.discard(self)
        return None

    do_GET = do_POST

    def _metered(self) -> None:
        meter, backend = self.server, self.server.backend
        meter.before()
        began, worked = time.monotonic(), 0.0

        def request() -> _Billed:
            nonlocal worked
            if select.select([self.connection], [], [], 0)[0] and not self.connection.recv(
                1, socket.MSG_PEEK
            ):
                raise ConnectionError  # it gave up while waiting, and will ask again
            sent = time.monotonic()
            if not (used := self._pass_on()):
                raise CallFailed("the server gave no answer")
            worked, billed = time.monotonic() - sent, _Billed(backend.billed(used))
            meter.usage = Usage.total([meter.usage, billed.usage])
            return billed

        try:
            backend.ledger.spend(backend.model, backend.quote(json.loads(self.body)), request)
        finally:
            meter.waited += time.monotonic() - began - worked
            meter.busy.discard(self)

    def _pass_on(self) -> dict[str, int]:
        """Gives the usage that the reply states."""
        import requests

        backend, used = self.server.backend, dict[str, int]()
        url = (backend.base_url or USUAL_SERVER).rstrip("/") + self.path.removeprefix(
            self.server.prefix
        )
        headers = {k: v for k, v in self.headers.items() if k.lower() not in NOT_PASSED_ON}
        options: dict[str, Any] = {
            "stream": True,
            "timeout": backend.timeout,
            "allow_redirects": False,
        }
        if "@" not in url:  # or a login in ~/.netrc would take the place of the client's
            options["auth"] = lambda request: request
        received = bytearray()
        try:
            with requests.request(
                self.command, url, headers=headers, data=self.body, **options
            ) as reply:
                self._begin(reply.status_code, dict(reply.headers))
                for chunk in reply.iter_content(None):
                    received += chunk
                    with suppress(OSError):  # it is paid for, whether or not the client listens
                        self.wfile.write(chunk)
        except requests.RequestException as fault:
            if not received:
                raise CallFailed(f"the server cannot be reached ({type(fault).__name__})") from None
        for line in [received, *received.splitlines()]:
            with suppress(ValueError, AttributeError, KeyError, TypeError):
                event = json.loads(line.removeprefix(b"data:")) if b'"usage"' in line else {}
                stated = event.get("message", event)["usage"].items()
                used |= {key: count for key, count in stated if isinstance(count, int)}
        return used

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
