"""Compare domains by their unlabelled features alone, for marginal transfer."""

from collections.abc import Sequence

import numpy as np

from segtransfer._cache import CACHE, arrays_digest
from segtransfer._types import Array
from segtransfer.samples.domain import Domain
from segtransfer.svm.embedding import DomainDistances, domain_similarity

_ROWS = 500


def resemblances(domains: Sequence[Domain]) -> Array:
    """Return the kernel between the domains' distributions of features, as a (T, T) matrix.

    Features are scaled alike for all, since standardising each would hide how they differ.
    """
    samples = [d.unlabelled[:: max(1, len(d.unlabelled) // _ROWS)] for d in domains]
    key = ("resemblances", arrays_digest(*samples))  # clicks do not change them
    return CACHE.computed(key, lambda: _resemblances(samples), lambda matrix: matrix.nbytes)


def _resemblances(samples: Sequence[Array]) -> Array:
    width = samples[0].shape[1]
    deviation = np.concatenate(samples).std(axis=0) + 1e-6
    squared = DomainDistances([table / deviation for table in samples], np.sqrt(width)).among
    between = np.sqrt(np.maximum(squared[np.triu_indices(len(samples), 1)], 0))
    # The floor keeps a few near-identical domains from being told apart by sampling noise.
    return domain_similarity(squared, max(2 * float(np.median(between)), 0.2))
