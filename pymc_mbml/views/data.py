"""Gives a model other data, for the functions that `plan.source()` writes."""

from typing import Any

import numpy as np
import pymc as pm


def with_data(model: Any, data: dict[str, Any]) -> Any:
    """A copy of a model, with new values for its data containers and observed variables."""
    model = pm.modelcontext(model)
    observed = {rv.name: data[rv.name] for rv in model.observed_RVs if rv.name in data}
    for name, values in observed.items():
        shape = model.rvs_to_values[model[name]].type.shape
        if None not in shape and np.shape(values) != shape:
            raise ValueError(
                f"The model fixes the shape of '{name}' at {shape}, so it cannot take values of "
                f"shape {np.shape(values)}. Hold them in pm.Data to let their number change."
            )
    # PyMC refuses to copy a model with initial values, which messages do not depend on.
    initial = model.rvs_to_initial_values
    model.rvs_to_initial_values = dict.fromkeys(initial)
    try:
        copy = pm.observe(model, observed)
    finally:
        model.rvs_to_initial_values = initial
    pm.set_data({name: data[name] for name in data if name not in observed}, model=copy)
    return copy
