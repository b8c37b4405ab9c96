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

from evallib.grade.product import MAX_IMAGE_BYTES, Product
from evallib.store.records import SKILLS_HOME

MAX_TEXT, MAX_ROWS, MAX_FILES = 100_000, 200, 30
INERT = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
INERT.disable(["link", "image", "autolink", "reference"])


def rendered(product: Product) -> Markup:
    """The files, then the reply."""
    parts = [(f"outputs/{name}", _file(product, name)) for name in islice(product.files, MAX_FILES)]
    if len(product.files) > MAX_FILES:
        parts.append((f"{len(product.files) - MAX_FILES} more files", Markup()))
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
    data, text = product.files[name], product.texts.get(name)
    picture = product.images.get(name)
    if suffix == "svg" and len(data) <= MAX_IMAGE_BYTES:  # in an <img>, its scripts never run
        picture = ("image/svg+xml", base64.b64encode(data).decode())
    if picture:
        return Markup('<img alt="{}" src="data:{};base64,{}">').format(name, *picture)
    if text is None:
        return Markup('<p class="quiet">{:,} bytes, not text.</p>').format(len(data))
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
