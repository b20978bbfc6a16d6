"""Whether two methods differ by more than Monte Carlo error explains."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pymc_mbml.arrays import Array
from pymc_mbml.comparison.estimates import Estimates

FALSE_ALARMS = 0.005
"""The chance that a report on right answers finds any difference."""

PROMISED_MEAN, PROMISED_SD = 0.1, 0.15
"""What `infer` may be off by where it is not exact: in posterior sds, and as a share of the sd."""

SD_SLACK = 0.1
"""The share of an sd that always passes, since chains understate its error in heavy tails."""

ROUNDING = 1e-13
"""Differences this small always pass, such as in a sum that is zero by construction."""

MOST_RHAT, LEAST_ESS, MOST_DIVERGENT = 1.05, 100, 0.02
RARE_SD = 0.15
"""Below this sd, a discrete element leaves its mode too seldom for R-hat and ESS to be trusted."""

SURE_VISITS = 25
"""A chain that never leaves a value is stuck if it should have done so this many times."""


@dataclass
class Difference:
    """A method against the reference, for each element."""

    z: Array  # the difference of the means, in Monte Carlo standard errors
    sds: Array  # the same, in posterior sds
    excess: Array  # the larger difference, of mean or sd, as a multiple of what may pass

    @property
    def differs(self) -> Array:
        return self.excess > 1


def difference(
    own: Estimates, reference: Estimates, elements: pd.DataFrame, tests: int
) -> Difference:
    """`tests` is the number of means and sds that share the chance of a false alarm."""
    discrete, sampled = (
        elements["discrete"].to_numpy(),
        [e for e in (own, reference) if e.is_sampled],
    )
    sd: Array = np.where(discrete, np.fmax(own["sd"], reference["sd"]), reference["sd"])
    with np.errstate(all="ignore"):
        sizes = [_effective_size(each, discrete) for each in sampled]
        # A count of rare events is uncertain by about one, even when none was seen.
        mean_error = np.sqrt(sum(sd**2 / size + discrete / size**2 for size in sizes))
        sd_error = np.sqrt(sum(np.nan_to_num(each["mcse_sd"]) ** 2 for each in sampled))
        # The errors are estimates themselves, which fattens the tails of their ratios.
        freedom = np.maximum(np.min(sizes, axis=0) / 10, 5)
        limit = -special.stdtrit(freedom, FALSE_ALARMS / (2 * tests))

        inexact = 0 if own.is_sampled else ~(elements["free"].to_numpy() & own.source.exact)
        rounding = 1e-6 * np.where(sd > 0, 0, abs(reference["mean"])) + ROUNDING
        gap, sd_gap = own["mean"] - reference["mean"], own["sd"] - reference["sd"]
        mean_excess = abs(gap) / (limit * mean_error + PROMISED_MEAN * sd * inexact + rounding)
        sd_share = np.where(inexact, PROMISED_SD, SD_SLACK)
        sd_excess = abs(sd_gap) / (limit * sd_error + sd_share * sd + rounding)
        # An sd says nothing new about a rare event, and draws cannot confirm an infinite one.
        sd_excess[_is_rare(sd, discrete) | np.isinf(own["sd"])] = 0
        excess = np.nan_to_num(np.maximum(mean_excess, sd_excess), nan=np.inf, posinf=np.inf)
        excess[np.isinf(own["mean"]) | ~np.isfinite(reference["mean"])] = 0
        return Difference(gap / (mean_error + rounding), gap / (sd + rounding), excess)


def _is_rare(sd: Array, discrete: Array) -> Array:
    return discrete & (sd < RARE_SD)


def _effective_size(estimates: Estimates, discrete: Array) -> Array:
    """The ESS of each mean. Where the draws cannot tell, it is no more than that of the rest."""
    size = (estimates["sd"] / estimates["mcse_mean"]) ** 2
    known = np.isfinite(size) & ~_is_rare(estimates["sd"], discrete)
    usual = np.median(size[known]) if known.any() else _count(estimates)
    return np.where(known, size, np.fmin(size, usual))


def _count(estimates: Estimates) -> int:
    return estimates.source.sizes["chain"] * estimates.source.sizes["draw"]


def least_ess(estimates: Estimates, elements: pd.DataFrame) -> float:
    """The least bulk ESS among elements for which it can be estimated."""
    common = ~_is_rare(estimates["sd"], elements["discrete"].to_numpy())
    return float(estimates.summary["ess_bulk"][common].min())


def flaw(chains: Estimates, others: list[Estimates], elements: pd.DataFrame) -> str:
    """What makes some chains too poor to judge by, if anything."""
    discrete, labels = elements["discrete"].to_numpy(), elements.index
    still, expected = chains["sd"] == 0, np.fmax.reduce([other["sd"] for other in others])
    should_move = np.where(
        discrete,
        expected**2 * _count(chains) > SURE_VISITS,
        expected > 1e-6 * abs(chains["mean"]) + ROUNDING,
    )
    if (stuck := still & should_move).any():
        return f"they never move in {labels[stuck.argmax()]}"
    if still.all() and all(other.is_sampled for other in others):
        return "they never move"
    common = ~_is_rare(chains["sd"], discrete) & ~still
    rhat = np.where(common, np.nan_to_num(chains["r_hat"], nan=1, posinf=np.inf), 1)
    if rhat.max() > MOST_RHAT:
        return f"R-hat is {rhat.max():.3g} for {labels[rhat.argmax()]}"
    ess = np.where(common, np.nan_to_num(chains["ess_bulk"], nan=np.inf), np.inf)
    if ess.min() < LEAST_ESS:
        return f"the ESS of {labels[ess.argmin()]} is only {ess.min():.0f}"
    if chains.divergences > MOST_DIVERGENT * _count(chains):
        return f"{chains.divergences} of {_count(chains)} draws diverged"
    return ""
