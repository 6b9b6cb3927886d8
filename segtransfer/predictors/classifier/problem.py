"""The samples that one SVM is fitted to, and its solution by ``SharedSVC``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segtransfer._types import Array
from segtransfer.svm.kernels import Kernel


class Table(NamedTuple):
    """One domain's samples in the common space."""

    samples: Array
    labels: Array
    costs: Array


class Problem(NamedTuple):
    """``tables[0]`` is the target's, and ``coupling`` has a row for each table."""

    tables: Sequence[Table]
    coupling: Array
    kernel: Kernel
    shared_bias: bool = True


class Function(NamedTuple):
    """The target's score: ``sum weights * k(x, vectors) + bias``."""

    vectors: Array
    weights: Array
    bias: float


def solve(problem: Problem, signs: Sequence[Array], offset: Array | None = None) -> Function:
    """Fit the samples to their signs, which come table by table, on top of scores ``offset``."""
    from segtransfer.svm.shared import SharedSVC  # segmenting should not wait for scikit-learn

    domain = np.repeat(np.arange(len(signs)), [len(part) for part in signs])
    samples, _, costs = map(np.concatenate, zip(*problem.tables, strict=True))
    present = np.union1d([0], domain)
    fitted = SharedSVC(
        sigma=problem.kernel.sigma,
        tol=1e-2,
        coupling=problem.coupling[np.ix_(present, present)],
        shared_bias=problem.shared_bias,
    ).fit(samples, np.concatenate(signs), domain, cost=costs, offset=offset)
    weights = fitted.weights_[0, :, 0]
    used = weights != 0
    return Function(fitted.support_vectors_[used], weights[used], float(fitted.intercept_[0, 0]))


def coupling_for(sharing: Array, likeness: Array) -> Array:
    """Return the paper's ``B`` scaled to a diagonal of 1, each reference with its own share.

    Domain t's function is ``loading[t]`` times a common one plus one of its own.
    """
    strongest = np.sqrt(sharing.max(initial=0))
    loadings = np.r_[strongest, sharing / (strongest or 1)]
    coupling = np.outer(loadings, loadings) * likeness
    np.fill_diagonal(coupling, 1)
    return coupling
