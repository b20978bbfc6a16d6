"""Runs a chain until its marginals are known well enough, and measures how well."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from pymc_mbml.algorithms.chain.chain import Chain
from pymc_mbml.algorithms.controls import Controls
from pymc_mbml.algorithms.notes import Notes
from pymc_mbml.algorithms.statistics import Statistics
from pymc_mbml.arrays import Array

TARGET = 0.025
"""The Monte Carlo error of a mean, in sds, at which the chain may stop."""
SD_ALLOWANCE = 1.4
"""An sd is held to 15% where a mean is held to 10%, so it may have this much more error."""
FINE_TARGET, CHEAP_WORK = 0.01, 3e7
"""A small model runs on towards a smaller error, while that costs next to nothing."""
MOST_WORK, LEAST_SWEEPS, MOST_SWEEPS = 2e10, 20_000, 3e6
LEAST_BLOCKS = 12


@dataclass
class Estimate:
    """`vector` is the mean of the statistics. `units` turns it, and `error`, into sds."""

    statistics: Statistics
    vector: Array
    error: Array
    units: Array
    worst: float


def _largest_of(errors: Array, freedom: int, cap: float) -> float:
    """The largest true error, allowing for the luck of the largest among many estimates."""
    if not errors.size:
        return 0.0
    luck = np.sqrt(special.chdtri(freedom, 0.5 / errors.size) / freedom)
    typical = np.sqrt(np.mean(errors**2))
    return max(float(errors.max() / np.clip(luck, 1, cap)), float(typical) if cap < np.inf else 0)


def _keep_better(found: list[Array], rows: Array, other: Any) -> None:
    """Take, for each element, the estimate of its first two moments that has less error.

    Both hold values, errors by blocks and errors by walkers, each as (2, elements).
    """
    (first, second), errors, own = other[0], other[1], found[1][:2, rows]
    sd = np.sqrt(second - first**2)
    better = np.hypot(errors[0], errors[1] / (2 * sd)) < np.hypot(own[0], own[1] / (2 * sd))
    for each, new in zip(found, other, strict=True):
        each[:2, rows[better]] = new[:, better]


def _summarise(
    statistics: Statistics, totals: Array, squares: Array, blocks: int, controls: list[Controls]
) -> Estimate:
    """From each walker's sum of block means, and the sum of their squares over all."""
    batch = totals.shape[1]
    count, vector = blocks * batch, totals.mean(axis=1) / blocks
    by_block = np.sqrt(np.maximum(squares / count - vector**2, 0) / (count - 1))
    by_walker = (totals / blocks).std(axis=1, ddof=1) / np.sqrt(batch)
    found = [statistics.moments(each) for each in (vector, by_block, by_walker)]
    for control in controls:
        _keep_better(found, statistics.place[control.columns], control.estimates())
    by_block *= 1.1  # neighbouring blocks are slightly correlated
    first, second = statistics.moments(vector)[:2]
    sd = np.sqrt(np.where(second == np.inf, np.inf, np.maximum(second - first**2, 1e-300)))
    sd = np.maximum(sd, 1e-14 * abs(statistics.centre[:, 0]))
    ignored = np.full(2 * sd.size, np.inf)
    units = np.r_[
        sd, 2 * SD_ALLOWANCE * sd**2, ignored, sd**3, sd**4, statistics.discrete_units(vector)
    ]
    judged = np.r_[: 2 * sd.size, 6 * sd.size : vector.size]
    # A conjugate variable can have an infinite variance, against which no error counts.
    by_block, by_walker = (
        np.where(units == np.inf, 0, np.nan_to_num(each / units, nan=np.inf))
        for each in (by_block, by_walker)
    )
    worst = max(
        _largest_of(by_block[judged], count - 1, 1.4),
        _largest_of(by_walker[judged], batch - 1, np.inf),
    )
    return Estimate(statistics, vector, by_block, units, worst)


def _has_seen_the_tails(found: Estimate, sweeps: int) -> bool:
    """Among many skewed elements, a short run misjudges the error of a few. Errors that are tiny
    anyway show that no element is skewed."""
    count = found.statistics.count
    return (
        found.error[: 2 * count].max(initial=0) <= FINE_TARGET
        or sweeps >= 6 * np.log(1 + count) ** 2.5
    )


class _Sums:
    """Running sums of the means of blocks of sweeps, each longer than the chain's memory."""

    def __init__(self, chain: Chain) -> None:
        self.chain, features = chain, chain.walkers.features
        self.statistics = Statistics(chain.structure, np.median(features, axis=1, keepdims=True))
        self.length, self.blocks = max(3, int(np.ceil(2 * chain.time))), 0
        self.totals = np.zeros((self.statistics.size, features.shape[1]))
        self.squares = np.zeros(self.statistics.size)
        self.controls: dict[Any, Controls] = {}

    def add_block(self, rng: np.random.Generator) -> None:
        walkers, statistics, block = self.chain.walkers, self.statistics, np.zeros_like(self.totals)
        for _ in range(self.length):
            walkers.notes = Notes()
            self.chain.kernel.sweep(walkers, rng)
            statistics.add(block, walkers.state, walkers.notes)
            for move, slopes in walkers.notes.slopes.items():
                if move not in self.controls:
                    centre = statistics.centre[statistics.place[slopes.columns]]
                    self.controls[move] = Controls(slopes, centre)
                self.controls[move].add(slopes)
        walkers.notes = None
        for control in self.controls.values():
            control.end_block(self.length)
        block /= self.length
        self.totals += block
        self.squares += np.einsum("ij,ij->i", block, block)
        self.blocks += 1

    def summary(self) -> Estimate:
        controls = list(self.controls.values())
        return _summarise(self.statistics, self.totals, self.squares, self.blocks, controls)


@np.errstate(all="ignore")
def estimate(chain: Chain, rng: np.random.Generator) -> Estimate | None:
    """None if the target cannot be met within the budget."""
    sums, kernel, batch = _Sums(chain), chain.kernel, chain.walkers.state.batch
    budget = np.clip(MOST_WORK * batch / kernel.effort(batch), LEAST_SWEEPS, MOST_SWEEPS)
    errors: list[tuple[int, float]] = []
    due = max(2, -(-LEAST_BLOCKS // batch))
    while True:
        while sums.blocks < due:
            sums.add_block(rng)
        found, sweeps = sums.summary(), sums.blocks * sums.length * batch
        target = FINE_TARGET if sweeps * kernel.work < CHEAP_WORK else TARGET
        if found.worst <= target and _has_seen_the_tails(found, sweeps):
            return found
        shortfall = min(found.worst / TARGET, 1e6) ** 2
        errors.append((sweeps, found.worst))
        stalled = any(20 * then <= sweeps and error < 1.5 * found.worst for then, error in errors)
        too_long = sweeps > budget or (sweeps > budget / 10 and sweeps * shortfall > 3 * budget)
        if shortfall > 1 and (stalled or too_long):
            return None
        due = int(sums.blocks * np.clip(shortfall, 1.15, 2)) + 1
