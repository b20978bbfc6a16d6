"""The log of the normal distribution function, and its slope.

SciPy works out one element at a time, with branches. A large array is read instead from a table of
Taylor polynomials, four times as fast. Values are good to 2e-13 and slopes to 1e-9, absolutely.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from pymc_mbml.arrays import Array

FEWEST_FOR_TABLE = 2_000
CELLS, SPACING, HIGHEST = 2**13, 2.0**-8, 9.0
"""From the highest point up, the function is zero to rounding."""
LOWEST = HIGHEST - (CELLS - 1) * SPACING
ROUNDER = 1.5 * 2**52 * SPACING
"""Adding this rounds to a multiple of the spacing, and leaves that multiple in the last bits."""
CHUNK = 16_000  # temporaries of this size stay in the cache, and are recycled by the allocator


def log_normal_cdf(x: Array) -> Array:
    if np.size(x) >= FEWEST_FOR_TABLE:
        return _looked_up(x, _tables()[0], special.log_ndtr)
    # log(ndtr) is twice as fast as log_ndtr, and as accurate in absolute terms above the tail.
    with np.errstate(divide="ignore"):
        result = np.log(special.ndtr(x))
    if result.size and not result.min() >= -400:
        return special.log_ndtr(x)
    return result


def log_normal_cdf_slope(x: Array) -> Array:
    if np.size(x) >= FEWEST_FOR_TABLE:
        return _looked_up(x, _tables()[1], _exact_slope)
    return _exact_slope(x)


def _exact_slope(x: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.sqrt(2 / np.pi) / special.erfcx(x * -np.sqrt(0.5))


@cache
def _tables() -> tuple[Array, Array]:
    """Coefficients of the function and of its slope, highest power first, for each cell."""
    x = LOWEST + SPACING * np.arange(CELLS)
    first = _exact_slope(x)
    second = -first * (first + x)
    third = -second * (first + x) - first * (second + 1)
    values = np.stack([third / 6, second / 2, first, special.log_ndtr(x)])
    values[:, -1] = 0
    values = np.roll(values, round(LOWEST / SPACING), axis=1)  # negative multiples wrap around
    return values, values[:-1] * [[3], [2], [1]]


def _looked_up(x: Array, table: Array, exact: Callable[[Array], Array]) -> Array:
    flat, result = np.asarray(x, float).ravel(), np.empty(x.size)
    for start in range(0, flat.size, CHUNK):
        given, total = flat[start : start + CHUNK], result[start : start + CHUNK]
        beyond = None if given.min() >= LOWEST else ~(given >= LOWEST)
        gap = np.minimum(given if beyond is None else np.where(beyond, 0, given), HIGHEST)
        scratch = gap + ROUNDER
        cell = scratch.view(np.int64) & (CELLS - 1)
        scratch -= ROUNDER
        gap -= scratch
        table[0].take(cell, out=total, mode="wrap")  # the mode that checks least
        for coefficients in table[1:]:
            total *= gap
            total += coefficients.take(cell, out=scratch, mode="wrap")
        if beyond is not None:
            total[beyond] = exact(given[beyond])
    return result.reshape(x.shape)
