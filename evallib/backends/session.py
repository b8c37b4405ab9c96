"""One conversation with Claude Code: its messages as a trace, and a guard on every tool call."""

import asyncio
import re
import shlex
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from evallib.backends.claude import UNFINISHED
from evallib.backends.stage import Refused, Stage
from evallib.store.ledger import Ledger
from evallib.store.records import SKILLS_HOME, Event, Trace
from evallib.suite.text import clip


@dataclass
class Session:
    folder: Stage
    trace: Trace  # only its `tools` may run
    ledger: Ledger
    until: str | None = None  # it ends when this skill is called for
    probing: bool = False  # running out of turns is then no failure

    failure: str | None = None
    status: int | None = None  # of the API call that failed
    limited: bool = False  # by the subscription
    capped: bool = False  # by the ledger
    loaded: list[str] = field(default_factory=list)  # the skills called for
    counted: int = 1  # requests that the ledger has allowed
    used: Counter[str] = field(default_factory=Counter)
    _replies: dict[str, dict[str, Any]] = field(default_factory=dict)  # usage, by message
    _calls: dict[str, Event] = field(default_factory=dict)
    _states: dict[str, Any] = field(default_factory=dict)  # of the folder, before a command
    _complaint: str = ""

    @property
    def requests(self) -> int:
        return max(len(self._replies), 1)

    @property
    def fired(self) -> bool:
        return self.until in self.loaded

    async def talk(self, prompts: list[Any], seconds: float, options: dict[str, Any]) -> None:
        import claude_agent_sdk as sdk

        guard = sdk.HookMatcher(hooks=[self._guard], on_failure="block")
        options = options | {"hooks": {"PreToolUse": [guard]}, "stderr": self._note}
        try:
            async with sdk.ClaudeSDKClient(sdk.ClaudeAgentOptions(**options)) as client:
                started = time.perf_counter()
                try:
                    await asyncio.wait_for(self._play(client, prompts), seconds)
                except TimeoutError:
                    self.failure = f"still working after {seconds:g} s"
                self.trace.seconds = time.perf_counter() - started
        except Exception as fault:  # the SDK raises plain Exceptions too
            cause = clip(self._complaint or str(fault), 300)
            self.failure = self.failure or f"the client failed: {cause}"
        for used in self._replies.values() if not self.used else ():
            self._count(used)

    async def _play(self, client: Any, prompts: list[Any]) -> None:
        for number, content in enumerate(prompts):
            if number and (self.failure or not self._may_go_on()):
                return
            self.trace.events += [Event(text=content, user=True)] if number else []
            await client.query(_message(content))
            self.failure = "the client ended without a result"
            async for message in client.receive_response():
                self._read(message)

    def _note(self, line: str) -> None:
        self._complaint = line.strip() or self._complaint

    def _count(self, used: dict[str, Any]) -> None:
        self.used.update({key: n for key, n in used.items() if isinstance(n, int)})

    def _may_go_on(self) -> bool:
        self.capped |= not self.ledger.further()
        self.counted += not self.capped
        return not self.capped

    def _read(self, message: Any) -> None:
        import claude_agent_sdk as sdk

        if isinstance(message, sdk.AssistantMessage) and not message.error:
            self._replies[message.message_id or ""] = message.usage or {}
            for block in message.content:
                if isinstance(block, sdk.TextBlock) and block.text.strip():
                    self.trace.events.append(Event(text=self.folder.relative(block.text.strip())))
                elif isinstance(block, sdk.ToolUseBlock):
                    given = {key: self.folder.relative(v) for key, v in block.input.items()}
                    self._calls[block.id] = Event(tool=block.name, input=given, failed=True)
                    self.trace.events.append(self._calls[block.id])
        elif isinstance(message, sdk.UserMessage) and isinstance(message.content, list):
            for block in message.content:
                if isinstance(block, sdk.ToolResultBlock) and block.tool_use_id in self._calls:
                    self._finish(block)
        elif isinstance(message, sdk.RateLimitEvent):
            self.limited = message.rate_limit_info.status == "rejected"
        elif isinstance(message, sdk.ResultMessage):
            self._end(message)

    def _finish(self, result: Any) -> None:
        event, content = self._calls[result.tool_use_id], result.content or ""
        if not isinstance(content, str):
            content = "\n".join(block.get("text", f"({block.get('type')})") for block in content)
        event.text, event.failed = self.folder.relative(content), bool(result.is_error)
        if (before := self._states.get(result.tool_use_id)) is not None:
            event.changed = before != self.folder.state()
            self.trace.events += self.folder.commands()

    def _end(self, result: Any) -> None:
        """A failed API call arrives as a success with `is_error` set."""
        self.used.clear()
        for used in (result.model_usage or {}).values():  # the session's so far, subagents included
            self._count({re.sub("([A-Z])", r"_\1", key).lower(): n for key, n in used.items()})
        self.failure, self.status = None, result.api_error_status
        if self.fired:
            return
        if result.subtype == "error_max_turns":
            self.failure = (
                None if self.probing else f"still working after {result.num_turns - 1} turns"
            )
        elif result.is_error or result.stop_reason in UNFINISHED:
            said = result.result or "; ".join(result.errors or [result.subtype])
            self.failure = UNFINISHED.get(result.stop_reason) or clip(said, 300)
        elif not self._replies:
            self.failure = f"the client asked no model: {clip(result.result or '')}"
        else:
            self.trace.reply = self.folder.relative(result.result or "").strip()

    async def _guard(self, call: Any, *_: Any) -> Any:
        """Keeps the file tools within the folder, and puts each command in our sandbox."""
        name, given = call["tool_name"], dict(call["tool_input"])
        wanted = str(given.get("skill")).strip().removeprefix("/")
        self.loaded += [wanted] * (name == "Skill")
        if self.fired or not self._may_go_on():
            return {"continue_": False, **_decision("deny", permissionDecisionReason="Stop here.")}
        try:
            if name not in self.trace.tools:
                raise Refused(f"{name} is not available here.")
            if name == "Skill" and not self.folder.place(f"{SKILLS_HOME}/{wanted}").is_dir():
                # The client's own skills start subagents, or fill the context, at our expense.
                raise Refused(f"{wanted} is noted as loaded. Carry on without its instructions.")
            for key in ("file_path", "path", "glob", *["pattern"] * (name == "Glob")):
                if path := str(given.get(key) or ""):
                    self.folder.place(path, writing=name in ("Write", "Edit"))
        except (Refused, ValueError) as fault:
            return _decision("deny", permissionDecisionReason=str(fault))
        if name == "Bash" and self.folder.shell:
            self._states[call["tool_use_id"]] = self.folder.state()
            given = {"command": shlex.join(self.folder.shell.arguments(given["command"]))}
        return _decision("allow", updatedInput=given)


def _decision(decision: str, **more: Any) -> dict[str, Any]:
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision, **more}
    return {"hookSpecificOutput": output}


async def _message(content: Any) -> AsyncIterator[dict[str, Any]]:
    yield {"type": "user", "message": {"role": "user", "content": content}}
