"""The manifest, the reader and the samples, which need napari but no display."""

from importlib.resources import files

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

from segtransfer import InputError, open_image
from segtransfer.io.images.registry import _READERS
from segtransfer.io.outputs.writers import write_image
from segtransfer.plugin import file_menu, launch
from segtransfer.plugin.file_menu import get_reader
from segtransfer.plugin.layer_source import LayerSource

npe2 = pytest.importorskip("npe2")
Layer = pytest.importorskip("napari.layers").Layer

PIXELS = np.random.default_rng(0).integers(0, 255, (5, 2, 20, 30), np.uint8)
MANIFEST = files("segtransfer.plugin") / "napari.yaml"


def layers_of(path):
    return [Layer.create(*layer) for layer in get_reader(str(path))(str(path))]


def test_the_installed_manifest_offers_every_format():
    (reader,) = npe2.PluginManifest.from_distribution("segtransfer").contributions.readers
    assert set(reader.filename_patterns) == {
        f"*{suffix}" for suffix in (*_READERS, ".model", ".segtransfer")
    }
    assert get_reader("notes.txt") is None


def test_the_manifest_names_only_what_exists(gui):
    manifest = npe2.PluginManifest.from_file(MANIFEST)
    manifest.validate_imports()
    assert manifest.contributions.widgets[0].display_name == "Adapt and segment"


def test_channels_become_layers_that_remember_their_file(tmp_path):
    metadata = {"axes": "ZCYX", "spacing": 0.04, "unit": "um"}
    path = tmp_path / "two.tif"
    tifffile.imwrite(path, PIXELS, imagej=True, resolution=(200, 200), metadata=metadata)
    second = layers_of(path)[1]
    np.testing.assert_array_equal(second.data, PIXELS[:, 1])
    assert list(second.scale) == [40, 5, 5] and str(second.units[0]) == "nanometer"
    opened = LayerSource(second).open()
    assert (opened.path, opened.options) == (str(path), {"channel": 1})
    assert LayerSource(second, "tyx").open().options == {"channel": 1, "axes": "tcyx"}

    second.data = PIXELS[:, 0]  # no longer what the file holds
    opened = LayerSource(second).open()
    assert opened.path is None and opened.image.spacing_nm == {"z": 40, "y": 5, "x": 5}


def test_a_file_in_another_axis_order_is_shown_as_zyx(tmp_path):
    nibabel.save(nibabel.Nifti1Image(PIXELS[:, 0].T, np.eye(4)), path := tmp_path / "a.nii")
    (layer,) = layers_of(path)
    np.testing.assert_array_equal(layer.data, PIXELS[:, 0])
    assert LayerSource(layer).open().path == str(path)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_pictures_show_their_colours(tmp_path, mode):
    picture = PIL.Image.fromarray(np.moveaxis(PIXELS[:3, 0], 0, -1)).convert(mode)
    picture.save(path := tmp_path / "a.png")
    (layer,) = layers_of(path)
    np.testing.assert_array_equal(layer.data, picture.convert("L" if mode == "L" else "RGB"))
    assert layer.rgb == (mode != "L") and LayerSource(layer).open().path == str(path)


def test_a_pyramid_stays_one(tmp_path):
    pixels = np.tile(PIXELS[0, 0], (110, 70))
    write_image(path := tmp_path / "a.zarr", open_image(pixels), kind="image")
    (layer,) = layers_of(path)
    assert layer.multiscale and LayerSource(layer).open().image.shape == pixels.shape


def test_a_scale_with_no_unit_gives_proportions_alone():
    image = LayerSource(Layer.create(PIXELS[:, 0], {"scale": (8, 2, 2)}, "image")).open().image
    assert image.spacing_nm is None and image.aspect == (4, 1, 1)
    with pytest.raises(InputError, match="do not fit"):
        LayerSource(Layer.create(PIXELS, {}, "image"), "zcyx")


@pytest.mark.parametrize("sample", [file_menu.synthetic_em, file_menu.retina])
def test_samples_end_with_the_image_to_segment(sample):
    layers = [Layer.create(*layer) for layer in sample()]
    assert [layer.visible for layer in layers] == [False] * (len(layers) - 1) + [True]
    assert LayerSource(layers[-1]).open().image.spatial_shape[-1] >= 256


def test_no_display_is_one_line(monkeypatch):
    monkeypatch.setattr(launch, "has_display", lambda: False)
    with pytest.raises(InputError, match="needs a display"):
        launch.launch([])
