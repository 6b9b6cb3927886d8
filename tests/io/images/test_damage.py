"""A damaged file is read or refused in one line: never a traceback."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from segtransfer import InputError, open_image
from segtransfer._grid import whole
from segtransfer.io.annotations.clicks import read_clicks
from segtransfer.io.annotations.labels import open_labels
from segtransfer.io.annotations.manifest import read_manifest
from segtransfer.io.images.summary import image_summary

VALUES = np.arange(5 * 20 * 30, dtype=np.uint8).reshape(5, 20, 30)
IMAGE = open_image(VALUES, spacing="40,5,5")
DRIVE = Path(__file__).parents[3] / "data_manifests/drive.toml"
NOISE = [b"", b"\0", b"\xff", b"\n", b'"', b",", b"-", b"nan", b"9" * 30, b"e99", b"[", b"*", b"."]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 700), st.integers(0, 4), st.sampled_from(NOISE) | st.binary(max_size=3)
    ),
    min_size=1,
    max_size=3,
)


def text(content):
    return lambda path: path.write_text(content)


def describe(path):
    return image_summary(open_image(path))


FILES = {
    "clicks.csv": (
        text("image,z,y,x,label\na.tif,1,12,20,mito\na.tif,4,9.5,7,0\n"),
        lambda path: read_clicks(path, [IMAGE]),
    ),
    "tracing.swc": (
        text("1 2 5 10 2 1.5 -1\n2 2 25 10 3 2 1\n3 2 20 4 3 1 2\n"),
        lambda path: open_labels(path, IMAGE).read(whole(VALUES.shape)),
    ),
    "manifest.toml": (
        text(DRIVE.read_text()),
        lambda path: read_manifest(path).entries(path.parent, "all"),
    ),
    "stack.tif": (
        lambda path: tifffile.imwrite(path, VALUES, imagej=True, compression="zlib"),
        describe,
    ),
    "picture.png": (PIL.Image.fromarray(VALUES[0]).save, describe),
}


@pytest.mark.parametrize("name", FILES)
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(edits=EDITS)
def test_damaged_files(tmp_path_factory, name, edits):
    write, read = FILES[name]
    path = tmp_path_factory.getbasetemp() / name
    write(path)
    data = bytearray(path.read_bytes())
    for at, length, noise in edits:
        at %= len(data)
        data[at : at + (len(noise) if length == 4 else length)] = noise
    path.write_bytes(data)
    try:
        read(path)
    except InputError as error:
        assert len(str(error).splitlines()) == 1
