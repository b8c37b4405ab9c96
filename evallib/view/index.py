"""One page for several runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from evallib.store.files import relative, write
from evallib.suite.text import plural
from evallib.view.templates import style, template


def write_index(summaries: Sequence[dict[str, Any]], folder: Path) -> Path:
    """The lowest score comes first."""
    runs = sorted(
        (s for s in summaries if "error" not in s), key=lambda s: s["score"]["overall"] or 0
    )
    links = [quote(relative(Path(one["report"]), folder)) for one in runs]
    refused = [one["skill"] for one in summaries if "error" in one]
    table = template("parts.html").module.index(zip(runs, links, strict=True), refused)  # type: ignore[attr-defined]
    section = {"name": "runs", "blocks": [Markup('<div class="ev">{}</div>').format(table)]}
    page = template("page.html").render(
        title=plural(len(runs), "run"), sections=[section], style=style()
    )
    return write(folder / "index.html", page)
