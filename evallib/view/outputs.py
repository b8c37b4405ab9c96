"""An agent's reply and files, shown as what they are, with nothing in them that can act."""

import base64
import csv
import io
import json
import re
from contextlib import suppress
from itertools import islice

from markdown_it import MarkdownIt
from markupsafe import Markup

from evallib.grade.product import Product
from evallib.rendering.pictures import MAX_BYTES, Picture
from evallib.store.records import SKILLS_HOME

MAX_TEXT, MAX_ROWS = 100_000, 200
INERT = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
INERT.disable(["link", "image", "autolink", "reference"])


def rendered(product: Product) -> Markup:
    """The files, then the reply."""
    parts = [(product.place(name), _file(product, name)) for name in product.shown]
    if more := len(product.files) - len(product.shown):
        parts.append((f"{more} more files", Markup()))
    if product.events is not None or not parts:
        reply = re.sub(rf"{re.escape(SKILLS_HOME)}/\S*", "…", product.reply)
        parts.append(("Reply", markdown(reply or "(none)")))
    return Markup().join(Markup("<h5>{}</h5>{}").format(*part) for part in parts)


def markdown(text: str) -> Markup:
    return Markup('<div class="prose">{}</div>').format(Markup(INERT.render(_cut(text))))


def _cut(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:MAX_TEXT]}\n[… the rest is in the trial's folder]"


def _file(product: Product, name: str) -> Markup:
    suffix = name.rpartition(".")[2].lower()
    file, text = product.files[name], product.texts.get(name)
    pictures = product.pictures.get(name, []) if text is None else []
    if suffix == "svg" and file.stat().st_size <= MAX_BYTES:  # in an <img>, its scripts never run
        pictures = [Picture("image/svg+xml", base64.b64encode(file.read_bytes()).decode())]
    if pictures:
        return Markup('<img alt="{}" src="data:{};base64,{}">').format(name, *pictures[0])
    if text is None:
        return Markup('<p class="quiet">{:,} bytes, not text.</p>').format(file.stat().st_size)
    if suffix in ("md", "markdown"):
        return markdown(text)
    with suppress(csv.Error, ValueError, RecursionError):
        if suffix in ("csv", "tsv", "xlsx"):
            return _table(text, "," if suffix == "csv" else "\t")
        if suffix == "json" and "\n" not in text.strip():
            text = json.dumps(json.loads(text), ensure_ascii=False, indent=2)
    return Markup("<pre>{}</pre>").format(_cut(text))


def _table(text: str, separator: str) -> Markup:
    rows = list(islice(csv.reader(io.StringIO(_cut(text)), delimiter=separator), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS] = ["…"]
    cells = (Markup().join(Markup("<td>{}</td>").format(cell) for cell in row) for row in rows)
    body = Markup().join(Markup("<tr>{}</tr>").format(row) for row in cells)
    return Markup('<div class="scroll"><table class="sheet">{}</table></div>').format(body)
