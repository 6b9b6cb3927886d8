"""Files as instruments and other programs write them, each made here."""

import json
import os
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import mrcfile
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tensorstore
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from pylibCZIrw import czi

from segtransfer import InputError, open_image
from segtransfer.io.outputs.writers import write_image

STACK = np.random.default_rng(0).integers(0, 4000, (5, 37, 50)).astype(np.uint16)
SPACING = {"z": 40.0, "y": 8.0, "x": 4.0}
VENDOR = Path(os.environ.get("SEGTRANSFER_DATA", "absent")) / "vendor"


def n5(path):
    for level, values in enumerate((STACK, STACK[:, ::2, ::2])):
        spec = {"driver": "n5", "kvstore": f"file://{path}/raw/s{level}"}
        store = tensorstore.open(spec, create=True, dtype="uint16", shape=values.T.shape).result()
        store.write(values.T).result()
    about = {"pixelResolution": {"dimensions": [4, 8, 40], "unit": "nm"}}
    (path / "raw" / "attributes.json").write_text(json.dumps(about))


def precomputed(path):
    spec = {
        "driver": "neuroglancer_precomputed",
        "kvstore": f"file://{path}",
        "multiscale_metadata": {"type": "image", "data_type": "uint16", "num_channels": 1},
        "scale_metadata": {
            "size": STACK.T.shape,
            "voxel_offset": [100, 200, 30],
            "resolution": [4, 8, 40],
            "chunk_size": [16, 16, 2],
            "encoding": "raw",
        },
    }
    tensorstore.open(spec, create=True).result().write(STACK.T[..., None]).result()


def gatan(path, pixels=STACK, kind=10):
    size = "q" if path.suffix == ".dm4" else "i"

    def value(item):
        if isinstance(item, str):
            item = np.frombuffer(item.encode("utf-16-le"), "<u2")
        if isinstance(item, np.ndarray):
            layout, data = [20, 4, item.size], item.tobytes()
        else:
            layout, data = ([3], struct.pack("<i", item))
            layout, data = ([7], struct.pack("<d", item)) if item != int(item) else (layout, data)
        return b"%%%%" + struct.pack(f">{len(layout) + 1}{size}", len(layout), *layout) + data

    def group(tags):
        named = tags.items() if isinstance(tags, dict) else [("", item) for item in tags]
        data = struct.pack(f">BB{size}", 0, 1, len(tags))
        for name, item in named:
            is_group = isinstance(item, dict | list)
            body = group(item) if is_group else value(item)
            data += struct.pack(">BH", 20 if is_group else 21, len(name)) + name.encode()
            data += struct.pack(">q", len(body)) * (size == "q") + body
        return data

    along = [{"Origin": 0, "Scale": step, "Units": "nm"} for step in (4, 8, 40)]
    image = {
        "Data": pixels.ravel().view("u2"),
        "DataType": kind,
        "Dimensions": list(pixels.T.shape),
    }
    thumbnail = {"Data": STACK[0], "DataType": 23, "Dimensions": [5, 5]}
    images = [thumbnail, image | {"Calibrations": {"Dimension": along}}]
    listed = [{"ImageData": one} for one in images]
    body = group({"ImageList": listed, "Thumbnails": [{"ImageIndex": 0}]})
    path.write_bytes(struct.pack(f">i{size}i", int(path.suffix[-1]), len(body), 1) + body)


def dicom(path):
    about = pydicom.Dataset()
    about.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    about.set_pixel_data(STACK, "MONOCHROME2", 16)
    about.PixelSpacing, about.SpacingBetweenSlices = [8e-6, 4e-6], 40e-6
    about.save_as(path, enforce_file_format=True)


def zeiss(path):
    with czi.create_czi(str(path)) as file:
        for z, plane in enumerate(STACK):
            for left, part in ((0, plane[:, :30]), (30, plane[:, 30:])):
                file.write(part[..., None].copy(), (left - 7, 11), {"Z": z})
        file.write_metadata(scale_x=4e-9, scale_y=8e-9, scale_z=40e-9)


WRITERS = {
    "a.n5": n5,
    "volume": precomputed,
    "a.dm3": gatan,
    "a.dm4": gatan,
    "a.dcm": dicom,
    "a.czi": zeiss,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_gives_its_pixels_and_their_size(tmp_path, name):
    WRITERS[name](tmp_path / name)
    image = open_image(tmp_path / name)
    assert (image.axes, image.spacing_nm) == ("zyx", pytest.approx(SPACING))
    assert_array_equal(image, STACK)
    assert_array_equal(image.read(np.s_[1:3, 5:20, 25:41])[0], STACK[1:3, 5:20, 25:41])


@pytest.mark.parametrize("kind", [8, 23])
def test_gatans_colours_are_stored_blue_first(tmp_path, kind):
    red, green, blue = (STACK[:3] % 256).astype(np.uint32)
    gatan(tmp_path / "a.dm4", red << 16 | green << 8 | blue, kind)
    image = open_image(tmp_path / "a.dm4")
    assert image.is_rgb
    assert_array_equal(image.read(np.s_[0:1, 0:37, 0:50])[:, 0], [red, green, blue])


def test_a_data_type_of_gatans_that_is_not_read_is_named(tmp_path):
    gatan(tmp_path / "a.dm4", kind=3)
    with pytest.raises(InputError, match="uses complex values"):
        open_image(tmp_path / "a.dm4")


def test_a_position_of_an_nd2_file_is_picked_from_its_frames(tmp_path, monkeypatch):
    """No free program writes ND2, so its reader's library is stood in for."""
    frames = np.concatenate([STACK // 2, STACK])

    class File:
        sizes, dtype, experiment = {"P": 2, "Z": 5, "Y": 37, "X": 50}, STACK.dtype, []
        read_frame = frames.__getitem__

        def __init__(self, path):
            self.voxel_size = lambda: SimpleNamespace(z=0.04, y=0.008, x=0.004)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    monkeypatch.setattr("nd2.ND2File", File)
    (tmp_path / "a.nd2").write_bytes(b"nd2")
    image = open_image(tmp_path / "a.nd2", series=1)
    assert image.spacing_nm == pytest.approx(SPACING)
    assert_array_equal(image, STACK)


def test_a_missing_library_is_named_with_its_install_command(tmp_path, monkeypatch):
    dicom(tmp_path / "a.dcm")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"pip install.*formats"):
        open_image(tmp_path / "a.dcm")


@pytest.mark.parametrize("name", ["a.dm3", "a.dm4", "a.dcm", "a.czi"])
def test_a_file_that_was_cut_short_is_one_clear_error(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=name):
        np.asarray(open_image(path))


def test_the_info_bar_that_the_tags_describe_stays_empty_in_a_mask_of_the_files_shape(
    tmp_path, ridge, ridge_model
):
    about = "[Scan]\r\nPixelWidth=5e-9\r\nPixelHeight=5e-9\r\n[Image]\r\nResolutionY=256\r\n"
    with_bar = np.concatenate([ridge.pixels, ridge.pixels[:40]])  # it looks just like tissue
    tifffile.imwrite(tmp_path / "a.tif", with_bar, extratags=[(34682, "s", 0, about, True)])
    image = open_image(tmp_path / "a.tif")
    assert image.spacing_nm == pytest.approx({"y": 5, "x": 5})
    mask = ridge_model.segment(image).compute()
    assert mask.shape == (296, 256)
    assert mask[:256].any() and not mask[256:].any()


@pytest.mark.parametrize("suffix", [".ome.zarr", ".ome.tif", ".mrc", ".nii.gz"])
def test_an_origin_goes_from_the_reader_through_every_writer(tmp_path, suffix):
    precomputed(tmp_path / "volume")
    write_image(tmp_path / f"out{suffix}", open_image(tmp_path / "volume"), kind="image")
    written = open_image(tmp_path / f"out{suffix}")
    assert_array_equal(written.read(np.s_[0:5, 0:37, 0:50])[0], STACK)
    assert written.spacing_nm == pytest.approx(SPACING, rel=1e-5)
    origin = dict(written.stored.geometry.origin)
    assert origin == pytest.approx({"z": 30, "y": 200, "x": 100}, rel=1e-5)


def test_a_mask_lies_on_its_nifti_image_in_another_program(tmp_path, em, em_model):
    affine = np.diag([-1e-5, 1e-5, 2e-5, 1])
    affine[:3, 3] = (0.5, -0.25, 0.125)
    nibabel.Nifti1Image(em.pixels.T, affine).to_filename(tmp_path / "in.nii")
    em_model.segment_to_file(tmp_path / "in.nii", tmp_path / "mask.nii.gz")
    image, mask = (SimpleITK.ReadImage(tmp_path / name) for name in ("in.nii", "mask.nii.gz"))
    for about in ("GetSize", "GetOrigin", "GetSpacing", "GetDirection"):
        assert_allclose(getattr(mask, about)(), getattr(image, about)(), rtol=1e-5)
    expected = em_model.segment(tmp_path / "in.nii").compute()
    assert expected.any()
    assert_array_equal(SimpleITK.GetArrayFromImage(mask), expected.T)


def test_a_mask_lies_on_its_mrc_image(tmp_path, em, em_model):
    with mrcfile.new(tmp_path / "in.mrc", em.pixels.astype(np.int16)) as file:
        file.voxel_size = tuple(10 * step for step in em.spacing[::-1])
        file.header.origin = (1000, 2000, 3000)
    em_model.segment_to_file(tmp_path / "in.mrc", tmp_path / "mask.mrc")
    with mrcfile.open(tmp_path / "mask.mrc") as mask, mrcfile.open(tmp_path / "in.mrc") as image:
        assert_allclose(mask.voxel_size.tolist(), image.voxel_size.tolist())
        assert_allclose(mask.header.origin.tolist(), image.header.origin.tolist())
        assert_array_equal(mask.data, em_model.segment(tmp_path / "in.mrc").compute())


def test_a_time_step_is_kept(tmp_path):
    about = {"axes": "TYX", "finterval": 30}
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, metadata=about)
    write_image(tmp_path / "a.ome.zarr", open_image(tmp_path / "a.tif"), kind="image")
    (pyramid,) = zarr.open_group(tmp_path / "a.ome.zarr", mode="r").attrs["ome"]["multiscales"]
    assert pyramid["axes"][0] == {"name": "t", "type": "time", "unit": "second"}
    assert pyramid["datasets"][0]["coordinateTransformations"][0]["scale"][0] == 30


def test_a_virtual_dataset_with_a_missing_part_is_not_read_as_zeros(tmp_path):
    layout = h5py.VirtualLayout(STACK.shape, STACK.dtype)
    layout[:] = h5py.VirtualSource("gone.h5", "data", STACK.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    with pytest.raises(InputError, match=r"gone\.h5"):
        open_image(tmp_path / "a.h5")


@pytest.mark.real_data
@pytest.mark.skipif(not VENDOR.is_dir(), reason="SEGTRANSFER_DATA does not hold vendor/")
def test_real_files_of_instruments_read_as_their_reference_readers_say():
    expected = json.loads((VENDOR / "expected.json").read_text())
    images = {name: about for name, about in expected.items() if about["axes"]}
    # The source of the DM3 states only its scale. Gatan's own TIFF of it gives the pixels.
    twin = tifffile.imread(VENDOR / "test_loading_image_saved_with_DM.tif")
    images["test_dm_image_um_unit.dm3"] |= {"shape": list(twin.shape), "dtype": twin.dtype.name}
    assert_array_equal(open_image(VENDOR / "test_dm_image_um_unit.dm3"), twin)
    for name, about in images.items():
        image = open_image(VENDOR / name, series=0 if name.endswith(".lif") else None)
        values = np.asarray(image)
        assert image.axes == about["axes"], name
        assert (list(values.shape), values.dtype.name) == (about["shape"], about["dtype"]), name
        spacing = about["spacing_nm"] and pytest.approx(about["spacing_nm"], rel=1e-4)
        assert image.spacing_nm == spacing, name
