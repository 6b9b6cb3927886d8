"""Empty space costs next to nothing, and leaving it out changes no result."""

import math

import numpy as np
import pytest
import zarr

from segtransfer import open_image
from segtransfer._grid import grow, shape_of
from segtransfer.model.segmenter import Segmenter

SHAPE, PLACE = (70, 400, 600), np.s_[38:68, 150:310, 300:460]


@pytest.mark.parametrize("padding", [0, 255])
def test_padding_is_neither_computed_nor_written(em_model, em, padding, tmp_path, monkeypatch):
    options = {"shape": SHAPE, "chunks": (32, 64, 64), "dtype": "u1", "fill_value": padding}
    zarr.create_array(tmp_path / "in.zarr", **options)[PLACE] = em.pixels
    image = em.open(tmp_path / "in.zarr")
    expected, around = np.zeros(SHAPE, np.uint8), grow(PLACE, 40, SHAPE)
    expected[around] = em_model.segmenter(image).compute(0, around)["mask"]

    computed, compute = [], Segmenter.compute

    def counted(self, frame, region):
        computed.append(math.prod(shape_of(region)))
        return compute(self, frame, region)

    monkeypatch.setattr(Segmenter, "compute", counted)
    mask, objects = tmp_path / "m.ome.zarr", tmp_path / "i.tif"
    em_model.segment_to_file(image, mask, instances=objects)
    assert np.array_equal(open_image(mask), expected) and expected[PLACE].mean() > 0.02
    assert np.array_equal(np.asarray(open_image(objects)) > 0, expected)
    assert sum(computed) < 2 * em.pixels.size
    assert len([file for file in (mask / "0" / "c").rglob("*") if file.is_file()]) == 2
