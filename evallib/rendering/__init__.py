"""Reads a file as its reader would see it, for checks, the judge, the agent's tools and pages."""

from evallib.rendering.pictures import Picture, pictures_of
from evallib.rendering.text import DocumentLine, FileText, text_of

__all__ = ["DocumentLine", "FileText", "Picture", "pictures_of", "text_of"]
