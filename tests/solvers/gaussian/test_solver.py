import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_mbml import limits
from pymc_mbml.solvers.gaussian import GaussianSolver, gaussian_solver
from pymc_mbml.solvers.gaussian.banded import Banded
from pymc_mbml.solvers.gaussian.bordered import Bordered
from pymc_mbml.solvers.gaussian.dense import Dense
from pymc_mbml.solvers.gaussian.sparse import SparseColumns
from pymc_mbml.solvers.ordering import eliminate

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=15)
KINDS = ["dense", "sparse", *[(width, border) for width in (0, 1, 2, 4) for border in (0, 2, 9)]]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def band_pattern(size, width, border=0):
    rows, columns = np.triu_indices(size + border)
    kept = (columns - rows <= width) | (columns >= size)
    return rows[kept], columns[kept]


def random_pattern(size, edges, rng):
    return np.c_[rng.integers(size, size=(2, edges)), np.tile(np.arange(size), (2, 1))]


def example(kind, size, rng):
    """A solver of this kind, with shuffled elements and positions repeated in both triangles."""
    if kind == "sparse":
        size *= 5
        rows, columns = random_pattern(size, 2 * size, rng)
        edges = sparse.csr_array((rows != columns, (rows, columns)), shape=(size, size))
        elimination = eliminate(edges + edges.T, np.inf, size)
        layout, order = SparseColumns(elimination), elimination.order
    else:
        width, border = (size, 0) if kind == "dense" else kind
        size += 0 if kind == "dense" else width
        layout = Dense(size) if kind == "dense" else Banded(size, width)
        layout = Bordered(layout, border) if border else layout
        order = rng.permutation(layout.size)
        rows, columns = (order[ends] for ends in band_pattern(size, width, border))
    rows, columns = np.r_[rows, columns[::3]], np.r_[columns, rows[::3]]
    return GaussianSolver(layout, order, rows, columns), rows, columns


def dominant_values(rows, columns, batch, rng):
    values = rng.uniform(-1, 1, (len(rows), batch))
    on = rows == columns
    values[on] = np.abs(values[on]) + np.bincount(np.r_[rows, columns])[rows[on], None] / 1.5
    return values


def matrix_of(size, rows, columns, values):
    half = sparse.coo_array((values, (rows, columns)), shape=(size, size)).toarray()
    return half + half.T - np.diag(half.diagonal())


def check_against_dense_algebra(solver, rows, columns, batch, rng):
    values = dominant_values(rows, columns, batch, rng)
    scales = 10 ** rng.uniform(-8, 9, (solver.size, 1))
    scaled = values * scales[rows] * scales[columns]
    found = pickle.loads(pickle.dumps(solver.factorise(scaled)))
    assert found.valid.all()
    x = rng.normal(size=(solver.size, batch if batch > 1 else rng.choice([1, 17])))
    kept = x.copy()
    white = found.whiten(x / scales)
    assert_allclose(found.colour(white) * scales, x, atol=1e-10)
    for member in {0, batch - 1}:
        matrix = matrix_of(solver.size, rows, columns, values[:, member])
        inverse = np.linalg.inv(matrix)
        own = [member] if batch > 1 else slice(None)
        covariances = found.covariances() * scales[rows] * scales[columns]
        log_determinant = np.linalg.slogdet(matrix)[1] + 2 * np.log(scales).sum()
        assert_allclose(found.log_determinant[member], log_determinant, atol=1e-9)
        assert_allclose(covariances[:, member], inverse[rows, columns], atol=1e-12)
        assert_allclose((found.variances() * scales**2)[:, member], inverse.diagonal())
        assert_allclose((found.solve(x * scales) * scales)[:, own], inverse @ x[:, own], atol=1e-11)
        assert_allclose(white[:, own].T @ white[:, own], x[:, own].T @ matrix @ x[:, own], 0, 1e-8)
        pulled = found.pull_back(scales * (matrix @ x))  # R^-T Q x = R x
        assert_allclose(pulled[:, own], white[:, own], atol=1e-10)
    found.solve(x), found.whiten(x), found.colour(x), found.pull_back(x)
    assert (x == kept).all()


@each_kind
@seeded
@given(st.integers(1, 20), st.sampled_from([1, 3, 40]), st.integers(0, 1000))
def test_each_layout_agrees_with_dense_algebra(kind, size, batch, seed):
    rng = np.random.default_rng(seed)
    check_against_dense_algebra(*example(kind, size, rng), batch, rng)


@settings(seeded, max_examples=60)
@given(st.integers(1, 250), st.sampled_from([0, 0.1, 0.5, 1, 3]), st.integers(0, 1000))
def test_the_chosen_solver_agrees_with_dense_algebra(size, density, seed):
    rng = np.random.default_rng(seed)
    rows, columns = random_pattern(size, int(density * size), rng)
    check_against_dense_algebra(gaussian_solver(size, rows, columns), rows, columns, 2, rng)


@each_kind
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", [3, 40])
@pytest.mark.parametrize("fault", [-1e3, 0.0, np.nan, np.inf])
def test_a_bad_member_is_named_and_leaves_the_others_alone(kind, batch, fault):
    rng = np.random.default_rng(0)
    solver, rows, columns = example(kind, 10, rng)
    values = dominant_values(rows, columns, batch, rng)
    clean = solver.factorise(values)
    values[(rows == 4) & (columns == 4), 1] = fault
    found = solver.factorise(values)
    assert list(np.flatnonzero(~found.valid)) == [1]
    assert found.singular_element() == 4
    x = rng.normal(size=(solver.size, batch))
    x[:, 1] = fault
    with np.errstate(all="ignore"):
        expected = np.vstack([clean.solve(x), clean.colour(x), clean.covariances()])
    results = np.vstack([found.solve(x), found.colour(x), found.covariances()])
    assert np.isfinite(results).all() and np.isfinite(found.log_determinant).all()
    assert_allclose(results[:, found.valid], expected[:, found.valid], atol=1e-13)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != (0, 0)], ids=str)
def test_differences_alone_are_singular_and_a_weak_prior_mends_them(kind):
    rng = np.random.default_rng(1)
    solver, rows, columns = example(kind, 12, rng)
    on = rows == columns
    weights = rng.uniform(0.5, 2, len(rows)) * ~on
    totals = np.bincount(rows, weights) + np.bincount(columns, weights)
    values = np.where(on, totals[rows] / np.bincount(rows[on])[rows], -weights)
    both = np.c_[values, values + 1e-9 * on]
    assert list(solver.factorise(np.c_[both, 1e9 * both]).valid) == [False, True] * 2


def test_rounding_that_gathers_along_a_chain_is_not_taken_for_precision():
    later = np.arange(1, 20_000)
    rows, columns = np.r_[later, later, later - 1, 0], np.r_[later - 1, later, later - 1, 0]
    solver = gaussian_solver(20_000, rows, columns)
    weights = np.random.default_rng(0).lognormal(0, 2, (len(later), 30))
    anchored = np.arange(30) < 5
    found = solver.factorise(np.vstack([-weights, weights, weights, anchored]))
    assert list(found.valid) == list(anchored)


def test_an_element_with_no_position_is_singular():
    found = gaussian_solver(3, np.array([0, 2, 0]), np.array([0, 2, 2])).factorise(
        np.array([[2.0], [2.0], [1.0]])
    )
    assert not found.valid[0] and found.singular_element() == 1


def test_no_elements():
    found = gaussian_solver(0, np.arange(0), np.arange(0)).factorise(np.zeros((0, 2)))
    assert list(found.log_determinant) == [0, 0]
    assert found.solve(np.zeros((0, 2))).shape == found.variances().shape == (0, 2)


@pytest.mark.parametrize(
    ("pattern", "description"),
    [
        (band_pattern(300, 0), "diagonal, 300 dimensions"),
        (band_pattern(300, 1), "tridiagonal, 300 dimensions"),
        (band_pattern(300, 2), "banded, 300 dimensions"),
        (band_pattern(30, 30), "dense, 30 dimensions"),
        (band_pattern(300, 0, 20), "diagonal with a dense border of 20, 320 dimensions"),
        (band_pattern(300, 1, 2), "tridiagonal with a dense border of 2, 302 dimensions"),
        (random_pattern(400, 900, np.random.default_rng(0)), "sparse"),
    ],
)
def test_structure_is_found_in_any_order(pattern, description):
    rng = np.random.default_rng(0)
    size = np.max(pattern) + 1
    rows, columns = rng.permutation(size)[np.array(pattern)]
    solver = gaussian_solver(size, rows, columns)
    assert solver.description.startswith(description)
    check_against_dense_algebra(solver, rows, columns, 1, rng)


def test_too_much_fill_is_refused(monkeypatch):
    pattern = random_pattern(500, 5000, np.random.default_rng(0))
    monkeypatch.setattr(limits, "CHOLESKY_WORK", 1e5)
    assert gaussian_solver(500, *pattern).description == "dense, 500 dimensions"
    monkeypatch.setattr(limits, "DENSE_GAUSSIAN", 499)
    assert gaussian_solver(500, *pattern) is None


def test_small_and_simple_patterns_load_no_kernels():
    script = """
import sys, numpy as np
from pymc_mbml.solvers.gaussian import gaussian_solver
steps = np.arange(1, 10_000)
gaussian_solver(10_000, steps, steps - 1)
gaussian_solver(10_000, steps, 0 * steps)
gaussian_solver(80, *np.random.default_rng(0).integers(80, size=(2, 200)))
assert "pymc_mbml.solvers.compiled" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
