"""Zarr arrays that TensorStore reads, and those that it leaves to zarr."""

import numcodecs
import numpy as np
import pytest
import zarr

from segtransfer import InputError, open_image

PIXELS = np.random.default_rng(0).integers(1, 999, (9, 20, 30)).astype("u2")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shards": (8, 16, 16), "fill_value": 7},
        {"zarr_format": 2, "order": "F", "dtype": ">u2"},
        {"zarr_format": 2, "fill_value": None},
        {"zarr_format": 2, "filters": numcodecs.Delta("u2"), "compressors": numcodecs.LZMA()},
    ],
    ids=str,
)
def test_any_layout_reads_as_zarr_reads_it(options, tmp_path):
    options = {"shape": PIXELS.shape, "chunks": (4, 8, 8), "dtype": "u2"} | options
    array = zarr.create_array(tmp_path / "a.zarr", **options)
    array[:4] = PIXELS[:4]
    assert np.array_equal(open_image(tmp_path / "a.zarr"), array[:])


def test_a_damaged_chunk_is_never_taken_for_an_empty_one(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(4, 8, 8))
    (tmp_path / "a.zarr/c/1/1/1").write_bytes(b"short")
    with pytest.raises(InputError, match="copy or export it again"):
        np.asarray(open_image(tmp_path / "a.zarr"))
