"""PyMC's convergence checks, on all elements at once.

The statistics are the rank-normalised split R-hat and the bulk effective sample size of Vehtari
and others (2021). ArviZ takes one element at a time, which can cost more than our sampling.
"""

import numpy as np
from scipy import special

from pymc_mbml.arrays import Array
from pymc_mbml.sampling.options import log

MOST_RHAT = 1.01
LEAST_ESS_PER_CHAIN = 100
LEAST_DRAWS = 100
NUMBERS_AT_ONCE = 100_000
FEW_VALUES = 30
DETAILS = "See https://arxiv.org/abs/1903.08008 for details."


def log_convergence(variables: list[Array]) -> None:
    """Log what `pm.sample` would, at its levels, about draws of shape (chain, draw, ...)."""
    if not variables:
        return
    chains, draws = variables[0].shape[:2]
    if draws < LEAST_DRAWS:
        log.info("There are too few draws to check convergence.")
        return
    rhat, ess = np.hstack([diagnostics(values) for values in variables])
    if (rhat > MOST_RHAT).any():
        log.info(
            f"The rhat statistic is larger than {MOST_RHAT} for some parameters, so the chains may "
            f"not have mixed. {DETAILS}"
        )
    if (ess < LEAST_ESS_PER_CHAIN * chains).any():
        log.error(
            f"The effective sample size per chain is smaller than {LEAST_ESS_PER_CHAIN} for some "
            f"parameters. Take more draws. {DETAILS}"
        )


def diagnostics(values: Array) -> Array:
    """R-hat and effective sample size, as (2, elements). NaN for an element that never varies."""
    chains, draws = values.shape[:2]
    values, half = values.reshape(chains, draws, values[0, 0].size), draws // 2
    result = np.full((2, values.shape[2]), np.nan)
    varying = np.flatnonzero((values != values[:1, :1]).any(axis=(0, 1)))
    width = max(1, NUMBERS_AT_ONCE // (chains * draws))
    for first in range(0, varying.size, width):
        chosen = varying[first : first + width]
        part = np.moveaxis(values.take(chosen, axis=2), 2, 0)
        halves = np.concatenate([part[..., :half], part[..., -half:]], axis=1)
        with np.errstate(all="ignore"):
            result[:, chosen] = _diagnostics(np.ascontiguousarray(halves))
    return result


def _diagnostics(halves: Array) -> tuple[Array, Array]:
    """Of an array (elements, chains, draws)."""
    flat = halves.reshape(len(halves), -1)
    if flat.dtype.kind == "f" or (span := np.ptp(flat.astype(float), axis=1).max()) > FEW_VALUES:
        flat = flat.astype(float)
        bulk = _scores_by_sorting(flat)
        tails = _scores_by_sorting(abs(flat - np.median(flat, axis=1, keepdims=True)))
    elif span > 1:
        bulk, tails = _scores_by_counting(flat - flat.min(axis=1, keepdims=True), int(span) + 1)
    else:  # ranks of two values only shift and scale them
        bulk, tails = flat.astype(float), None
    bulk = bulk.reshape(halves.shape)
    within, overall = _variances(bulk)
    ratio = overall / within
    if tails is not None:
        ratio = np.fmax(ratio, np.divide(*_variances(tails.reshape(halves.shape))[::-1]))
    return np.sqrt(ratio), _ess(bulk, within, overall)


def _normal_score(rank: Array, count: int) -> Array:
    """For ranks that start at 0."""
    return special.ndtri((rank + 5 / 8) / (count + 1 / 4))


def _scores_by_sorting(flat: Array) -> Array:
    """Each row's draws replaced by the Normal quantiles of their ranks, with ties averaged."""
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    order += count * np.arange(len(flat))[:, None]
    ranked, places = flat.take(order), np.arange(count)
    steps, twice_rank = ranked[:, 1:] != ranked[:, :-1], 2 * places[None]
    if not steps.all():
        edge = np.ones((len(flat), 1), bool)
        first = np.maximum.accumulate(np.where(np.hstack([edge, steps]), places, 0), axis=1)
        last = np.where(np.hstack([steps, edge]), places, count)
        twice_rank = first + np.minimum.accumulate(last[:, ::-1], axis=1)[:, ::-1]
    scores = np.empty(flat.size)
    scores[order] = _normal_score(np.arange(2 * count - 1) / 2, count).take(twice_rank)
    return scores


def _scores_by_counting(flat: Array, bound: int) -> list[Array]:
    """The scores of whole numbers below `bound`, and of their distances from the median."""
    count, values = flat.shape[1], np.arange(bound)
    places = flat.astype(np.intp) + bound * np.arange(len(flat))[:, None]
    counts = np.bincount(places.ravel(), minlength=bound * len(flat)).reshape(-1, bound)
    up_to = counts.cumsum(axis=1)
    median = ((up_to <= (count - 1) // 2).sum(axis=1) + (up_to <= count // 2).sum(axis=1)) / 2
    scores = []
    for keys in values[None], abs(values - median[:, None]):
        share_below = (np.sign(keys[:, :, None] - keys[:, None]) + 1) / 2  # ties count half
        rank = (share_below * counts[:, None]).sum(axis=2) - 1 / 2
        scores.append(_normal_score(rank, count).take(places))
    return scores


def _variances(values: Array) -> tuple[Array, Array]:
    """The variance within chains, and the estimate of the posterior's that adds their spread."""
    (_, chains, draws), means = values.shape, values.mean(axis=2)
    gaps = values - means[..., None]
    within = np.einsum("ijk,ijk->i", gaps, gaps) / (chains * (draws - 1))
    return within, within * (1 - 1 / draws) + means.var(axis=1, ddof=1)


def _ess(values: Array, within: Array, overall: Array) -> Array:
    """By Geyer's initial monotone sequence."""
    _, chains, draws = values.shape
    length = 1 << (2 * draws - 1).bit_length()
    spectrum = np.fft.rfft(values - values.mean(axis=2, keepdims=True), length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, length)[:, : draws - draws % 2] / draws
    correlation = 1 - (within[:, None] - covariance) / overall[:, None]
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1
    return chains * draws / np.maximum(time, 1 / np.log10(chains * draws))
