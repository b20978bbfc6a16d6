"""Conjugate gradients, against a dense solve."""

import numpy as np
import pytest

from pymc_mbml.solvers.gaussian.iterative import conjugate_gradients


def problem():
    rng = np.random.default_rng(0)
    root, target = rng.normal(size=(30, 12)), rng.normal(size=(12, 3))
    target[:, 1] = 0
    return root.T @ root, target


def solve(matrix, target, iterations):
    diagonal = np.diag(matrix)[:, None]
    return conjugate_gradients(matrix.__matmul__, lambda x: x / diagonal, target, 1e-10, iterations)


def test_every_column_is_solved():
    matrix, target = problem()
    solution, converged = solve(matrix, target, 50)
    assert converged and solution == pytest.approx(np.linalg.solve(matrix, target))


def test_stopping_early_is_reported_and_still_gains():
    matrix, target = problem()
    solution, converged = solve(matrix, target, 2)
    gains = (solution * (target - matrix @ solution / 2)).sum(axis=0)
    assert not converged and (gains[[0, 2]] > 0).all()


def test_negative_curvature_is_not_followed():
    solution, converged = solve(np.array([[1.0, 3], [3, 1]]), np.array([[1.0], [-1]]), 50)
    assert not converged and not solution.any()
