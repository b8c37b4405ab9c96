"""`manual`: list the pages of the manual that came with this release, or print one."""

from pathlib import Path

from evallib.bundled import MANUAL
from evallib.commands import Outcome
from evallib.errors import InputError
from evallib.settings import Settings


def manual(settings: Settings) -> Outcome:
    files = [MANUAL.parent / "README.md", *sorted(MANUAL.glob("*.md")), MANUAL / "api.txt"]
    pages = {file.stem.lower(): file for file in (*files, MANUAL.parent / "CHANGELOG.md")}
    if not settings.page:
        return _contents(pages)
    name = Path(settings.page.partition("#")[0]).stem.lower()  # so a link's target will do too
    if name not in pages:
        raise InputError(f"The manual has no page {settings.page!r}. Use {', '.join(pages)}.")
    text = pages[name].read_text(encoding="utf-8")
    return Outcome({"page": name, "file": str(pages[name]), "text": text}, text.rstrip())


def _contents(pages: dict[str, Path]) -> Outcome:
    listed = [
        {"page": name, "title": _title(file), "file": str(file)} for name, file in pages.items()
    ]
    lines = [f"{one['page']:<14}{one['title']}" for one in listed]
    lines.append(f"\nPrint one with `evallib manual PAGE`. The files are in {MANUAL}")
    return Outcome({"folder": str(MANUAL), "pages": listed}, "\n".join(lines))


def _title(file: Path) -> str:
    heading = file.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
    return heading.partition(". ")[0]
