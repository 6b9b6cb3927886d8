"""Fetch, check and load pretrained networks. Nothing else in the package downloads weights."""

import errno
import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from segtransfer._cache import spare_folder
from segtransfer._errors import InputError
from segtransfer._wording import install_advice

logger = logging.getLogger(__name__)

FOLDER_VARIABLE = "SEGTRANSFER_WEIGHTS"
"""Names a folder with a subfolder per network. If it is set, nothing is ever downloaded."""
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENOTDIR)


class Weights(NamedTuple):
    """A network on huggingface.co, its class in transformers, and the SHA-256 of its files."""

    repository: str
    revision: str
    architecture: str
    megabytes: int
    licence: str
    digests: dict[str, str]

    @property
    def name(self) -> str:
        return self.repository.partition("/")[2]

    @property
    def source(self) -> str:
        return f"https://huggingface.co/{self.repository}"


SAM2 = Weights(
    "facebook/sam2.1-hiera-tiny",
    "de431c4043854a71d8101e17995dfe596bf101a5",
    "Sam2VideoModel",
    156,
    "Apache 2.0",
    {
        "config.json": "860aff9751b139d83a4ad7df1e5535416fded533e0ead02625edbefcb9953cce",
        "model.safetensors": "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    },
)
DINOV2 = Weights(
    "facebook/dinov2-with-registers-small",
    "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "Dinov2WithRegistersModel",
    88,
    "Apache 2.0",
    {
        "config.json": "ae98d74b7fc56b1138ce06940184aa886370b9b1686f9239d30eeb6ef1a2cb37",
        "model.safetensors": "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7",
    },
)


class WeightsUnavailable(InputError):
    """The libraries or the files are missing. Work that can do without them catches this."""


_obstacles: dict[tuple[str, str | None], WeightsUnavailable | None] = {}


def why_unavailable(weights: Weights) -> WeightsUnavailable | None:
    """Fetch a network's files if they are needed, and return what stands in the way of its use."""
    key = (weights.name, os.environ.get(FOLDER_VARIABLE))
    if key not in _obstacles:  # a viewer asks after each click, and must not download each time
        try:
            folder_of(weights)
            _obstacles[key] = None
        except WeightsUnavailable as error:
            _obstacles[key] = error
    return _obstacles[key]


def checked_folder(weights: Weights) -> Path:
    """Return the folder of a network's files, which are fetched at the first use."""
    folder = folder_of(weights)
    altered = _altered(weights, folder)
    if altered and not os.environ.get(FOLDER_VARIABLE):
        folder = _downloaded(weights, again=True)
        altered = _altered(weights, folder)
    if altered:
        raise InputError(
            f"{altered.resolve()} is not the file that {weights.repository} published. Delete it, "
            "and fetch it again."
        )
    return folder


def load_pretrained(weights: Weights) -> Any:
    """Return a new PyTorch module in evaluation mode."""
    folder = checked_folder(weights)
    import transformers

    with _quietly(transformers.logging):
        # Kernels would be code from the hub.
        offline = {"local_files_only": True, "use_safetensors": True, "use_kernels": False}
        return getattr(transformers, weights.architecture).from_pretrained(folder, **offline).eval()


def quick_precision() -> Any:
    """Return a context for bfloat16 where the processor has it; imitating it would be slow."""
    import torch

    capabilities = torch.cpu.get_capabilities()
    is_native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return torch.autocast("cpu", torch.bfloat16, enabled=bool(is_native))


@contextmanager
def one_thread() -> Iterator[None]:
    """Run a network on one core, since tiles run side by side."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(threads)


def folder_of(weights: Weights) -> Path:
    """As ``checked_folder``, without reading the files."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise WeightsUnavailable(
            f"{weights.name} needs PyTorch and transformers. {install_advice('encoder')}"
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # it is read as the library is imported
    if own := os.environ.get(FOLDER_VARIABLE):
        folder = Path(own) / weights.name
        if not all((folder / name).is_file() for name in weights.digests):
            raise WeightsUnavailable(
                f"{folder} lacks {' and '.join(weights.digests)}. Copy them there from "
                f"{weights.source}, or unset {FOLDER_VARIABLE} to have them downloaded."
            )
        return folder
    from huggingface_hub import try_to_load_from_cache

    for cache in _caches():
        with suppress(OSError):
            paths = [try_to_load_from_cache(**request) for request in _requests(weights, cache)]
            if all(isinstance(path, str) for path in paths):
                return Path(str(paths[0])).parent
    return _downloaded(weights)


def _caches() -> Iterator[Path | None]:
    """Yield None for the library's own folder in the home, and then a spare one."""
    yield None
    with suppress(OSError):
        yield spare_folder() / "weights"


def _requests(weights: Weights, cache: Path | None) -> list[dict[str, Any]]:
    place = {"repo_id": weights.repository, "revision": weights.revision, "cache_dir": cache}
    return [place | {"filename": name} for name in weights.digests]


def _downloaded(weights: Weights, again: bool = False) -> Path:
    from huggingface_hub import hf_hub_download

    note = "Downloading %s (%d MB, licence %s) from %s. %s"
    why = "The copy on this computer is damaged." if again else "This happens once."
    details = (weights.name, weights.megabytes, weights.licence, weights.source, why)
    logger.warning(note, *details, extra={"at_once": True})
    for cache in _caches():
        try:
            paths = [
                hf_hub_download(token=False, force_download=again, **request)
                for request in _requests(weights, cache)
            ]
            return Path(str(paths[0])).parent
        except Exception as error:  # the library passes on those of its HTTP client too
            failure = error
            if not _is_disk_fault(error):
                break
    cause, remedy = _cause_and_remedy(failure)
    raise WeightsUnavailable(
        f"{weights.name} could not be downloaded ({cause}). {remedy}, or copy "
        f"{' and '.join(weights.digests)} from {weights.source} to a folder {weights.name}, and "
        f"set {FOLDER_VARIABLE} to the folder above that."
    ) from failure


def _is_disk_fault(error: BaseException) -> bool:
    # The library's downloader for large files keeps only the text of the system's error.
    return getattr(error, "errno", None) in _DISK_FAULTS or any(
        os.strerror(code) in str(error) for code in _DISK_FAULTS
    )


def _cause_and_remedy(error: BaseException) -> tuple[str, str]:
    if _is_disk_fault(error):
        return str(error), "Make room in your home or your temporary folder"
    cause: BaseException | None = error
    while cause is not None:  # the library reports a refusal as a missing file
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            is_busy = status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500
            remedy = "Try again later" if is_busy else "Ask whether a proxy or firewall blocks it"
            return f"the server answered HTTP {status}", remedy
        cause = cause.__cause__
    return type(error).__name__, "Connect to the internet"


def _altered(weights: Weights, folder: Path) -> Path | None:
    for name, digest in weights.digests.items():
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                return folder / name
    return None


@contextmanager
def _quietly(settings: Any) -> Iterator[None]:
    """transformers would draw a bar for each network."""
    level, has_bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(level)
        if has_bars:
            settings.enable_progress_bar()
