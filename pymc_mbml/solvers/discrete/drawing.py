"""Draws from many categorical distributions, each of which may be drawn from many times."""

import numpy as np

from pymc_mbml.arrays import Array

CHUNK = 2**15
"""Draws that are made at once, so that they stay in the processor's cache."""

FEW_STATES = 32
"""Up to here, comparing with every running total is quicker than bisection."""


def draw_from_columns(weights: Array, columns: Array | None, rng: np.random.Generator) -> Array:
    """An index along axis 0 of the weights for each listed column. None lists each one once."""
    states, width = weights.shape
    running = np.empty((1 << (states - 1).bit_length(), width))
    running[states:] = np.inf
    if width < 256:
        np.cumsum(weights, axis=0, out=running[:states])
    else:  # NumPy's cumsum is not vectorised across columns
        running[0] = weights[0]
        for before, weight, after in zip(running, weights[1:], running[1:], strict=False):
            np.add(before, weight, after)
    if columns is None and states <= FEW_STATES:
        passed = running[: states - 1] < (1 - rng.random(width)) * running[states - 1]
        return passed.view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.int32)
    columns = np.arange(width) if columns is None else columns
    drawn, flat = np.empty(columns.size, np.int32), running.ravel()
    for start in range(0, columns.size, CHUNK):
        place, step = columns.ravel()[start : start + CHUNK].astype(np.intp), len(running) // 2
        target = (1 - rng.random(place.size)) * running[states - 1].take(place)
        while step:
            place += (flat[(step - 1) * width :].take(place) < target) * (step * width)
            step //= 2
        drawn[start : start + CHUNK] = place // width
    return drawn.reshape(columns.shape)
