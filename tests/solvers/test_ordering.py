import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from pymc_mbml.solvers.ordering import eliminate


def graph(size, first, second):
    apart = first != second
    edges = sparse.csr_array((np.ones(apart.sum()), (first[apart], second[apart])), (size, size))
    return edges + edges.T


def random_graph(size, edges, seed=0):
    return graph(size, *np.random.default_rng(seed).integers(max(size, 1), size=(2, edges)))


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 40), st.integers(0, 4), st.integers(0, 1000))
def test_each_step_removes_a_node_of_least_degree_and_lists_its_neighbours(size, density, seed):
    adjacency = random_graph(size, density * size, seed)
    found = eliminate(adjacency, np.inf, size)
    assert sorted(found.order) == list(range(size))
    joined = adjacency.toarray()[np.ix_(found.order, found.order)] != 0
    for step in range(size):
        later = step + np.flatnonzero(joined[step, step:])
        assert list(found.indices[found.indptr[step] : found.indptr[step + 1]]) == list(later)
        assert len(later) == joined[step:, step:].sum(axis=1).min()
        joined[np.ix_(later, later)] = True
        np.fill_diagonal(joined, False)


@pytest.mark.parametrize("parents", [1, 30, 50_000])
def test_a_tree_has_no_fill_whatever_its_hubs(parents):
    child = np.arange(1, 50_000)
    parent = np.random.default_rng(0).integers(np.minimum(child, parents))
    assert eliminate(graph(50_000, child, parent), np.inf, 1).indices.size == child.size


def test_the_limits_are_sharp():
    adjacency = random_graph(60, 200)
    lengths = np.diff(eliminate(adjacency, np.inf, 60).indptr)
    work, width = (lengths**2).sum(), lengths.max()
    assert eliminate(adjacency, work, width) is not None
    assert eliminate(adjacency, work - 1, width) is None
    assert eliminate(adjacency, work, width - 1) is None


def test_a_large_random_graph_is_refused():
    assert eliminate(random_graph(10_000, 200_000), 3e9, 5000) is None


def test_fill_may_far_outgrow_the_graph():
    adjacency = random_graph(5000, 80_000)
    found = eliminate(adjacency, np.inf, 5000)
    assert found.indices.size > 30 * adjacency.nnz
    filled = sparse.csr_array((np.ones(found.indices.size), found.indices, found.indptr))
    edges = sparse.triu(adjacency[found.order][:, found.order])
    assert filled[edges.row, edges.col].all()
