"""Solves with a precision matrix that is only ever multiplied."""

from collections.abc import Callable

import numpy as np

from pymc_mbml.arrays import Array


def conjugate_gradients(
    times: Callable[[Array], Array],
    roughly_solved: Callable[[Array], Array],
    target: Array,
    tolerance: float,
    iterations: int,
) -> tuple[Array, bool]:
    """Solves for every column at once. Says whether each residual fell by `tolerance`.

    It stops at a direction of negative curvature, so the quadratic never falls.
    """
    solution, residual = np.zeros(target.shape), target.copy()
    direction = roughly_solved(residual)
    size = np.einsum("ij,ij->j", residual, direction)
    enough = tolerance**2 * size
    for _ in range(iterations):
        if (size <= enough).all():
            return solution, True
        image = times(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        if not curvature.min() >= 0:
            break
        step = _ratio(size, curvature)
        solution += step * direction
        residual -= step * image
        scaled, previous = roughly_solved(residual), size
        size = np.einsum("ij,ij->j", residual, scaled)
        direction = scaled + _ratio(size, previous) * direction
    return solution, False


def _ratio(above: Array, below: Array) -> Array:
    """Zero for a column that is solved exactly."""
    return np.divide(above, below, out=np.zeros(above.size), where=below > 0)
