"""A chart as SVG with live text, so that the browser draws Chinese with its own fonts.

Each is laid out twice, for a desktop and for a phone, and the page shows the one that fits.
"""

import io
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

from IPython.display import display

GREY, INK = "#8794a4", "#1d2733"
WIDTH, PHONE_WIDTH, BOTTOM = 10, 3.8, 0.55  # inches
NARROW = "text/x-evallib-narrow-svg"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6eaef",
    "legend.frameon": False,
    "text.color": INK,
    "ytick.major.size": 0,
}


def cut(text: str, room: int = 52) -> str:
    """Cut by width on the page, where a Chinese character takes two places."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    widths = accumulate(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line)
    kept = sum(width <= room for width in widths)
    return line if kept == len(line) else line[: kept - 1] + "…"


@contextmanager
def chart(
    title: str, height: float, left: float, right: float = 0.3, top: float = 0.4
) -> Iterator[Any]:
    """Axes `height` inches tall within fixed margins, since no font here can measure Chinese."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        axes = Figure().add_axes((0, 0, 1, 1))
        yield axes
        drawings = {"image/svg+xml": _svg(axes, title, WIDTH, height, left, right, top)}
        if axes.get_gid() == "rows":
            _names_above_rows(axes)
            drawings[NARROW] = _svg(axes, title, PHONE_WIDTH, 1.9 * height, 0.15, 0.25, 0.6)
        elif axes.get_gid() != "map":  # which is scrolled instead
            drawings[NARROW] = _svg(axes, title, PHONE_WIDTH, height, 0.65, 0.1, 0.6)
    display(drawings, raw=True)


def _names_above_rows(axes: Any) -> None:
    for note in axes.texts:  # each stood to the right of its row
        note.set(position=(1.02, note.get_position()[1] + 0.3), ha="right", size=8)
    for row, name in enumerate(axes.get_yticklabels()):
        axes.text(-0.02, row - 0.2, cut(name.get_text(), 48), va="bottom", size=8.5)
    for bar in axes.patches:
        bar.set(y=bar.get_center()[1] - 0.15, height=0.4)
    axes.set_yticks([])


def _svg(
    axes: Any, title: str, width: float, height: float, left: float, right: float, top: float
) -> str:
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
