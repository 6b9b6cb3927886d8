"""Score many samples against the support vectors of an RBF machine, and make those fewer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from segtransfer._jit import jit
from segtransfer._lanes import aligned_zeros, decay, load, multiply_add, spread, store
from segtransfer._types import Array
from segtransfer.svm.kernels import squared_distances

_WIDTH = 16  # samples at a time
_GROUP = 6  # vectors at a time: with 16 samples, their sums fill 12 of AVX2's 16 registers
_SAMPLES_PER_TASK = 8192
_SHORTEST = 64
_LONGEST = 1500  # beyond this the search itself would be slow
_RIDGE = 1e-6


class KernelExpansion:
    """The functions ``f_c(x) = sum_j weights[j, c] exp(-|x - vectors[j]|^2 / (2 sigma^2)) + b_c``.

    A sample's score is the same to the last bit whatever its position, the layout of the input
    and the number of workers. See `rounding_error` for its precision.

    Parameters
    ----------
    vectors : (m, d) array
    weights : (m, k) array
    biases : (k,) array
    sigma : float
    """

    def __init__(self, vectors: Array, weights: Array, biases: Array, sigma: float) -> None:
        self.vectors, self.weights = np.asarray(vectors), np.asarray(weights)
        self.biases, self.sigma = np.asarray(biases), float(sigma)
        m, d = self.vectors.shape
        if self.biases.ndim != 1 or self.weights.shape != (m, len(self.biases)):
            raise ValueError(f"{m} vectors need weights of shape ({m}, k) and k biases.")
        # In units where the kernel is 2 ** (x.v - |x|^2 / 2 - |v|^2 / 2), centred for precision.
        scale = np.float32(np.sqrt(np.log2(np.e)) / self.sigma)
        centre = (self.vectors.sum(axis=0, dtype=np.float64) / max(m, 1)).astype(np.float32)
        padding = ((0, -m % _GROUP), (0, 0))
        scaled = np.pad((self.vectors.astype(np.float64) - centre) * scale, padding)
        scaled = scaled.astype(np.float32)
        self._operands = (
            centre,
            scale,
            scaled.reshape(len(scaled) // _GROUP, _GROUP, d).transpose(0, 2, 1).copy(),
            (-0.5 * np.square(scaled, dtype=np.float64).sum(axis=1)).astype(np.float32),
            np.pad(self.weights.astype(np.float32), padding).T.copy(),
            self.biases.astype(np.float32),
        )

    @property
    def rounding_error(self) -> float:
        """A generous estimate of how far a score lies from the float64 one."""
        half_norms = self._operands[3]
        reach = max(1, -half_norms.min(initial=0), abs(self.vectors).max(initial=0) / self.sigma)
        return float(2e-6 * reach * np.linalg.norm(self.weights, axis=0).max())

    def score(self, X: Array, workers: int = 1) -> Array:
        """Return the float32 (n, k) scores of the (n, d) samples `X`."""
        return self.score_planes(np.asarray(X).T, workers)

    def score_planes(self, planes: Array, workers: int = 1) -> Array:
        """Return the float32 (n, k) scores of the (d, n) samples `planes`.

        The result is stored by class: its transpose is contiguous.
        """
        if planes.ndim != 2 or len(planes) != self.vectors.shape[1]:
            raise ValueError(f"Got {planes.shape} as (d, n); d must be {self.vectors.shape[1]}.")
        n = planes.shape[1]
        scores = np.empty((len(self.biases), n), np.float32)

        def score_block(start: int) -> None:
            block = planes[:, start : start + _SAMPLES_PER_TASK].astype(np.float32, copy=False)
            _score(block, *self._operands, scores, start)

        starts = range(0, n, _SAMPLES_PER_TASK)
        if workers > 1 and len(starts) > 1:
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(score_block, starts))
        else:
            for start in starts:
                score_block(start)
        return scores.T


@jit()
def _score(
    planes: Array,
    centre: Array,
    scale: np.float32,
    groups: Array,
    half_norms: Array,
    weights: Array,
    biases: Array,
    scores: Array,
    offset: int,
) -> None:
    d, n = planes.shape
    strip, values = aligned_zeros(d * _WIDTH), aligned_zeros(len(half_norms) * _WIDTH)
    total = aligned_zeros(_WIDTH)
    row, misaligned = divmod(planes.strides[0], 4)
    for start in range(0, n, _WIDTH):
        count = min(_WIDTH, n - start)
        adjacent = count == _WIDTH and planes.strides[1] == 4 and not misaligned
        if not adjacent:
            for lane in range(count):
                for f in range(d):
                    strip[f * _WIDTH + lane] = planes[f, start + lane]
        norm = spread(0.0, _WIDTH)
        for f in range(d):
            if adjacent:
                x = load(planes, f * row + start, _WIDTH)
            else:
                x = load(strip, f * _WIDTH, _WIDTH)
            x = multiply_add(x - centre[f], scale, 0.0)
            store(strip, f * _WIDTH, x)
            norm = multiply_add(x, x, norm)

        for group in range(len(groups)):
            j = group * _GROUP
            s0, s1 = spread(half_norms[j], _WIDTH), spread(half_norms[j + 1], _WIDTH)
            s2, s3 = spread(half_norms[j + 2], _WIDTH), spread(half_norms[j + 3], _WIDTH)
            s4, s5 = spread(half_norms[j + 4], _WIDTH), spread(half_norms[j + 5], _WIDTH)
            for f in range(d):
                x = load(strip, f * _WIDTH, _WIDTH)
                s0 = multiply_add(x, groups[group, f, 0], s0)
                s1 = multiply_add(x, groups[group, f, 1], s1)
                s2 = multiply_add(x, groups[group, f, 2], s2)
                s3 = multiply_add(x, groups[group, f, 3], s3)
                s4 = multiply_add(x, groups[group, f, 4], s4)
                s5 = multiply_add(x, groups[group, f, 5], s5)
            store(values, j * _WIDTH, s0)
            store(values, (j + 1) * _WIDTH, s1)
            store(values, (j + 2) * _WIDTH, s2)
            store(values, (j + 3) * _WIDTH, s3)
            store(values, (j + 4) * _WIDTH, s4)
            store(values, (j + 5) * _WIDTH, s5)

        for c in range(len(biases)):
            sums = spread(biases[c], _WIDTH)
            for j in range(len(half_norms)):
                value = load(values, j * _WIDTH, _WIDTH)
                if c == 0:
                    value = decay(multiply_add(norm, -0.5, value))
                    store(values, j * _WIDTH, value)
                sums = multiply_add(value, weights[c, j], sums)
            store(total, 0, sums)
            for lane in range(count):
                scores[c, offset + start + lane] = total[lane]


def reduce_expansion(
    vectors: Array, weights: Array, sigma: float, samples: Array, error: float
) -> tuple[Array, Array, float]:
    """Return the rows of ``vectors`` to keep, their new weights, and what to add to the bias.

    Vectors are added greedily until the root-mean-square change of the function is below ``error``
    on ``samples`` and on the vectors themselves, which lie where the decision is close.
    """
    unchanged = (np.arange(len(weights)), weights, 0.0)
    if not _SHORTEST < len(weights) <= _LONGEST:
        return unchanged
    points = np.concatenate([vectors, samples])
    design = np.exp(squared_distances(points, vectors) / (-2 * sigma**2))
    means = design.mean(axis=0)
    design -= means
    gram = design.T @ design / len(points)
    overlap = gram @ weights
    # A Cholesky factor grows by one column per pick, and with it what each vector could still add.
    left, novelty, missing = overlap.copy(), gram.diagonal() + _RIDGE, float(weights @ overlap)
    factor = np.zeros_like(gram)
    kept: list[int] = []
    for count in range(len(weights)):
        if missing <= error**2:
            chosen = gram[np.ix_(kept, kept)] + _RIDGE * np.eye(count)
            fitted = np.linalg.solve(chosen, overlap[kept])
            return np.array(kept, int), fitted, float(means @ weights - means[kept] @ fitted)
        best = int(np.argmax(left**2 / novelty))
        root = np.sqrt(novelty[best])
        factor[count] = (gram[best] - factor[:count, best] @ factor[:count]) / root
        step = left[best] / root
        left -= step * factor[count]
        novelty = np.maximum(novelty - factor[count] ** 2, _RIDGE)
        novelty[best] = np.inf
        missing -= step**2
        kept.append(best)
    return unchanged
