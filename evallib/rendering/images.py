"""Turns an image into a picture of a kind and size that a model or a page takes."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
LONGEST_SIDE, MAX_BYTES, MAX_PIXELS = 1_568, 1_000_000, 60_000_000
SMALLEST_SIDE = 120
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")  # the image formats that the Messages API takes


class Picture(NamedTuple):
    media_type: str
    data: str  # the image, in base64

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


def picture_of_image(source: Path | bytes, limit: int) -> Picture | None:
    """Read an image by its content, since the API refuses a file that is not what it claims."""
    from PIL import Image

    file = source if isinstance(source, Path) else io.BytesIO(source)
    size = source.stat().st_size if isinstance(source, Path) else len(source)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=[*FORMATS, "BMP", "TIFF"]) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                return None
            image.load()
            is_small = max(image.size) <= LONGEST_SIDE and size <= limit
            if is_small and image.format in FORMATS:
                return _picture(
                    image.format, source.read_bytes() if isinstance(source, Path) else source
                )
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
