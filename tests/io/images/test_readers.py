"""Every container gives the same pixels, axes and voxel size, tile by tile."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import h5py
import imagecodecs
import mrcfile
import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

from segtransfer import InputError, open_image
from segtransfer._grid import whole
from segtransfer.io.images.summary import image_summary

STACK = np.random.default_rng(0).integers(0, 4000, (5, 37, 50)).astype(np.uint16)
RGB = np.random.default_rng(1).integers(0, 256, (20, 30, 3)).astype(np.uint8)


def pixels(source, **options):
    image = open_image(source, **options)
    return image.read(whole(image.spatial_shape))


def tiff(**options):
    return lambda path: tifffile.imwrite(path, STACK, **options)


def appended(**options):
    def write(path):
        for plane in STACK:
            tifffile.imwrite(path, plane, append=True, **options)

    return write


def folder(path):
    path.mkdir()
    for number, plane in enumerate(STACK, 8):
        tifffile.imwrite(path / f"{number}.tif", plane, compression="zlib")


def hdf5(**options):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("volume/raw", data=STACK.astype(">u2"), **options)

    return write


def mrc(path):
    mrcfile.write(path, STACK)


def nifti(path):
    nibabel.save(nibabel.Nifti1Image(STACK.T, np.eye(4)), path)


def pillow(path):
    first, *rest = map(PIL.Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


CONTAINERS = {
    "plain.tif": tiff(metadata=None),
    "big_endian.tif": tiff(byteorder=">", bigtiff=True),
    "single_entry.tif": tiff(imagej=True, truncate=True, metadata={"axes": "ZYX"}),
    "strips.tif": tiff(compression="lzw", predictor=True, rowsperstrip=4, byteorder=">"),
    "tiles.ome.tif": tiff(compression="zstd", tile=(16, 32), metadata={"axes": "ZYX"}),
    "raw_tiles.tif": tiff(tile=(16, 16)),
    "volumetric.tif": tiff(tile=(2, 16, 16), volumetric=True, compression="zlib"),
    "appended.tif": appended(),
    "appended_plain.tif": appended(metadata=None),
    "pillow.tif": pillow,
    "no_extension": tiff(),
    "slices [1]": folder,
    "c.npy": lambda path: np.save(path, STACK),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(STACK)),
    "plain.h5": hdf5(),
    "gzip.h5": hdf5(compression="gzip", chunks=(2, 9, 9)),
    "v3.zarr": lambda path: zarr.create_array(path, data=STACK, chunks=(2, 16, 16)),
    "v2.zarr": lambda path: zarr.create_array(path, data=STACK, zarr_format=2),
    "volume.mrc": mrc,
    "volume.mrc.gz": mrc,
    "volume.nii": nifti,
    "volume.nii.gz": nifti,
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers_agree_by_tile_across_threads_and_pickling(tmp_path, name):
    CONTAINERS[name](tmp_path / name)
    pickled = pickle.dumps(open_image(tmp_path / name))
    assert STACK[0, 0].tobytes() not in pickled
    image = pickle.loads(pickled)
    regions = [np.s_[z : z + 2, y : y + 20, 7:50] for z in range(4) for y in (0, 17)]
    with ThreadPoolExecutor(4) as pool:
        for region, tile in zip(regions, pool.map(image.read, regions), strict=True):
            assert tile.dtype == np.uint16
            assert_array_equal(tile[0], STACK[region])
    assert image.fingerprint() == open_image(da.from_array(STACK, 9)).fingerprint()
    assert image.spacing_nm is None
    assert_array_equal(image.to_dask()[1, ::-2, 3:], np.asarray(image)[1, ::-2, 3:])


@pytest.mark.parametrize("name", [n for n in CONTAINERS if "zarr" not in n and "[" not in n])
def test_a_file_cut_short_is_refused(tmp_path, name):
    path = tmp_path / name
    CONTAINERS[name](path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(InputError, match=name):
        pixels(path)


def test_fingerprints_differ_with_content():
    assert open_image(STACK).fingerprint() != open_image(STACK[::-1]).fingerprint()


def test_a_tile_is_never_a_view_of_the_callers_array():
    assert not np.shares_memory(pixels(STACK), STACK)


@pytest.mark.parametrize("depth", [3, 4])
def test_a_thin_grey_stack_stays_slices(tmp_path, caplog, depth):
    caplog.set_level("INFO")
    tifffile.imwrite(tmp_path / "a.tif", STACK[:depth], photometric="minisblack", metadata=None)
    assert open_image(tmp_path / "a.tif").spatial_shape == (depth, 37, 50)
    assert "axes=" in caplog.text
    assert open_image(STACK[:depth]).axes == "zyx"
    assert open_image(tmp_path / "a.tif", axes="TYX").frames == depth


def test_colour_agrees_between_formats(tmp_path):
    planar = np.moveaxis(RGB, -1, 0)
    tifffile.imwrite(tmp_path / "a.tif", RGB, photometric="rgb")
    tifffile.imwrite(
        tmp_path / "b.tif", planar, photometric="rgb", planarconfig="separate", compression="zlib"
    )
    PIL.Image.fromarray(RGB).convert("RGBA").save(tmp_path / "c.png")
    PIL.Image.fromarray(RGB).save(tmp_path / "d.ppm")
    for source in [*tmp_path.iterdir(), RGB]:
        assert open_image(source).is_rgb
        assert_array_equal(pixels(source)[:, 0], planar)
        assert_array_equal(pixels(source, channel="green")[:, 0], planar[1:2])
    assert open_image(tmp_path / "b.tif", axes="zyx").channels == 1


def test_jpeg_inside_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, compression="jpeg", tile=(16, 16))
    assert_array_equal(open_image(tmp_path / "a.tif"), tifffile.imread(tmp_path / "a.tif"))
    assert open_image(tmp_path / "a.tif").is_rgb


@pytest.mark.parametrize("name", ["RGB.png", "RGBA.png", "LA.png", "RGB.tif", "LA.tif", "P.gif"])
def test_grey_saved_as_colour_is_one_channel(tmp_path, name):
    PIL.Image.fromarray(RGB[..., 0]).convert(Path(name).stem).save(tmp_path / name)
    assert_array_equal(pixels(tmp_path / name), RGB[None, None, ..., 0])


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.tif"])
def test_a_palette_photograph_gives_its_colours(tmp_path, name):
    picture = PIL.Image.fromarray(RGB).quantize(50)
    picture.save(tmp_path / name)
    assert_array_equal(np.moveaxis(pixels(tmp_path / name)[:, 0], 0, -1), picture.convert("RGB"))


def test_sixteen_bit_png_keeps_its_depth(tmp_path):
    for name, values in {"grey.png": STACK[0], "rgb.png": np.dstack(STACK[:3])}.items():
        (tmp_path / name).write_bytes(imagecodecs.png_encode(values))
        assert_array_equal(open_image(tmp_path / name), values)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_frames_and_channels_of_a_hyperstack(tmp_path, compression):
    values = np.arange(2 * 3 * 2 * 5 * 6, dtype=np.float32).reshape(2, 3, 2, 5, 6)
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, compression=compression)
    image = open_image(tmp_path / "a.tif", channel=1)
    assert (image.axes, image.frames, image.channels) == ("tzcyx", 2, 1)
    assert_array_equal(image.read(np.s_[1:3, 0:5, 2:4], frame=1)[0], values[1, 1:3, 1, :, 2:4])


def test_ome_tiff_pyramid(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(STACK, subifds=1, tile=(16, 16), metadata={"axes": "ZYX"})
        writer.write(STACK[:, ::2, ::2], subfiletype=1, tile=(16, 16))
    assert_array_equal(open_image(tmp_path / "a.ome.tif").levels[1], STACK[:, ::2, ::2])


def test_several_images_are_listed_and_can_be_picked(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["other"], file["raw"] = STACK[0], STACK.T[..., None]
        file["raw"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "xyzc"]})
        file["raw"].attrs["element_size_um"] = [0.04, 0.005, 0.005]
    group = zarr.create_group(tmp_path / "a.zarr")
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for name, values in {"other": STACK[0], "raw": STACK}.items():
            group.create_array(name, data=values)
            writer.write(values, metadata={"Name": name, "axes": "ZYX"[-values.ndim :]})
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"0: other \(37x50\), 1: raw.*series="):
            open_image(path)
        with pytest.raises(InputError, match="has no image 'nothing'"):
            open_image(path / "nothing")
        assert_array_equal(pixels(path / "raw")[0], STACK)
        assert_array_equal(pixels(path, series=1)[0], STACK)
    assert open_image(tmp_path / "a.h5/raw").spacing_nm == {"z": 40, "y": 5, "x": 5}


def test_a_folder_is_in_numeric_order_without_strays(tmp_path):
    for number in range(1, 13):
        name = f"coupe é {number}.{'TIF' if number % 2 else 'tif'}"
        tifffile.imwrite(tmp_path / name, np.full((6, 7), number, np.uint8))
    for stray in ("Thumbs.db", "._1.tif", ".DS_Store", "notes.txt", "overview.png"):
        (tmp_path / stray).write_text("stray")
    assert_array_equal(pixels(tmp_path)[0, :, 0, 0], range(1, 13))
    assert_array_equal(pixels(tmp_path / "*é 1?.*")[0, :, 0, 0], [10, 11, 12])
    tifffile.imwrite(tmp_path / "coupe é 6.tif", np.zeros((6, 8), np.uint8))
    with pytest.raises(InputError, match=r"6\.tif is 6x8"):
        open_image(tmp_path)
    (tmp_path / "coupe é 6.tif").unlink()
    with pytest.raises(InputError, match="slice 6 is missing"):
        open_image(tmp_path)


@pytest.mark.parametrize("names", ["z1_c1 z1_c2 z2_c1 z2_c2", "raw1 raw2 mask1 mask2", "1 01 2"])
def test_a_folder_of_mixed_series_is_refused(tmp_path, names):
    for name in names.split():
        tifffile.imwrite(tmp_path / f"{name}.tif", STACK[0])
    with pytest.raises(InputError, match=r"not one numbered series|same slice"):
        open_image(tmp_path)


@pytest.mark.parametrize(
    ("unit", "size"), [("um", 0.005), ("micron", 0.005), ("\\u03BCm", 0.005), ("\\u00C5", 50)]
)
def test_imagej_units(tmp_path, unit, size):
    described = {"axes": "ZYX", "unit": unit, "spacing": 40, "zunit": "nm"}
    tiff(imagej=True, resolution=(1 / size, 1 / size), metadata=described)(tmp_path / "a.tif")
    image = open_image(tmp_path / "a.tif")
    assert (image.spacing_nm, image.aspect) == ({"z": 40, "y": 5, "x": 5}, (8, 1, 1))


def test_print_resolution_is_no_spacing(tmp_path):
    PIL.Image.fromarray(RGB).save(tmp_path / "a.png", dpi=(72, 72))
    tiff(resolution=(300, 300), resolutionunit="inch")(tmp_path / "b.tif")
    tiff(resolution=(72, 72), imagej=True, metadata={"unit": "inch"})(tmp_path / "c.tif")
    assert [open_image(path).aspect for path in tmp_path.iterdir()] == [None] * 3


def test_a_missing_z_step_is_assumed_aloud(tmp_path, caplog):
    tiff(resolution=(2e6, 2e6), resolutionunit="centimeter")(tmp_path / "a.tif")
    image = open_image(tmp_path / "a.tif")
    assert image.spacing_nm == {"z": 5, "y": 5, "x": 5}
    assert "no z step" in caplog.text
    assert image_summary(image)["spacing_nm"] == {"z": None, "y": 5, "x": 5}


@pytest.mark.parametrize(
    "spacing",
    ["40,5,5nm", "40 x 5 x 5 nm", "0.04,0.005,0.005µm", "0.04um,50Å,5nm", "40 5 5", (40, 5, 5)],
)
def test_spacing_as_typed(spacing):
    assert open_image(STACK, spacing=spacing).spacing_nm == {"z": 40, "y": 5, "x": 5}


def test_spacing_without_a_unit_is_an_aspect():
    image = open_image(STACK, spacing="3.03,1,1px")
    assert (image.spacing_nm, image.aspect) == (None, (3.03, 1, 1))


@pytest.mark.parametrize(
    "options",
    [{"spacing": s} for s in ("5,5nm", "0,5,5", "40,5,5furlong", "", "-4,5,5", (np.nan, 1, 1))]
    + [{"axes": "yx"}, {"axes": "zzx"}, {"axes": "tcz"}, {"channel": 1}, {"channel": -1}],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        open_image(STACK, **options)


@pytest.mark.parametrize(
    "source", [np.zeros(5), np.zeros((0, 4)), np.zeros((5,) * 4), STACK * 1j, None, "missing.tif"]
)
def test_what_is_no_image_is_refused(source):
    with pytest.raises(InputError):
        open_image(source)


def test_huge_headers_allocate_nothing(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 90000 90000 255\n\0")
    with (tmp_path / "b.npy").open("wb") as file:
        header = {"descr": "u1", "fortran_order": False, "shape": (10**5,) * 3}
        np.lib.format.write_array_header_1_0(file, header)
    zarr.create_array(tmp_path / "c.zarr", shape=(10**5,) * 2, chunks=(10**5,) * 2, dtype="u1")
    tifffile.imwrite(tmp_path / "d.tif", STACK[0], compression="zlib", metadata=None)
    with tifffile.TiffFile(tmp_path / "d.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(10**6)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=path.name):
            open_image(path)


def test_a_huge_sparse_volume_is_described_from_a_sample(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**5,) * 3, chunks=(8, 256, 256), dtype="u1")
    described = image_summary(open_image(tmp_path / "a.zarr"))
    assert (described["range_is_sampled"], described["max"]) == (True, 0)


def test_reading_a_tiff_imports_no_heavy_library(tmp_path):
    tiff(compression="zlib")(tmp_path / "a.tif")
    script = (
        "import sys, segtransfer; segtransfer.open_image(sys.argv[1]).fingerprint();"
        "print({'dask', 'zarr', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.tif"], text=True)
    assert output.strip() == "set()"


@pytest.mark.skipif("SEGTRANSFER_DATA" not in os.environ, reason="SEGTRANSFER_DATA is not set")
def test_files_from_real_tools():
    folder = Path(os.environ["SEGTRANSFER_DATA"], "formats")
    units = {"cm": 1e7, "mm": 1e6, "\\u03BCm": 1e3, "micrometer": 1e3, "nm": 1, "angstrom": 0.1}
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        image = open_image(folder / name, series=expected.get("dataset", 0))
        found = json.loads(json.dumps(image_summary(image)))
        assert found["axes"] == expected["axes"].replace("I", "Z").replace("S", "C").lower(), name
        for key in {"shape", "dtype", "min", "max", "levels"} & expected.keys():
            assert found[key] == expected[key], (name, key)
        assert np.asarray(image).sum(dtype=np.float64) == pytest.approx(expected["sum"]), name
        spacing = expected["unit"] and {
            axis: pytest.approx(size * units[expected["unit"][axis]])
            for axis, size in expected["voxel_size"].items()
        }
        assert found["spacing_nm"] == spacing, name


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_ome_tiff_spread_over_files(tmp_path, compression):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(5)
    )
    for z, plane in enumerate(STACK):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint16" '
            'SizeX="50" SizeY="37" SizeZ="5" SizeC="1" SizeT="1">'
            f'<Channel SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        path = tmp_path / f"z{z}.ome.tif"
        tifffile.imwrite(path, plane, description=xml, metadata=None, compression=compression)
    assert_array_equal(pixels(tmp_path)[0], STACK)
    assert_array_equal(pixels(tmp_path / "z2.ome.tif")[0], STACK)
    (tmp_path / "z3.ome.tif").unlink()
    with pytest.raises(InputError, match="incomplete"):
        open_image(tmp_path)


def test_slices_that_keep_an_axis_of_one(tmp_path):
    for z in range(5):
        tifffile.imwrite(tmp_path / f"{z}.tif", STACK[z : z + 1])
    assert_array_equal(pixels(tmp_path)[0], STACK)


def test_slices_with_a_palette_each(tmp_path):
    for z in range(2):
        PIL.Image.fromarray(RGB[..., z] // (z + 2)).save(tmp_path / f"{z}.gif")
    assert_array_equal(pixels(tmp_path)[0], [RGB[..., 0] // 2, RGB[..., 1] // 3])


def test_mrc_voxel_size_and_axis_order(tmp_path):
    with mrcfile.new(tmp_path / "a.mrc", STACK) as file:
        file.voxel_size = 46
        file.header.mapc, file.header.mapr = 2, 1
    image = open_image(tmp_path / "a.mrc")
    assert (image.axes, image.spacing_nm) == ("zxy", {"z": 4.6, "y": 4.6, "x": 4.6})


def test_nifti_applies_its_scaling(tmp_path):
    volume = nibabel.Nifti1Image(STACK.T / 7, np.diag([5, 5, 40, 1]), dtype=np.int16)
    volume.header.set_xyzt_units("micron")
    nibabel.save(volume, tmp_path / "a.nii")
    assert open_image(tmp_path / "a.nii").spacing_nm == {"z": 40000, "y": 5000, "x": 5000}
    np.testing.assert_allclose(pixels(tmp_path / "a.nii")[0], STACK / 7, atol=0.01)
