"""What one method says about each element of the variables compared."""

import warnings
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_mbml import compat
from pymc_mbml.arrays import Array
from pymc_mbml.results.labels import row_labels

DIAGNOSTICS = ["mcse_mean", "mcse_sd", "ess_bulk", "r_hat"]


@dataclass
class Estimates:
    """`summary` has a row for each element, and the columns of `arviz.summary` that apply."""

    label: str
    source: Any  # a posterior, or the draws as a Dataset
    summary: pd.DataFrame
    seconds: float = np.nan
    divergences: int = 0

    @property
    def is_sampled(self) -> bool:
        return isinstance(self.source, xr.Dataset)

    def __getitem__(self, column: str) -> Array:
        return self.summary[column].to_numpy()


def elements_of(draws: xr.Dataset, model: Any) -> pd.DataFrame:
    """A row for each element under ArviZ's label: its variable, its flat position and its kind."""
    free, frames = {rv.name for rv in model.free_RVs}, []
    for name, values in draws.items():
        labels = row_labels(name, [(dim, values[dim].to_numpy()) for dim in values.dims[2:]])
        flat = flat_draws(values)
        columns = {
            "variable": name,
            "position": np.arange(len(labels)),
            "free": name in free,
            "discrete": (values.dtype.kind != "f") | ((flat == 0) | (flat == 1)).all(axis=(0, 1)),
        }
        frames.append(pd.DataFrame(columns, index=labels))
    return pd.concat([frame for frame in frames if len(frame)])


def flat_draws(values: xr.DataArray) -> Array:
    """As (chain, draw, elements)."""
    return values.to_numpy().reshape(*values.shape[:2], prod(values.shape[2:]))


def of_draws(
    label: str, idata: compat.InferenceData, names: list[str], seconds: float
) -> Estimates:
    draws = compat.group(idata, "posterior")[names]
    flat = np.concatenate([flat_draws(draws[name]) for name in names], axis=2, dtype=float)
    mean, sd = flat.mean(axis=(0, 1)), flat.std(axis=(0, 1), ddof=1)
    varies = np.ptp(flat, axis=(0, 1)) > 1e-12 * abs(mean)  # by more than rounding
    summary = pd.DataFrame({"mean": mean, "sd": np.where(np.isfinite(sd) & ~varies, 0, sd)})
    summary[DIAGNOSTICS] = np.nan
    if varies.any():
        # ArviZ takes a small spread for none at all, so it is given standardised draws.
        found = _diagnostics((flat[..., varies] - mean[varies]) / sd[varies])
        found[:, :2] *= sd[varies, None]
        summary.loc[varies, DIAGNOSTICS] = found
    statistics = compat.group(idata, "sample_stats") if "sample_stats" in idata else {}
    divergences = statistics.get("diverging", 0)
    return Estimates(label, draws, summary, seconds, int(np.sum(divergences)))


def _diagnostics(standardised: Array) -> Array:
    """As (elements, DIAGNOSTICS).

    The errors follow `arviz.mcse`, which in ArviZ 0.23 fails on sds under recent NumPy.
    """
    arviz, squares = compat.statistics(), standardised**2

    def each(statistic: Any, values: Array, method: str) -> Array:
        draws = xr.Dataset({"x": (("chain", "draw", "element"), values)})
        return statistic(draws, method=method)["x"].to_numpy()

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        columns = [
            1 / np.sqrt(each(arviz.ess, standardised, "mean")),
            squares.std(axis=(0, 1)) / np.sqrt(each(arviz.ess, squares, "mean")) / 2,
            each(arviz.ess, standardised, "bulk"),
            each(arviz.rhat, standardised, "rank"),
        ]
    return np.column_stack(columns)


def of_posterior(
    label: str, posterior: Any, names: list[str], seconds: float = np.nan
) -> Estimates:
    marginals = [posterior[name] for name in names]
    columns = {
        "mean": np.concatenate([np.ravel(marginal.mean()) for marginal in marginals]),
        "sd": np.concatenate([np.ravel(marginal.std()) for marginal in marginals]),
    }
    return Estimates(label, posterior, pd.DataFrame(columns, dtype=float), seconds)
