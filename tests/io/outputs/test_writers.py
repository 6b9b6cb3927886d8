"""What we write comes back the same, and opens in other tools."""

import errno
import json
import tracemalloc

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from segtransfer import InputError, open_image
from segtransfer._errors import Cancelled
from segtransfer._grid import whole
from segtransfer.io import limits
from segtransfer.io.annotations.labels import open_labels
from segtransfer.io.atomic import atomic_path
from segtransfer.io.outputs import tiff
from segtransfer.io.outputs.destinations import check_destination
from segtransfer.io.outputs.writers import check_output, write_image
from segtransfer.io.tables import write_table

MASK = np.random.default_rng(0).integers(0, 3, (6, 40, 600), np.uint8)
NOTES = {"model": "é <b>=1\n&", "threshold": 0.5}
TYPES = {"mask": "u1", "instances": "u4", "scores": "f4", "rgb": "u1"}


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    name=st.sampled_from(["a.tif", "a.ome.tif", "a.btf", "a.ome.zarr"]),
    kind=st.sampled_from(list(TYPES)),
    shape=st.tuples(*[st.integers(1, 4)] * 5),
    spacing=st.sampled_from([None, "47.5,4.6,4.7nm", "1,0.3,0.3um", "3.03,1,1px"]),
    version=st.sampled_from(["0.4", "0.5"]),
)
def test_round_trip(tmp_path_factory, name, kind, shape, spacing, version):
    shape = (shape[0], {"rgb": 3, "scores": shape[1]}.get(kind, 1), *shape[2:])
    values = (np.random.default_rng(0).random(shape) * 250).astype(TYPES[kind])
    image = open_image(values, axes="tczyx", spacing=spacing)
    path = tmp_path_factory.mktemp("trip") / name
    write_image(path, image, kind=kind, metadata=NOTES, ome_zarr_version=version)
    back = open_image(path)
    assert (back.frames, back.dtype, back.is_rgb) == (shape[0], values.dtype, kind == "rgb")
    assert_array_equal([back.read(whole(shape[2:]), t) for t in range(back.frames)], values)
    assert back.stored.geometry == image.stored.geometry or (not back.is_3d and "px" in spacing)
    assert NOTES.items() <= back.stored.provenance.items()


def test_a_mask_is_calibrated_and_visible_in_plain_imagej(tmp_path):
    write_image(tmp_path / "a.tif", open_image(MASK, spacing="40,5,5nm"), kind="mask")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        expected = {"unit": "nm", "spacing": 40, "slices": 6, "min": 0, "max": 2}
        assert expected.items() <= file.imagej_metadata.items()
        assert file.pages[0].resolution == (0.2, 0.2)
        assert not (file.is_bigtiff or file.pages[0].is_tiled)
        assert_array_equal(file.asarray(), MASK)
    with PIL.Image.open(tmp_path / "a.tif") as picture:
        picture.seek(5)
        assert_array_equal(picture, MASK[5])


def test_a_large_stack_becomes_ome_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "CLASSIC_TIFF_BYTES", 1000)
    write_image(tmp_path / "a.tif", open_image(MASK), kind="mask")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert file.is_bigtiff and file.is_ome
        assert_array_equal(file.asarray(), MASK)


def test_png_masks_are_visible_and_keep_their_classes(tmp_path):
    write_image(tmp_path / "a.png", open_image(MASK[0] > 0, spacing="4.6nm"), kind="mask")
    assert_array_equal(open_image(tmp_path / "a.png"), (MASK[0] > 0) * 255)
    assert open_image(tmp_path / "a.png").spacing_nm == {"y": 4.6, "x": 4.6}
    write_image(tmp_path / "b.png", open_image(MASK[0]), kind="mask", metadata=NOTES)
    assert_array_equal(
        open_labels(tmp_path / "b.png", classes="a,b").read(np.s_[:, :, :]), MASK[:1]
    )
    assert open_image(tmp_path / "b.png").stored.provenance["model"] == NOTES["model"]


class Chunked:
    """A large volume that holds no memory, and records what is read."""

    shape, dtype, chunks = (20, 1000, 1100), np.dtype("u1"), (16, 128, 128)

    def __init__(self):
        self.boxes = []

    def __getitem__(self, box):
        self.boxes.append(box)
        z, y, x = (np.arange(part.start, part.stop).astype("u1") for part in box)
        return z[:, None, None] + y[:, None] // 50 + x // 30


def test_tiff_is_streamed_along_the_sources_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WRITE_BUFFER_BYTES", 2**20)
    write_image(tmp_path / "imports.tif", open_image(MASK), kind="mask")
    source = Chunked()
    tracemalloc.start()
    write_image(tmp_path / "a.tif", open_image(source), kind="mask")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**20
    assert not (np.array([[p.start for p in box] for box in source.boxes]) % source.chunks).any()
    assert sum(np.prod([p.stop - p.start for p in box]) for box in source.boxes) == 22_000_000
    assert_array_equal(tifffile.imread(tmp_path / "a.tif"), source[whole(source.shape)])


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("kind", ["mask", "scores"])
def test_ome_zarr_is_valid_and_opens_elsewhere(tmp_path, version, kind):
    import ngff_zarr
    import ome_zarr_models.v04
    import ome_zarr_models.v05

    path, values = tmp_path / "a.ome.zarr", MASK.astype(TYPES[kind])
    write_image(path, open_image(values, spacing="40,5,5nm"), kind=kind, ome_zarr_version=version)
    models = ome_zarr_models.v04 if version == "0.4" else ome_zarr_models.v05
    assert models.Image.from_zarr(zarr.open_group(path, mode="r"))
    levels = ngff_zarr.from_ngff_zarr(str(path)).images
    assert [level.scale for level in levels] == [{"z": 40, "y": s, "x": s} for s in (5, 10, 20)]
    assert levels[0].axes_units["x"] == "nanometer"
    assert_array_equal(levels[0].data, values)
    means = values.reshape(6, 20, 2, 300, 2).mean(axis=(2, 4))
    assert_allclose(levels[1].data, means if kind == "scores" else values[:, ::2, ::2])
    assert open_image(path / "1").spacing_nm == {"z": 40, "y": 10, "x": 10}


def test_ome_zarr_opens_in_napari_at_its_scale(tmp_path):
    components = pytest.importorskip("napari.components")
    write_image(tmp_path / "a.zarr", open_image(MASK, spacing="40,5,5nm"), kind="mask")
    image, viewer = open_image(tmp_path / "a.zarr"), components.ViewerModel()
    layer = viewer.add_labels(image.levels, scale=list(image.spacing_nm.values()))
    assert layer.multiscale
    assert_allclose(layer.extent.world[1], [5 * 40, 39 * 5, 599 * 5])
    assert_array_equal(layer.data[0], MASK)


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
@pytest.mark.parametrize(
    ("fault", "seen"), [(Cancelled(), Cancelled), (OSError(errno.ENOSPC, "full"), InputError)]
)
def test_an_interrupted_write_leaves_the_older_output(tmp_path, name, fault, seen):
    def fail(stage, done, total):
        raise fault

    write_image(tmp_path / name, open_image(MASK), kind="mask")
    with pytest.raises(seen):
        write_image(tmp_path / name, open_image(~MASK), kind="mask", overwrite=True, progress=fail)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert_array_equal(open_image(tmp_path / name), MASK)
    write_image(tmp_path / name, open_image(~MASK), kind="mask", overwrite=True)
    assert_array_equal(open_image(tmp_path / name), ~MASK)


def test_outputs_that_would_do_harm_are_refused(tmp_path):
    source, slices = tmp_path / "in.tif", tmp_path / "slices"
    source.touch()
    (tmp_path / "link.tif").hardlink_to(source)
    (tmp_path / "thesis.zarr").mkdir()
    (tmp_path / "thesis.zarr/chapter.txt").touch()
    inputs = [source, slices, tmp_path / "z*.tif", tmp_path / "all.zarr/raw", None, MASK]
    for name, message in {
        "slices/../in.tif": "change the input",
        "link.tif": "change the input",
        "slices/mask.tif": "change the input",
        "z9.tif": "change the input",
        "all.zarr": "change the input",
        "thesis.zarr": "is a folder",
        "a.jpg": "extension",
        "a.png": "one plane",
    }.items():
        with pytest.raises(InputError, match=message):
            check_output(tmp_path / name, inputs=inputs, overwrite=True, shape=(1, *MASK.shape))
    with pytest.raises(InputError, match="overwrite=True"):
        check_output(source)
    with pytest.raises(InputError, match="not a writable folder"):
        check_output(source / "a.tif")


def test_atomic_path_makes_missing_folders(tmp_path):
    with atomic_path(tmp_path / "new/a.json") as temporary:
        temporary.write_text("1")
        assert not (tmp_path / "new/a.json").exists()
    assert json.loads((tmp_path / "new/a.json").read_text()) == 1


def test_text_stays_text_in_tables(tmp_path):
    write_table(tmp_path / "a.csv", ["@a", "b"], [["=1+1", -2], ["é,", None]])
    assert (tmp_path / "a.csv").read_text("utf-8-sig") == "'@a,b\n'=1+1,-2\n\"é,\",\n"


def test_a_table_that_excel_holds_open_is_refused_before_the_work(tmp_path, monkeypatch):
    """Windows denies writing to it, although its rights allow that."""

    def denied(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    (tmp_path / "a.csv").touch()
    check_destination(tmp_path / "a.csv", overwrite=True)
    monkeypatch.setattr(type(tmp_path), "open", denied)
    with pytest.raises(InputError, match="open in another program, such as Excel"):
        check_destination(tmp_path / "a.csv", overwrite=True)


def test_a_table_that_is_opened_during_the_work_is_kept(tmp_path, monkeypatch):
    def denied(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    (tmp_path / "a.csv").write_text("older")
    monkeypatch.setattr(type(tmp_path), "replace", denied)
    with pytest.raises(InputError, match="such as Excel"):
        write_table(tmp_path / "a.csv", ["a"], [])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]
