"""Sorts `pm.sample`'s arguments by whom they concern."""

import inspect
import logging
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.hmc.base_hmc import BaseHMC

from pymc_mbml.errors import quoted

Options = dict[str, Any]

log = logging.getLogger("pymc.message_passing")  # under PyMC's logger, so both are set at once

FOR_NUTS = {"init", "n_init", "jitter_max_retries", "nuts_sampler", "nuts_sampler_kwargs"}
FOR_PYMC = FOR_NUTS | {"mp_ctx", "backend", "compile_kwargs", "keep_warning_stat"}
"""Arguments that say how PyMC's own samplers are to run."""


@cache
def _defaults() -> Options:
    parameters = inspect.signature(pm.sample).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def _nuts_arguments() -> set[str]:
    """What `pm.sample` passes on to NUTS when that is its only sampler."""
    names = {
        name for kind in (pm.NUTS, BaseHMC) for name in inspect.signature(kind.__init__).parameters
    }
    return names - {"self", "vars", "model", "rng", "kwargs", "pytensor_kwargs"}


def step_names() -> set[str]:
    return {method.name for method in STEP_METHODS}


def checked(draws: int, options: Options) -> Options:
    """The options that differ from PyMC's defaults, with those of NUTS gathered under `nuts`."""
    defaults, options = _defaults(), dict(options)
    for name, least in ("draws", 0), ("tune", 0), ("chains", 1), ("cores", 1):
        value = draws if name == "draws" else options.get(name)
        if (value is not None or name == "draws") and not (
            isinstance(value, int | np.integer) and value >= least
        ):
            raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    for name in set(options) & set(defaults) - {"tune", "cores"}:
        if type(options[name]) is type(defaults[name]) and options[name] == defaults[name]:
            del options[name]
    options = with_nuts_gathered(options)
    if unknown := sorted(set(options) - set(defaults) - step_names()):
        raise TypeError(f"sample() does not take {quoted(unknown)}.")
    return {
        name: value for name, value in options.items() if value is not None or name == "blas_cores"
    }


def with_nuts_gathered(options: Options) -> Options:
    """Beside other steps, `pm.sample` takes the arguments of NUTS only under `nuts`."""
    options = dict(options)
    nuts = dict(options.pop("nuts", None) or {})
    extra = {name: options.pop(name) for name in _nuts_arguments() & set(options)}
    if options.get("nuts_sampler", "pymc") == "pymc":
        extra |= options.pop("nuts_sampler_kwargs", None) or {}
    if twice := sorted(set(nuts) & set(extra)):
        raise ValueError(f"{quoted(twice)} is given twice: by itself, and in `nuts`.")
    if nuts or extra:
        options["nuts"] = nuts | extra
    return options


def without_idle(options: Options, idle: set[str]) -> Options:
    """Drop the options of samplers that have no variable, and say so."""
    names = [
        each
        for name in sorted(idle & set(options))
        for each in (options[name] if name == "nuts" else [name])
    ]
    if names and not options.get("quiet"):
        log.warning(
            f"No effect from {quoted(names)}: no variable is left for the sampler concerned."
        )
    return {name: value for name, value in options.items() if name not in idle}


def stored_names(model: Any, var_names: Any) -> list[str]:
    """The variables to store, in PyMC's order."""
    if var_names is None:
        free = sorted(model.free_RVs, key=lambda rv: model.rvs_to_transforms[rv] is not None)
        return [symbol.name for symbol in free + model.deterministics]
    wanted = [var_names] if isinstance(var_names, str) else list(var_names)
    names = [symbol.name for symbol in model.unobserved_RVs if symbol.name in wanted]
    if unknown := [str(name) for name in wanted if name not in names]:
        raise ValueError(
            f"`var_names` has {quoted(unknown)}, but the model has no such free variable or "
            "Deterministic."
        )
    return names
