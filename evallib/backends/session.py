"""One conversation with Claude Code: its messages as a trace, and a guard on every tool call."""

import asyncio
import math
import re
import shlex
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from evallib.backends.api import ApiBackend
from evallib.backends.claude import UNFINISHED
from evallib.backends.proxy import BillingProxy
from evallib.backends.tools import FILE_TOOLS, Toolbox
from evallib.sandbox.shell import LONGEST_COMMAND
from evallib.sandbox.stage import Refused, Stage
from evallib.store.records import SKILLS_HOME, CallFailed, Event, OutOfBounds, Trace
from evallib.suite.text import clip

SILENCE = 600  # seconds in which a client does nothing that we know of
FILE_TOOL_SECONDS = 30


@dataclass
class Session:
    folder: Stage
    trace: Trace  # only its `tools` may run
    seconds: float = math.inf
    until: str | None = None  # it ends when this skill is called for
    names: dict[str, str] = field(default_factory=dict)  # from the client's name of a tool to ours
    on_first_request: Callable[[Any], None] = lambda request: None

    failure: str | None = None
    status: int | None = None  # of the API call that failed
    turns_used: int | None = None  # set when it ran out of them
    loaded: list[str] = field(default_factory=list)  # the skills called for
    _calls: dict[str, Event] = field(default_factory=dict)
    _commands: dict[str, list[Event]] = field(default_factory=dict)  # with their stand-ins' calls
    _on_files: set[str] = field(default_factory=set)  # the calls for which the shell is paused
    _shell: asyncio.Lock = field(default_factory=asyncio.Lock)
    _began: float | None = None  # on the proxy's clock
    _model: str = ""  # what the client makes of the name that it was given
    _answered_by: list[str] = field(default_factory=list)
    _heard: float = 0
    _complaint: str = ""

    def open_proxy(self, backend: ApiBackend) -> BillingProxy:
        self.proxy = BillingProxy(backend, self._before_request)
        return self.proxy

    @property
    def fired(self) -> bool:
        return self.until in self.loaded

    @property
    def _worked(self) -> float:
        return 0 if self._began is None else self.proxy.clock() - self._began

    def require_model(self) -> None:
        """Raise CallFailed if a reply came from another model than the one that was asked for."""
        self.proxy.require_model(self._model or self.proxy.backend.model, *self._answered_by)

    def _before_request(self, request: Any) -> None:
        if not self.proxy.usage.requests:
            self.on_first_request(request)
        self.folder.check()
        self.require_model()
        if self._worked >= self.seconds:
            raise OutOfBounds(f"still working after {self.seconds:g} s")

    async def talk(self, prompts: Iterator[Any], options: dict[str, Any]) -> None:
        import claude_agent_sdk as sdk

        guard = sdk.HookMatcher(
            hooks=[self._guard], on_failure="block", timeout=10 * LONGEST_COMMAND
        )
        options = options | {"hooks": {"PreToolUse": [guard]}, "stderr": self._note}
        ours = None
        try:
            async with sdk.ClaudeSDKClient(sdk.ClaudeAgentOptions(**options)) as client:
                self._began, self._heard = self.proxy.clock(), time.monotonic()
                playing = asyncio.create_task(self._play(client, prompts))
                await self._watch(playing)
                self.trace.seconds = self._worked
                ours = await playing
        except Exception as fault:  # the SDK raises plain Exceptions too
            cause = clip(self._complaint or str(fault), 300)
            self.failure = self.failure or f"the client failed: {cause}"
        while self.proxy.busy:
            await asyncio.sleep(0.005)
        if ours:
            raise ours

    async def _watch(self, playing: asyncio.Task[Any]) -> None:
        while not (await asyncio.wait([playing], timeout=1))[0]:
            if self.proxy.busy or self._shell.locked():
                self._heard = time.monotonic()
            elif time.monotonic() - self._heard > SILENCE:
                playing.cancel()
                raise CallFailed("it stopped responding")

    async def _play(self, client: Any, prompts: Iterator[Any]) -> Exception | None:
        """Gives what went wrong in getting the next prompt, which is no fault of the client's."""
        while not (self.failure or self.turns_used or self.proxy.ended_by):
            worked = self._worked
            try:
                async with self._shell:
                    content = await asyncio.to_thread(next, prompts, None)
            except Exception as fault:
                return fault
            self._began = self.proxy.clock() - worked
            if content is None:
                break
            await client.query(_message(content))
            self.failure = "the client ended without a result"
            async for message in client.receive_response():
                self._heard = time.monotonic()
                self._read(message)
        return None

    def _note(self, line: str) -> None:
        self._complaint = line.strip() or self._complaint

    def _read(self, message: Any) -> None:
        import claude_agent_sdk as sdk

        if isinstance(message, sdk.SystemMessage) and message.subtype == "init":
            self._model = self._model or str(message.data.get("model", "")).removesuffix("[1m]")
        elif isinstance(message, sdk.AssistantMessage) and not message.error:
            self._answered_by.append(message.model)
            for block in message.content:
                if isinstance(block, sdk.TextBlock) and block.text.strip():
                    self.trace.events.append(Event(text=self.folder.relative(block.text.strip())))
                elif isinstance(block, sdk.ToolUseBlock):
                    given = {key: self.folder.relative(v) for key, v in block.input.items()}
                    name = self.names.get(block.name, block.name)
                    self._calls[block.id] = Event(tool=name, input=given, failed=True)
                    self.trace.events.append(self._calls[block.id])
        elif isinstance(message, sdk.UserMessage) and isinstance(message.content, list):
            for block in message.content:
                if isinstance(block, sdk.ToolResultBlock) and block.tool_use_id in self._calls:
                    self._finish(block)
        elif isinstance(message, sdk.ResultMessage):
            self._end(message)

    def _finish(self, result: Any) -> None:
        event, content = self._calls[result.tool_use_id], result.content or ""
        if not isinstance(content, str):
            content = "\n".join(block.get("text", f"({block.get('type')})") for block in content)
        event.text, event.failed = self.folder.relative(content), bool(result.is_error)
        if done := self._commands.get(result.tool_use_id):
            event.text, event.failed, event.changed = done[0].text, done[0].failed, done[0].changed
            self.trace.events += done[1:]
        if result.tool_use_id in self._on_files:
            self._on_files.remove(result.tool_use_id)
            if self.folder.shell and not self._on_files:
                self.folder.shell.resume()

    def _end(self, result: Any) -> None:
        """A failed API call arrives as a success with `is_error` set."""
        self.failure, self.status = None, result.api_error_status
        if self.fired:
            return
        if result.subtype == "error_max_turns":
            self.turns_used = result.num_turns - 1
        elif result.is_error or result.stop_reason in UNFINISHED:
            said = result.result or "; ".join(result.errors or [result.subtype])
            self.failure = UNFINISHED.get(result.stop_reason) or clip(said, 300)
        elif not self.proxy.usage.requests and not self.proxy.busy:
            self.failure = f"the client asked no model: {clip(result.result or '')}"
        else:
            self.trace.reply = self.folder.relative(result.result or "").strip()

    async def _guard(self, call: Any, *_: Any) -> Any:
        """Keeps the file tools within the folder, and runs each command in our sandbox."""
        name, given = self.names.get(call["tool_name"], call["tool_name"]), dict(call["tool_input"])
        wanted = str(given.get("skill")).strip().removeprefix("/")
        if name == "Skill":
            self.loaded.append(wanted)
        if self.fired:
            return {"continue_": False, **_decision("deny", permissionDecisionReason="Stop here.")}
        try:
            if name not in self.trace.tools:
                raise Refused(f"{name} is not available here.")
            if name == "Skill" and not self.folder.place(f"{SKILLS_HOME}/{wanted}").is_dir():
                # The client's own skills start subagents, or fill the context, at our expense.
                raise Refused(f"{wanted} is noted as loaded. Carry on without its instructions.")
            async with self._shell:
                if name == "Bash":
                    given = await self._run(call["tool_use_id"], given)
                elif name in FILE_TOOLS:
                    given = self._confine(call["tool_use_id"], name, given)
        except (Refused, ValueError, OSError, CallFailed) as fault:
            if isinstance(fault, OSError):
                self.folder.note(fault)
            return _decision("deny", permissionDecisionReason=str(fault))
        return _decision("allow", updatedInput=given)

    def _confine(self, call: str, name: str, given: dict[str, Any]) -> dict[str, Any]:
        if self.folder.shell:
            self._on_files.add(call)
            self.folder.shell.pause()
        for key in ("file_path", "path", "glob", *(["pattern"] if name == "Glob" else [])):
            if path := str(given.get(key) or ""):
                place = self.folder.place(path, writing=name in ("Write", "Edit"))
                if key in ("file_path", "path"):
                    given[key] = str(place)
                elif not place.is_relative_to(self.folder.root) or ".." in path:
                    raise Refused("A pattern must stay within its folder. Name that as `path`.")
        given.pop("pages", None)  # for those, the client would run a converter outside the sandbox
        return given

    async def _run(self, call: str, given: dict[str, Any]) -> dict[str, Any]:
        """The client is left to print what came of the command."""
        asked = time.monotonic()
        while self._on_files and time.monotonic() - asked < FILE_TOOL_SECONDS:
            await asyncio.sleep(0.01)
        if self._on_files:
            raise Refused("A file is still being read or written. Try again.")
        toolbox = Toolbox(self.folder, ["Bash"], deadline=asked + self.seconds - self._worked)
        event = await asyncio.to_thread(toolbox.use, "Bash", given)
        self._commands[call] = [event, *self.folder.commands()]
        stated = re.match(r"Exit code (\d+)\n", event.text) if event.failed else None
        status, output = (
            (stated[1], event.text[stated.end() :]) if stated else (int(event.failed), event.text)
        )
        (file := self.folder.base / f"{uuid.uuid4().hex}.txt").write_bytes(output.encode())
        return {"command": f"cat {shlex.quote(str(file))}; (exit {status})"}


def _decision(decision: str, **more: Any) -> dict[str, Any]:
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, **more}
    return {"hookSpecificOutput": output}


async def _message(content: Any) -> AsyncIterator[dict[str, Any]]:
    yield {"type": "user", "message": {"role": "user", "content": content}}
