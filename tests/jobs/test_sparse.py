"""Empty space costs next to nothing, and leaving it out changes no result."""

import math

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import ndimage

from segtransfer import open_image
from segtransfer._grid import grow, shape_of
from segtransfer.model.segmenter import Segmenter

SHAPE, PLACE = (70, 400, 600), np.s_[38:68, 150:310, 300:460]


def test_a_table_alone_gets_the_mean_of_the_written_scores(em_model, em, tmp_path):
    files = {name: tmp_path / f"{name}.tif" for name in ("scores", "instances")}
    em_model.segment_to_file(em.open(), tmp_path / "a.tif", table=tmp_path / "a.csv", **files)
    em_model.segment_to_file(em.open(), tmp_path / "b.tif", table=tmp_path / "b.csv")
    scores, objects = (np.asarray(open_image(path)) for path in files.values())
    means = ndimage.mean(scores, objects, np.arange(1, objects.max() + 1))
    for name in ("a.csv", "b.csv"):
        np.testing.assert_allclose(pd.read_csv(tmp_path / name)["mean_score"], means, atol=1e-5)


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
