import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_mbml.solvers.gaussian import Design


def design_matrix(lengths, width, dense, rng):
    """Unsorted, repeated entries in rows of these lengths, beside some full columns."""
    starts = np.r_[0, np.cumsum(lengths)]
    parts = rng.normal(size=starts[-1]), rng.integers(width, size=starts[-1]), starts
    matrix = sparse.csr_array(parts, shape=(len(lengths), width))
    if not dense:
        return matrix
    full = sparse.csr_array(rng.normal(size=(len(lengths), dense)))
    return sparse.hstack([matrix, full], format="csr")[:, rng.permutation(width + dense)]


def check_against_dense_algebra(matrix, batch, rng):
    (rows, width), full, indices = matrix.shape, matrix.toarray(), matrix.indices.copy()
    design = Design(matrix)
    first, second = design.pairs
    assert len(first) <= design.pair_count
    design = pickle.loads(pickle.dumps(design))
    weights = rng.normal(size=(rows, batch))
    gram = design.gram(weights)
    found = sparse.coo_array((gram[:, -1], (first, second)), shape=(width, width)).toarray()
    assert_allclose(found, np.triu(full.T * weights[:, -1] @ full), atol=1e-10)
    shared = rng.normal(size=(1, batch))
    assert_allclose(design.gram(shared), design.gram(shared.repeat(rows, axis=0)), atol=1e-10)

    covariance = rng.normal(size=(width, width, batch))
    covariance = covariance + covariance.swapaxes(0, 1)
    variances = design.row_variances(covariance[first, second])
    assert_allclose(variances[:, -1], (full @ covariance[..., -1] * full).sum(axis=1), atol=1e-10)

    for count in (1, 2, 40):
        group, levels = rng.integers(count, size=rows), rng.normal(size=(count, batch))
        grouped = design.grouped(group, count, weights[:, 0])
        assert_allclose(grouped @ levels, design.gram(weights[:, :1] * levels[group]), atol=1e-10)
    assert (matrix.indices == indices).all()


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    rows=st.integers(0, 60),
    width=st.integers(1, 60),
    lengths=st.sampled_from([(0,), (1,), (2,), (0, 1, 2), (0, 3, 7), (1, 30)]),
    dense=st.sampled_from([0, 0, 1, 5]),
    batch=st.sampled_from([1, 2, 9]),
    seed=st.integers(0, 1000),
)
def test_small_designs_agree_with_dense_algebra(rows, width, lengths, dense, batch, seed):
    rng = np.random.default_rng(seed)
    matrix = design_matrix(rng.choice(lengths, rows), width, dense, rng)
    check_against_dense_algebra(matrix, batch, rng)


@pytest.mark.parametrize(
    ("rows", "length", "width", "dense", "batch"),
    [(1200, 90, 900, 0, 2), (9000, 0, 1, 12, 2), (9000, 1, 40, 6, 8)],
    ids=["long rows", "dense", "dense beside sparse"],
)
def test_designs_taken_in_pieces_agree_with_dense_algebra(rows, length, width, dense, batch):
    rng = np.random.default_rng(0)
    check_against_dense_algebra(design_matrix([length] * rows, width, dense, rng), batch, rng)


def test_memory_follows_the_entries_and_not_their_products():
    matrix = sparse.csr_array(np.random.default_rng(0).normal(size=(4000, 100)))
    tracemalloc.start()
    design = Design(matrix)
    design.row_variances(design.gram(np.ones((4000, 2))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * matrix.data.nbytes
