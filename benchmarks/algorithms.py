"""Our compiled kernels and solvers alone, each beside a peer.

    python benchmarks/algorithms.py [PART ...]

``libraries.py`` says what the filters are worth inside a whole job.
"""

import os
import time
import tracemalloc
from functools import partial

import numpy as np
import SimpleITK
from commands import beside, best_seconds, print_timings
from protocol import part
from scipy import ndimage
from skimage import segmentation
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from segtransfer import MarginalSVC, SharedSVC
from segtransfer.filters.gaussian import gaussian
from segtransfer.filters.morphology import opening
from segtransfer.filters.slic import COMPACTNESS, slic
from segtransfer.filters.steerable import TRUNCATE, steerable_features
from segtransfer.filters.supervoxels import supervoxel_means
from segtransfer.svm.expansion import KernelExpansion
from segtransfer.svm.kernels import mean_distance

SIGMAS = (1, 2, 4)  # of the steerable bank
STEP = 8  # between SLIC's seeds
ITERATIONS = 10
SLIC_SHAPE = (48, 320, 320)  # the middle of EPFL's test crop
SCORED_SHAPE = (400_000, 42)
VECTORS = 600
REFERENCE = 2000  # samples of the shared SVM's domains
TARGET = 80
COST = 10.0
DOMAINS = 35  # as in Scott's study of marginal transfer
ROWS = 5000


def scipy_bank(image):
    """The 14 derivatives per scale, sharing the y passes as ours do."""
    derivatives = []
    for sigma in SIGMAS:
        for y_order in range(5):
            rows = ndimage.gaussian_filter1d(image, sigma, 1, y_order, truncate=TRUNCATE)
            for x_order in range(y_order == 0, 5 - y_order):
                derivatives.append(
                    ndimage.gaussian_filter1d(rows, sigma, 2, x_order, truncate=TRUNCATE)
                )
    return derivatives


def filter_rows(folder):
    def compared(ours, theirs):
        return beside(best_seconds(ours, 9), "scipy.ndimage", best_seconds(theirs, 3))

    random = np.random.default_rng(0)
    stack = random.standard_normal((64, 256, 256), np.float32)
    image = random.standard_normal((1, 700, 700), np.float32)
    for name, block, along_z in ("64x256x256", stack, 1), ("700x700", image, 0):
        for sigma in 0.7, 2, 8:
            sigmas = (sigma * along_z, sigma, sigma)
            ours = partial(gaussian, block, sigmas)
            theirs = partial(ndimage.gaussian_filter, block, sigmas, truncate=3)
            yield f"Gaussian, sigma {sigma}, {name}", compared(ours, theirs)
        ours = partial(opening, block, (4 * along_z, 4, 4))
        theirs = partial(ndimage.grey_opening, block, (1 + 8 * along_z, 9, 9))
        yield f"Box opening, radius 4, {name}", compared(ours, theirs)
    ours, theirs = partial(steerable_features, image, SIGMAS), partial(scipy_bank, image)
    yield "Steerable bank, 42 features, 700x700; SciPy does not steer", compared(ours, theirs)


def quality(labels, truth):
    """Ragged outlines raise recall by chance, so their share of all voxels is given beside it."""
    outlines = segmentation.find_boundaries(labels)
    wanted = segmentation.find_boundaries(truth)
    near = ndimage.binary_dilation(outlines)
    best = (supervoxel_means(truth, labels) > 0.5)[labels]
    return (
        f"{len(np.unique(labels))} supervoxels, boundary recall {outlines[wanted].mean():.3f} "
        f"({near[wanted].mean():.3f} within one voxel), outline share {outlines.mean():.3f}, "
        f"best possible IoU {(best & truth).sum() / (best | truth).sum():.3f}"
    )


def simpleitk_slic(block):
    method = SimpleITK.SLICImageFilter()
    method.SetSuperGridSize([STEP] * 3)
    method.SetSpatialProximityWeight(COMPACTNESS)
    method.SetMaximumNumberOfIterations(ITERATIONS)
    method.SetEnforceConnectivity(True)
    method.SetNumberOfThreads(1)
    method.SetNumberOfWorkUnits(1)
    return SimpleITK.GetArrayFromImage(method.Execute(SimpleITK.GetImageFromArray(block)))


def skimage_slic(block):
    # It divides the grey values by their range, so this compactness is the same as ours.
    compactness = COMPACTNESS / np.ptp(block)
    return segmentation.slic(
        block, block.size // STEP**3, compactness, ITERATIONS, channel_axis=None
    )


def slic_rows(folder):
    epfl = part("epfl", "test")
    lengths = zip(epfl.truths[0].shape, SLIC_SHAPE, strict=True)
    middle = tuple(slice((n - k) // 2, (n + k) // 2) for n, k in lengths)
    grey, truth = np.asarray(epfl.images[0])[middle], epfl.truths[0][middle]
    block = ((grey - grey.mean()) / grey.std()).astype(np.float32)
    our_slic = partial(slic, block, STEP, iterations=ITERATIONS)
    ours = best_seconds(our_slic, 4)
    yield "Our supervoxels", quality(our_slic(), truth)
    for peer, method in (("SimpleITK", simpleitk_slic), ("scikit-image", skimage_slic)):
        start = time.perf_counter()
        labels = method(block)
        theirs = time.perf_counter() - start
        yield f"3D SLIC, {block.size / 1e6:.1f} M voxels, one core", beside(ours, peer, theirs)
        yield f"Those of {peer}", quality(labels, truth)


def scoring_rows(folder):
    random, (rows, features), sigma = np.random.default_rng(0), SCORED_SHAPE, 9.0
    # With random labels and a low cost, every sample becomes a support vector.
    peer = SVC(C=0.1, gamma=0.5 / sigma**2)
    peer.fit(random.normal(size=(VECTORS, features)), np.arange(VECTORS) % 2)
    ours = KernelExpansion(peer.support_vectors_, peer.dual_coef_.T, peer.intercept_, sigma)
    X, cores = random.standard_normal(SCORED_SHAPE, np.float32), os.cpu_count() or 1
    work = f"Scoring {rows:,} rows of {features} values on {VECTORS} vectors"
    theirs = 10 * best_seconds(lambda: peer.decision_function(X[: rows // 10]), 3)
    seconds = best_seconds(lambda: ours.score(X, cores))
    yield f"{work}, {cores} cores", beside(seconds, "SVC.decision_function, on one,", theirs)
    error = abs(ours.score(X[:1000])[:, 0] - peer.decision_function(X[:1000])).max()
    yield "The largest difference of their scores", f"{error:.0e}"
    vectors, planes = peer.support_vectors_.astype(np.float32), X.T.copy()

    def multiply(block):
        out = np.empty((block, VECTORS), np.float32)
        for some in X.reshape(-1, block, features):
            np.matmul(some, vectors.T, out=out)

    with threadpool_limits(1):
        theirs = min(best_seconds(partial(multiply, block), 3) for block in (200, 1000, 4000))
    seconds = best_seconds(lambda: ours.score_planes(planes))
    yield f"{work}, one core", beside(seconds, "the matrix product alone", theirs)


def related_domains(features):
    """Two noisy, related domains; the target's rows come last."""
    rng = np.random.default_rng(0)
    domain = np.repeat([1, 0], [REFERENCE, TARGET])
    X = rng.normal(size=(len(domain), features))
    boundary = X[:, 0] + X[:, 1] * X[:, 2] / 2 + (domain == 0) * (X[:, 3] + 1) / 2
    return X, boundary + 0.3 * rng.normal(size=len(X)) > 0, domain


def solver_rows(folder):
    X, y, domain = related_domains(20)
    smo, osqp = (SharedSVC(COST, sigma=mean_distance(X), solver=s) for s in ("smo", "osqp"))
    ours = best_seconds(partial(smo.fit, X, y, domain))
    theirs = best_seconds(partial(osqp.fit, X, y, domain), 1)
    yield f"Fitting {len(y):,} samples", beside(ours, "OSQP", theirs)
    error = abs(smo.decision_function(X) - osqp.decision_function(X)).max()
    yield "The largest difference of their scores", f"{error:.0e}"

    X, y, domain = related_domains(50)
    sigma, sizes = mean_distance(X), range(REFERENCE + 20, REFERENCE + 41)
    warm, pooled = SharedSVC(COST, sigma=sigma, warm_start=True), SVC(C=COST, gamma=0.5 / sigma**2)
    ours = [best_seconds(partial(warm.fit, X[:n], y[:n], domain[:n]), 1) for n in sizes]
    theirs = [best_seconds(partial(pooled.fit, X[:n], y[:n]), 1) for n in sizes]
    result = beside(np.median(ours[1:]), "a fresh scikit-learn SVC", np.median(theirs))
    yield "Refitting after one more click", result


def drifting_domains(domains, seed):
    """Two classes in six dimensions that drift together from domain to domain."""
    rng = np.random.default_rng(seed)
    domain = np.repeat(np.arange(domains), ROWS)
    y = rng.random(len(domain)) < 0.4
    X = rng.normal(size=(len(y), 6))
    X[:, :2] += 3 * y[:, None] + rng.uniform(-2.5, 2.5, (domains, 2))[domain]
    return X, y, domain


def marginal_rows(folder):
    X, y, domain = drifting_domains(DOMAINS, 0)
    MarginalSVC().fit(X[::500], y[::500], domain[::500])  # compiles
    marginal, pooled = MarginalSVC(), SVC()
    tracemalloc.start()
    ours = best_seconds(partial(marginal.fit, X, y, domain), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    theirs = best_seconds(partial(pooled.fit, X[::4], y[::4]), 1)
    work = f"Selecting and fitting MarginalSVC on {DOMAINS} domains of {ROWS:,} rows"
    yield work, beside(ours, "one pooled SVC on a quarter of the rows", theirs)
    yield "The peak of its arrays", f"{peak / 2**20:.0f} MiB"
    X, y, domain = drifting_domains(10, 1)
    error = np.mean(marginal.predict(X, domain) != y)
    pooled_error = np.mean(pooled.predict(X[::10]) != y[::10])
    yield "Its error on new domains", f"{error:.1%}, against {pooled_error:.1%}"


PARTS = {
    "filters": filter_rows,
    "slic": slic_rows,
    "scoring": scoring_rows,
    "solver": solver_rows,
    "marginal": marginal_rows,
}

if __name__ == "__main__":
    print_timings(__doc__, PARTS)
