"""Turns an image, or a PDF's pages, into pictures of a size that a model takes."""

import base64
import io
import shlex
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from evallib.sandbox.folder import trial_folder
from evallib.sandbox.shell import sandbox
from evallib.store.files import copy

LONGEST_SIDE, MAX_BYTES, MAX_PIXELS = 1_568, 1_000_000, 60_000_000
SMALLEST_SIDE = 120
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")  # those that the Messages API takes
DRAW_PAGES = f"""
import sys, pypdfium2
document = pypdfium2.PdfDocument("file.pdf")
for number in range(min(len(document), int(sys.argv[1]))):
    page = document[number]
    scale = {LONGEST_SIDE} * 0.8 / max(page.get_size())
    page.render(scale=scale).to_pil().save(f"{{number:03}}.png")
"""


class Picture(NamedTuple):
    """An encoded image."""

    media_type: str
    data: str  # base64


def pictures_of(file: Path, most: int, limit: int = MAX_BYTES) -> list[Picture]:
    """Give up to `most` pictures of a file, each within about `limit` bytes."""
    if most <= 0:
        return []
    if file.suffix.lower() == ".pdf":
        return _pages(file, most, limit)
    return [picture] if (picture := _image(file, limit)) else []


def is_image(file: Path) -> bool:
    """Tell whether a file can be opened as an image."""
    return _image(file, MAX_BYTES) is not None


def _image(file: Path, limit: int) -> Picture | None:
    """Read an image by its content, since the API refuses a file that is not what it claims."""
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=[*FORMATS, "BMP", "TIFF"]) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                return None
            image.load()
            is_small = max(image.size) <= LONGEST_SIDE and file.stat().st_size <= limit
            if is_small and image.format in FORMATS:
                return _picture(image.format, file.read_bytes())
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            on_white = Image.new("RGBA", image.size, "white")
            on_white.alpha_composite(image.convert("RGBA"))
            return _picture("JPEG", _jpeg(on_white.convert("RGB"), limit))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _jpeg(image: Any, limit: int) -> bytes:
    """Encode an image as JPEG, and shrink it until it fits the limit."""
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    if content.tell() <= limit or max(image.size) <= SMALLEST_SIDE:
        return content.getvalue()
    side = max(image.size) * 2 // 3
    image.thumbnail((side, side))
    return _jpeg(image, limit)


def _picture(kind: str, content: bytes) -> Picture:
    return Picture(f"image/{kind.lower()}", base64.b64encode(content).decode())


def _pages(file: Path, most: int, limit: int) -> list[Picture]:
    """Draw a PDF's first pages. PDFium is native code, so it runs in the sandbox."""
    with trial_folder(sandbox()) as folder:
        if not folder.shell:
            return []
        copy(file, folder.root / "file.pdf")
        folder.shell.run(shlex.join([sys.executable, "-I", "-c", DRAW_PAGES, str(most)]), 60)
        folder.shell.close()
        drawn = (page for page in sorted(folder.root.glob("*.png")) if not page.is_symlink())
        return [picture for page in drawn if (picture := _image(page, limit))]
