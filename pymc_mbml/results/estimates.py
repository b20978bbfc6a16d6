"""Marginals that have no named family, worked out from draws as far as they must be."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from pymc_mbml.answer import Moments
from pymc_mbml.arrays import Array
from pymc_mbml.families import Discrete, Distribution
from pymc_mbml.families.base import described
from pymc_mbml.results.draws import Draws
from pymc_mbml.results.smoothed import Smoothed

HELD = 20_000_000
"""Numbers in the sorted draws, or the table of probabilities, of one variable."""

SHARED = 500_000
"""Numbers in the draws of one variable that are kept, to serve both moments and quantiles."""


@dataclass
class Domain:
    """Where a variable's values lie. The limits broadcast to its shape."""

    shape: tuple[int, ...]
    lower: Array = -np.inf
    upper: Array = np.inf
    discrete: bool = False
    simplex: bool = False


class Estimate(Distribution):
    """Moments, and a `form` for quantiles and densities. Each is computed when first needed."""

    def __init__(
        self,
        shape: tuple[int, ...],
        moments: Callable[[], Moments],
        form: Callable[[], Distribution],
    ) -> None:
        self._shape, self._find_moments, self._find_form = shape, moments, form

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @cached_property
    def moments(self) -> Moments:
        return self._find_moments()

    @cached_property
    def form(self) -> Distribution:
        return self._find_form()

    def _mean(self) -> Array:
        return np.array(self.moments.mean, float)

    def _var(self) -> Array:
        return np.array(self.moments.variance, float)

    def _quantile(self, q: Array) -> Array:
        return self.form._quantile(q)

    def _pdf(self, x: Array) -> Array:
        return self.form._pdf(x)

    def _cdf(self, x: Array) -> Array:
        return self.form._cdf(x)

    def __getitem__(self, index: Any) -> "Estimate":
        return Estimate(
            np.broadcast_to(0, self.shape)[index].shape,
            lambda: Moments(self._mean()[index], self._var()[index]),
            lambda: self.form[index],
        )

    def __repr__(self) -> str:
        return described("Marginal", self)


def estimated(name: str, domain: Domain, draws: Draws, moments: Moments | None) -> Distribution:
    """A marginal from draws. Where its `moments` are known, the draws give only its shape."""
    size = prod(domain.shape)
    count = draws.count(size) if moments is None else min(draws.count(size), draws.shape_count)

    kept: list[Array] = []

    def chunks(wanted: int = count) -> Iterable[Array]:
        if count * size > SHARED:
            return draws.chunks(name, size, wanted)
        if not kept:
            kept[:] = [np.array(chunk) for chunk in draws.chunks(name, size, count)]
        return kept

    def tallied() -> Discrete | None:
        return _tally(chunks(), domain) if domain.discrete else None

    def smoothed() -> Smoothed:
        held = min(count, max(HELD // size, 100))
        values = np.concatenate(list(chunks(held)), dtype=float)
        knots = int(np.clip(HELD // 10 // size, 21, 201))
        form = Smoothed.from_draws(values, knots, domain.lower, domain.upper)
        return form.matching(estimate.moments) if moments or held < count else form

    if moments is not None:
        estimate = Estimate(domain.shape, lambda: moments, lambda: tallied() or smoothed())
        return estimate
    estimate = Estimate(domain.shape, lambda: _moments(chunks()), smoothed)
    return tallied() or estimate


@np.errstate(all="ignore")
def _moments(chunks: Iterable[Array]) -> Moments:
    origin: Array = 0.0
    count, total, squares = 0, origin, origin
    for chunk in chunks:
        if not count:  # measuring from one draw keeps a small spread about a large mean
            origin = np.where(np.isfinite(chunk[0]), chunk[0], 0.0)
        gaps = chunk - origin
        count, total = count + len(chunk), total + gaps.sum(axis=0)
        squares = squares + np.einsum("i...,i...->...", gaps, gaps)
    return Moments(origin + total / count, np.maximum(squares / count - (total / count) ** 2, 0))


def fits_table(values: int, size: int) -> bool:
    """Whether a probability may be held for each value of each element."""
    return values <= 8 or values * size <= HELD


def _tally(chunks: Iterable[Array], domain: Domain) -> Discrete | None:
    """The share of draws at each value. None if there are too many values."""
    size = prod(domain.shape)
    values, counts = np.zeros(0, int), np.zeros((0, size))
    for chunk in chunks:
        chunk = chunk.reshape(len(chunk), size)
        seen = np.union1d(values, _possible(chunk, domain))
        if not fits_table(seen.size, size) or np.isnan(seen).any():
            return None
        if seen.size > values.size:
            grown = np.zeros((seen.size, size))
            grown[np.searchsorted(seen, values)] = counts
            values, counts = seen, grown
        if values.size <= 8:
            for row, value in zip(counts, values, strict=True):
                row += np.count_nonzero(chunk == value, axis=0)
        else:
            cells = np.searchsorted(values, chunk) * size + np.arange(size)
            counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(counts.shape)
    return Discrete(counts.T, values).reshape(domain.shape)


def _possible(chunk: Array, domain: Domain) -> Array:
    """The values in a chunk. For integers, a run that includes any known limits, if it is short."""
    if chunk.dtype.kind != "f":
        ends = [int(chunk.min()), int(chunk.max())]
        limits = np.min(domain.lower), np.max(domain.upper)
        ends += [int(limit) for limit in limits if np.isfinite(limit)]
        if max(ends) - min(ends) < 1000 and fits_table(max(ends) - min(ends) + 1, chunk[0].size):
            return np.arange(min(ends), max(ends) + 1)
    return np.unique(chunk)
