"""All that differs between PyMC 5 with ArviZ 0.x and PyMC 6 with ArviZ 1.x."""

from typing import Any, TypeAlias

import pymc as pm
import xarray as xr
from pymc.backends import arviz as converter

from pymc_mbml.arrays import Array

PYMC_6 = int(pm.__version__.partition(".")[0]) >= 6

InferenceData: TypeAlias = Any  # an `arviz.InferenceData` on PyMC 5, an `xarray.DataTree` on 6


def dataset(
    values: dict[str, Array],
    coords: dict[str, Any],
    dims: dict[str, Any],
    *,
    sampled: bool = True,
    attrs: dict[str, Any] | None = None,
) -> xr.Dataset:
    """A group, labelled as PyMC labels it. If `sampled`, values are (chain, draw, ...)."""
    leading = ["chain", "draw"] if sampled else []
    if PYMC_6:
        options = {"inference_library": pm, "sample_dims": leading}
    else:
        options = {"library": pm, "default_dims": None if sampled else leading}
    return converter.dict_to_dataset(values, coords=coords, dims=dims, attrs=attrs, **options)


def inference_data(groups: dict[str, xr.Dataset]) -> InferenceData:
    if PYMC_6:
        return xr.DataTree.from_dict(groups)
    return converter.InferenceData(**groups)


def posterior_data(
    draws: dict[str, Array], coords: dict[str, Any], dims: dict[str, Any]
) -> InferenceData:
    """Draws of shape (chain, draw, ...) as the `posterior` group of what `pm.sample` returns."""
    return inference_data({"posterior": dataset(draws, coords, dims)})
