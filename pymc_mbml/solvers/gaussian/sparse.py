"""Sparse Cholesky factors. The last columns, where the fill gathers, are held as a dense corner."""

from collections.abc import Callable

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.gaussian import sparse_kernels as kernels
from pymc_mbml.solvers.gaussian.dense import Dense, dense_effort
from pymc_mbml.solvers.gaussian.layout import Layout, Root
from pymc_mbml.solvers.ordering import Elimination


class SparseColumns(Layout):
    """The first `split` diagonal entries, the entries below them by column, then the corner."""

    def __init__(self, elimination: Elimination) -> None:
        self.size = len(elimination.order)
        lengths = np.diff(elimination.indptr).astype(float)
        efforts = np.r_[0, np.cumsum(20 + 10 * lengths + 1.5 * lengths**2)[:-1]]
        efforts += dense_effort(np.arange(self.size, 0, -1.0))
        self.split = split = int(efforts.argmin())
        self.corner = Dense(self.size - split)
        # Unsigned indices spare the kernels a test for negative ones at each access.
        self.starts = (split + elimination.indptr[: split + 1]).astype(np.uint64)
        below = elimination.indices[: elimination.indptr[split]]
        self.rows = np.concatenate([np.arange(split), below]).astype(np.uint32)
        self.slot_count = len(self.rows) + self.corner.slot_count
        self.name = f"sparse with {self.size + len(elimination.indices):,} entries in its factor"
        self.cost, self.effort = float(((lengths + 1) ** 2).sum()), float(efforts[split])

    def slots(self, earlier: Array, later: Array) -> Array:
        slots = len(self.rows) + self.corner.slots(earlier - self.split, later - self.split)
        kernels.locate(self.starts, self.rows, earlier, later, slots)
        return slots

    def root(self, stored: Array) -> Root:
        return _SparseRoot(self, stored)


class _SparseRoot(Root):
    def __init__(self, layout: SparseColumns, stored: Array) -> None:
        self.pattern, self.split = (layout.starts, layout.rows), layout.split
        self.corner_size = layout.corner.size
        values = np.array(stored.T, order="C")
        kernels.factorise(*self.pattern, self.corner_size, values)
        self.values = values[:, : len(layout.rows)].copy()
        self.corner = layout.corner.root(values[:, len(layout.rows) :].T)
        self.pivots = np.concatenate([self.values[:, : self.split].T ** 2, self.corner.pivots])

    def times(self, vectors: Array) -> Array:
        result = self._swept(kernels.gather, vectors, False)
        result[self.split :] = self.corner.times(vectors[self.split :])
        return result

    def forward(self, vectors: Array) -> Array:
        result = self._swept(kernels.forward, vectors)
        result[self.split :] = self.corner.forward(result[self.split :])
        return result

    def backward(self, vectors: Array) -> Array:
        tail = self.corner.backward(vectors[self.split :])
        return self._swept(kernels.gather, np.concatenate([vectors[: self.split], tail]), True)

    def inverse(self) -> Array:
        batch, count = self.values.shape
        inverse = np.zeros((batch, count + self.corner_size**2))
        inverse[:, count:] = self.corner.inverse().T
        kernels.invert(*self.pattern, self.corner_size, self.values, inverse)
        return np.ascontiguousarray(inverse.T)

    def _swept(self, sweep: Callable[..., None], vectors: Array, *options: bool) -> Array:
        result = np.array(vectors.transpose(2, 0, 1), order="C")
        sweep(*self.pattern, self.values, result, *options)
        return result.transpose(1, 2, 0)
