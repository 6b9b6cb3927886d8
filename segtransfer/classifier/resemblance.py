"""Compare domains by their unlabelled features alone, for marginal transfer."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from segtransfer._types import Array
from segtransfer.learn.embedding import DomainDistances, domain_similarity
from segtransfer.samples.domain import Domain

_ROWS = 500


def resemblances(domains: Sequence[Domain]) -> Array:
    """Return the kernel between the domains' distributions of features, as a (T, T) matrix.

    Features are scaled alike for all, since standardising each would hide how they differ.
    """
    return _resemblances(
        *(_thinned(domain.unlabelled).tobytes() for domain in domains), width=len(domains[0].mean)
    )


def _thinned(samples: Array) -> Array:
    return samples[:: max(1, len(samples) // _ROWS)]


@lru_cache(maxsize=4)  # clicks do not change it
def _resemblances(*tables: bytes, width: int) -> Array:
    samples = [np.frombuffer(table, np.float32).reshape(-1, width) for table in tables]
    deviation = np.concatenate(samples).std(axis=0) + 1e-6
    squared = DomainDistances([table / deviation for table in samples], np.sqrt(width)).among
    between = np.sqrt(np.maximum(squared[np.triu_indices(len(samples), 1)], 0))
    # The floor keeps a few near-identical domains from being told apart by sampling noise.
    return domain_similarity(squared, max(2 * float(np.median(between)), 0.2))
