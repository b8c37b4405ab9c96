"""The one store. Resuming, carrying over and running a cell again all rest on it.

Every probe, reply, trial, grading and ruling has a slot: a file, and what a record must have been
made from in order to count there. Whatever fits its slot is never paid for again.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from evallib.store.files import restore, save
from evallib.store.records import NOT_RUN, Record

Kind = TypeVar("Kind", bound=Record)


@dataclass(frozen=True)
class Slot(Generic[Kind]):
    file: Path
    kind: type[Kind]
    making: Mapping[str, str | None]  # `key`, and for some kinds the shell or the judge

    @property
    def key(self) -> str:
        return self.making["key"] or ""

    def fits(self, record: Record) -> bool:
        """Whether the record counts here. A part that either side has as None is not compared."""
        pairs = ((made, self.making.get(name)) for name, made in record.making.items())
        return all(made == wanted for made, wanted in pairs if None not in (made, wanted))

    def read(self) -> Kind | None:
        record = restore(self.file, self.kind)
        return record if record and self.fits(record) else None

    def read_or_blank(self) -> Kind:
        return self.read() or self.kind(error=NOT_RUN)

    @property
    def is_missing(self) -> bool:
        """Whether it was never made, is out of date, or failed."""
        return bool(self.read_or_blank().error)

    def write(self, record: Kind, **more: Any) -> Kind:
        """`more` goes into the file for other tools, and is not read back."""
        record.key = self.key
        save(self.file, record, **more)
        return record
