"""How long a user of the napari plugin waits, in processor seconds of a real viewer.

    python benchmarks/interactive.py

It needs a display; on Linux, put ``xvfb-run -a -s "-screen 0 1600x1000x24"`` in front.
"""

import os
import statistics
import time
from functools import partial
from itertools import islice

import numpy as np
import zarr
from actions import by_size, middle
from commands import print_timings
from protocol import part
from simulated_user import new_user

from segtransfer import open_image
from segtransfer.io.outputs.writers import write_image

CLICKS = 10
HUGE = (2688, 6144, 6144)


def write_huge(stack, path):
    """Write an OME-Zarr pyramid that repeats a stack; its chunk files are links to a few."""
    group, datasets = zarr.open_group(path, mode="w"), []
    for name, step, chunks in (("0", 1, (16, 256, 256)), ("1", 8, (64, 64, 96))):
        period = stack[:, ::step, ::step]
        array = group.create_array(name, data=period, chunks=chunks, dimension_names=tuple("zyx"))
        counts = np.array(array.cdata_shape)
        array.resize((HUGE[0], HUGE[1] // step, HUGE[2] // step))
        for index in np.ndindex(array.cdata_shape):
            source, link = (path.joinpath(name, "c", *map(str, i)) for i in (index % counts, index))
            if index[2] == 0:
                link.parent.mkdir(parents=True, exist_ok=True)
            if link != source:
                link.hardlink_to(source)
        scale = {"type": "scale", "scale": [5, 5 * step, 5 * step]}
        datasets.append({"path": name, "coordinateTransformations": [scale]})
    axes = [{"name": axis, "type": "space", "unit": "nanometer"} for axis in "zyx"]
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}


def until_shown(user, action, is_shown=lambda picture: True):
    """Return the processor seconds from an action to the new objects on screen."""

    def has_come():
        picture = user.annotator.picture
        layer = picture and user.annotator.overlays.layer(picture.kind)
        is_drawn = layer is not None and np.shares_memory(layer.data, picture.values)
        return is_drawn and not np.array_equal(picture.values, old) and is_shown(picture)

    old, start = user.annotator.picture.values, time.process_time()
    action()
    user.wait(has_come)
    return time.process_time() - start


def clicks(user, places, button):
    """Time a click at each place, and then take it back."""
    seconds = []
    for place in places:
        seconds.append(until_shown(user, partial(user.click, place, button)))
        user.key("Z", "Control")
        user.wait()
    return f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s"


def rows_for(user, path):
    user.start_afresh()
    user.panel.controller.open_files([str(path)])
    if path.is_dir():
        user.viewer.scene.camera.zoom = 1 / 5  # one voxel per pixel
    user.wait()
    start, choose = (
        time.process_time(),
        partial(user.press, user.panel.start.subjects["mitochondria"]),
    )
    seconds = until_shown(user, choose, lambda one: one.values.any())
    yield "choosing the model to the first objects", f"{seconds:.1f} s"
    user.wait()
    yield "until all work is done", f"{time.process_time() - start:.1f} s"
    user.wait(lambda: not user.session.encoding.is_busy)  # which would count as the clicks' time
    picture = user.annotator.picture
    corner, ids = [along.start for along in picture.view.region[1:]], picture.ids[0]
    objects = [middle(where) + corner for where in islice(by_size(ids), CLICKS)]
    yield "deleting", clicks(user, objects, "Right")
    yield "outlining", clicks(user, objects, "Left")
    stroke = partial(user.drag, [objects[0] - 100, objects[0] + 100], modifier="Control")
    yield "outlining along a stroke", f"{until_shown(user, stroke):.1f} s"
    user.key("Z", "Control")
    user.wait()
    user.key("E")
    yield "a dab of the eraser", clicks(user, objects, "Left")
    user.click(objects[0], "Right")
    user.wait()
    yield "updating the rest", f"{until_shown(user, partial(user.key, 'R')):.1f} s"
    user.wait()


def viewer_rows(folder):
    os.environ["SEGTRANSFER_AUTOSAVE"] = str(folder)
    os.environ["SEGTRANSFER_CACHE"] = str(folder / "cache")
    epfl, heart = part("epfl"), part("cardiac_tem", "all")
    write_huge(np.asarray(epfl.images[0])[:, :512], huge := folder / "huge.ome.zarr")
    user = new_user()
    micrograph = open_image(heart.entries[0].image, spacing="6nm")
    write_image(path := folder / "heart.tif", micrograph, kind="image")
    for name, source in (("Micrograph", path), ("100 G voxels", huge)):
        yield from ((f"{name}: {work}", result) for work, result in rows_for(user, source))
    user.viewer.close()


if __name__ == "__main__":
    print_timings(__doc__, {"viewer": viewer_rows})
