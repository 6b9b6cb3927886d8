"""A bounded store of kernel rows that can outlive one fit."""

from typing import NamedTuple

import numpy as np

from segtransfer._jit import jit
from segtransfer._types import Array
from segtransfer.svm.kernels import Kernel

_SPARE_COLUMNS = 256  # room for further clicks


class Rows(NamedTuple):
    """What the compiled solver needs in order to fetch or compute a row of the base kernel."""

    features: Array  # (d, n), so that a row's loop runs along memory
    is_rbf: bool
    constant: float  # rbf: -1 / (2 sigma^2); otherwise the polynomial's offset
    degree: int
    values: Array  # (slots, at least n)
    slot_of: Array  # per sample; -1 if not stored
    owner: Array  # per slot; -1 if free
    filled: Array  # per slot, how many leading columns are valid
    last_used: Array  # per slot
    clock: Array  # one counter


class KernelCache:
    """Rows of the base kernel; the least recently used leaves first.

    Pass one cache to successive fits. What it holds for the leading samples that two fits have in
    common is kept, so **append** new samples. Labels, bounds and coupling may change freely; a
    new kernel empties it. It serves one fit at a time.
    """

    def __init__(self, megabytes: float = 256) -> None:
        self.megabytes = megabytes
        self.upper: Array = np.empty(0)
        """The bounds of the last fit, so that a warm start knows which samples sat on theirs."""
        self._kernel: Kernel | None = None
        self._rows: Rows | None = None

    def rows(self, X: Array, kernel: Kernel) -> Rows:
        """Return the store for the float64 samples `X`, keeping what is still valid."""
        n = len(X)
        if kernel.name == "precomputed":
            gram, order = np.require(X, requirements=["C", "W"]), np.arange(n, dtype=np.int64)
            lengths, unused = np.full_like(order, n), np.zeros_like(order)
            clock = np.zeros(1, np.int64)
            return Rows(np.empty((0, n)), False, 0.0, 1, gram, order, order, lengths, unused, clock)
        features = np.array(X.T, order="C")
        rows = self._rows
        if (
            rows is None
            or kernel != self._kernel
            or len(rows.features) != len(features)
            or n > len(rows.slot_of)
        ):
            rows = self._allocate(features, kernel)
        else:
            shared = min(n, rows.features.shape[1])
            changed = (rows.features[:, :shared] != features[:, :shared]).any(axis=0)
            common = int(changed.argmax()) if changed.any() else shared
            np.minimum(rows.filled, common, out=rows.filled)
            rows.filled[rows.owner >= common] = 0
        self._kernel, self._rows = kernel, rows._replace(features=features)
        return self._rows

    def _allocate(self, features: Array, kernel: Kernel) -> Rows:
        columns = features.shape[1] + _SPARE_COLUMNS
        slots = int(np.clip(self.megabytes * 2**20 / (8 * columns), 2, columns))
        constant = {"rbf": -0.5 / kernel.sigma**2, "poly": kernel.coef0, "linear": 0}[kernel.name]
        return Rows(
            features,
            is_rbf=kernel.name == "rbf",
            constant=float(constant),
            degree=int(kernel.degree) if kernel.name == "poly" else 1,
            values=np.empty((slots, columns)),
            slot_of=np.full(columns, -1, np.int64),
            owner=np.full(slots, -1, np.int64),
            filled=np.zeros(slots, np.int64),
            last_used=np.zeros(slots, np.int64),
            clock=np.zeros(1, np.int64),
        )


@jit()
def fetch_row(rows: Rows, sample: int) -> Array:
    """Return ``k(x_sample, x_j)`` for all j. It stays valid through the next fetch."""
    n = rows.features.shape[1]
    slot = rows.slot_of[sample]
    if slot < 0:
        slot = np.argmin(rows.last_used)
        if rows.owner[slot] >= 0:
            rows.slot_of[rows.owner[slot]] = -1
        rows.owner[slot], rows.slot_of[sample], rows.filled[slot] = sample, slot, 0
    rows.clock[0] += 1
    rows.last_used[slot] = rows.clock[0]
    start = rows.filled[slot]
    if start < n:
        _fill(rows, sample, start, rows.values[slot, start:n])
        rows.filled[slot] = n
    return rows.values[slot, :n]


@jit(fastmath={"contract"})
def _fill(rows: Rows, sample: int, start: int, out: Array) -> None:
    for j in range(len(out)):
        out[j] = 0.0
    for feature in range(len(rows.features)):
        own, others = rows.features[feature, sample], rows.features[feature, start:]
        if rows.is_rbf:
            for j in range(len(out)):
                out[j] += (others[j] - own) * (others[j] - own)
        else:
            for j in range(len(out)):
                out[j] += others[j] * own
    if rows.is_rbf:
        for j in range(len(out)):
            out[j] = np.exp(rows.constant * out[j])
    else:
        for j in range(len(out)):
            out[j] = (out[j] + rows.constant) ** rows.degree
