"""The seam: ask, probe and attempt, built on one model turn and our tool loop."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from evallib.backends.prices import Price
from evallib.backends.tools import TOOLS, Toolbox
from evallib.store.ledger import Ledger
from evallib.store.records import (
    SKILLS_HOME,
    AskSpec,
    Event,
    Probe,
    ProbeSpec,
    Reply,
    Trace,
    TrialSpec,
    Usage,
)
from evallib.suite.listing import LARGE_BUDGET, as_text
from evallib.suite.skill import files_under, read_skill

PROBE_TURNS = 3
AGENT = "You are an agent that does the user's task in a working folder. Paths are relative to it."
WORKING = (
    "Work with tool calls, one at a time. First call Read on each input file. Then call Write for "
    "each file that you make, in outputs/: text in a reply is not saved. When you are done, reply "
    "with the answer that was asked for or, if you saved it, with one short sentence."
)
OFFER = "These skills are available. When one fits the request, load it with the Skill tool."


class CallFailed(Exception):
    """An error, time-out, refusal or cut-off reply: the call measured nothing."""


@dataclass
class Chat:
    """A conversation in the Messages API's form."""

    system: str
    messages: list[dict[str, Any]]
    tools: list[str] = field(default_factory=list)
    shape: dict[str, Any] | None = None


@dataclass
class Turn:
    content: list[dict[str, Any]]  # blocks, which go back to the model unchanged
    usage: Usage
    seconds: float
    unfinished: str | None = None  # why the reply cannot be used

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text").strip()

    @property
    def calls(self) -> list[dict[str, Any]]:
        return [block for block in self.content if block["type"] == "tool_use"]


class Backend(ABC):
    name: ClassVar[str]
    default_model: ClassVar[str]
    small: ClassVar[bool] = False  # deterministic, and best asked one short question at a time
    workers: ClassVar[int] = 8
    trial_turns: ClassVar[int] = 30
    file_tools: ClassVar[tuple[str, ...]] = tuple(name for name in TOOLS if name != "Skill")
    price: Price | None = None

    def __init__(self, model: str, base_url: str | None, ledger: Ledger) -> None:
        self.model, self.base_url, self.ledger = model, base_url, ledger

    @classmethod
    def listing_budget(cls, model: str) -> int:
        return LARGE_BUDGET

    @abstractmethod
    def check(self) -> str | None:
        """Raise InputError for what would stop any call; return what must be downloaded first."""

    def prepare(self) -> None:  # noqa: B027
        """Download what `check` announced."""

    @abstractmethod
    def seconds(self, requests: float, read: float, written: float, workers: int) -> float:
        """A rough time for so many requests and tokens."""

    @abstractmethod
    def turn(self, chat: Chat) -> Turn:
        """One request, entered in the ledger. Raises CallFailed."""

    def ask(self, spec: AskSpec) -> Reply:
        pictures = [
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
            for kind, data in spec.images
        ]
        content = [*pictures, {"type": "text", "text": spec.prompt}] if pictures else spec.prompt
        try:
            turn = self.turn(Chat("", [{"role": "user", "content": content}], shape=spec.shape))
        except CallFailed as fault:
            return Reply(error=str(fault))
        return Reply(text=turn.text, error=None if turn.text else turn.unfinished)

    def probe(self, spec: ProbeSpec) -> Probe:
        system = f"{AGENT}\n\n{OFFER}\n\n{as_text(spec.listing)}"
        chat = Chat(system, [{"role": "user", "content": spec.query}], ["Skill", *self.file_tools])
        with _clean_folder() as root:
            toolbox = Toolbox(root, chat.tools, {name: f"Loaded {name}." for name in spec.listing})
            try:
                for _ in self._converse(chat, toolbox, Trace(), PROBE_TURNS):
                    if spec.target in toolbox.loaded:
                        break
            except CallFailed as fault:
                return Probe(query=spec.query, loaded=toolbox.loaded, error=str(fault))
        return Probe(query=spec.query, loaded=toolbox.loaded)

    def attempt(self, spec: TrialSpec) -> Trace:
        with _clean_folder() as root:
            before = _stage(root, spec)
            chat, toolbox, trace = self._brief(spec, root)
            try:
                for _ in self._converse(chat, toolbox, trace, self.trial_turns):
                    pass
                if chat.messages[-1]["role"] == "user":
                    trace.error = f"still working after {self.trial_turns} turns"
            except CallFailed as fault:
                trace.error = str(fault)
            trace.files = _collect(root, before)
        trace.skill_used = bool(spec.skill and spec.skill.name in toolbox.loaded)
        return trace

    def _brief(self, spec: TrialSpec, root: Path) -> tuple[Chat, Toolbox, Trace]:
        """Every arm gets the same request and rules. Only the skill differs."""
        inputs = "".join(f"\n- {name}" for name in spec.inputs)
        prompt = f"{spec.prompt}\n\nInput files, to read first:{inputs}" if inputs else spec.prompt
        tools = ["Skill", *self.file_tools] if spec.listing else list(self.file_tools)
        chat = Chat(f"{AGENT} {WORKING}", [{"role": "user", "content": prompt}], tools)
        toolbox = Toolbox(root, tools, {name: f"Loaded {name}." for name in spec.listing})
        trace = Trace(
            prompt=prompt, tools=["Skill", *self.file_tools], skill_available=bool(spec.skill)
        )
        if spec.skill:
            name = spec.skill.name
            has_files = any(path.name != "SKILL.md" for path in spec.skill.iterdir())
            home = f"The skill's own files are in {SKILLS_HOME}/{name}/.\n\n" if has_files else ""
            toolbox.skills[name] = home + read_skill(spec.skill).body
            if spec.listing:
                chat.system += f"\n\n{OFFER}\n\n{as_text(spec.listing)}"
            else:  # as when a user types /name
                handed = f"Use the skill {name} for this task:\n\n{toolbox.skill(name)}"
                chat.system = f"{handed}\n\n{chat.system}"
                trace.events.append(
                    Event(tool="Skill", input={"skill": name}, text="Given at the start.")
                )
        return chat, toolbox, trace

    def _converse(self, chat: Chat, toolbox: Toolbox, trace: Trace, turns: int) -> Iterator[None]:
        """The tool loop. It pauses after each turn's tools have run."""
        for _ in range(turns):
            turn = self.turn(chat)
            trace.usage = Usage.total([trace.usage, turn.usage])
            trace.seconds += turn.seconds
            trace.events += [Event(text=turn.text)] if turn.text else []
            if turn.unfinished:
                raise CallFailed(turn.unfinished)
            chat.messages.append({"role": "assistant", "content": turn.content})
            if not turn.calls:
                trace.reply = turn.text
                return
            results = []
            for call in turn.calls:
                trace.events.append(event := toolbox.use(call["name"], call["input"]))
                result = {
                    "tool_use_id": call["id"],
                    "content": event.text,
                    "is_error": event.failed,
                }
                results.append({"type": "tool_result", **result})
            chat.messages.append({"role": "user", "content": results})
            yield


@contextmanager
def _clean_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="evallib-") as folder:
        yield Path(folder).resolve()


def _stage(root: Path, spec: TrialSpec) -> dict[str, Path]:
    """Fill a trial's folder, and give the source of each file in it."""
    sources = dict(spec.inputs)
    if spec.skill:
        for file in files_under(spec.skill, skip=None):
            sources[f"{SKILLS_HOME}/{file.relative_to(spec.skill.parent).as_posix()}"] = file
    (root / "outputs").mkdir()
    for name, source in sources.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(source.read_bytes())
    return sources


def _collect(root: Path, before: dict[str, Path]) -> dict[str, bytes]:
    """New and changed files, by their path within outputs/ or else within the folder."""
    files = {}
    for file in sorted(path for path in root.rglob("*") if path.is_file()):
        name, content = file.relative_to(root).as_posix(), file.read_bytes()
        if name not in before or before[name].read_bytes() != content:
            clashes = (root / "outputs" / name.split("/")[0]).exists()
            outside = f"_outside/{name}" if clashes else name
            files[name.removeprefix("outputs/") if name.startswith("outputs/") else outside] = (
                content
            )
    return files
