"""Synthetic images with their truth, for the demo, the plugin's samples, notebooks and tests.

Each kind comes in two domains that differ as two laboratories' acquisitions do.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from segtransfer._types import Array, Region, Shape

DomainName = Literal["reference", "target"]

EM_SPACING_NM = (10.0, 10.0, 10.0)
"""The voxel size of ``em_stack`` along z, y and x."""

_VOXELS_PER_CELL = 110_000
_VOXELS_PER_MITOCHONDRION = 190_000


@dataclass(frozen=True)
class _Stain:
    """Grey levels from 0 to 1, and lengths in voxels."""

    cytoplasm: float
    membrane: float
    matrix: float
    cristae: float
    cristae_period: float
    vesicle: float
    cluster: float
    noise: float


# The target has more noise, paler mitochondria with coarser cristae, and darker vesicles.
_STAINS = {
    "reference": _Stain(0.74, 0.30, 0.30, 0.07, 5.0, 0.50, 0.72, 0.035),
    "target": _Stain(0.62, 0.22, 0.46, 0.13, 7.0, 0.25, 0.58, 0.065),
}


def em_stack(
    domain: DomainName, shape: Shape = (48, 192, 192), seed: int = 0
) -> tuple[Array, Array]:
    """Make a stack like an electron micrograph, with voxels of 10 nm.

    The mitochondria are 200 to 500 nm across and lie among membranes and clusters of vesicles.

    Parameters
    ----------
    domain
        "reference", or "target" for more noise, paler mitochondria and darker vesicles.
    shape, seed
        Its lengths along z, y and x, and the seed of its content.

    Returns
    -------
    image, truth
        The uint8 stack, and where its mitochondria are.

    Examples
    --------
    >>> from segtransfer import examples
    >>> stack, truth = examples.em_stack("reference", (16, 96, 96))
    >>> stack.shape, bool(truth.any())
    ((16, 96, 96), True)
    """
    stain = _STAINS[domain]
    random = np.random.default_rng([seed, domain == "target"])
    image = stain.cytoplasm + 0.03 * _smooth_noise(shape, 2.0, random)
    image += _membranes(shape, random) * (stain.membrane - image)
    truth = np.zeros(shape, bool)
    count = max(2, round(np.prod(shape) / _VOXELS_PER_MITOCHONDRION))
    for number, centre in enumerate(_spread_points(shape, count + (count + 1) // 2, random)):
        box, offsets, radius = _ellipsoid(shape, centre, random)
        if number % 3 == 1:
            inside = (radius < 1) & ~truth[box]
            image[box][inside] = _vesicles(radius.shape, stain, random)[inside]
        else:
            inside = radius < 1
            stripes = np.sin(2 * np.pi * offsets[..., 0] / stain.cristae_period)
            texture = np.where(
                radius > 0.88, stain.membrane, stain.matrix + stain.cristae * stripes
            )
            image[box][inside] = texture[inside]
            truth[box] |= inside
    image = ndimage.gaussian_filter(image, 0.7) + stain.noise * random.standard_normal(shape)
    return _to_uint8(image), truth


def vessels(domain: DomainName, shape: Shape = (256, 256), seed: int = 0) -> tuple[Array, Array]:
    """Make a picture of dark, branching vessels.

    Parameters
    ----------
    domain
        "reference", or "target" for wider, fainter vessels with noise, uneven light and dark spots.
    shape, seed
        Its height and width, and the seed of its content.

    Returns
    -------
    image, truth
        The uint8 picture, and where its vessels are.

    Examples
    --------
    >>> from segtransfer import examples
    >>> picture, truth = examples.vessels("target")
    >>> bool(picture[truth].mean() < picture.mean())
    True
    """
    is_target = domain == "target"
    random = np.random.default_rng([seed, is_target])
    widest, contrast, noise, shading = (
        (3.4, 0.15, 0.035, 0.07) if is_target else (2.6, 0.3, 0.015, 0.02)
    )
    radii = _vessel_radii(shape, widest, random)
    distance, nearest = ndimage.distance_transform_edt(radii == 0, return_indices=True)
    radius = radii[tuple(nearest)]
    truth = distance <= radius
    darkness = ndimage.gaussian_filter(truth * (0.5 + 0.5 * radius / widest), 0.9)
    if is_target:
        darkness = np.maximum(darkness, np.clip(_smooth_noise(shape, 3.0, random) - 1.8, 0, 1))
    light = 0.62 + shading * _smooth_noise(shape, 30.0, random)
    return _to_uint8(light - contrast * darkness + noise * random.standard_normal(shape)), truth


def simulated_clicks(truth: Array, count: int, seed: int = 0) -> list[tuple[int, ...]]:
    """Draw clicks uniformly, half on the objects and half off them.

    Parameters
    ----------
    truth
        1 on the objects and 0 elsewhere.
    count, seed
        The number of clicks, and the seed of the draw.

    Returns
    -------
    list
        Rows of ``([z,] y, x, label)``.

    Examples
    --------
    >>> from segtransfer import examples
    >>> [click[-1] for click in examples.simulated_clicks(examples.vessels("target")[1], 4)]
    [0, 0, 1, 1]
    """
    random = np.random.default_rng(seed)
    return [
        (*point, label)
        for label in (0, 1)
        for point in random.choice(np.argwhere(truth == label), count // 2, replace=False).tolist()
    ]


def _to_uint8(image: Array) -> Array:
    # Black would be taken for padding.
    return np.clip(255 * image, 1, 255).astype(np.uint8)


def _smooth_noise(shape: Shape, sigma: float, random: np.random.Generator) -> Array:
    noise = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), sigma)
    return (noise - noise.mean()) / noise.std()


def _membranes(shape: Shape, random: np.random.Generator) -> Array:
    """Return 1 on the walls between warped Voronoi cells, falling to 0 beside them."""
    seeds = random.uniform(0, shape, (max(4, int(np.prod(shape)) // _VOXELS_PER_CELL), 3))
    coarse = tuple((length + 1) // 2 for length in shape)
    places = [2 * index + 2.5 * _smooth_noise(coarse, 6.0, random) for index in np.indices(coarse)]
    distances = KDTree(seeds).query(np.stack(places, axis=-1), k=2)[0]
    gap = ndimage.zoom(distances[..., 1] - distances[..., 0], np.divide(shape, coarse), order=1)
    return np.clip(2.2 - gap / 1.2, 0, 1).astype(np.float32)


def _spread_points(shape: Shape, count: int, random: np.random.Generator) -> Array:
    """Return random points, each the farthest of a few candidates from those before it."""
    low, high = np.multiply(shape, (0.25, 0.08, 0.08)), np.multiply(shape, (0.75, 0.92, 0.92))
    points = random.uniform(low, high, (1, 3))
    while len(points) < count:
        candidates = random.uniform(low, high, (30, 3))
        points = np.r_[points, [candidates[KDTree(points).query(candidates)[0].argmax()]]]
    return points


def _ellipsoid(
    shape: Shape, centre: Array, random: np.random.Generator
) -> tuple[Region, Array, Array]:
    """Return a box, its voxels in the ellipsoid's own axes, and their radius (1 = the surface)."""
    half_axes = random.uniform((18, 12, 10), (25, 17, 15))
    box = tuple(
        slice(max(0, int(middle) - 26), min(length, int(middle) + 27))
        for middle, length in zip(centre, shape, strict=True)
    )
    rotation = np.linalg.qr(random.standard_normal((3, 3)))[0]
    offsets = (np.moveaxis(np.mgrid[box], 0, -1) - centre) @ rotation
    return box, offsets, np.linalg.norm(offsets / half_axes, axis=-1)


def _vesicles(shape: Shape, stain: _Stain, random: np.random.Generator) -> Array:
    distance = ndimage.distance_transform_edt(random.random(shape) > 0.006)
    return np.where((distance > 1) & (distance < 2.4), stain.vesicle, stain.cluster)


def _vessel_radii(shape: Shape, widest: float, random: np.random.Generator) -> Array:
    """Return the vessels' radii on their centrelines, and 0 elsewhere."""
    radii, size = np.zeros(shape), np.array(shape)
    trunks = max(2, round(float(np.sqrt(size.prod())) / 64))
    tips = []
    for angle in 2 * np.pi * (np.arange(trunks) + random.random()) / trunks:
        start = size / 2 - 0.48 * size * (np.sin(angle), np.cos(angle))
        tips.append((start, angle + random.normal(0, 0.5), widest))
    while tips:
        place, angle, radius = tips.pop()
        bend = 0.0
        for _ in range(random.integers(size.min() // 6, size.min() // 3) + 1):
            if (place < 0).any() or (place >= size).any():
                break
            radii[tuple(place.astype(int))] = radius
            bend = 0.9 * bend + random.normal(0, 0.015)
            angle += bend
            place = place + np.array([np.sin(angle), np.cos(angle)])
        else:
            if radius > 0.5 * widest:
                side = random.choice([-1, 1])
                tips.append((place, angle + 0.2 * side, 0.8 * radius))
                tips.append((place, angle - 0.9 * side, 0.55 * radius))
    return radii
