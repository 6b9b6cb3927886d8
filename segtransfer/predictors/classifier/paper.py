"""The paper's own choice of kernel, costs and sharing, by cross-validation."""

from collections.abc import Sequence

import numpy as np

from segtransfer.predictors.classifier.problem import Problem, Table, coupling_for
from segtransfer.svm.kernels import Kernel
from segtransfer.svm.selection import select_paper_parameters, shared_coupling, split_cost


def paper_problem(tables: Sequence[Table], sharing: float | None) -> Problem:
    """``sharing`` is the user's, if they gave one."""
    domain = np.repeat(np.arange(len(tables)), [len(table.labels) for table in tables])
    samples, labels, _ = map(np.concatenate, zip(*tables, strict=True))
    cost, lambda2, sigma = select_paper_parameters(samples, labels, domain)
    coupling = shared_coupling(len(tables), 1.0, lambda2)
    if not len(tables[0].labels):
        coupling = np.ones_like(coupling)
    elif sharing is not None:
        shares = np.full(len(tables) - 1, sharing)
        coupling = coupling[0, 0] * coupling_for(shares, np.ones_like(coupling))
    costs = split_cost(cost, domain)
    tables = [table._replace(costs=costs[domain == t]) for t, table in enumerate(tables)]
    has_one_class = len(np.unique(tables[0].labels)) < 2
    return Problem(tables, coupling, Kernel("rbf", sigma), shared_bias=has_one_class)
