"""Gives checks, the judge and the pages one view of what a trial produced."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from evallib.rendering import (
    MAX_BYTES,
    WEB_PAGES,
    Drawing,
    FileText,
    drawing_of,
    is_drawn,
    text_of,
)
from evallib.store.calls import WRITING, fits, lines_of, without_skill_text
from evallib.store.files import decoded
from evallib.store.folders import EARLIER, SavedFolder, by_importance
from evallib.store.homes import Home
from evallib.store.records import COMMAND, Event, FolderState, Repo
from evallib.store.trials import Trial
from evallib.suite.assertions import Matcher
from evallib.suite.text import matches_glob, word_count
from evallib.suite.trial_files import named_files
from evallib.suite.trial_setup import Conditions

SHOWN_FILES, SHOWN_BYTES = 40, 600_000  # the most shown to a judge or person; checks read all
MAX_PICTURES = 12
BY_PRODUCT = re.compile(r".*\.(log|out|err|tmp|lock|bak)|.*-lock\.json", re.IGNORECASE)
LONGEST_PREAMBLE = 40  # words, in a message that only announces a tool call
LOOKING = ("Read", "Glob", "Grep", "Bash", "Skill")  # tools with which an agent looks around
OPENS_AS = {
    "json": re.compile(r"(?:```\w*\n)?\s*(?:\{|\[\s*(?:[][{\"\d-]|true|false|null))"),
    "csv": re.compile(r"(?:```\w*\n)?[^\n]*[,;\t][^\n]*\n[^\n]*[,;\t]"),
}


@dataclass
class TrialOutput:
    """A trial's reply, files and trace, read in the ways that graders need."""

    prompt: str = ""
    reply: str = ""
    files: dict[str, Path] = field(default_factory=dict)  # by their name in outputs/
    events: list[Event] | None = None  # None where there is no trace
    tools: list[str] = field(default_factory=list)
    seconds: float | None = None
    state: FolderState = field(default_factory=FolderState)
    stopped: str = ""
    kept: SavedFolder | None = None  # the rest of the trial's folder
    before: Path | None = None  # the folder with the earlier text of files that it changed
    skill_folders: Sequence[Path] = ()
    home: Home = field(default_factory=Home)
    simulated: Sequence[Event] = ()  # the turns of the model that plays the user
    conditions: Conditions = field(default_factory=Conditions)
    lacked_shell: bool = False  # its machine had none to offer

    @classmethod
    def of(
        cls, trial: Trial, inputs: Path | None = None, repo: Repo | None = None
    ) -> "TrialOutput":
        """Read a saved trial. With `inputs` and any `repo`, its whole folder can be rebuilt too."""
        trace, files = trial.trace, trial.files()
        if not trace:
            output = cls(trial.case.prompt, trial.reply(), files, seconds=trial.seconds)
        else:
            tools = [*trace.tools, COMMAND] if "Bash" in trace.tools else trace.tools
            output = cls(trace.prompt, trace.reply, files, trace.events, tools, trial.seconds)
            output.state, output.stopped = trace.folder or FolderState(), trace.stopped
            is_wanted = bool(trial.case.conditions.allowed(["Bash"]))
            output.lacked_shell = is_wanted and not (trace.shell or "Bash" in tools)
            if (conditions := trial.case.conditions).user:
                turns = (event for event in trace.events if event.user)
                output.simulated = [one for one in turns if one.text not in conditions.follow_ups]
        output.conditions = trial.case.conditions
        output.before = trial.folder / EARLIER
        if inputs:
            output.kept = SavedFolder(trial.folder, inputs, files, output.state, repo)
        return output

    def place(self, name: str) -> str:
        """Give the path that an output had in the trial's folder."""
        return self.state.outputs.get(name) or f"outputs/{name}"

    @cached_property
    def skill_lines(self) -> list[frozenset[str]]:
        """The lines of each of the skill's files, but for those that the task has too."""
        given = named_files(self.kept.inputs, limited=False) if self.kept else {}
        inputs = {file.name for file in given.values()}
        return [
            lines_of(decoded(file.read_bytes()) or "")
            for folder in self.skill_folders
            for file in named_files(folder, limited=False).values()
            if file.name not in inputs and file.stat().st_size <= SHOWN_BYTES
        ]

    @cached_property
    def shown(self) -> list[str]:
        """The outputs that matter most, in that order."""
        names = by_importance(self.files)[:SHOWN_FILES]
        return sorted(names, key=lambda name: not is_deliverable(name))

    @cached_property
    def rendered(self) -> dict[str, FileText]:
        """The text of each shown file that has any."""
        texts = {name: text_of(self.files[name], SHOWN_BYTES) for name in self.shown}
        return {name: text for name, text in texts.items() if text}

    @cached_property
    def texts(self) -> dict[str, str]:
        """The text of each shown file as a string, with a web page as its source."""
        return {name: text.source or text.marked for name, text in self.rendered.items()}

    @property
    def all_text(self) -> str:
        """The text of the shown files, and then the reply."""
        return "\n".join([*self.texts.values(), self.reply])

    def drawing(
        self, name: str, most: int, limit: int = MAX_BYTES, inputs: Path | None = None
    ) -> Drawing:
        """Draw an output. A web page has the other outputs beside it, and the case's `inputs`."""
        if self.files[name].suffix.lower() not in WEB_PAGES:
            return drawing_of(self.files[name], most, limit)
        return drawing_of(self.files[name], most, limit, self.by_place(inputs))

    def by_place(self, inputs: Path | None = None) -> dict[str, Path]:
        """Give the outputs and the inputs that are left, by their paths in the trial's folder."""
        inputs = self.kept.inputs if self.kept else inputs
        given = named_files(inputs, limited=False) if inputs else {}
        left = {place: file for place, file in given.items() if place not in self.state.removed}
        return left | {self.place(name): file for name, file in self.files.items()}

    @cached_property
    def drawings(self) -> dict[str, Drawing]:
        """What a judge is sent of each shown file that has a look. They share the pictures."""
        found: dict[str, Drawing] = {}
        for name in self.shown:
            drawing = self.drawing(name, MAX_PICTURES if len(found) < MAX_PICTURES else 0)
            if drawing.pictures or is_drawn(self.files[name]):
                found[name] = drawing
        counts = shares([len(one.pictures) for one in found.values()], MAX_PICTURES)
        return {
            name: replace(one, pictures=one.pictures[:count])
            for (name, one), count in zip(found.items(), counts, strict=True)
        }

    @property
    def images(self) -> list[tuple[str, str]]:
        return [picture for one in self.drawings.values() for picture in one.pictures]

    @contextmanager
    def named(self, pattern: str) -> Iterator[dict[str, Path]]:
        """Give the files that a name or glob means, in `outputs/` or elsewhere in the folder.

        A pattern such as *.csv asks what the agent made, so it finds no file that was left alone.
        """
        pattern = pattern.replace("\\", "/").removeprefix("./")
        found = {
            name: file
            for name, file in self.files.items()
            if matches_glob(name, pattern.removeprefix("outputs/"))
            or matches_glob(self.place(name), pattern)
        }
        if not self.kept or (found and not re.search(r"[*?\[]", pattern)):
            yield found
            return

        def is_meant(name: str, is_made: bool) -> bool:
            if is_made and matches_glob(name, f"outputs/{pattern}"):
                return True
            return matches_glob(name, pattern) and (is_made or not pattern.startswith("*"))

        with tempfile.TemporaryDirectory(prefix="evallib-") as passing:
            self.kept.unpack(Path(passing), is_meant)
            others = named_files(Path(passing), limited=False)
            yield found | {name: file for name, file in others.items() if name not in found}

    def not_kept(self, pattern: str) -> list[str]:
        """List the files of such a name that held a secret, or were past the limits."""
        return [
            name
            for name in self.state.left_out
            if matches_glob(name, pattern) or matches_glob(name.removeprefix("outputs/"), pattern)
        ]

    def worked(self, matcher: Matcher) -> list[int]:
        """Give the positions of the matching calls that did not fail, or that may."""
        events = self.events or []
        return [at for at in self.calls(matcher) if matcher.may_fail or not events[at].failed]

    def calls(self, matcher: Matcher, *, in_content: bool = True) -> list[int]:
        """Give the positions of the matching calls in the trace."""
        events = enumerate(self.events or [])
        return [at for at, event in events if fits(matcher, event, in_content=in_content)]

    def trace_text(self, *, attempts: bool) -> str:
        """Give the agent's own work, an event a line, and the names of its outputs.

        Calls that failed are left out, unless `attempts` is set.
        """
        lines = [
            without_skill_text(event, self.skill_lines).model_dump_json(exclude_defaults=True)
            for event in self.events or []
            if not event.user and (attempts or not event.failed)
        ]
        return "\n".join([*lines, *self.files])

    def messages(self, *, every_turn: bool = False) -> list[str]:
        """List what the agent said since the user's last message, or in every turn."""
        if not every_turn and self.was_cut_short():
            return []
        return [message.text for message, _ in self._messages_with_next(every_turn=every_turn)]

    def answers(self) -> list[str]:
        """List the messages, but for a few words that announce a call which changes nothing."""
        pairs = self._messages_with_next()
        return [message.text for message, after in pairs if not _is_preamble(message, after)]

    def possible_answers(self) -> list[str]:
        """List the messages, but for a few words after which the agent went on looking around."""
        return [
            message.text
            for message, after in self._messages_with_next()
            if not (after and after.tool in LOOKING and _is_preamble(message, after))
        ]

    def message_in_format(self, kind: str) -> str:
        """Pick the last message that opens as "json" or "csv" does, or else the last of all."""
        said = self.possible_answers() or [""]
        return next(filter(OPENS_AS[kind].match, reversed(said)), said[-1])

    def reply_for_script(self) -> str:
        """Give the text of reply.md. A script may parse it, so an answer in JSON stands alone."""
        if OPENS_AS["json"].match(answer := self.message_in_format("json")):
            return answer
        return "\n\n".join(self.answers())

    def was_cut_short(self) -> bool:
        """Tell whether the agent was stopped when it had only announced its work."""
        return bool(self.stopped) and not self.answers()

    def without_last_user_turn(self) -> "TrialOutput | None":
        """Drop the simulated user's last turn, if the agent said only a few words after it.

        Those words may be a sign-off after its work was approved, so the answer lies before them.
        """
        events = list(self.events or [])
        users = [at for at, event in enumerate(events) if event.user]
        if not users or events.pop(users[-1]) not in self.simulated or self.stopped:
            return None
        is_brief = sum(map(word_count, self.messages())) <= LONGEST_PREAMBLE
        return replace(self, events=events) if is_brief else None

    def _messages_with_next(self, *, every_turn: bool = False) -> list[tuple[Event, Event | None]]:
        """Pair each of the agent's messages, the final reply included, with the event after it."""
        events = list(self.events or [])
        users = [at for at, event in enumerate(events) if event.user]
        if users and not every_turn:
            events = events[users[-1] + 1 :]
        spoken = [event.text.strip() for event in events if is_message(event)]
        if self.reply.strip() and spoken[-1:] != [self.reply.strip()]:
            events.append(Event(text=self.reply))
        pairs = zip(events, [*events[1:], None], strict=False)
        return [(event, after) for event, after in pairs if is_message(event)]


def shares(sizes: Sequence[int], room: int) -> list[int]:
    """Divide the room equally, and give what a short text does not need to the others."""
    given = [0] * len(sizes)
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        given[at] = min(sizes[at], room // (len(sizes) - done))
        room -= given[at]
    return given


def is_deliverable(name: str) -> bool:
    """Tell whether a file is part of the work, and no log, lock or backup."""
    return not BY_PRODUCT.fullmatch(name)


def is_message(event: Event) -> bool:
    """Tell whether an event is something that the agent said."""
    return not event.tool and not event.user


def _is_preamble(message: Event, after: Event | None) -> bool:
    """Tell whether a message is only a few words before a tool call that changes nothing."""
    if not after or not after.tool or word_count(message.text) > LONGEST_PREAMBLE:
        return False
    return not after.changed and after.tool not in WRITING
