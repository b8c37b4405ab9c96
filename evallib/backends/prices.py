"""Prices from prices.json, overlaid by the file that EVALLIB_PRICES names."""

import os
import re
from pathlib import Path

from pydantic import BaseModel, NonNegativeFloat

from evallib.errors import InputError
from evallib.store.files import restore

CACHE_WRITE, CACHE_READ = 1.25, 0.1  # of the input price
BYTES_A_TOKEN = 3.5


def tokens(text: str) -> float:
    """Roughly, in any language."""
    return len(text.encode()) / BYTES_A_TOKEN


class Price(BaseModel):
    input: NonNegativeFloat
    output: NonNegativeFloat

    def of(self, read: float, written: float) -> float:
        return (read * self.input + written * self.output) / 1e6


class _PriceList(BaseModel):
    models: dict[str, Price]


def prices() -> dict[str, Price]:
    known: dict[str, Price] = {}
    for file in filter(
        None, [Path(__file__).with_suffix(".json"), os.environ.get("EVALLIB_PRICES")]
    ):
        if not (found := restore(Path(file), _PriceList)):
            raise InputError(f"EVALLIB_PRICES names {file}, which does not exist. Fix or unset it.")
        known |= found.models
    return known


def price_of(model: str) -> Price | None:
    known = prices()
    return known.get(model) or known.get(re.sub(r"-\d{8}$", "", model))
