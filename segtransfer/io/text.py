"""Open a user's text file: by its byte order mark, else as strict UTF-8, else as Windows-1252."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from segtransfer._errors import InputError
from segtransfer.io import limits
from segtransfer.io.address import is_url, without_secrets
from segtransfer.io.faults import reading

_ENCODINGS = ["utf-8", "cp1252"]
_BLOCK_BYTES = 8 * 2**20  # a larger file is streamed


def read_text(path: Path, kind: str) -> str:
    """Return the text of a small file, with plain line ends."""
    with reading(path, kind), text_opener(path, kind)() as file:
        text = file.read(limits.MAX_TEXT_BYTES + 1)
    if len(text) > limits.MAX_TEXT_BYTES:
        raise InputError(
            f"{path} is above the limit of {limits.MAX_TEXT_BYTES // 2**20} MiB for {kind}. "
            "Check that it is the right file."
        )
    return text.lstrip("\ufeff")


def text_opener(path: Path, kind: str) -> Callable[[], TextIO]:
    """Return a function that opens a file as text, from its start each time."""
    refuse_url(path)
    with reading(path, kind), path.open("rb") as file:
        block = file.read(_BLOCK_BYTES)
        if len(block) < _BLOCK_BYTES:
            data = _decoded(block, path, kind)[0].encode()
            return lambda: io.TextIOWrapper(io.BytesIO(data), "utf-8")
        while block and block.isascii() and b"\0" not in block:
            block = file.read(_BLOCK_BYTES)
        while not block[-1:].isascii() and (rest := file.read(4)):  # end with a whole character
            block += rest
    encoding = _decoded(block, path, kind)[1]
    return lambda: path.open(encoding=encoding)


def refuse_url(path: Path) -> None:
    if is_url(path):
        raise InputError(f"{without_secrets(str(path))} is a URL. Download it, and give that file.")


def _decoded(data: bytes, path: Path, kind: str) -> tuple[str, str]:
    """Return the text and its encoding."""
    text: str | None = None
    if data.isascii():  # spares most commands the import
        text, encoding = data.decode(), "utf-8"
    else:
        from bs4 import UnicodeDammit

        found = UnicodeDammit(data, user_encodings=_ENCODINGS)
        encoding = str(found.original_encoding)
        # Where these fail, the library goes on to guess.
        is_certain = encoding in (*_ENCODINGS, found.detector.sniffed_encoding)
        if is_certain and not found.contains_replacement_characters:
            text = found.unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not text, but {kind} is needed. Save it as UTF-8 text.")
    return text, encoding
