"""The cases that are kept out of sight, so that fitting the skill to the rest shows up."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import BaseModel

from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import Case

SPLIT_FROM = 12  # cases
ONE_IN = 3
WEARS_OUT = 5  # tunings: each is another chance for a useless edit to pass by luck


class Burn(BaseModel):
    case: str
    when: str
    note: str = ""


class Holdout(BaseModel):
    """Cases are named by their keys. One that was ever shown can never be held out."""

    held: list[str] = []
    shown: list[str] = []
    burned: list[Burn] = []
    size: int | None = None  # None is a third, from 12 cases on

    def wanted(self, cases: int) -> int:
        if self.size is not None:
            return min(self.size, max(cases - 1, 0))
        return cases // ONE_IN if cases >= SPLIT_FROM else 0

    def divide(self, cases: Sequence[Case] | Sequence[Behaviour]) -> None:
        """Mark the held-out cases. A suite that marks its own gets no others."""
        shown = set(self.shown)
        held = set(self.held) if self.size != 0 else set()
        unseen = [case for case in cases if case.key not in shown]
        if any(case.held_out for case in cases):
            chosen = {case.key for case in unseen if case.held_out}
        else:
            unseen.sort(key=lambda case: (case.key not in held, case.key))
            count = max(self.wanted(len(cases)), sum(case.key in held for case in unseen))
            chosen = {case.key for case in unseen[:count]}
        for case in cases:
            case.held_out = case.key in chosen
        self.shown = sorted(shown | {case.key for case in cases} - chosen)
        self.held = sorted((set(self.held) | chosen) - set(self.shown))

    def burn(self, key: str, title: str, note: str) -> None:
        self.held.remove(key)
        self.shown.append(key)
        self.burned.append(Burn(case=title, when=datetime.now(UTC).date().isoformat(), note=note))
