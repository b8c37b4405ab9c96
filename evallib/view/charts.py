"""The notebooks' charts. Each tells its series apart by shape or words, as well as by colour.

A chart is SVG with live text, so that the browser draws Chinese with its own fonts. It is laid out
twice, for a desktop and for a phone, and the page shows the one that fits.
"""

import io
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import display

from evallib.stats import TRIGGERED_AT, Estimate
from evallib.store.summary import Summary
from evallib.suite.text import width_of
from evallib.view.wording import arm_name, sentences

GREY, MUTED, INK = "#8794a4", "#5b6877", "#1d2733"
WIDTH, PHONE_WIDTH, BOTTOM = 10, 3.8, 0.55  # inches
NARROW = "text/x-evallib-narrow-svg"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.edgecolor": "#cfd6de",
    "axes.labelcolor": MUTED,
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6eaef",
    "legend.frameon": False,
    "text.color": INK,
    "ytick.major.size": 0,
}
GOOD, BAD, FAIR, BLUE = "#1a7552", "#b3362b", "#d19a2e", "#1f5fa8"
SERIES = (BLUE, GREY, FAIR, GOOD, INK)
MARKERS, HATCHES = "os^D", ("", "xx", "//", "..")
BAND = {"lw": 5, "alpha": 0.3, "solid_capstyle": "butt"}
DASHED = {"color": INK, "lw": 0.8, "ls": "--"}
CENTRED = {"ha": "center", "va": "center"}
UPRIGHT = {"rotation": 90, "ha": "left", "va": "center", "rotation_mode": "anchor"}
GROUPS = {"trigger": "should load", "skip": "should not", "borderline": "borderline"}
OUTCOMES = {
    "pass": (GOOD, "o"),
    "miss": (BAD, "X"),
    "false trigger": (BAD, "D"),
    "borderline": (GREY, "s"),
}
ROW = 0.27  # the height of one row, in inches
MAX_ROWS, MAPPED = 45, 60


# Drawing any chart


def _cut(text: str, room: int = 52) -> str:
    """Cut a label to a width on the page, where a Chinese character takes two places."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    widths = accumulate(map(width_of, line))
    kept = sum(width <= room for width in widths)
    return line if kept == len(line) else line[: kept - 1] + "…"


def _named(figure: str) -> str:
    return sentences().get(f"figure.{figure}", figure)


@contextmanager
def _chart(
    title: str, height: float, left: float, right: float = 0.3, top: float = 0.4
) -> Iterator[Any]:
    """Give axes that are `height` inches tall to draw on, and display them afterwards.

    The margins are fixed, since no font here can measure Chinese.
    """
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        axes = Figure().add_axes((0, 0, 1, 1))
        yield axes
        drawings = {"image/svg+xml": _as_svg(axes, title, WIDTH, height, left, right, top)}
        if axes.get_gid() == "rows":
            _names_above_rows(axes)
            drawings[NARROW] = _as_svg(axes, title, PHONE_WIDTH, 1.9 * height, 0.15, 0.25, 0.6)
        elif axes.get_gid() != "heat-map":  # that is scrolled instead
            drawings[NARROW] = _as_svg(axes, title, PHONE_WIDTH, height, 0.65, 0.1, 0.6)
    display(drawings, raw=True)


def _names_above_rows(axes: Any) -> None:
    """Move each row's name from its left to above it, to fit a phone."""
    for note in axes.texts:  # each stood to the right of its row
        note.set(position=(1.02, note.get_position()[1] + 0.3), ha="right", size=8)
    for row, name in enumerate(axes.get_yticklabels()):
        axes.text(-0.02, row - 0.2, _cut(name.get_text(), 48), va="bottom", size=8.5)
    for bar in axes.patches:
        bar.set(y=bar.get_center()[1] - 0.15, height=0.4)
    axes.set_yticks([])


def _as_svg(
    axes: Any, title: str, width: float, height: float, left: float, right: float, top: float
) -> str:
    """Lay the chart out at this width, and give it as SVG."""
    import matplotlib

    whole, is_narrow = height + top + BOTTOM, width < WIDTH
    axes.figure.set_size_inches(width, whole)
    axes.set_position((left / width, BOTTOM / whole, 1 - (left + right) / width, height / whole))
    if axes.get_legend_handles_labels()[0]:
        spacing = {"borderaxespad": 0.1, "columnspacing": 1.2, "handletextpad": 0.4}
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2 if is_narrow else 6, **spacing)
    with matplotlib.rc_context({"svg.hashsalt": str(width)}):  # the two must share no id
        about = {"Title": title, "Date": None, "Creator": None}
        axes.figure.savefig(svg := io.StringIO(), format="svg", metadata=about)
    text = re.sub(r"<metadata>.*</metadata>", "", svg.getvalue(), flags=re.DOTALL)
    text = text.replace("<svg ", f'<svg class="{"narrow" if is_narrow else "wide"}" ', 1)
    return text.replace("'DejaVu Sans', sans-serif", "system-ui, 'Noto Sans CJK SC', sans-serif")


@contextmanager
def _rows_chart(
    title: str, labels: Sequence[str], caption: str, spacing: float, margins: Sequence[float]
) -> Iterator[Any]:
    """Give axes with a row for each label, top down, that run from 0 to 100%.

    `spacing` is a row's height as a multiple of ROW. `margins` are left, right and perhaps top.
    """
    with _chart(title, spacing * ROW * len(labels), *margins) as axes:
        axes.set_yticks(range(len(labels)), [_cut(label) for label in labels])
        axes.set(gid="rows", ylim=(len(labels) - 0.4, -0.6), xlim=(-0.02, 1.02), xlabel=caption)
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
        yield axes


@contextmanager
def _scores_chart(title: str) -> Iterator[Any]:
    """Give axes that rise from 0 to 100%, for scores over time."""
    with _chart(title, 2.6, left=0.8) as axes:
        axes.set(ylim=(0, 1.04))
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.grid(axis="y")
        yield axes


# The charts


def intervals(rates: Mapping[str, Estimate], *, target: float | None = None) -> None:
    """Draw each rate as a dot on its 95% interval, and the target as a line."""
    if not any(rate.n for rate in rates.values()):
        return
    names = list(map(_named, rates))
    with _rows_chart("Rates with their ranges", names, "", 1.3, (2.6, 3.2)) as axes:
        for row, rate in enumerate(rates.values()):
            if rate.value is not None:
                colour = BLUE
                if target is not None:
                    colour = BAD if rate.falls_short_of(target) else GOOD
                axes.plot([rate.low, rate.high], [row, row], color=colour, **BAND)
                axes.plot(rate.value, row, "X" if colour == BAD else "o", color=colour, ms=8)
            axes.text(1.04, row, str(rate), va="center")
        if target is not None:
            axes.axvline(target, label=f"target {target:.0%}", **DASHED)


def query_rates(rates: pd.DataFrame, threshold: float = TRIGGERED_AT) -> None:
    """Draw each query's rate as a dot, and the threshold as a line. A long set keeps failures."""
    measured = rates.dropna(subset="rate")
    chosen = measured.sort_values("outcome", key=lambda outcome: outcome == "pass", kind="stable")
    chosen = chosen.head(MAX_ROWS).assign(group=lambda t: t["expect"].map(list(GROUPS).index))
    chosen = chosen.sort_values(["group", "rate"], ascending=[True, False]).reset_index()
    if chosen.empty:
        return
    some = f" ({len(chosen)} of {len(rates)} requests)" if len(chosen) < len(rates) else ""
    labels, caption = chosen["query"].tolist(), f"how often the skill loads{some}"
    with _rows_chart("Loads by request", labels, caption, 1, (4.2, 1.1)) as axes:
        axes.axvline(threshold, **DASHED)
        for outcome, (colour, marker) in OUTCOMES.items():
            if len(dots := chosen.loc[chosen["outcome"] == outcome, "rate"]):
                axes.hlines(dots.index, 0, dots, color=colour, alpha=0.35, lw=2)
                axes.scatter(dots, dots.index, color=colour, marker=marker, label=outcome, zorder=3)
        for expect, rows in chosen.groupby("expect"):
            axes.axhline(rows.index[0] - 0.5, color=GREY, lw=0.6)
            axes.text(1.04, rows.index[0], GROUPS[str(expect)], va="center", color=MUTED)


def cases(table: pd.DataFrame, arms: Sequence[str]) -> None:
    """Draw each case's pass rate in each arm. The table has a row for each trial."""
    rates = table.pivot_table(index="case", columns="arm", values="pass_rate", sort=False)
    if (rates := rates.reindex(columns=arms).head(MAX_ROWS)).empty:
        return
    titles, rows = dict(zip(table["case"], table["name"], strict=True)), range(len(rates))
    labels = [_cut(titles[case], 32) for case in rates.index]
    with _rows_chart("Pass rate by case", labels, "checks passed", 1.2, (2.6, 2.2)) as axes:
        axes.hlines(rows, rates.min(axis=1), rates.max(axis=1), color=GREY, alpha=0.5, lw=2)
        for at, (arm, colour) in enumerate(zip(arms, SERIES, strict=False)):
            ring = {"s": 45 + 65 * at, "fc": "white" if at else colour, "ec": colour, "lw": 2}
            axes.scatter(rates[arm], rows, label=_cut(arm_name(arm)), zorder=9 - at, **ring)


def steps(counts: pd.DataFrame) -> None:
    """Draw how often each step of the golden path was done, skipped, swapped or changed."""
    if counts.empty:
        return
    counts = counts.head(MAX_ROWS).set_index("step")
    shares, labels = counts.div(counts.sum(axis=1), axis=0), counts.index.tolist()
    starts = shares.cumsum(axis=1) - shares
    with _rows_chart("Steps across trials", labels, "share of trials", 1.2, (4.2, 1.1)) as axes:
        for state, colour, hatch in zip(shares, (GOOD, BAD, FAIR, BLUE), HATCHES, strict=True):
            fill = {"color": colour, "hatch": hatch, "ec": "white"}
            axes.barh(range(len(shares)), shares[state], 0.6, starts[state], label=state, **fill)


def makeup(queries: pd.DataFrame, *facets: str) -> None:
    """Draw what the queries are made of, with a bar for each value of each named column."""
    counts = {
        f"{facet}: {value}": count
        for facet in facets
        for value, count in queries[facet].value_counts().head(9).items()
    }
    if not counts:
        return
    title, caption = "What the query set is made of", f"share of the {len(queries):,} queries"
    with _rows_chart(title, list(counts), caption, 0.8, (2.6, 3.2, 0.1)) as axes:
        for row, (name, count) in enumerate(counts.items()):
            colour = SERIES[facets.index(name.partition(":")[0]) % 2]
            axes.barh(row, count / len(queries), 0.7, color=colour, alpha=0.6)
            axes.text(1.04, row, str(count), va="center")


def rounds(candidates: pd.DataFrame) -> None:
    """Draw every description's train and validation score, and join each round's best."""
    scored = candidates.dropna(subset="train")
    if scored.empty:
        return
    ranked = scored.dropna(subset="validation").sort_values(["validation", "train"])
    best = ranked.groupby("round").last()
    sides = {"train": (GREY, "s--", -0.02), "validation": (BLUE, "o-", 0.02)}
    with _scores_chart("Scores by round") as axes:
        for side, (colour, line, shift) in sides.items():
            axes.scatter(scored["round"] + shift, scored[side], color=colour, alpha=0.45, s=22)
            axes.plot(best.index + shift, best[side], line, color=colour, label=side)
        numbers = range(int(scored["round"].max()) + 1)
        axes.set_xticks(numbers, [f"round {n}" if n else "original" for n in numbers])
        axes.set(xlim=(-0.3, numbers[-1] + 0.3), ylabel="trigger score")


def _values_and_ends(estimates: Iterable[Estimate]) -> Any:
    """Give the values, the lower ends and the upper ends, as three arrays."""
    return np.array([(one.value, one.low, one.high) for one in estimates], float).T


def trend(rounds: Sequence[Summary], scores: Mapping[str, Sequence[Estimate]]) -> None:
    """Draw each dimension's score from round to round, on its 95% interval."""
    with _scores_chart("Scores from round to round") as axes:
        for at, (name, rates) in enumerate(scores.items()):
            if known := {n + 0.07 * (at - 1.5): rate for n, rate in enumerate(rates) if rate.n}:
                values, lows, highs = _values_and_ends(known.values())
                colour = (BLUE, FAIR, GOOD, INK)[at]
                axes.vlines(list(known), lows, highs, color=colour, alpha=0.25, lw=3)
                axes.plot(list(known), values, f"{MARKERS[at]}-", color=colour, label=_named(name))
        ticks = range(0, len(rounds), math.ceil(len(rounds) / 25))
        axes.set_xticks(ticks, [rounds[n].name.removeprefix("iteration-") for n in ticks])
        axes.set(xlim=(-0.4, len(rounds) - 0.6), xlabel="round")


def confusion(shares: pd.DataFrame) -> None:
    """Draw which skills (the columns) loaded for each skill's requests (the rows).

    Green is the skill that owns the requests, red is another skill, and grey is none.
    """
    if shares.empty:
        return
    if len(shares) > MAPPED:  # a readable map has room only for those that lose most to others
        at_home = pd.Series({name: shares[name].get(name, 0) for name in shares.columns})
        lost = shares.iloc[:, :-1].sum(axis=1) - at_home.reindex(shares.index, fill_value=0)
        owners = lost.nlargest(MAPPED // 2).index
        busiest = shares.loc[owners].iloc[:, :-1].sum().nlargest(MAPPED).index
        shares = shares.loc[owners.sort_values(), [*busiest, shares.columns[-1]]]
    takers = [name for name in shares.index if name in shares]
    takers += [name for name in shares if name not in shares.index and shares[name].any()]
    margin = min(2.4, 0.4 + 0.08 * max(map(len, [*takers, *shares.index])))  # for the names
    cell = min(0.42, 7.4 / len(takers))
    size = min(9.5, max(7, 62 * cell + 0.6))
    height, right = max(cell, 0.135) * len(shares), WIDTH - margin - cell * len(takers)
    with _chart("Who takes whose requests", height, left=margin, right=right, top=margin) as axes:
        for row, owner in enumerate(shares.index):
            for column, taker in enumerate(takers):
                if share := shares.at[owner, taker]:
                    colour = {shares.columns[-1]: GREY, owner: GOOD}.get(taker, BAD)
                    axes.bar(column, 1, 1, row - 0.5, color=colour, alpha=0.2 + 0.8 * share, lw=0)
                    if cell > 0.3:
                        ink = "white" if share > 0.55 else INK
                        axes.text(column, row, f"{100 * share:.0f}", color=ink, size=8.5, **CENTRED)
        above, beside = ([_cut(name, 36) for name in names] for names in (takers, shares.index))
        axes.set_xticks(range(len(above)), above, size=size, **UPRIGHT)
        axes.set_yticks(range(len(beside)), beside, size=max(size, 7.5))
        axes.set(gid="heat-map", xlim=(-0.5, len(takers) - 0.5), ylim=(len(shares) - 0.5, -0.5))
        axes.set_xlabel("percent of each row's requests, by the skill that loaded")
        axes.tick_params(axis="x", top=False, bottom=False, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(True)
        axes.grid()


def narrowing(deltas: Mapping[int, Estimate]) -> None:
    """Draw how the gain's range narrowed as trials of each case were added."""
    if len(shown := {n: delta for n, delta in deltas.items() if delta.n}) < 2:
        return
    values, lows, highs = 100 * _values_and_ends(shown.values())
    with _chart("The range of the gain, as trials were added", 2, left=0.9) as axes:
        axes.fill_between(list(shown), lows, highs, color=BLUE, alpha=0.2, lw=0, label="its range")
        axes.plot(list(shown), values, "o-", color=BLUE, label="the gain")
        axes.axhline(0, label="no difference", **DASHED)
        axes.set(xticks=list(shown), xlabel="trials of each case, each way", ylabel="points")
