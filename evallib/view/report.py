"""Writes a run's report, as one offline page.

A report is the run's executed notebooks with their code hidden. There is no other report.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from evallib.store.files import write
from evallib.store.iteration import Iteration
from evallib.view.charts import NARROW
from evallib.view.templates import EDITED, ENVIRONMENT, style

HIDDEN = {"explore", "parameters", "injected-parameters", "papermill-error-cell-tag"}
PROSE = MarkdownIt("commonmark", {"html": False}).enable("table")


@dataclass
class Section:
    """One notebook's part of a page."""

    name: str
    title: str
    blocks: list[Markup]


def _tags(cell: dict[str, Any]) -> set[str]:
    return set(cell["metadata"].get("tags", ()))


def _contents(notebook: Path) -> Iterator[dict[str, str]]:
    """Yield each piece of prose and each output, by media type. Cells tagged `first` lead."""
    cells = json.loads(notebook.read_bytes())["cells"]
    for cell in sorted(cells, key=lambda cell: "first" not in _tags(cell)):
        if HIDDEN & _tags(cell):
            continue
        if cell["cell_type"] == "markdown":  # a level down, under the page's own title
            yield {"text/markdown": re.sub(r"(?m)^(#+ )", r"#\1", "".join(cell["source"]))}
        for output in cell.get("outputs", ()):
            data: dict[str, Any] = output.get("data", {})
            if output.get("name") == "stdout":
                data = {"text/plain": output["text"]}
            if not any("jupyter.widget" in kind for kind in data):
                yield {kind: "".join(value) for kind, value in data.items()}


def _html(content: dict[str, str]) -> Markup:
    """Turn a piece of prose or an output into HTML, by the richest media type that it has."""
    if "text/html" in content:
        return Markup(content["text/html"])
    if svg := content.get("image/svg+xml"):
        drawings = filter(None, [svg, content.get(NARROW)])
        return Markup(f"<figure>{''.join(one[one.index('<svg') :] for one in drawings)}</figure>")
    if png := content.get("image/png"):
        return Markup('<figure><img alt="" src="data:image/png;base64,{}"></figure>').format(png)
    if "text/markdown" in content:
        return Markup(PROSE.render(content["text/markdown"]))
    if "text/plain" in content:
        return Markup("<pre>{}</pre>").format(content["text/plain"])
    return Markup()


def write_report(notebooks: Sequence[Path], iteration: Iteration, *, edited: bool) -> None:
    """Write report.html from all the notebooks, and report.md from the first."""
    manifest, contents = iteration.manifest, [list(_contents(notebook)) for notebook in notebooks]
    if edited:
        contents[0].insert(0, {"text/markdown": EDITED})
    sections = []
    for notebook, pieces in zip(notebooks, contents, strict=True):
        heading = re.match("## (.+)", pieces[0].get("text/markdown", "")) if pieces else None
        title = heading[1] if heading else ""
        sections.append(Section(notebook.stem, title, [*map(_html, pieces)]))
    model = manifest.model and f"{manifest.model}, {where_it_ran(manifest.traits.real_host)}"
    subtitle = " · ".join(filter(None, [iteration.folder.name, manifest.created[:10], model]))
    page = _without_dead_trial_links(page_of(manifest.skill, subtitle, sections))
    write(iteration.out / "report.html", page)
    prose = [piece["text/markdown"] for piece in contents[0] if piece.get("text/markdown")]
    name = re.sub(r"[^\w .+-]", " ", manifest.skill)
    closing = "Charts and evidence are in [evallib's full report](report.html).\n"
    write(iteration.out / "report.md", "\n\n".join([f"# {name}", *prose, closing]))


def _without_dead_trial_links(page: str) -> str:
    """Keep only the words of a link to a trial that an edited notebook left off the page."""
    shown = set(re.findall(r' id="(trial-[^"]*)"', page))
    link = r'<a href="#(trial-[^"]*)">([^<]*)</a>'
    return re.sub(link, lambda found: found[0] if found[1] in shown else found[2], page)


def where_it_ran(real_host: bool) -> str:
    """Say whether the model ran in a real client, such as Claude Code."""
    return "in a real host" if real_host else "as a proxy for a real host"


def page_of(title: str, subtitle: str, sections: list[Section]) -> str:
    page = ENVIRONMENT.get_template("page.html")
    return page.render(title=title, subtitle=subtitle, sections=sections, style=style())
