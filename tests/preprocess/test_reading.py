"""Reading a chunked image for a tile."""

import numpy as np
import pytest

from segtransfer import open_image
from segtransfer.preprocess import reading

PIXELS = np.random.default_rng(0).integers(256, size=(40, 9, 11), dtype=np.uint8)


class Chunked:
    shape, dtype, ndim, chunks = PIXELS.shape, PIXELS.dtype, 3, (16, 4, 4)

    def __init__(self):
        self.asked = []

    def __getitem__(self, key):
        self.asked.append((key[0].start, key[0].stop))
        return PIXELS[key]


@pytest.mark.parametrize(
    ("budget", "reads"),
    [
        (2**28, [(3, 16), (16, 32), (32, 38)]),
        (10 * 7 * 11, [(3, 13), (13, 16), (16, 26), (26, 32), (32, 38)]),
    ],
)
def test_a_layer_of_chunks_is_decoded_once_if_it_fits(budget, reads, monkeypatch):
    monkeypatch.setattr(reading, "_MOST_BYTES_AHEAD", budget)
    image = open_image(array := Chunked(), axes="zyx")
    array.asked.clear()
    reader = reading.SlabReader(image, 0, None, end=38)
    for z in range(3, 36, 4):  # each shares a slice with the last
        region = np.s_[z : min(z + 5, 38), 1:8, 0:11]
        assert np.array_equal(reader.read(region), PIXELS[region])
    assert array.asked == reads
