"""Tells the judge which pictures of a file it has, and the author why one was lacking."""

from typing import NamedTuple

from evallib.rendering import Drawing
from evallib.suite.text import clip, plural

AGAIN = "then run `evallib grade` on this run"
NO_PICTURES = "it takes no pictures. Run `evallib grade` on this run with a judge that does"
CAUSES = {
    "no_libreoffice": f"LibreOffice is not installed. Install it, {AGAIN}",
    "no_chromium": f"neither Chromium nor Chrome is installed. Install one, {AGAIN}",
    "no_sandbox": "this machine has no sandbox in which to draw it",
    "failed": "it could not be drawn",
    "timed_out": "drawing it took too long",
    "out_of_time": f"too many files before it took too long to draw. Wait ten minutes, {AGAIN}",
    "": "there were more pictures than it is sent",
}


class Sight(NamedTuple):
    """How much of a file's look the judge has."""

    told: str  # to the judge. It names no cause, so a saved reply holds whatever that was
    cause: str = ""  # why it has less than a reader would, if it has


def sight_of(drawing: Drawing | None, *, has_text: bool) -> Sight:
    """Word what is attached of a file. `drawing` is None for a judge that takes no pictures."""
    if not drawing or not drawing.pictures:
        told = "only its text is shown, and not how it looks" if has_text else "not shown"
        return Sight(told, CAUSES[drawing.problem] if drawing else NO_PICTURES)
    told, cause = f"attached as {plural(len(drawing.pictures), 'image')}", ""
    if drawing.pages > len(drawing.pictures):
        told += f". How the rest of its {drawing.pages:,} pages look is not shown"
        cause = CAUSES[""]
    if own := [one for one in drawing.unloaded if "://" not in one]:
        told += f". It asks for files that are not there: {clip(', '.join(own), 300)}"
    if remote := clip(", ".join(one for one in drawing.unloaded if "://" in one), 300):
        told += f". We drew it with no network, so what these would add is not shown: {remote}"
        cause = f"it was drawn with no network, and needs {remote}"
    if has_text:  # a quotation that is in no text counts only with the file's name
        told += ". With words that you read in an image, also give this file's name in cite"
    return Sight(told, cause)
