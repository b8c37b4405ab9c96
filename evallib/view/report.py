"""Writes a run's report, as one offline page.

A report is the run's executed notebooks with their code hidden. There is no other report.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from evallib.store.files import write
from evallib.store.iteration import Iteration
from evallib.view.parts import inert
from evallib.view.sections import LEADING, Section, ids_in, in_readers_order
from evallib.view.templates import EDITED, ENVIRONMENT, style

LINK = re.compile(r'<a ([^<>]*?)href="#([^"]+)"[^<>]*>(.*?)</a>', re.DOTALL)
MARKDOWN_LINK = re.compile(r" \(\[evidence\]\(report\.html#([^)]*)\)\)")


def write_report(notebooks: Sequence[Path], iteration: Iteration, *, edited: bool) -> None:
    """Write report.html from all the notebooks, and report.md from the first."""
    manifest, sections = iteration.manifest, in_readers_order(notebooks)
    if edited:
        sections.insert(0, notice := Section("edited", notebook=notebooks[0].stem))
        notice.add({"text/markdown": EDITED})
    facts = [iteration.folder.name, manifest.created[:10], manifest.model]
    page = page_of(manifest.skill, " · ".join(filter(None, facts)), sections)
    write(iteration.out / "report.html", page)
    in_markdown = [section for section in sections if section.notebook == notebooks[0].stem]
    write(iteration.out / "report.md", _markdown_of(manifest.skill, in_markdown, ids_in(page)))


def page_of(title: str, subtitle: str, sections: list[Section]) -> str:
    """Lay out sections as a page. A link to something that is not on it is taken off."""
    page = ENVIRONMENT.get_template("page.html").render(
        title=title, subtitle=subtitle, sections=sections, links=_links(sections), style=style()
    )
    ids = ids_in(page)

    def unless_dead(link: re.Match[str]) -> str:
        if link[2] in ids:
            return link[0]
        return "" if 'class="see"' in link[1] else link[3]  # "See it" says nothing by itself

    return LINK.sub(unless_dead, page)


def _links(sections: Sequence[Section]) -> dict[str, str]:
    """Give the words and the target of each link at the top of the page."""
    links: dict[str, str] = {}
    for number, section in enumerate(sections, 1):
        if section.is_folded:
            words = "More questions"
        elif section.is_users and not section.leads_as:
            words = "Added sections"
        else:
            words = LEADING.get(section.leads_as, "")
        if words:
            links.setdefault(words, f"section-{number}")
    return links


def _markdown_of(skill: str, sections: Sequence[Section], ids_on_page: set[str]) -> str:
    name = re.sub(r"[^\w .+-]", " ", skill)
    pieces = [f"# {name}"]
    for section in sections:
        if section.title and section.markdown:
            pieces.append(f"## {inert(section.title)}")
        pieces += (piece.strip("\n") for piece in section.markdown)
    pieces.append("Charts and evidence are in [evallib's full report](report.html).\n")
    text = "\n\n".join(pieces)
    return MARKDOWN_LINK.sub(lambda link: link[0] if link[1] in ids_on_page else "", text)
