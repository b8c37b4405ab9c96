"""confirm/reruns.json: the fresh probes and trials that settle a comparison of two versions."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from evallib.store.files import restore, save
from evallib.store.results import TrialResult

FOLDER = "confirm"
Side = Literal["old", "new"]


class Reruns(BaseModel):
    """Of one comparison."""

    trials: dict[Side, dict[str, list[TrialResult]]] = {"old": {}, "new": {}}  # by case
    rights: dict[Side, dict[str, list[float]]] = {"old": {}, "new": {}}  # 1 for each right probe

    def of_case(self, side: Side, case: str) -> list[TrialResult]:
        return self.trials[side].get(case, [])

    def has(self, side: Side, case: str, count: int) -> bool:
        return any(trial.run >= count for trial in self.of_case(side, case))


class AllReruns(BaseModel):
    comparisons: dict[str, Reruns] = {}

    @classmethod
    def of(cls, folder: Path) -> "AllReruns":
        return restore(folder / FOLDER / "reruns.json", cls) or cls()

    def get(self, comparison: str) -> Reruns:
        return self.comparisons.setdefault(comparison, Reruns())

    def save(self, folder: Path) -> None:
        save(folder / FOLDER / "reruns.json", self)
