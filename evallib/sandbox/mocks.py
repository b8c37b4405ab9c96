"""Follows one trial's calls of stand-in commands and mock tools, and notes those with no reply."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal

from evallib.sandbox import stand_ins
from evallib.store.records import COMMAND, Event
from evallib.suite.trial_setup import NO_REPLY, MockReply, MockTool
from evallib.suite.unmatched import GAP, UnmatchedCall

MAX_CALL_LOG = 2_000_000  # bytes that are read at a time


@dataclass
class Mocks:
    base: Path  # of the trial's folder
    log: BinaryIO  # of the stand-ins' calls, held open so that a link cannot replace it
    answer: Callable[[MockTool, dict[str, Any]], MockReply | None] = MockTool.reply
    unmatched: list[UnmatchedCall] = field(default_factory=list)

    def commands(self, relative: Callable[[str], str]) -> list[Event]:
        """Give the calls of stand-ins since this was last called, with `relative` paths."""
        events: list[Event] = []
        for entry in stand_ins.entries(self.log.read(MAX_CALL_LOG).decode(errors="replace")):
            given = {"command": relative(entry.command)}
            if entry.kind == stand_ins.CALLED:
                events.append(Event(tool=COMMAND, input=given))
            elif entry.kind == stand_ins.UNMATCHED:
                self._note_unmatched("stand_ins", entry.name, entry.arguments)
            elif calls := [one for one in events if one.input == given and not one.failed]:
                calls[-1].failed = True
        return events

    def reply(self, tool: MockTool, given: dict[str, Any]) -> MockReply:
        """Answer a call of a mock tool. One that no reply matches is refused, and noted."""
        if reply := self.answer(tool, given):
            return reply
        arguments = json.dumps(given, ensure_ascii=False, sort_keys=True)
        self._note_unmatched("tools", tool.name, arguments)
        return MockReply(text=NO_REPLY, error=True)

    def _note_unmatched(self, to: Literal["stand_ins", "tools"], name: str, arguments: str) -> None:
        arguments = arguments.replace(str(self.base), GAP).encode(errors="replace").decode()
        self.unmatched.append(UnmatchedCall(to=to, name=name, arguments=arguments))
