"""Shows the test requests that went wrong, under their cures, and how each request came out."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from evallib.analyse.advice import row_anchor
from evallib.analyse.figures import Finding
from evallib.analyse.queries import by_cure
from evallib.stats import TRIGGERED_AT
from evallib.store.iteration import Manifest
from evallib.suite.text import clip, width_of
from evallib.view.parts import inert, show
from evallib.view.tables import table
from evallib.view.wording import worded

Row = dict[Any, Any]
OPEN_LINES = 11  # how many lines of the requests that went wrong stand open
LINE = 110  # characters, in a wide font


class Misfire(NamedTuple):
    anchor: str
    query: str
    result: str
    happened: str
    evidence: str


class Group(NamedTuple):
    """The misfires that one cure would mend."""

    cure: str
    misfires: list[Misfire]

    def lines(self, most: int) -> int:
        """Count its lines, if its requests may take `most`, the fold of the rest included."""
        return _lines(self.cure) + min(len(self.misfires), most)


def misfires(
    wrong: pd.DataFrame, queries: pd.DataFrame, manifest: Manifest, threshold: float = TRIGGERED_AT
) -> None:
    """Show the requests that went wrong under their cures, or nothing if none did or failed.

    `wrong` is the frame of `analyse.misfires`. What does not fit in a few lines is folded.
    """
    if not (opening := worded(_opening(wrong, queries, manifest, threshold))):
        return
    rows = wrong.merge(queries[["query", "fired", "measured", "threshold"]], on="query")
    groups = [
        Group(worded(cure), [_misfire(row, manifest) for row in some.to_dict("records")])
        for cure, some in by_cure(rows)
    ]
    shown, most = _what_fits(groups, OPEN_LINES - _lines(opening))
    lines = [opening, ""]
    for group in groups:
        lines += [f"- {inert(group.cure)}"]
        lines += [f"  - {inert(f'{one.query} ({one.happened})')}" for one in group.misfires]
    values: dict[str, Any] = {"groups": groups[:shown], "others": groups[shown:], "most": most}
    show("misfires", "\n".join(lines), opening=opening.split("**"), **values)


def _opening(
    wrong: pd.DataFrame, queries: pd.DataFrame, manifest: Manifest, threshold: float
) -> Iterator[Finding]:
    is_tested, failed = queries["measured"] > 0, int(queries["errors"].sum())
    if failed and not is_tested.any():
        yield Finding("requests.none-tested")
        return
    counted = int((is_tested & (queries["expect"] != "borderline")).sum())
    is_edited = threshold != TRIGGERED_AT and counted > 0
    if len(wrong):
        yield Finding("requests.wrong", count=len(wrong), of=counted)
        if not is_edited and wrong["rate"].between(0, 1, inclusive="neither").any():
            yield Finding("requests.threshold", threshold=threshold)
        if manifest.traits.proxy:
            yield Finding("requests.local")
    if not is_tested.all():
        yield Finding("requests.some-untested", count=int((~is_tested).sum()))
    elif failed:
        yield Finding("requests.some-calls", count=failed, of=failed + queries["measured"].sum())
    if (failed or is_edited) and counted and wrong.empty:
        yield Finding("requests.rest-right", count=counted)
    if is_edited:
        yield Finding("requests.edited-threshold", threshold=threshold)


def _misfire(row: Row, manifest: Manifest) -> Misfire:
    code = "requests.taken" if row["rival"] and row["outcome"] == "miss" else "requests.loaded"
    return Misfire(
        anchor=row_anchor("misfires", row["query"]),
        query=clip(row["query"], 2_000),
        result=worded(Finding(f"result.{row['outcome']}")),
        happened=worded(Finding(code, often=_how_often(row, manifest), rival=row["rival"])),
        evidence=worded(row["evidence"]),
    )


def _how_often(row: Row, manifest: Manifest) -> Finding:
    """Give a request's count of loads or, from a model that is asked only once, its chance."""
    code = "requests.chance" if manifest.deterministic else "requests.times"
    often = Finding(code, rate=row["rate"], fired=row["fired"], measured=row["measured"])
    if pd.isna(row["threshold"]):
        return often
    return Finding("requests.own-threshold", often=often, threshold=row["threshold"])


def _lines(text: str) -> int:
    return math.ceil(width_of(text) / LINE)


def _what_fits(groups: Sequence[Group], room: int) -> tuple[int, int]:
    """Give how many groups stand open, and how many lines the requests of each may take.

    Another cure matters more than another example, so as many groups are shown as fit.
    """
    for shown in range(len(groups), 0, -1):
        for most in range(room, 1, -1):
            if sum(one.lines(most) for one in groups[:shown]) + (shown < len(groups)) <= room:
                return shown, most
    return 1, 2


def request_results(queries: pd.DataFrame, manifest: Manifest) -> None:
    """Show how each request came out, those that went wrong first."""
    results = queries["outcome"].mask(queries["marginal"], "marginal")
    rows = [
        {
            "request": row["query"],
            "expect": row["expect"],
            "it loaded": _how_often(row, manifest) if row["measured"] else None,
            "result": Finding(f"result.{result}"),
        }
        for row, result in zip(queries.to_dict("records"), results, strict=True)
    ]
    order = ["miss", "false trigger", "not measured", "marginal", "borderline", "pass"]
    rank = results.map(order.index).to_numpy()
    table(pd.DataFrame(rows).iloc[rank.argsort(kind="stable")])
