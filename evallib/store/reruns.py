"""confirm/reruns.json: the fresh probes and trials that settle a comparison of two versions."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from evallib.store.files import restore, save
from evallib.store.iteration import Iteration
from evallib.store.results import TrialResult
from evallib.suite.text import digest

FOLDER, OWN = "confirm", "own"  # and the name of the iteration's own version
FILE = f"{FOLDER}/reruns.json"
Side = Literal["old", "new"]


class Reruns(BaseModel):
    """Of one version. They serve every comparison that it is in."""

    trials: dict[str, list[TrialResult]] = {}  # by case
    probes: dict[str, list[float]] = {}  # by query: 1 for each that came out right

    @property
    def all_trials(self) -> list[TrialResult]:
        return [trial for some in self.trials.values() for trial in some]

    def has(self, case: str, count: int) -> bool:
        return any(trial.run >= count for trial in self.trials.get(case, ()))


class Pair(NamedTuple):
    old: Reruns
    new: Reruns

    def of(self, side: Side) -> Reruns:
        return self.old if side == "old" else self.new


class AllReruns(BaseModel):
    basis: str = ""  # a digest of what they were made from and graded by
    versions: dict[str, Reruns] = {}

    @classmethod
    def of(cls, iteration: Iteration) -> "AllReruns":
        """Those that are out of date are left out. Their trials are graded anew when wanted."""
        manifest, suite = iteration.manifest, iteration.suite
        given = {name: one for name, one in manifest.digests.items() if not name.endswith(" file")}
        cases = [case.model_dump(mode="json", exclude={"labelled_by"}) for case in suite.cases]
        rubric = suite.rubric.model_dump(mode="json")
        basis = digest(given, cases, rubric, manifest.judge_key or "", manifest.votes)
        saved = restore(iteration.folder / FILE, cls)
        return saved if saved and saved.basis == basis else cls(basis=basis)

    def pair(self, old: str) -> Pair:
        """That version's, beside the iteration's own."""
        return Pair(*(self.versions.setdefault(name, Reruns()) for name in (old, OWN)))

    def save(self, iteration: Iteration) -> None:
        save(iteration.folder / FILE, self)
