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
            encoding = _encoding(block, path, kind)
            return lambda: io.TextIOWrapper(io.BytesIO(block), encoding)
        while block and block.isascii() and b"\0" not in block:
            block = file.read(_BLOCK_BYTES)
        while not block[-1:].isascii() and (rest := file.read(4)):  # end with a whole character
            block += rest
    encoding = _encoding(block, path, kind)
    return lambda: path.open(encoding=encoding)


def refuse_url(path: Path) -> None:
    if is_url(path):
        raise InputError(f"{without_secrets(str(path))} is a URL. Download it, and give that file.")


def _encoding(data: bytes, path: Path, kind: str) -> str:
    if data.isascii() and b"\0" not in data:  # spares most commands the import
        return "utf-8"
    from bs4 import UnicodeDammit

    found = UnicodeDammit(data, user_encodings=_ENCODINGS)
    # Where these fail, the library goes on to guess.
    is_certain = found.original_encoding in (*_ENCODINGS, found.detector.sniffed_encoding)
    if not is_certain or found.contains_replacement_characters or "\0" in str(found.unicode_markup):
        raise InputError(f"{path} is not text, but {kind} is needed. Save it as UTF-8 text.")
    return str(found.original_encoding)
