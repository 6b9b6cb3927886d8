"""An OME-Zarr output that goes to S3. It is written in the work folder, and then uploaded."""

from collections import deque
from pathlib import Path
from typing import Any

from segtransfer._errors import InputError
from segtransfer._types import PathLike, Progress
from segtransfer._wording import Option
from segtransfer.io.address import Address, is_url
from segtransfer.io.images.stored import PROVENANCE_KEY

_ROOT_METADATA = (".zgroup", ".zattrs", "zarr.json")
_AT_ONCE = 64


def upload_address(output: PathLike, work_dir: PathLike | None) -> Address | None:
    """Return where an output is uploaded to, or None if it is not one that can be."""
    address = Address.of(output) if is_url(output) else None
    if address is None or address.scheme != "s3" or not address.name.endswith(".zarr"):
        return None
    if work_dir is None:
        raise InputError(
            "Writing %s needs a folder for locks and finished tiles. Only segment takes one: add "
            "%s with a folder that all workers can see.",
            address,
            Option("work_dir"),
        )
    return address


def check_upload(address: Address, overwrite: bool) -> None:
    """Refuse a place that holds other data, or an earlier output that is not to be replaced."""
    with address.fetching("write"):
        keys = address.keys().list().result()
    if not keys:
        return
    about = address.documents(*_ROOT_METADATA)[0]
    attributes = about.get("zarr.json", {}).get("attributes") or about.get(".zattrs", {})
    is_pyramid = (k.decode() in _ROOT_METADATA or k.partition(b"/")[0].isdigit() for k in keys)
    if PROVENANCE_KEY not in attributes or not all(is_pyramid):
        raise InputError(
            f"{address} holds data which segtransfer did not write. Choose another name, or "
            "remove it yourself."
        )
    if not overwrite:
        raise InputError(
            "%s exists. Choose another name, or pass %s.", address, Option("overwrite", True)
        )


def upload(folder: Path, address: Address, progress: Progress) -> None:
    """Upload a Zarr group. Its metadata goes last, so that no reader takes a part for the whole."""
    import tensorstore

    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    with address.fetching("write"):
        store, pending = address.keys(), deque[Any]()
        for name in _ROOT_METADATA:
            store.write(name, None).result()
        store.delete_range(tensorstore.KvStore.KeyRange()).result()
        for done, name in enumerate(name for name in names if name not in _ROOT_METADATA):
            pending.append(store.write(name, (folder / name).read_bytes()))
            if len(pending) >= _AT_ONCE:
                pending.popleft().result()
            progress(f"Uploading {address.name}", done, len(names))
        for request in pending:
            request.result()
        for name in (name for name in _ROOT_METADATA if name in names):
            store.write(name, (folder / name).read_bytes()).result()
