"""Steerable features and centreline labels of the ridge data sets, for Figs. 4 and 5."""

from typing import NamedTuple

import numpy as np
from experiment import MANIFESTS, draw_balanced, note
from scipy.ndimage import binary_erosion, distance_transform_edt
from skimage.morphology import skeletonize

from segtransfer import open_image
from segtransfer.filters.steerable import steerable_features
from segtransfer.io.annotations.labels import open_labels
from segtransfer.io.annotations.manifest import read_manifest

SIGMAS = (1.0, 2.0, 4.0)
TARGETS = ("stare", "drive")
TRAINING_PIXELS, SCORED_PIXELS = 2000, 5000  # per image


class Pixels(NamedTuple):
    """One image. Pixels of a ridge that are off its centreline belong to neither class."""

    grey: np.ndarray
    features: np.ndarray
    centreline: np.ndarray
    used: np.ndarray


def entries(data, name, split):
    return read_manifest(MANIFESTS / f"{name}.toml").entries(data, split)


def read_pixels(entry, *, dark):
    """Dark ridges are inverted, so that the domains agree in polarity as the paper's do."""
    image = open_image(entry.image)
    whole = tuple(slice(0, n) for n in image.spatial_shape)
    grey = image.read(whole)[1 if image.is_rgb else 0, 0].astype(np.float32)
    ridges = open_labels(entry.labels, image).read(whole)[0] > 0
    view, extended = np.ones_like(ridges), grey
    if entry.mask:  # continue the image beyond its field of view, whose rim is no ridge
        view = open_labels(entry.mask, image).read(whole)[0] > 0
        rim = ~binary_erosion(view, iterations=4)
        nearest = distance_transform_edt(rim, return_distances=False, return_indices=True)
        extended = grey[tuple(nearest)]
    planes = steerable_features((-extended if dark else extended)[None], SIGMAS)[:, 0]
    features = np.moveaxis(planes, 0, -1)
    features /= np.maximum(np.sqrt(np.square(features[view]).mean(axis=0)), 1e-12)
    centreline = skeletonize(ridges)
    return Pixels(grey, features, centreline, view & (centreline | ~ridges))


def pixel_table(data, name, split, rng):
    """Sample every image: half centreline for training, uniformly for the test split."""
    note(f"Features of {name}, {split}")
    parts = []
    for entry in entries(data, name, split):
        pixels = read_pixels(entry, dark=name in TARGETS)
        X, y = pixels.features[pixels.used], pixels.centreline[pixels.used]
        if split == "test":
            rows = rng.permutation(len(y))[:SCORED_PIXELS]
        else:
            rows = draw_balanced(y, TRAINING_PIXELS, rng)
        parts.append((X[rows], y[rows]))
    return tuple(np.concatenate(column) for column in zip(*parts, strict=True))


def add_target_option(parser):
    parser.add_argument("--drive", metavar="FOLDER", help="use DRIVE as the target, not STARE")


def target_of(arguments):
    """Return the target's folder and name."""
    return (arguments.drive, "drive") if arguments.drive else (arguments.data, "stare")
