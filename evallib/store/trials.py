"""One trial's folder, in the layout that skill-creator reads."""

import hashlib
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from evallib.store.files import FORMAT, save, write, write_json
from evallib.store.readable import as_text
from evallib.store.records import Grading, Review, Trace
from evallib.suite.cases import Case
from evallib.suite.skill import files_under
from evallib.suite.text import digest

REPLY_FILE = "_reply.md"  # stands in outputs/ when there is nothing else for a viewer to show
REPLY_NAMES = (REPLY_FILE, "response.md", "reply.md", "output.md", "response.txt", "output.txt")
NOT_OUTPUT = {"grading.json", "grading.original.json", "timing.json", "eval_metadata.json"}


@dataclass
class Trial:
    case: Case
    arm: str
    number: int
    folder: Path
    trace: Trace | None = None
    grading: Grading | None = None
    seconds: float | None = None
    tokens: float | None = None
    foreign: bool = False  # made by another tool or by hand
    reviews: list[Review] = field(default_factory=list)

    @cached_property
    def fingerprint(self) -> str:
        """Names this very output, and tells nothing of its arm."""
        files = {name: hashlib.sha256(data).hexdigest() for name, data in self.outputs().items()}
        return digest(self.case.id, self.arm, self.number, self.reply(), files)

    @property
    def bare(self) -> bool:
        return bool(self.trace and self.trace.bare)

    @property
    def problem(self) -> str | None:
        """Why this trial counts in no rate."""
        if self.trace is None:
            return None if self.foreign else "not run"
        return (
            "contaminated: it read the skill or the answers"
            if self.trace.contaminated
            else self.trace.error
        )

    def outputs(self) -> dict[str, bytes]:
        home = self.folder / "outputs"
        if self.foreign and not home.is_dir():
            home = self.folder
        return {
            file.relative_to(home).as_posix(): file.read_bytes()
            for file in files_under(home, skip=None)
            if file.resolve().is_relative_to(home.resolve())
            and not (self.trace and file.name == REPLY_FILE)
            and not (self.foreign and file.name in NOT_OUTPUT)
        }

    def reply(self) -> str:
        """The agent's last words. With no trace, a file named like a reply, or else every text."""
        if self.trace:
            return self.trace.reply
        texts = {name: text for name, data in self.outputs().items() if (text := as_text(data))}
        return next(
            (texts[name] for name in REPLY_NAMES if name in texts), "\n\n".join(texts.values())
        )

    def save_trace(self, trace: Trace) -> None:
        """trace.json goes last: without it the trial has not happened."""
        shutil.rmtree(self.folder, ignore_errors=True)
        for name, content in (trace.files or {REPLY_FILE: trace.reply.encode()}).items():
            write(self.folder / "outputs" / name, content)
        timing = {
            "total_tokens": trace.usage.input_tokens + trace.usage.output_tokens,
            "duration_ms": round(trace.seconds * 1000),
            "total_duration_seconds": round(trace.seconds, 3),
        }
        write_json(self.folder / "timing.json", {"format": FORMAT, **timing})
        self.save_metadata()
        save(self.folder / "trace.json", trace)

    def save_metadata(self) -> None:
        case = self.case
        metadata: dict[str, object] = {
            "format": FORMAT,
            "eval_id": case.id,
            "eval_name": case.title,
        }
        metadata |= {"prompt": case.prompt, "assertions": [a.text for a in case.assertions]}
        for folder in (self.folder, self.folder.parent.parent):
            write_json(folder / "eval_metadata.json", metadata)

    def save_grading(self, grading: Grading) -> None:
        file, original = self.folder / "grading.json", self.folder / "grading.original.json"
        if not self.foreign:
            self.save_metadata()
        elif self.grading and not self.grading.key and file.exists() and not original.exists():
            write(original, file.read_bytes())
        passed, graded = grading.counts
        data = {"format": FORMAT, **grading.model_dump(mode="json")}
        data["assertion_results"] = data["expectations"]
        data["summary"] = {
            "passed": passed,
            "failed": graded - passed,
            "total": graded,
            "pass_rate": grading.pass_rate,
            "ungraded": len(grading.expectations) - graded,
        }
        write_json(file, data)
