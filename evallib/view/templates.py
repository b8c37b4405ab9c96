"""The HTML templates. Everything that goes into one is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

FOLDER = Path(__file__).with_name("html")


@cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(FOLDER)
    options: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    return jinja2.Environment(loader=loader, **options).get_template(name)


def style() -> str:
    return (FOLDER / "style.css").read_text(encoding="utf-8")
