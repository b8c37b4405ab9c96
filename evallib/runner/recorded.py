"""Keeps the figures that a notebook gives to `run.record`, for the analysis and the summary.

Each notebook's figures are saved as a JSON file in figures/. A frame may hold estimates and
findings in any cell, so every value that is not plain JSON is tagged with its type. Users see the
same form under `recorded` in summary.json.
"""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel

from evallib.analyse.figures import (
    BehaviourFigures,
    BodyTuned,
    CatalogueFigures,
    Finding,
    Loading,
    Placement,
    ReviewFigures,
    Score,
    TaskFigures,
    TriggerFigures,
    Tuned,
)
from evallib.bundled import NOTEBOOKS
from evallib.errors import InputError, warn
from evallib.forecast import Forecast
from evallib.measure.terminal import say
from evallib.runner.kernel import start_kernel
from evallib.settings import KernelSettings
from evallib.stats import Agreement, Estimate
from evallib.store.files import reserve, restore, save
from evallib.store.frames import Frames
from evallib.suite.text import digest
from evallib.unknowns import Rate

Group = TypeVar("Group")
OWN = "own"  # the file of the figures that have names of the user's own
KIND = "$kind"
KINDS: dict[str, type] = {
    kind.__name__: kind for kind in (Estimate, Agreement, Loading, Placement, Forecast, Rate)
}


class Source(NamedTuple):
    """The notebook that makes a group of figures, and the part of an iteration that it reads."""

    notebook: str
    part: str

    def basis(self, saved: Frames) -> str:
        """Returns a digest of all that the figures are made from."""
        rubric = saved.iteration.suite.rubric.model_dump(mode="json")
        return digest(saved.digest(self.part), rubric, saved.iteration.manifest.listing)


def _names(*groups: Any) -> set[str]:
    return {one.name for group in groups for one in fields(group)}


def _of_group(group: Any, figures: dict[str, Any]) -> dict[str, Any]:
    return {one.name: figures[one.name] for one in fields(group) if one.name in figures}


# The groups of figures that pass from one notebook to the analysis.
SOURCES: dict[Any, Source] = {
    TriggerFigures: Source("02_trigger_testing", "triggers"),
    TaskFigures: Source("04_grading", "tasks"),
    ReviewFigures: Source("05_manual_review", "tasks"),
    BehaviourFigures: Source("07_behaviour", "behaviour"),
}
SHARED_FIGURES = _names(*SOURCES)
KNOWN = SHARED_FIGURES | _names(Score, Tuned, BodyTuned, CatalogueFigures)


class FiguresFile(BaseModel):
    """One file in an iteration's figures/ folder."""

    basis: str  # a digest of the records that the figures were made from
    edited: bool = False
    figures: dict[str, Any] = {}


def _read(folder: Path, name: str) -> FiguresFile:
    return restore(folder / "figures" / f"{name}.json", FiguresFile) or FiguresFile(basis="")


@dataclass
class RecordedFigures:
    """Holds the running notebook's figures, and loads those that other notebooks saved."""

    folder: Path
    may_save: bool
    is_edited: Callable[[], bool]  # whether this notebook's code differs from ours
    edited: set[str]  # the notebooks known to be edited
    values: dict[str, Any] = field(default_factory=dict, repr=False)  # this notebook's figures
    _bundled: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict, repr=False)

    def add(self, figures: dict[str, Any], saved: Frames) -> None:
        """Keeps these figures, and saves those that another notebook will need."""
        self.values |= figures
        for group, source in SOURCES.items():
            if figures.keys() & _names(group) and saved.iteration.manifest.job != "body":
                _check_kinds(group, figures)
                self._save(source.notebook, source.basis(saved), _of_group(group, self.values))
        if figures.keys() - KNOWN:
            self._save(OWN, "", self.own)

    def _save(self, name: str, basis: str, figures: dict[str, Any]) -> None:
        """Writes a file of figures. A read-only run does so only to record or undo an edit."""
        is_edited = self.is_edited()
        if self.may_save or is_edited or _read(self.folder, name).edited:
            file = self.folder / "figures" / f"{name}.json"
            reserve(file.parent, [file.name])
            save(file, FiguresFile(basis=basis, edited=is_edited, figures=encode(figures)))

    @property
    def own(self) -> dict[str, Any]:
        """The figures that the user recorded under names of their own."""
        own = {name: value for name, value in self.values.items() if name not in KNOWN}
        return {**decode(_read(self.folder, OWN).figures), **own}

    def gathered(self, group: type[Group]) -> Group:
        """Returns a group of figures that this very notebook has recorded."""
        for one in fields(group):  # type: ignore[arg-type]
            if one.default is MISSING and one.name not in self.values:
                raise InputError(f"Nothing has recorded `{one.name}`. Run the cells above first.")
        return group(**_of_group(group, self.values))

    def groups(self, saved: Frames) -> list[Any]:
        """Returns each group of figures, running the bundled notebook for any missing or stale."""
        found, lacking = {}, {}
        for group, source in SOURCES.items():
            if source.part in saved.iteration.manifest.parts:
                key = source.notebook, source.basis(saved)
                found[group] = self._current(*key) | self.values
                if _names(group) - found[group].keys():
                    lacking[group] = key
        if wanted := [key for key in lacking.values() if key not in self._bundled]:
            self._run_bundled(wanted, saved)
        for group, key in lacking.items():
            found[group] = self._bundled[key] | found[group]
        return [group(**_of_group(group, found.get(group, {}))) for group in SOURCES]

    def _current(self, notebook: str, basis: str) -> dict[str, Any]:
        """Returns a notebook's saved figures, unless the records have changed since."""
        found = _read(self.folder, notebook)
        if found.basis == basis:
            if found.edited:
                self.edited.add(notebook)
            return dict(decode(found.figures))
        if found.edited:
            warn(
                f"The records have changed since your {notebook} ran, so its edits are left out. "
                "Run it again."
            )
        return {}

    def _run_bundled(self, wanted: list[tuple[str, str]], saved: Frames) -> None:
        """Runs our own notebooks for their figures. They write only in a temporary folder."""
        with tempfile.TemporaryDirectory(prefix="evallib-") as out, start_kernel() as kernel:
            if (saved_figures := self.folder / "figures").is_dir():  # ours read each other's too
                shutil.copytree(saved_figures, Path(out, "figures"))
            settings = {"iteration": str(saved.iteration.path), "measure": False, "out": out}
            kernel_settings = KernelSettings(settings=settings, headless=True)
            for notebook, basis in wanted:
                file = f"{notebook}.ipynb"
                say("Running", f"{file}, for its figures")
                kernel.begin(NOTEBOOKS / file, Path(out, file), kernel_settings)
                kernel.wait()
                self._bundled[notebook, basis] = decode(_read(Path(out), notebook).figures)


def _check_kinds(group: Any, figures: dict[str, Any]) -> None:
    for one in fields(group):
        if one.type is Estimate and not isinstance(figures.get(one.name, Estimate()), Estimate):
            cure = "Make it with stats.share(...), which gives a rate its interval."
            raise InputError(f"`{one.name}` is {figures[one.name]!r:.40}, not an estimate. {cure}")


def plain(value: Any) -> Any:
    """Returns one value of a frame as JSON needs it: None in place of NA, and no numpy type."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else value


def encode(value: Any) -> Any:
    """Returns a figure as JSON data, or raises an error if its type cannot be recorded."""
    if isinstance(value, pd.Series):
        value = value.reset_index()
    if isinstance(value, pd.DataFrame):
        frame = value.reset_index() if any(value.index.names) else value
        columns = [[str(k), str(v.dtype), encode(v.tolist())] for k, v in frame.items()]
        return {KIND: "DataFrame", "columns": columns}
    if isinstance(value, Finding):
        return {KIND: "Finding", "code": value.code, "values": encode(value.values)}
    if is_dataclass(value) and type(value).__name__ in KINDS:
        parts = {field.name: encode(getattr(value, field.name)) for field in fields(value)}
        return {KIND: type(value).__name__, **parts}
    if isinstance(value, dict):
        return {str(key): encode(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [encode(inner) for inner in value]
    if isinstance(value := plain(value), str | int | float | None):
        return value
    raise InputError(f"{value!r:.60} cannot be recorded. Use a number, text, estimate or frame.")


def decode(value: Any) -> Any:
    """Rebuilds the figure that `encode` was given."""
    if isinstance(value, list):
        return [decode(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    parts = {key: decode(inner) for key, inner in value.items() if key != KIND}
    match value.get(KIND):
        case None:
            return parts
        case "DataFrame":
            return pd.DataFrame({k: pd.Series(v, dtype=kind) for k, kind, v in parts["columns"]})
        case "Finding":
            return Finding(parts["code"], **parts["values"])
        case kind:
            return KINDS[kind](**parts)
