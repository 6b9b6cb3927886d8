"""Make sure that a cluster's worker finds, at each input's path, the file that we found there."""

import io
import pickle
from typing import Any

import cloudpickle

from segtransfer._cache import CACHE
from segtransfer._errors import InputError
from segtransfer.io.images.image import Image


class _NotingImages(cloudpickle.Pickler):
    """Lists the images on disk that an object holds, however deep inside."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.images: list[Image] = []

    def reducer_override(self, one: Any) -> Any:
        if isinstance(one, Image) and one.path is not None and one.stored.address is None:
            self.images.append(one)
            _ = one.first_stamp(), one.glimpse()  # they are kept, and so travel with the image
        return super().reducer_override(one)


def pickled_with_inputs(function: Any) -> bytes:
    """Pickle a function, and after it the list of its images."""
    pickler = _NotingImages(file := io.BytesIO())
    pickler.dump(function)
    pickler.dump(list(pickler.images))
    return file.getvalue()


def unpickled_if_same_inputs(pickled: bytes) -> Any:
    """Return the function, or refuse if one of its images is another on this computer."""
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    function, images = unpickler.load(), unpickler.load()
    for image in images:
        here = Image(image.stored, path=image.path, name=image.name, channel=image.channel)
        key = ("glimpse", image.glimpse(), stamp := here.stamp())  # each stage of a job asks again
        is_same_file = stamp == image.first_stamp()
        if not is_same_file or CACHE.computed(key, here.glimpse, len) != image.glimpse():
            raise InputError(
                f"A worker of the cluster finds another file at {image.path} than this computer "
                "does, or the file has changed. Keep the input on storage that every worker sees "
                "under the same path, or copy it with its times, as cp -p does."
            )
    return function
