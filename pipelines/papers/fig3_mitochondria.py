"""Fig. 3: boundary against background supervoxels of mitochondria.

The target is the EPFL hippocampus: samples come from its training stack and scores from its test
stack. vnc and cdeep3m each stand in for the paper's striatum.
"""

import numpy as np
from comparison import compare
from experiment import MANIFESTS, count, note, options, run, save
from scipy.ndimage import gaussian_filter

from segtransfer import open_image
from segtransfer.filters import supervoxels
from segtransfer.filters.slic import slic
from segtransfer.io.annotations.labels import open_labels
from segtransfer.io.annotations.manifest import read_manifest

STEP_NM, SMOOTHING_NM = 50, 5


def supervoxel_table(data, name, split):
    """Return the 20 histogram values of each supervoxel that is not inside, and its label."""
    note(f"Supervoxels of {name}, {split}")
    (entry,) = read_manifest(MANIFESTS / f"{name}.toml").entries(data, split)
    image = open_image(entry.image, spacing=entry.spacing, axes=entry.axes)
    whole = tuple(slice(0, n) for n in image.spatial_shape)
    spacing = np.array([image.spacing_nm[axis] for axis in "zyx"])
    grey = gaussian_filter(image.read(whole)[0], SMOOTHING_NM / spacing, output=np.float32)
    grey -= grey.mean()
    grey /= grey.std()
    labels = slic(grey, STEP_NM, spacing=spacing)
    X = supervoxels.histogram_features(grey, labels)
    classes = supervoxels.supervoxel_classes(labels, open_labels(entry.labels, image).read(whole))
    used = classes != supervoxels.INSIDE
    return X[used], classes[used] == supervoxels.BOUNDARY


def main(arguments):
    references = {
        name: supervoxel_table(arguments.data, name, "train") for name in ("vnc", "cdeep3m")
    }
    target, test = (supervoxel_table(arguments.data, "epfl", split) for split in ("train", "test"))
    note(f"Scoring {len(test[1]):,} supervoxels, {test[1].mean():.1%} of them boundary")
    rows, figure = compare(references, target, test, (1, 2, 4), arguments.runs, arguments.seed)
    save(arguments.out / "fig3_mitochondria", rows, figure)


if __name__ == "__main__":
    parser = options(__doc__, data=True)
    parser.add_argument("--runs", type=count, default=10)
    run(main, parser)
