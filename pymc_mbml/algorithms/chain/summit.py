"""The Gaussian that best explains the changes in log density that a move has seen.

A large model has few walkers, and so few draws to fit a proposal to. But it is nearly Gaussian, and
every attempt, accepted or not, measures a difference of its log density.
"""

import numpy as np

from pymc_mbml.arrays import Array

LARGEST_CHANGE = 60
LARGEST_MISFIT = 0.25


def summit(before: Array, after: Array, change: Array) -> tuple[Array, Array] | None:
    """The mean and covariance, or None if no Gaussian explains the changes well."""
    size, usable = len(before), (abs(change) < LARGEST_CHANGE) & (change != 0)
    rows, columns = np.triu_indices(size)
    if usable.sum() < 2 * (size + rows.size) + 4:
        return None
    before, after, change = before[:, usable], after[:, usable], change[usable]
    centre, unit = np.median(before, axis=1, keepdims=True), after.std(axis=1, keepdims=True)
    if not (unit > 0).all():
        return None
    old, new = ((z - centre) / unit for z in (before, after))
    design = np.vstack([new - old, new[rows] * new[columns] - old[rows] * old[columns]]).T
    weights = 1 / (2 + abs(change))  # far from the summit, a quadratic is no longer accurate
    fitted = np.linalg.lstsq(design * weights[:, None], change * weights, rcond=None)[0]
    misfit = np.linalg.norm((design @ fitted - change) * weights) / np.linalg.norm(change * weights)
    precision = np.zeros((size, size))
    precision[rows, columns] = -fitted[size:]
    precision += precision.T
    if misfit > LARGEST_MISFIT or np.linalg.eigvalsh(precision)[0] < 1e-3:
        return None
    covariance = np.linalg.inv(precision)
    return centre + unit * (covariance @ fitted[:size, None]), covariance * unit * unit.T
