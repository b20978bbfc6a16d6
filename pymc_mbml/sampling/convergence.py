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
NUMBERS_AT_ONCE = 200_000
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
    result = np.empty((2, values.shape[2]))
    width = max(1, NUMBERS_AT_ONCE // (chains * draws))
    for first in range(0, values.shape[2], width):
        part = np.moveaxis(values[..., first : first + width], 2, 0)
        halves = np.concatenate([part[..., :half], part[..., -half:]], axis=1).astype(
            float, order="C"
        )
        with np.errstate(all="ignore"):
            result[:, first : first + width] = _diagnostics(halves, values.dtype.kind == "f")
    return result


def _diagnostics(halves: Array, continuous: bool) -> tuple[Array, Array]:
    """Of an array (elements, chains, draws)."""
    if not continuous and (np.ptp(halves, axis=(1, 2)) <= 1).all():
        return _rhat(halves), _ess(halves)  # ranks of two values only shift and scale them
    bulk = _normal_scores(halves)
    tails = _normal_scores(abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    return np.fmax(_rhat(bulk), _rhat(tails)), _ess(bulk)


def _normal_scores(values: Array) -> Array:
    """Each element's draws replaced by the Normal quantiles of their ranks, with ties averaged."""
    flat = values.reshape(len(values), -1)
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    ranked, places = np.take_along_axis(flat, order, axis=1), np.arange(count)
    steps, twice_rank = ranked[:, 1:] != ranked[:, :-1], 2 * places[None]
    if not steps.all():
        edge = np.ones((len(flat), 1), bool)
        first = np.maximum.accumulate(np.where(np.hstack([edge, steps]), places, 0), axis=1)
        last = np.where(np.hstack([steps, edge]), places, count)
        twice_rank = first + np.minimum.accumulate(last[:, ::-1], axis=1)[:, ::-1]
    quantiles = special.ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, quantiles[twice_rank], axis=1)
    return scores.reshape(values.shape)


def _variances(values: Array) -> tuple[Array, Array]:
    """The variance within chains, and the estimate of the posterior's that adds their spread."""
    within = values.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / values.shape[2]) + values.mean(axis=2).var(axis=1, ddof=1)


def _rhat(values: Array) -> Array:
    within, overall = _variances(values)
    return np.sqrt(overall / within)


def _ess(values: Array) -> Array:
    """By Geyer's initial monotone sequence."""
    _, chains, draws = values.shape
    within, overall = _variances(values)
    length = 1 << (2 * draws - 1).bit_length()
    spectrum = np.fft.rfft(values - values.mean(axis=2, keepdims=True), length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, length)[:, : draws - draws % 2] / draws
    correlation = 1 - (within[:, None] - covariance) / overall[:, None]
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1
    return chains * draws / np.maximum(time, 1 / np.log10(chains * draws))
