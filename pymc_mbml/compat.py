"""All that differs between PyMC 5 with ArviZ 0.x and PyMC 6 with ArviZ 1.x."""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends import arviz as converter
from pymc.sampling import mcmc
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_random_generator

from pymc_mbml.arrays import Array

PYMC_6 = int(pm.__version__.partition(".")[0]) >= 6
NUTPIE_BY_DEFAULT = PYMC_6 and bool(getattr(mcmc, "NUTPIE_INSTALLED", False))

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


def model_groups(
    model: Any, coords: dict[str, Any] | None = None, dims: dict[str, Any] | None = None
) -> tuple[dict[str, xr.Dataset], dict[str, Any], dict[str, Any]]:
    """`observed_data` and `constant_data`, and the model's coords and dims with those given."""
    kind = converter.DataTreeConverter if PYMC_6 else converter.InferenceDataConverter
    reader = kind(prior={}, model=model, coords=coords, dims=dims)
    groups = {
        "observed_data": reader.observed_data_to_xarray(),
        "constant_data": reader.constant_data_to_xarray(),
    }
    return {name: g for name, g in groups.items() if g is not None}, reader.coords, reader.dims


def group(idata: InferenceData, name: str) -> xr.Dataset:
    return idata[name].to_dataset() if PYMC_6 else idata[name]


def set_group(idata: InferenceData, name: str, values: xr.Dataset) -> None:
    """Add a group, or replace it."""
    if PYMC_6:
        idata[name] = values
    else:
        idata.extend(inference_data({name: values}), join="right")


def statistics() -> Any:
    """The module that has ArviZ's `ess` and `rhat`."""
    return import_module("arviz_stats" if PYMC_6 else "arviz")


class ChainStep(BlockedStep):
    """A step method that is told when a chain begins, and its length if PyMC says."""

    def begin_chain(self, rng: np.random.Generator, length: int | None) -> None:
        raise NotImplementedError

    def set_rng(self, rng: Any) -> None:  # PyMC 5
        self.begin_chain(get_random_generator(rng, copy=False), None)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:  # PyMC 6
        self.begin_chain(get_random_generator(rng, copy=False), tune + draws)
