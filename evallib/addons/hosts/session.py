"""One conversation with a client that runs within our sandbox, and has neither key nor network."""

import json
import shlex
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any

from evallib.addons.hosts.profile import Launch, Profile
from evallib.backends import mock_servers
from evallib.backends.api import RETRIES, ApiBackend
from evallib.backends.base import WHERE_TO_WRITE
from evallib.backends.loop import REFUSED
from evallib.backends.proxy import BillingProxy
from evallib.sandbox.shell import Done
from evallib.sandbox.stage import Stage
from evallib.store.files import write
from evallib.store.records import SKILLS_HOME, CallFailed, Event, OutOfBounds
from evallib.suite.conditions import MockTool
from evallib.suite.text import clip

OPEN_SKILLS = ".agents/skills"  # where the open standard has them
A_DAY = 86_400
GRACE = 60  # seconds for a client to start and to end
MAX_OUTPUT = 200_000_000


class Session:
    """`before` gets each request on its way out, and may end the session by raising."""

    def __init__(
        self,
        backend: ApiBackend,
        profile: Profile,
        folder: Stage,
        before: Callable[[Any], None],
        seconds: float,
    ) -> None:
        assert folder.shell
        self.backend = backend
        self.profile = profile
        self.folder = folder
        self.shell = folder.shell
        self.before = before
        self.seconds = seconds
        self.worked = 0.0
        self.events: list[Event] = []  # of the last prompt
        self._unlisted = set[str]()  # mock servers whose tools the client has not asked for
        self._began: float | None = None  # that prompt's first request, on the proxy's clock

    @contextmanager
    def open(
        self, mocks: Mapping[str, dict[str, MockTool]], rules: str = WHERE_TO_WRITE
    ) -> Iterator["Session"]:
        base = self.folder.base
        bridge = [
            sys.executable,
            "-I",
            "-S",
            str(shutil.copy(Path(__file__).with_name("bridge.py"), base / "bin")),
        ]
        with ExitStack() as held:
            self.proxy = held.enter_context(
                BillingProxy(self.backend, self._before_request, base / "io/model")
            )
            servers = {}
            for number, (name, tools) in enumerate(mocks.items()):
                held.enter_context(self._listening(base / f"io/mcp{number}", name, tools))
                servers[name] = [*bridge, str(base / f"io/mcp{number}")]
            self.folder.hide_from_git([OPEN_SKILLS])
            link = f"mkdir -p .agents && ln -s ../{SKILLS_HOME} {OPEN_SKILLS} 2>/dev/null"
            listening = shlex.join([*bridge, str(base / "io/model"), "port"])
            port = self._run(f"{link}; {listening}").output.strip()
            held.callback(self._run, f"rm -f {OPEN_SKILLS}; rmdir .agents")
            url = f"http://127.0.0.1:{port}{self.proxy.prefix}"
            self.launch = Launch(
                self.backend.model, url, base / "client", rules, base / "bin/.prelude", servers
            )
            self._configure()
            yield self

    def _run(self, command: str, seconds: float = GRACE) -> Done:
        root = shlex.quote(str(self.folder.root))
        return self.shell.run(f"cd {root} || exit; {command}", seconds)

    def _configure(self) -> None:
        """The client gets a home and variables of its own. The agent's commands get the trial's."""
        launch, usual = self.launch, self.shell.environment
        for name, text in self.profile.files(launch).items():
            write(launch.home / name, text)
        own = self.profile.variables(launch) | {"BASH_ENV": str(launch.prelude)}
        lines = [f"unset {' '.join(own)}"]
        lines += [
            f"export {name}={shlex.quote(str(value))} 2>/dev/null" for name, value in usual.items()
        ]
        write(launch.prelude, "\n".join(lines) + "\n")
        path = ":".join(map(str, self.shell.policy.path[1:]))  # without the stand-ins
        self.variables = own | {"HOME": str(launch.home), "PATH": path, "LANG": "C.UTF-8"}

    @property
    def _elapsed(self) -> float:
        return 0 if self._began is None else self.proxy.clock() - self._began

    def _before_request(self, request: Any) -> None:
        if self._began is None:
            self._began = self.proxy.clock()
        self.folder.check()
        self.proxy.require_model(self.backend.model)
        if self.worked + self._elapsed >= self.seconds:
            raise OutOfBounds(f"still working after {self.seconds:g} s")
        if self._unlisted:
            raise CallFailed(
                f"the client did not connect to the mock tools of {min(self._unlisted)}"
            )
        self.before(request)

    def say(self, prompt: str, skill: str | None = None, *, is_first: bool = True) -> None:
        """Raises what ended the session, if anything did. `events` are there all the same."""
        arguments, given = self.profile.command(self.launch, prompt, skill, is_first)
        asked = write(self.folder.base / "bin" / f".{uuid.uuid4().hex}", given)
        printed = self.folder.base / "io" / uuid.uuid4().hex
        pairs = (f"{name}={value}" for name, value in self.variables.items())
        command = shlex.join(["env", "-i", *pairs, self.profile.program, *arguments])
        self._began = None
        with printed.open("x+b") as output, ThreadPoolExecutor(1) as thread:
            files = f"<{shlex.quote(str(asked))} >>{shlex.quote(str(printed))}"
            running = thread.submit(self._run, f"{command} {files}", A_DAY)
            self._watch(lambda: bool(wait([running], 0.05).done))
            ending = running.result()
            self.worked += self._elapsed
            failure = self._read(output.read(MAX_OUTPUT))
        while self.proxy.busy:
            time.sleep(0.005)
        self._raise_for_ending(ending, failure)

    def _raise_for_ending(self, ending: Done, failure: str | None) -> None:
        """OutOfBounds for what the agent did, and CallFailed for what befell it."""
        proxy = self.proxy
        proxy.require_model(self.backend.model)
        if proxy.ended_by:
            raise proxy.ended_by
        if proxy.limit:
            raise OutOfBounds(proxy.limit)
        for status, words in proxy.failures[-1:]:
            self.backend.refuse_if_hopeless(status, words)
            raise CallFailed(f"the server failed ({status}): {self.backend.without_key(words)}")
        if proxy.last.unfinished == REFUSED:
            raise CallFailed(REFUSED)
        if self._began is not None and not failure and ending.status == 0:
            return
        if self._began is not None and proxy.last.calls_tool:  # its commands can reach the client
            raise OutOfBounds("its own tool call brought the client down")
        said = failure or ending.output[-300:].strip() or f"status {ending.status}"
        raise CallFailed(f"the client failed: {clip(said, 300)}")

    def _watch(self, has_ended: Callable[[], bool]) -> None:
        proxy, started = self.proxy, time.monotonic()
        while not has_ended():
            if proxy.busy:
                continue
            if self.worked + self._elapsed > self.seconds:
                proxy.ended_by = proxy.ended_by or OutOfBounds(
                    f"still working after {self.seconds:g} s"
                )
            is_stuck = self._began is None and time.monotonic() - started > 5 * GRACE
            if proxy.ended_by or len(proxy.failures) > RETRIES or is_stuck:
                time.sleep(0.1)  # for its last lines
                self.shell.kill()

    def _read(self, output: bytes) -> str | None:
        self.events, failure = [], None
        for raw in output.splitlines():
            with suppress(
                ValueError, LookupError, TypeError, AttributeError
            ):  # a line of another kind
                line = json.loads(raw)
                self.events += map(self._as_on_any_host, self.profile.events(line))
                failure = self.profile.failure(line) or failure
        return failure

    def _as_on_any_host(self, event: Event) -> Event:
        def usual(value: Any) -> Any:
            value = self.folder.relative(value)
            return value.replace(OPEN_SKILLS, SKILLS_HOME) if isinstance(value, str) else value

        event.input = {key: usual(value) for key, value in event.input.items()}
        event.text = usual(event.text)[:60_000] if event.tool else usual(event.text).strip()
        return event

    @contextmanager
    def _listening(self, path: Path, name: str, tools: dict[str, MockTool]) -> Iterator[None]:
        def handle(connection: Any, *_: Any) -> Any:
            with suppress(Exception):  # the client may be ended at any moment
                mock_servers.serve(name, tools, connection, lambda: self._unlisted.discard(name))

        self._unlisted.add(name)
        with ThreadingUnixStreamServer(str(path), handle) as server:
            server.daemon_threads, server.block_on_close = True, False
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()
