"""The starting values that a user has chosen."""

from typing import Any

import numpy as np
from pymc.initial_point import convert_str_to_rv_dict

from pymc_mbml.arrays import Array
from pymc_mbml.errors import quoted
from pymc_mbml.graph import DiscreteVariable, Variable
from pymc_mbml.lowering.initial import InitialPoint
from pymc_mbml.lowering.lowered import Lowered

Values = dict[str, Array]

SPREADS = {"support_point": 0.0, "prior": 1.0}


def starts_from_initvals(
    lowered: Lowered, initvals: Any, chains: int, rng: np.random.Generator
) -> list[Values] | None:
    """Each chain's values from `pm.sample`'s `initvals` and the model's own. None if none."""
    if initvals is None or isinstance(initvals, dict):
        initvals = [initvals] * chains
    elif len(initvals) != chains:
        raise ValueError(f"`initvals` has {len(initvals)} entries, but there are {chains} chains.")
    starts = [_start(lowered, overrides or {}, rng) for overrides in initvals]
    return starts if any(starts) else None


def _start(lowered: Lowered, overrides: dict[Any, Any], rng: np.random.Generator) -> Values:
    outline, model = lowered.outline, lowered.outline.model
    if overrides:
        known = {*lowered.free_names, *(value.name for value in model.value_vars)}
        names = [str(getattr(key, "name", key)) for key in overrides]
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"`initvals` names {quoted(unknown)}, but no such free variable.")
    chosen = model.rvs_to_initial_values | convert_str_to_rv_dict(model, overrides)
    start = {}
    for variable in lowered.graph.variables:
        value = chosen.get(outline.named.get(variable.name))
        if isinstance(value, str):
            if value not in SPREADS:
                raise ValueError(
                    f"The initial value of '{variable.name}' is '{value}'. "
                    "Give numbers, 'support_point' or 'prior'."
                )
            value = lowered.starts(1, rng, SPREADS[value])[variable.name][0]
        elif hasattr(value, "owner"):
            value = InitialPoint(lowered.data, outline.standins)(value)
        if value is not None:
            start[variable.name] = _checked(variable, value)
    return start


def chosen_among(lowered: Lowered, values: Values, rng: np.random.Generator) -> Values:
    """Those of a chain's first values that are not simply PyMC's default.

    A step method never sees `initvals`, only the point that was made from them.
    """
    outline, defaults, chosen = lowered.outline, lowered.starts(1, rng, 0.0), {}
    for variable in lowered.graph.variables:
        name = variable.name
        if name in values:
            declared = outline.model.rvs_to_initial_values.get(outline.named[name]) is not None
            scale = np.abs(defaults[name]).max(initial=0)
            if declared or not np.allclose(values[name], defaults[name][0], 0, 1e-5 * scale):
                chosen[name] = _checked(variable, values[name])
    return chosen


def _checked(variable: Variable, value: Any) -> Array:
    try:
        value = np.broadcast_to(value, variable.shape)
    except ValueError:
        raise ValueError(
            f"The initial value of '{variable.name}' has shape {np.shape(value)}, "
            f"but the variable has shape {variable.shape}."
        ) from None
    flat = value.ravel()
    if isinstance(variable, DiscreteVariable):
        value = value.astype(np.int64)
        valid = np.isin(flat, variable.lowest + np.arange(variable.states))
    else:
        segment = variable.segment
        valid = np.isfinite(flat) & (flat >= segment.lower) & (flat <= segment.upper)
        if segment.support == "simplex":
            valid = valid.all() & np.isclose(value.sum(axis=-1), 1, atol=1e-4)
    if not valid.all():
        raise ValueError(f"The initial value of '{variable.name}' lies outside its support.")
    return value
