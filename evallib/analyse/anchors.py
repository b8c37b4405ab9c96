"""The places in report.html that advice and verdicts link to."""

from typing import Any

from evallib.suite.text import digest, slug


def of_row(table: str, *cells: Any) -> str:
    return f"{table}-{digest(*map(str, cells))[:8]}"


def of_trial(case: Any, arm: str, run: int, event: int | None = None) -> str:
    """Or of one step of its trace, by position."""
    trial = f"trial-{slug(str(case))}-{slug(arm)}-{run}"
    return trial if event is None else f"{trial}-step-{event + 1}"
