"""What a trial produced, as graders see it."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from evallib.rendering import Picture, Text, pictures_of, text_of
from evallib.store.calls import fits, lines_of
from evallib.store.files import decoded
from evallib.store.folders import Kept, by_importance
from evallib.store.records import COMMAND, Event, FolderState
from evallib.store.trials import Trial
from evallib.suite.assertions import Matcher
from evallib.suite.contents import named_files
from evallib.suite.text import matches_glob

SHOWN_FILES, SHOWN_BYTES = 40, 600_000  # to a judge or a person; checks read every file whole
MAX_PICTURES, PAGES_OF_A_PDF = 8, 3
BY_PRODUCT = re.compile(r".*\.(log|out|err|tmp|lock|bak)|.*-lock\.json", re.IGNORECASE)


@dataclass
class Product:
    prompt: str = ""
    reply: str = ""
    files: dict[str, Path] = field(default_factory=dict)  # by their name in outputs/
    events: list[Event] | None = None  # None where there is no trace
    tools: list[str] = field(default_factory=list)
    seconds: float | None = None
    state: FolderState = field(default_factory=FolderState)
    stopped: str = ""
    kept: Kept | None = None  # the rest of its folder
    skill_folders: Sequence[Path] = ()
    simulated: Sequence[Event] = ()  # the turns of the model that plays the user

    @classmethod
    def of(cls, trial: Trial, inputs: Path | None = None) -> "Product":
        trace, files = trial.trace, trial.files()
        if not trace:
            product = cls(trial.case.prompt, trial.reply(), files, seconds=trial.seconds)
        else:
            tools = [*trace.tools, COMMAND] if "Bash" in trace.tools else trace.tools
            product = cls(trace.prompt, trace.reply, files, trace.events, tools, trial.seconds)
            product.state, product.stopped = trace.folder or FolderState(), trace.stopped
            if (conditions := trial.case.conditions).user:
                turns = (event for event in trace.events if event.user)
                product.simulated = [one for one in turns if one.text not in conditions.follow_ups]
        if inputs:
            product.kept = Kept(trial.folder, inputs, files, product.state)
        return product

    def place(self, name: str) -> str:
        """Where an output lay in the trial's folder."""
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

    def is_deliverable(self, name: str) -> bool:
        return not BY_PRODUCT.fullmatch(name)

    @cached_property
    def shown(self) -> list[str]:
        """The outputs that matter most, in that order."""
        names = by_importance(self.files)[:SHOWN_FILES]
        return sorted(names, key=lambda name: not self.is_deliverable(name))

    @cached_property
    def rendered(self) -> dict[str, Text]:
        texts = {name: text_of(self.files[name], SHOWN_BYTES) for name in self.shown}
        return {name: text for name, text in texts.items() if text}

    @cached_property
    def texts(self) -> dict[str, str]:
        return {name: text.source or text.marked for name, text in self.rendered.items()}

    @property
    def all_text(self) -> str:
        return "\n".join([*self.texts.values(), self.reply])

    @cached_property
    def pictures(self) -> dict[str, list[Picture]]:
        found: dict[str, list[Picture]] = {}
        for name in self.shown:
            room = min(PAGES_OF_A_PDF, MAX_PICTURES - sum(map(len, found.values())))
            if some := pictures_of(self.files[name], room):
                found[name] = some
        return found

    @property
    def images(self) -> list[tuple[str, str]]:
        return [picture for some in self.pictures.values() for picture in some]

    @contextmanager
    def named(self, pattern: str) -> Iterator[dict[str, Path]]:
        """The files that a name or glob means: outputs, with or without `outputs/`, or others.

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
        """The files of such a name that held a secret, or were past the limits."""
        return [
            name
            for name in self.state.left_out
            if matches_glob(name, pattern) or matches_glob(name.removeprefix("outputs/"), pattern)
        ]

    def worked(self, matcher: Matcher) -> list[int]:
        """The calls that did something: one that failed is no step done."""
        events = self.events or []
        return [at for at in self.calls(matcher) if matcher.may_fail or not events[at].failed]

    def calls(self, matcher: Matcher, *, in_content: bool = True) -> list[int]:
        """The positions of those that fit."""
        events = enumerate(self.events or [])
        return [at for at, event in events if fits(matcher, event, in_content=in_content)]
