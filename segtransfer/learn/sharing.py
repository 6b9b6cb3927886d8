"""How the paper couples domains and divides the cost between them."""

import numpy as np

from segtransfer._types import Array


def shared_coupling(n_domains: int, lambda1: float, lambda2: float) -> Array:
    """Return ``B = 1 / lambda2 + (2 / lambda1) [t = t']``; for one domain, a plain SVM's 1."""
    if n_domains == 1:
        return np.ones((1, 1))
    return 1 / lambda2 + 2 / lambda1 * np.eye(n_domains)


def split_cost(C: float, domain: Array) -> Array:
    """Return each sample's share ``C (1 / N_t) / sum_s (1 / N_s)``, so domains weigh the same."""
    _, index, counts = np.unique(domain, return_inverse=True, return_counts=True)
    return (C / counts / (1 / counts).sum())[index]


def one_against_rest(labels: Array, n_classes: int) -> Array:
    """Return the (k, n) signs of the binary problems: one for two classes, else one per class."""
    positives = [1] if n_classes == 2 else range(n_classes)
    return np.array([np.where(labels == positive, 1.0, -1.0) for positive in positives])


def winning_class(scores: Array) -> Array:
    """Return the class index that the (n, k) scores of `one_against_rest` problems pick."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)
