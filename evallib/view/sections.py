"""Cuts executed notebooks into the sections of a page, and puts those in the reader's order.

A section is one question. It starts at a `#` or `##` heading, or at `view.ask`.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from evallib.bundled import NOTEBOOKS
from evallib.view.charts import NARROW

Cell = dict[str, Any]

HIDDEN = {"explore", "parameters", "injected-parameters", "papermill-error-cell-tag"}
PROSE = MarkdownIt("commonmark", {"html": False}).enable("table")
# A section leads the page if it holds one of these ids. The words are for the links at the top.
LEADING = {
    "answers": "",
    "changes": "What changed",
    "map": "The skill",
    "trials": "The cases",
    "misfires": "The requests",
}


@dataclass
class Section:
    anchor: str = ""
    title: str = ""
    blocks: list[Markup] = field(default_factory=list)
    markdown: list[str] = field(default_factory=list)  # the blocks that report.md can hold
    notebook: str = ""
    has_output: bool = False
    is_first: bool = False  # its cells are tagged `first`
    is_users: bool = False  # it shows a cell that the user added or changed
    leads_as: str = ""  # a key of LEADING, if it leads
    is_folded: bool = False

    def add(self, content: dict[str, str]) -> None:
        self.blocks.append(_html(content))
        if markdown := content.get("text/markdown"):
            self.markdown.append(markdown)

    def ids(self) -> set[str]:
        return {self.anchor, *ids_in("".join(self.blocks))}


def ids_in(html: str) -> set[str]:
    return set(re.findall(r'<\w[^<>]* id="([^"]+)"', html))


def in_readers_order(notebooks: Sequence[Path]) -> list[Section]:
    """List the sections that show something: those that lead, the user's, and then the folded."""
    sections = []
    for notebook in notebooks:
        cells = json.loads(notebook.read_bytes())["cells"]
        first = [cell for cell in cells if "first" in _tags(cell)]
        others = [cell for cell in cells if "first" not in _tags(cell)]
        sections += [*_cut(first, notebook.stem), *_cut(others, notebook.stem)]
    shown = [section for section in sections if section.has_output or section.is_users]
    for section in shown:
        ids = section.ids()
        usual = "answers" if section.is_first else ""
        section.leads_as = next((anchor for anchor in LEADING if anchor in ids), usual)
        if section.is_users and not (section.title or section.leads_as):
            section.title = f"Added to {section.notebook}.ipynb"
        section.is_folded = bool(section.title) and not (section.leads_as or section.is_users)
    order = [*LEADING, ""]
    return sorted(shown, key=lambda section: (order.index(section.leads_as), section.is_folded))


def _cut(cells: Iterable[Cell], notebook: str) -> list[Section]:
    """Cut one notebook's cells into sections, empty ones too."""
    sections = [Section(notebook=notebook)]
    current = ours = sections[0]

    def start(title: str, anchor: str = "") -> Section:
        sections.append(Section(anchor, title, notebook=notebook))
        return sections[-1]

    for cell in cells:
        is_hidden = bool(HIDDEN & _tags(cell))
        is_users = not is_hidden and _source(cell) not in _shown_in_bundled_notebooks()
        if not is_users:  # a question that the user put among our cells does not take them in
            current = ours
        for title, content, question in _pieces(cell):
            if title is not None:
                current = ours = start("" if is_hidden else title)
            elif is_hidden:
                continue
            elif question:
                current = start(question["text"], question["anchor"])
                ours = ours if is_users else current
            else:
                current.add(content)
                current.has_output |= cell["cell_type"] == "code"
                current.is_users |= is_users
                current.is_first |= "first" in _tags(cell)
    return sections


def _pieces(cell: Cell) -> Iterator[tuple[str | None, dict[str, str], dict[str, str] | None]]:
    """Yield a cell's headings, its prose and outputs by media type, and what it asked."""
    if cell["cell_type"] == "markdown":
        for title, prose in _split_at_headings(_source(cell)):
            if title is not None:
                yield title, {}, None
            if prose.strip():
                yield None, {"text/markdown": prose}, None
    for output in cell.get("outputs", ()):
        data: dict[str, Any] = output.get("data", {})
        if output.get("name") == "stdout":
            data = {"text/plain": output["text"]}
        if data and not any("jupyter.widget" in kind for kind in data):
            content = {kind: "".join(value) for kind, value in data.items()}
            yield None, content, output.get("metadata", {}).get("question")


def _split_at_headings(markdown: str) -> Iterator[tuple[str | None, str]]:
    """Yield each `#` or `##` heading with the prose under it. What comes before one has None."""
    lines, tokens = markdown.split("\n"), PROSE.parse(markdown)
    title, start = None, 0
    for token, words in pairwise(tokens):
        if token.tag in ("h1", "h2") and token.map and token.level == 0:
            yield title, "\n".join(lines[start : token.map[0]])
            title, start = "".join(one.content for one in words.children or ()), token.map[1]
    yield title, "\n".join(lines[start:])


def _html(content: dict[str, str]) -> Markup:
    """Turn a piece of prose or an output into HTML, by the richest media type that it has."""
    if "text/html" in content:
        return Markup(content["text/html"])
    if svg := content.get("image/svg+xml"):
        drawings = filter(None, [svg, content.get(NARROW)])
        return Markup(f"<figure>{''.join(one[one.index('<svg') :] for one in drawings)}</figure>")
    for kind in ("image/png", "image/jpeg", "image/gif"):
        if picture := content.get(kind):
            figure = Markup('<figure><img alt="" src="data:{};base64,{}"></figure>')
            return figure.format(kind, picture)
    if "text/markdown" in content:
        return Markup(PROSE.render(content["text/markdown"]))
    if "text/plain" in content:
        return Markup("<pre>{}</pre>").format(content["text/plain"])
    return Markup()


def _tags(cell: Cell) -> set[str]:
    return set(cell["metadata"].get("tags", ()))


def _source(cell: Cell) -> str:
    return "".join(cell["source"]).strip()


@cache
def _shown_in_bundled_notebooks() -> frozenset[str]:
    notebooks = (json.loads(file.read_bytes()) for file in NOTEBOOKS.glob("*.ipynb"))
    cells = (cell for notebook in notebooks for cell in notebook["cells"])
    return frozenset(_source(cell) for cell in cells if not HIDDEN & _tags(cell))
