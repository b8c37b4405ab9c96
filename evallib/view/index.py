"""Writes the index of several runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evallib.analyse.gains import across_models
from evallib.store.files import relative, write
from evallib.store.summary import Summary
from evallib.suite.text import plural
from evallib.view.parts import DECISION_TONES
from evallib.view.report import page_of, where_it_ran
from evallib.view.sections import Section
from evallib.view.templates import part
from evallib.view.wording import worded

JsonObject = dict[str, Any]
WORST_FIRST = ("do_not_ship", "not_sure", "ship")


def write_index(
    summaries: Sequence[JsonObject], folder: Path, passed_over: Mapping[str, str]
) -> Path:
    """Write index.html, with a row for each skill or model, the worst first."""
    runs = sorted((one for one in summaries if "error" not in one), key=_worst_first)
    findings = across_models([Summary.model_validate(one) for one in runs])
    table = part(
        "index",
        runs=[_index_row(one, folder) for one in runs],
        findings=list(map(worded, findings)),
        refused=[one for one in summaries if "error" in one],
        passed_over=list(passed_over),
    )
    title = plural(len(runs), "run")
    return write(folder / "index.html", page_of(title, "", [Section("runs", "", [table])]))


def _worst_first(run: JsonObject) -> tuple[int, float]:
    return WORST_FIRST.index(run["decision"]["verdict"]), run["score"]["overall"] or 0


def _money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    return f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${dollars:.4f}"


def _index_row(run: JsonObject, folder: Path) -> JsonObject:
    """Give the cells of one run's row in the index, from its summary."""
    tasks = run["tasks"] or {"arms": {}, "delta": None}
    compared = (tasks["delta"] or {}).get("pass_rates", {})
    rates = [compared.get(name, arm["pass_rate"]) for name, arm in tasks["arms"].items()]
    marks = {"incomplete": not run["complete"], "edited": run["edited"]}
    _, loads, _, helps, *_ = run["answers"]
    return {
        "skill": run["skill"],
        "link": quote(relative(Path(run["report"]), folder)),
        "marks": [mark for mark, applies in marks.items() if applies],
        "model": f"{run['model']} ({run['backend']}, {where_it_ran(run['real_host'])})",
        "decision": run["decision"],
        "tone": DECISION_TONES[run["decision"]["verdict"]],
        "rates": ["–" if rate is None else f"{rate:.0%}" for rate in [*rates, None, None]],
        "helps": helps["headline"],
        "loads": loads["headline"],
        "costs": [*(_money(arm["cost_usd"]) for arm in tasks["arms"].values()), "–", "–"],
        "spent": _money(run["usage"]["cost_usd"]),
    }
