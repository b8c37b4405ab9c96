"""Finds and masks the values given with --env, so that none of them is ever stored."""

import base64
import json
import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evallib.suite.trial_setup import SECRET_NAME

SHORTEST, SHORTEST_OF_A_KEY = 6, 3  # shortest values masked; masking "1" would wreck output
DEFLATED = re.compile(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08")  # how zlib and gzip data begin
MAX_INFLATED = 50_000_000


def is_maskable(name: str, value: str) -> bool:
    """Returns whether a value is long enough to mask without wrecking ordinary text."""
    return len(value) >= (SHORTEST_OF_A_KEY if SECRET_NAME.search(name) else SHORTEST)


def mask_of(name: str) -> bytes:
    return f"[masked {name}]".encode()


def _forms(value: str) -> Iterator[bytes]:
    """Yields a value as it is, in JSON, in a URL, line by line, and in base64 from any offset."""
    raw = os.fsencode(value)
    yield from (raw, json.dumps(value)[1:-1].encode(), quote(raw, safe="").encode())
    yield from (line for line in raw.splitlines() if len(line) > 3 * SHORTEST)
    for shift in range(3):
        whole_groups = raw[shift:][: (len(raw) - shift) // 3 * 3]
        if len(whole_groups) >= SHORTEST:
            yield base64.b64encode(whole_groups)


class Secrets:
    """The values to keep out of stored files, in each form in which they might appear."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.masks = {
            form: mask_of(name)
            for name, value in variables.items()
            if is_maskable(name, value)
            for form in _forms(value)
        }
        longest_first = sorted(self.masks, key=len, reverse=True)
        self.pattern = re.compile(b"|".join(map(re.escape, longest_first)) or b"(?!)")

    def masked(self, value: Any) -> Any:
        """Returns bytes, text or JSON data with every secret masked."""
        if not self.masks:
            return value
        if isinstance(value, bytes):
            return self.pattern.sub(lambda found: self.masks[found[0]], value)
        if isinstance(value, str):
            return self.masked(value.encode(errors="replace")).decode(errors="replace")
        if isinstance(value, dict):
            return {self.masked(key): self.masked(inner) for key, inner in value.items()}
        return [self.masked(inner) for inner in value] if isinstance(value, list) else value

    def are_in(self, file: Path) -> bool:
        """Returns whether a file holds a secret, also inside a compressed part of it."""
        if not self.masks or not file.stat().st_size:
            return False
        with (
            file.open("rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return bool(self.pattern.search(data)) or any(
                self.pattern.search(part) for part in _unpacked(file, data)
            )


def _unpacked(file: Path, data: mmap.mmap) -> Iterator[bytes]:
    """Yields the compressed parts of a file, decompressed."""
    if data[:2] == b"PK":
        with suppress(Exception), zipfile.ZipFile(file) as archive:  # it may be damaged in any way
            yield from (archive.open(part).read(MAX_INFLATED) for part in archive.infolist())
    elif b"\0" in data[:8_000] or not data[:8_000].isascii():
        at = 0
        while found := DEFLATED.search(data, at):
            at = found.start() + 1
            with suppress(zlib.error):
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                yield inflater.decompress(memoryview(data)[found.start() :], MAX_INFLATED)
