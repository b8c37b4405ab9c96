"""The figures that notebooks record, saved so that the analysis and the summary can read them."""

import tempfile
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from evallib.analyse.figures import (
    BehaviourFigures,
    BodyTuned,
    CatalogueFigures,
    ReviewFigures,
    Score,
    TaskFigures,
    TriggerFigures,
    Tuned,
)
from evallib.bundled import NOTEBOOKS
from evallib.errors import InputError, warn
from evallib.measure.terminal import say
from evallib.runner import recorded
from evallib.runner.kernel import start_kernel
from evallib.settings import KernelSettings
from evallib.stats import Estimate
from evallib.store.frames import Frames
from evallib.suite.text import digest

Group = TypeVar("Group")
ANALYSIS, OWN = "06_analysis", "own"


class Source(NamedTuple):
    notebook: str
    part: str  # of an iteration; without it there is nothing to compute


# The groups of figures that pass from one notebook to the analysis.
SOURCES: dict[Any, Source] = {
    TriggerFigures: Source("02_trigger_testing", "triggers"),
    TaskFigures: Source("04_grading", "tasks"),
    ReviewFigures: Source("05_manual_review", "tasks"),
    BehaviourFigures: Source("07_behaviour", "behaviour"),
}
HANDED_ON = {one.name for group in SOURCES for one in fields(group)}
KNOWN = HANDED_ON | {
    one.name for group in (Score, Tuned, BodyTuned, CatalogueFigures) for one in fields(group)
}


@dataclass
class RecordedFigures:
    folder: Path
    may_save: bool
    is_edited: Callable[[], bool]  # whether this notebook's code differs from ours
    edited: set[str]  # the notebooks of which that is known
    values: dict[str, Any] = field(default_factory=dict, repr=False)  # this notebook's
    _bundled: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict, repr=False)

    def add(self, figures: dict[str, Any], saved: Frames) -> None:
        self.values |= figures
        for group, source in SOURCES.items() if saved.iteration.manifest.job != "body" else ():
            if given := _of_group(group, figures):
                _check_kinds(group, given)
                if self._is_to_save(source.notebook):
                    whole = _of_group(group, self.values)
                    self._save(source.notebook, _basis(saved, source.part), whole)
        if figures.keys() - KNOWN and self._is_to_save(OWN):
            self._save(OWN, "", self.own)

    def _file(self, name: str) -> Path:
        return self.folder / "figures" / f"{name}.json"

    def _is_to_save(self, name: str) -> bool:
        """Reading a finished iteration through unedited cells writes nothing in it."""
        undoes_edit = (before := recorded.read(self._file(name))) and before.edited
        return bool(self.may_save or self.is_edited() or undoes_edit)

    def _save(self, name: str, basis: str, figures: dict[str, Any]) -> None:
        recorded.write(self._file(name), basis, recorded.encode(figures), edited=self.is_edited())

    @property
    def own(self) -> dict[str, Any]:
        """The figures that the user recorded under names of their own."""
        before = recorded.read(self._file(OWN))
        own = {name: value for name, value in self.values.items() if name not in KNOWN}
        return {**recorded.decode(before.figures if before else {}), **own}

    def gathered(self, group: type[Group]) -> Group:
        """A group of figures that this very notebook has recorded."""
        figures = _of_group(group, self.values)
        required = (one.name for one in fields(group) if one.default is MISSING)  # type: ignore[arg-type]
        if lacking := [name for name in required if name not in figures]:
            raise InputError(f"Nothing has recorded `{lacking[0]}`. Run the cells above first.")
        return group(**figures)

    def groups(self, saved: Frames) -> list[Any]:
        """Each group of SOURCES. The bundled notebooks make figures that are missing or stale."""
        found, lacking = {}, {}
        for group, (notebook, part) in SOURCES.items():
            if part in saved.iteration.manifest.parts:
                found[group] = self._current(notebook, part, saved) | _of_group(group, self.values)
                if len(found[group]) < len(_names(group)):
                    lacking[group] = notebook, _basis(saved, part)
        self._run_bundled([key for key in lacking.values() if key not in self._bundled], saved)
        for group, key in lacking.items():
            found[group] = self._bundled[key] | found[group]
        return [group(**_of_group(group, found.get(group, {}))) for group in SOURCES]

    def _run_bundled(self, wanted: list[tuple[str, str]], saved: Frames) -> None:
        """They only read the records, and what they write goes to a temporary folder."""
        if not wanted:
            return
        with tempfile.TemporaryDirectory(prefix="evallib-") as out, start_kernel() as kernel:
            settings = {"iteration": str(saved.iteration.folder), "measure": False, "out": out}
            told = KernelSettings(settings=settings, headless=True)
            for notebook, basis in wanted:
                file = f"{notebook}.ipynb"
                say("Running", f"{file}, for its figures")
                kernel.submit(NOTEBOOKS / file, Path(out, file), told).result()
                made = recorded.read(Path(out, "figures", f"{notebook}.json"))
                self._bundled[notebook, basis] = recorded.decode(made.figures if made else {})

    def _current(self, notebook: str, part: str, saved: Frames) -> dict[str, Any]:
        if not (found := recorded.read(self._file(notebook))):
            return {}
        if found.basis == _basis(saved, part):
            if found.edited:
                self.edited.add(notebook)
            return dict(recorded.decode(found.figures))
        if found.edited:
            cause = (
                f"The records have changed since your {notebook} ran, so its edits are left out."
            )
            warn(f"{cause} Run it again.")
        return {}


def _basis(saved: Frames, part: str) -> str:
    """A digest of all that a part's figures are made from."""
    rubric = saved.iteration.suite.rubric.model_dump(mode="json")
    return digest(saved.digest(part), rubric, saved.iteration.manifest.listing)


def _names(group: Any) -> list[str]:
    return [one.name for one in fields(group)]


def _of_group(group: Any, figures: dict[str, Any]) -> dict[str, Any]:
    return {name: figures[name] for name in _names(group) if name in figures}


def _check_kinds(group: Any, figures: dict[str, Any]) -> None:
    for one in fields(group):
        if one.type is Estimate and not isinstance(figures.get(one.name, Estimate()), Estimate):
            cure = "Make it with stats.share(...), which gives a rate its interval."
            raise InputError(f"`{one.name}` is {figures[one.name]!r:.40}, not an estimate. {cure}")
