"""Chooses a layout and an order of elements for a pattern of nonzeros."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from pymc_mbml import limits
from pymc_mbml.arrays import Array, Sparse, row_numbers
from pymc_mbml.solvers.gaussian.banded import WIDEST_BAND, Banded
from pymc_mbml.solvers.gaussian.bordered import Bordered
from pymc_mbml.solvers.gaussian.dense import Dense
from pymc_mbml.solvers.gaussian.layout import Layout
from pymc_mbml.solvers.gaussian.solver import GaussianSolver

_Option = tuple[Layout, Array | None]

_SLIGHT_EFFORT = 200_000
"""Below this effort, a sparse factor would not repay the loading of Numba."""


def gaussian_solver(size: int, rows: Array, columns: Array) -> GaussianSolver | None:
    """The quickest solver for symmetric matrices with values at (rows, columns).

    Positions may lie in either triangle, and may repeat. Returns None if the factor would pass
    both `limits.CHOLESKY_WORK` and `limits.DENSE_GAUSSIAN`.
    """
    size, rows, columns = int(size), np.asarray(rows, np.int64), np.asarray(columns, np.int64)
    width = int(np.abs(rows - columns).max(initial=0))
    if width == 0 or (width == 1 and Banded(size, 1).effort < Dense(size).effort):
        return GaussianSolver(Banded(size, width), None, rows, columns)
    apart = rows != columns
    edges = sparse.csr_array(
        (np.ones(apart.sum(), bool), (rows[apart], columns[apart])), shape=(size, size)
    )
    adjacency = edges + edges.T
    options = list(_plain_options(adjacency))
    effort = min((layout.effort for layout, _ in options), default=np.inf)
    length = adjacency.nnz / 2 / size  # of a column of the factor, on average and with no fill
    if effort > max(_SLIGHT_EFFORT, size * (100 + 100 * length + length**2 / 2)):
        options.extend(_sparse_options(adjacency))
    if not options:
        return None
    return GaussianSolver(*min(options, key=lambda option: option[0].effort), rows, columns)


def _plain_options(adjacency: Sparse) -> Iterator[_Option]:
    """The layouts that need no compiled code."""
    size = adjacency.shape[0]
    if size <= limits.DENSE_GAUSSIAN:
        yield Dense(size), None
    degrees = np.diff(adjacency.indptr)
    ranked = np.argsort(-degrees, kind="stable")
    rank = np.empty(size, np.int64)
    rank[ranked] = np.arange(size)
    first, second = row_numbers(adjacency), adjacency.indices

    # Moving the busier end of each edge to the border leaves a diagonal core.
    busier = np.zeros(size, bool)
    busier[first[rank[first] < rank[second]]] = True
    yield from _with_border(np.flatnonzero(~busier), 0, np.flatnonzero(busier))

    # A hub has more neighbours than a band and the busier hubs can account for.
    hubs = int(np.argmax(degrees[ranked] <= np.arange(size) + 2 * WIDEST_BAND))
    core = np.flatnonzero(rank >= hubs)
    inner = adjacency[core][:, core] if hubs else adjacency
    if np.diff(inner.indptr).max() <= 2 * WIDEST_BAND:
        order, width = _narrow_order(inner)
        if width <= WIDEST_BAND:
            yield from _with_border(core[order], width, ranked[:hubs])


def _narrow_order(adjacency: Sparse) -> tuple[Array, int]:
    """An order that keeps neighbours close, and the width of its band."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    first, second = row_numbers(adjacency), adjacency.indices
    given = np.arange(adjacency.shape[0])
    order = reverse_cuthill_mckee(adjacency, symmetric_mode=True)
    place = np.empty_like(given)
    place[order] = given
    given_width = int((first - second).max(initial=0))
    width = int((place[first] - place[second]).max(initial=0))
    return (order, width) if width < given_width else (given, given_width)


def _with_border(core: Array, width: int, border: Array) -> Iterator[_Option]:
    band = Banded(len(core), width)
    layout = Bordered(band, len(border)) if len(border) else band
    if layout.cost <= limits.CHOLESKY_WORK and len(border) <= limits.DENSE_GAUSSIAN:
        yield layout, np.concatenate([core, border])


def _sparse_options(adjacency: Sparse) -> Iterator[_Option]:
    from pymc_mbml.solvers.gaussian.sparse import SparseColumns
    from pymc_mbml.solvers.ordering import eliminate

    elimination = eliminate(adjacency, limits.CHOLESKY_WORK, limits.DENSE_GAUSSIAN)
    if elimination is not None:
        yield SparseColumns(elimination), elimination.order
