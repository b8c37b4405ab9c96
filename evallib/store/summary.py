"""summary.json as another run reads it: all that a comparison needs of a baseline."""

from pathlib import Path

from pydantic import BaseModel

from evallib.errors import InputError
from evallib.store.files import restore
from evallib.suite.names import Label


class QueryResult(BaseModel):
    query: str
    expect: Label
    fired: int
    measured: int
    errors: int = 0
    rate: float | None = None
    threshold: float | None = None

    @property
    def triggered(self) -> bool:
        rate = self.fired / max(self.measured, 1) if self.rate is None else self.rate
        return rate > 0 and rate >= (0.5 if self.threshold is None else self.threshold)


class Triggers(BaseModel):
    queries: list[QueryResult]


class Summary(BaseModel):
    complete: bool
    skill: str
    backend: str | None
    model: str | None
    digests: dict[str, str | None] = {}
    triggers: Triggers | None = None


def read_summary(path: Path) -> Summary:
    """From the file, or from the iteration's folder."""
    if not (summary := restore(path / "summary.json" if path.is_dir() else path, Summary)):
        raise InputError(f"{path} has no summary.json. Check the path, or run `evallib analyze`.")
    return summary
