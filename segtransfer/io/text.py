"""Read a small text file, whichever program saved it."""

from pathlib import Path

from segtransfer._errors import InputError
from segtransfer.io import limits
from segtransfer.io.address import is_url, without_secrets
from segtransfer.io.faults import reading


def read_text(path: Path, kind: str) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, with plain line ends."""
    from charset_normalizer import from_bytes

    if is_url(path):
        raise InputError(f"{without_secrets(str(path))} is a URL. Download it, and give that file.")
    with reading(path, kind), path.open("rb") as file:
        data = file.read(limits.MAX_TEXT_BYTES + 1)
    if len(data) > limits.MAX_TEXT_BYTES:
        raise InputError(
            f"{path} is above the limit of {limits.MAX_TEXT_BYTES // 2**20} MiB for {kind}. "
            "Check that it is the right file."
        )
    match = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not text, but {kind} is needed. Save it as UTF-8 text.")
    return str(match).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
