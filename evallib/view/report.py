"""The executed notebooks, code hidden, as one offline page. There is no other report."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from evallib.store.files import write
from evallib.view.templates import style, template

HIDDEN = {"explore", "parameters", "injected-parameters", "papermill-error-cell-tag"}
PROSE = MarkdownIt("commonmark", {"html": False}).enable("table")


@dataclass
class Section:
    name: str
    title: str
    blocks: list[Markup]


def _contents(notebook: Path) -> Iterator[dict[str, str]]:
    """Each piece of prose and each output, by media type."""
    for cell in json.loads(notebook.read_bytes())["cells"]:
        if HIDDEN & set(cell["metadata"].get("tags", ())):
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
    if "text/html" in content:
        return Markup(content["text/html"])
    if svg := content.get("image/svg+xml"):
        return Markup(f"<figure>{svg[svg.index('<svg') :]}</figure>")
    if png := content.get("image/png"):
        return Markup('<figure><img alt="" src="data:image/png;base64,{}"></figure>').format(png)
    if "text/markdown" in content:
        return Markup(PROSE.render(content["text/markdown"]))
    return (
        Markup("<pre>{}</pre>").format(content["text/plain"])
        if "text/plain" in content
        else Markup()
    )


def write_report(notebooks: Sequence[Path], title: str, subtitle: str, folder: Path) -> None:
    """report.html from all the notebooks, and report.md from the first."""
    contents = [list(_contents(notebook)) for notebook in notebooks]
    sections = []
    for notebook, pieces in zip(notebooks, contents, strict=True):
        heading = re.match("## (.+)", pieces[0].get("text/markdown", "")) if pieces else None
        sections.append(
            Section(notebook.stem, heading[1] if heading else "", [*map(_html, pieces)])
        )
    page = template("page.html").render(
        title=title, subtitle=subtitle, sections=sections, style=style()
    )
    write(folder / "report.html", page)
    prose = [piece["text/markdown"] for piece in contents[0] if piece.get("text/markdown")]
    name = re.sub(r"[^\w .+-]", " ", title)
    closing = "Charts and evidence are in [evallib's full report](report.html).\n"
    write(folder / "report.md", "\n\n".join([f"# {name}", *prose, closing]))
