"""An output file as its reader would see it. Checks, the judge and the pages all go by this."""

from evallib.rendering.pictures import Picture, pictures_of
from evallib.rendering.text import DocumentLine, FileText, text_of

__all__ = ["DocumentLine", "FileText", "Picture", "pictures_of", "text_of"]
