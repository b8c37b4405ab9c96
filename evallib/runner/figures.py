"""The figures that notebooks record, saved so that the analysis and the summary can read them."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from evallib.analyse.figures import (
    BodyTuned,
    Competition,
    Documents,
    Grading,
    Reviewing,
    Score,
    Triggering,
    Tuned,
)
from evallib.errors import InputError, warn
from evallib.runner import recorded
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
    Triggering: Source("02_trigger_testing", "triggers"),
    Grading: Source("04_grading", "tasks"),
    Reviewing: Source("05_manual_review", "tasks"),
    Documents: Source("07_behaviour", "behaviour"),
}
KNOWN = {
    one.name for group in (*SOURCES, Score, Tuned, BodyTuned, Competition) for one in fields(group)
}


@dataclass
class RecordedFigures:
    folder: Path
    may_save: bool
    is_edited: Callable[[], bool]  # whether this notebook's code differs from ours
    edited: set[str]  # the notebooks of which that is known
    in_memory: bool = False
    trusts_saved: bool = True
    values: dict[str, Any] = field(default_factory=dict, repr=False)  # this notebook's

    def add(self, figures: dict[str, Any], saved: Frames) -> None:
        self.values |= figures
        for group, source in SOURCES.items() if saved.iteration.manifest.job != "body" else ():
            if given := _of_group(group, figures):
                _check_kinds(group, given)
                if not self.in_memory:
                    self._save(
                        source.notebook, _basis(saved, source.part), _of_group(group, self.values)
                    )
        if figures.keys() - KNOWN and not self.in_memory:
            self._save(OWN, "", self.own)

    def _file(self, name: str) -> Path:
        return self.folder / "figures" / f"{name}.json"

    def _save(self, name: str, basis: str, figures: dict[str, Any]) -> None:
        """Reading a finished iteration through unedited cells writes nothing in it."""
        file, edited = self._file(name), self.is_edited()
        undoes_edit = (before := recorded.read(file)) and before.edited
        if self.may_save or edited or undoes_edit:
            recorded.write(file, basis, recorded.encode(figures), edited=edited)

    @property
    def own(self) -> dict[str, Any]:
        """The figures that the user recorded under names of their own."""
        before = None if self.in_memory else recorded.read(self._file(OWN))
        own = {name: value for name, value in self.values.items() if name not in KNOWN}
        return {**recorded.decode(before.figures if before else {}), **own}

    def gathered(self, group: type[Group]) -> Group:
        """A group of figures that this very notebook has recorded."""
        figures = _of_group(group, self.values)
        required = (one.name for one in fields(group) if one.default is MISSING)  # type: ignore[arg-type]
        if lacking := [name for name in required if name not in figures]:
            raise InputError(f"Nothing has recorded `{lacking[0]}`. Run the cells above first.")
        return group(**figures)

    def group(
        self, group: Any, saved: Frames, from_bundled: Callable[[str], dict[str, Any]]
    ) -> Any:
        """Another notebook's figures. `from_bundled` makes those that are missing or stale."""
        notebook, part = SOURCES[group]
        if part not in saved.iteration.manifest.parts:
            return group()
        figures = self._current(notebook, part, saved) | _of_group(group, self.values)
        if len(figures) < len(_names(group)):
            figures = from_bundled(notebook) | figures
        return group(**_of_group(group, figures))

    def _current(self, notebook: str, part: str, saved: Frames) -> dict[str, Any]:
        if not (self.trusts_saved and (found := recorded.read(self._file(notebook)))):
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
