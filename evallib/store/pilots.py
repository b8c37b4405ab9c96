"""What became of each drafted case when it was tried, before it was offered to the author.

These records and the pilots' trials are no measurement: no rate and no history reads them.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from evallib.store.files import restore, save
from evallib.store.proposals import DraftCase
from evallib.suite.text import clip, first_few, plural

PILOTS = "pilots"  # the folder of their trials, within the iteration that drafted them
PILOTS_FILE = "scratch/pilots.json"  # in the workspace


class Pilot(BaseModel):
    """One draft, and what trying it has shown so far."""

    draft: DraftCase
    status: Literal["unfinished", "sound", "dropped"] = "unfinished"
    mended: list[str] = []  # the faults for which it was written anew
    reason: str = ""  # why it was dropped, or is unfinished
    passed: list[str] = []  # its checks, by how the skill did
    failed: list[str] = []
    ungraded: list[str] = []
    lacked: dict[str, str] = {}  # what no draft could have given its trial, each with the cure
    unknown: list[str] = []  # what a model was asked about it, and gave no usable reply on

    @property
    def in_words(self) -> str:
        """What the pilot of a sound draft showed."""
        checks = plural(len(self.passed) + len(self.failed) + len(self.ungraded), "check")
        said = [f"Tried once, the skill passed {len(self.passed)} of {checks}."]
        if self.failed:
            said.append(f"It failed {_quoted(self.failed)}.")
        if self.ungraded:
            said.append(f"There was no verdict on {_quoted(self.ungraded)}.")
        if self.lacked:
            said.append(f"The trial lacked {first_few(list(self.lacked))}.")
        said += [f"No usable reply said {question}." for question in self.unknown]
        return " ".join(said)


def _quoted(checks: list[str]) -> str:
    return first_few([f"“{clip(text, 80)}”" for text in checks])


class Pilots(BaseModel):
    """The pilots of the drafts that are on offer, and those that are still to be finished."""

    pilots: list[Pilot] = []

    @classmethod
    def of(cls, workspace: Path) -> "Pilots":
        return restore(workspace / PILOTS_FILE, cls) or cls()

    def save(self, workspace: Path) -> None:
        save(workspace / PILOTS_FILE, self)

    @property
    def unfinished(self) -> list[Pilot]:
        return [one for one in self.pilots if one.status == "unfinished"]

    def showed(self, draft: DraftCase) -> Pilot | None:
        """Give a draft's pilot, unless it had none or has been edited since."""
        sound = (one for one in reversed(self.pilots) if one.status == "sound")
        return next((one for one in sound if one.draft == draft), None)
