"""A folder is a stack only if its pictures may be slices of one."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from segtransfer import InputError, evaluate, measure, open_image
from segtransfer.model.inputs import open_images


def tissue(depth_sigma):
    """Grey slices and their labels. With a sigma of 0, the slices have nothing in common."""
    noise = np.random.default_rng(0).normal(size=(2, 6, 200, 200))
    field = ndimage.gaussian_filter(noise[0], (depth_sigma, 4, 4))
    field /= field.std()
    return (128 + 30 * field + 8 * noise[1]).clip(0, 255).astype(np.uint8), np.uint8(field > 1.2)


def saved(folder, planes, name="cell{}.tif"):
    for number, plane in enumerate(planes):
        tifffile.imwrite(Path(folder, name.format(number)), plane)
    return folder


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize("name", ["cell{}.tif", "mouse_{}_z0.tif"])
def test_separate_pictures_are_no_stack_unless_the_axes_say_so(tmp_path, kind, name):
    folder = saved(tmp_path, tissue(0)[kind], name)
    for source in (folder, folder / "*.tif"):
        with pytest.raises(InputError, match=r"separate images.*batch"):
            open_image(source)
        assert [image.shape for image in open_images(source)] == [(200, 200)] * 6
    assert open_image(folder, axes="zyx").is_3d


def test_separate_label_images_are_measured_as_frames(tmp_path):
    labels = tissue(0)[1]
    folder = saved(tmp_path, labels, "{}.tif")
    for call in (measure, lambda source: evaluate(source, source)):
        with pytest.raises(InputError, match="separate images"):
            call(folder)
    assert measure(folder, axes="tyx").objects == sum(ndimage.label(one)[1] for one in labels)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize("shift", [0, 9])
def test_thick_or_unaligned_sections_are_a_stack(tmp_path, kind, shift):
    planes = [np.roll(one, shift * (n % 2), (0, 1)) for n, one in enumerate(tissue(0.7)[kind])]
    assert open_image(saved(tmp_path, planes)).shape == (6, 200, 200)


def test_narrow_crops_of_thick_sections_are_a_stack_but_centred_cells_are_not(tmp_path):
    noise = np.random.default_rng(1).normal(size=(2, 10, 100, 100))
    detail = ndimage.gaussian_filter(noise, (0, 0, 2, 2))
    sections = detail[0] + 0.17 * np.roll(detail[0], 1, axis=0)
    assert open_image(saved(tmp_path, sections, "a{}.tif") / "a*.tif").shape == (10, 100, 100)
    cells = detail[0] + 0.33 * detail[1, 0]
    with pytest.raises(InputError, match="separate images"):
        open_image(saved(tmp_path, cells, "b{}.tif") / "b*.tif")


def test_sparse_masks_and_named_slices_are_stacks(tmp_path):
    labels = tissue(0)[1]
    for name, planes in (
        ("a{}.tif", labels * [[[n % 3 == 0]] for n in range(6)]),
        ("b_z{}.tif", labels),
    ):
        assert open_image(saved(tmp_path, planes, name) / name.format("*")).is_3d


def test_a_zarr_group_of_several_images_gives_none_unasked(tmp_path):
    import zarr

    group, images = zarr.open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=2), []
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    for name, size in (("left", 4), ("right", 8)):
        group.create_array(name, data=np.full((9, 9), size, np.uint8))
        level = {
            "path": name,
            "coordinateTransformations": [{"type": "scale", "scale": [size] * 2}],
        }
        images.append({"version": "0.4", "axes": axes, "datasets": [level]})
    group.attrs["multiscales"] = images
    with pytest.raises(InputError, match=r"several images: 0: left.*1: right"):
        open_image(path)
    for image in (open_image(path, series="right"), open_image(path / "right")):
        assert np.max(image) == 8 and image.spacing_nm == {"y": 8, "x": 8}
