"""confirm/reruns.json: the extra probes and trials made to settle a comparison of two versions."""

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
    """The extra probes and trials of one version, which serve every comparison that it is in."""

    trials: dict[str, list[TrialResult]] = {}  # by case
    probes: dict[str, list[float]] = {}  # by query: 1 for each that came out right

    @property
    def all_trials(self) -> list[TrialResult]:
        """The extra trials of all cases."""
        return [trial for some in self.trials.values() for trial in some]

    def has(self, case: str, count: int) -> bool:
        """Returns whether a case has been rerun at least `count` times."""
        return any(trial.run >= count for trial in self.trials.get(case, ()))


class Pair(NamedTuple):
    """The reruns of the two versions that are compared."""

    old: Reruns
    new: Reruns

    def of(self, side: Side) -> Reruns:
        """Returns the reruns of the "old" or the "new" version."""
        return self.old if side == "old" else self.new


class AllReruns(BaseModel):
    """The reruns of every version that an iteration has been compared with, and its own."""

    basis: str = ""  # a digest of what they were made from and graded by
    versions: dict[str, Reruns] = {}

    @classmethod
    def of(cls, iteration: Iteration) -> "AllReruns":
        """Reads an iteration's reruns, or gives none if its skill, suite or judge has changed."""
        manifest, suite = iteration.manifest, iteration.suite
        given = {name: one for name, one in manifest.digests.items() if not name.endswith(" file")}
        cases = [case.model_dump(mode="json", exclude={"labelled_by"}) for case in suite.cases]
        rubric = suite.rubric.model_dump(mode="json")
        basis = digest(given, cases, rubric, manifest.judge_key or "", manifest.votes)
        saved = restore(iteration.folder / FILE, cls)
        return saved if saved and saved.basis == basis else cls(basis=basis)

    def pair(self, old: str) -> Pair:
        """Returns the reruns of the version named `old`, beside the iteration's own."""
        return Pair(*(self.versions.setdefault(name, Reruns()) for name in (old, OWN)))

    def save(self, iteration: Iteration) -> None:
        """Writes the reruns into the iteration's folder."""
        save(iteration.folder / FILE, self)
