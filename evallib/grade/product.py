"""What a trial produced, as graders see it."""

import base64
import io
import json
from dataclasses import dataclass, field
from functools import cached_property

from PIL import Image

from evallib.store.readable import readable
from evallib.store.records import COMMAND, SKILLS_HOME, Event
from evallib.store.trials import Trial
from evallib.suite.assertions import Matcher, compiled
from evallib.suite.text import matches_glob

SEARCH_SECONDS = 2
CONTENT = ("content", "old_string", "new_string")
# Within the Messages API's limits, with two products in one request.
MAX_IMAGES, MAX_IMAGE_BYTES, MAX_IMAGES_BYTES, MAX_PIXELS = 5, 3_500_000, 10_000_000, 8_000


@dataclass
class Product:
    prompt: str = ""
    reply: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    events: list[Event] | None = None  # None where there is no trace
    tools: list[str] = field(default_factory=list)
    seconds: float | None = None

    @classmethod
    def of(cls, trial: Trial) -> "Product":
        trace = trial.trace
        tools = list(trace.tools) if trace else []
        if "Bash" in tools:
            tools.append(COMMAND)
        return cls(
            prompt=trace.prompt if trace else trial.case.prompt,
            reply=trial.reply(),
            files=trial.outputs(),
            events=trace.events if trace else None,
            tools=tools,
            seconds=trial.seconds,
        )

    @cached_property
    def texts(self) -> dict[str, str]:
        texts = {name: readable(name, data) for name, data in self.files.items()}
        return {name: text for name, text in texts.items() if text is not None}

    @property
    def all_text(self) -> str:
        return "\n".join([*self.texts.values(), self.reply])

    @cached_property
    def images(self) -> dict[str, tuple[str, str]]:
        """The pictures that a judge can be shown: media type and base64, by name."""
        found, room = dict[str, tuple[str, str]](), MAX_IMAGES_BYTES
        for name, data in self.files.items():
            fits = len(found) < MAX_IMAGES and len(data) <= min(MAX_IMAGE_BYTES, room)
            if fits and name not in self.texts and (kind := _image_type(data)):
                found[name], room = (kind, base64.b64encode(data).decode()), room - len(data)
        return found

    def named(self, pattern: str) -> list[str]:
        """The output files that a name or glob means, with or without `outputs/`."""
        pattern = pattern.replace("\\", "/").removeprefix("./").removeprefix("outputs/")
        return [name for name in self.files if matches_glob(name, pattern)]

    def calls(self, matcher: Matcher, *, in_content: bool = True) -> list[int]:
        """Positions of the calls whose input, as JSON or one value at a time, fits the pattern."""
        search = compiled(matcher.pattern or "").search

        def fits(event: Event) -> bool:
            given = {k: v for k, v in event.input.items() if in_content or k not in CONTENT}
            whole = (
                json.dumps(given, ensure_ascii=False, separators=(",", s)) for s in (":", ": ")
            )
            return any(
                search(str(form), timeout=SEARCH_SECONDS) for form in (*whole, *given.values())
            )

        events = enumerate(self.events or [])
        return [at for at, event in events if event.tool in matcher.tools and fits(event)]


def _image_type(data: bytes) -> str | None:
    """By its content: the API refuses a whole request for one file that is not what it claims."""
    try:
        with Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP"]) as image:
            image.verify()
            kind = "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()
            return kind if max(image.size) <= MAX_PIXELS else None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def reveals_arm(event: Event) -> bool:
    return event.tool == "Skill" or SKILLS_HOME in json.dumps(event.input)
