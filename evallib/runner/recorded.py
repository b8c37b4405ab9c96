"""Turns recorded figures into JSON and back, so that one notebook can pass them to the next.

A frame may hold estimates and findings in any cell, so every value that is not plain JSON is
tagged with its type. Users see the same form under `recorded` in summary.json.
"""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from evallib.analyse.figures import Finding, Loading
from evallib.errors import InputError
from evallib.forecast import Forecast
from evallib.stats import Agreement, Estimate
from evallib.store.files import reserve, restore, save
from evallib.unknowns import Rate

KINDS: dict[str, type] = {
    kind.__name__: kind for kind in (Estimate, Agreement, Loading, Forecast, Rate)
}
KIND = "$kind"


class Recorded(BaseModel):
    """One file in an iteration's figures/ folder."""

    basis: str  # a digest of the records that they were made from
    edited: bool = False
    figures: dict[str, Any] = {}


def read(file: Path) -> Recorded | None:
    return restore(file, Recorded)


def write(file: Path, basis: str, figures: dict[str, Any], *, edited: bool) -> None:
    reserve(file.parent, [file.name])
    save(file, Recorded(basis=basis, edited=edited, figures=figures))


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
