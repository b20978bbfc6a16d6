"""`compute_log_likelihood`."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_mbml import compat
from pymc_mbml.arrays import Array, floored, is_impossible
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.graph import Factor, FactorGraph
from pymc_mbml.log_likelihood.units import NOBODY, Units, rows_from
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.lowering.model import Lowering
from pymc_mbml.lowering.outline import Outline
from pymc_mbml.lowering.supports import is_discrete

NUMBERS_AT_ONCE = 1_000_000


def compute_log_likelihood(
    idata: compat.InferenceData,
    *,
    over: str,
    model: Any = None,
    var_names: list[str] | None = None,
    extend_inferencedata: bool = True,
) -> Any:
    """The log likelihood of each unit's data, with the unit's discrete variables summed out.

    `pm.compute_log_likelihood` conditions on a person's own latent skills or class, which were
    fitted to that person's data, and so makes `az.loo` misleading. This gives the likelihood of
    the model with those variables marginalised. It still conditions on continuous variables.

    Args:
        idata: Draws from any sampler.
        over: The dimension whose entries are the units, such as `"person"`. The discrete variables
            that have it are summed out. An observation belongs to a unit through its own dims,
            or else through the discrete variables that it reads.
        model: The model. By default, that of the enclosing `with` block.
        var_names: The observed variables to score. By default, all that belong to the units.
        extend_inferencedata: Whether to store the result as the `log_likelihood` group of `idata`.

    Returns:
        `idata`, or only the group if it is not extended. The group has one variable, with
        dimensions (chain, draw, `over`). It is named after the observed variables, joined by "+".

    Raises:
        UnsupportedModelError: If the variables cannot be summed out exactly, unit by unit.
    """
    lowered = _lowered(pm.modelcontext(model), over)
    units = Units(lowered, over)
    scored = _scored(lowered, units, var_names)
    _require_dims(lowered, units)
    posterior = compat.group(idata, "posterior")
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    values = _log_likelihood(
        lowered, units, scored, _given_values(lowered, posterior), chains * draws
    )

    name, values = "+".join(scored), values.reshape(chains, draws, units.count)
    coords = lowered.coords | {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
    result = compat.dataset({name: values}, coords, {name: [over]})
    if not extend_inferencedata:
        return result
    compat.set_group(idata, "log_likelihood", result)
    return idata


def _lowered(model: Any, over: str) -> Lowered:
    """The model with all but the units' discrete variables given."""
    if over not in model.dim_lengths:
        known = (
            f"It has {quoted(list(model.dim_lengths))}." if model.dim_lengths else "It has none."
        )
        raise ValueError(f"The model has no dimension '{over}'. {known}")
    outline, dims = Outline(model), model.named_vars_to_dims
    needed = [rv for rv in outline.free if rv not in outline.barren]
    summed = [rv.name for rv in needed if is_discrete(rv) and over in dims.get(rv.name, ())]
    lowered = Lowering(model, frozenset(rv.name for rv in needed) - set(summed)).current()
    if unbounded := [v.name for v in lowered.graph.continuous if v.name in summed]:
        raise _too_many_states(quoted(unbounded))
    return lowered


def _too_many_states(subject: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"There are too many states to sum over in {subject}. "
        "Use pm.compute_log_likelihood, which conditions on them."
    )


def _require_dims(lowered: Lowered, units: Units) -> None:
    """Conditioning on a unit's latent because it lacks dims would mislead without a sign."""
    outline = lowered.outline
    for rv in outline.free:
        unlabelled = is_discrete(rv) and rv not in outline.barren and rv.name not in lowered.dims
        if unlabelled and units.count in lowered.shape(rv.name):
            raise ValueError(
                f"'{rv.name}' is discrete and has an axis as long as '{units.dimension}', but no "
                "dims. Give it dims, which decide whether it is summed out."
            )


def _scored(lowered: Lowered, units: Units, var_names: list[str] | None) -> list[str]:
    # PyMC 5's sample_posterior_predictive leaves each observed variable listed twice.
    observed = list(dict.fromkeys(rv.name for rv in lowered.outline.observed))
    owned = {
        name
        for factor, unit in units.of_row.items()
        for name in set(factor.names) & set(observed)
        if (unit[rows_from(factor, {name})] != NOBODY).any()
    }
    if var_names is None:
        var_names = [name for name in observed if name in owned] or observed
    var_names = [var_names] if isinstance(var_names, str) else list(var_names)
    if not var_names or not set(var_names) <= set(observed):
        raise ValueError(f"`var_names` must be among the observed variables: {quoted(observed)}.")
    if unowned := [name for name in var_names if name not in owned]:
        raise _unowned(unowned[0], units)
    return var_names


def _unowned(name: str, units: Units) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"Some elements of '{name}' belong to no '{units.dimension}': it lacks that dimension, and "
        "they read no discrete variable that has it. Give it the dimension, or use "
        "pm.compute_log_likelihood."
    )


def _given_values(lowered: Lowered, posterior: Any) -> dict[str, Array]:
    """The draws of the variables that are not summed out, as (draws, ...)."""
    barren, values = {rv.name for rv in lowered.outline.barren}, {}
    for variable in lowered.graph.continuous:
        if (name := variable.name) in barren:
            continue
        if name not in posterior:
            raise ValueError(f"The likelihood needs draws of '{name}', and the posterior has none.")
        draws = posterior[name].transpose("chain", "draw", ...).to_numpy()
        if draws.shape[2:] != variable.shape:
            raise ValueError(
                f"The draws of '{name}' have shape {draws.shape[2:]}, but the model now gives it "
                f"{variable.shape}."
            )
        values[name] = draws.reshape(draws.shape[0] * draws.shape[1], *variable.shape).astype(float)
    return values


def _log_likelihood(
    lowered: Lowered, units: Units, scored: list[str], given: dict[str, Array], count: int
) -> Array:
    """As (draws, units): the sum with the scored rows, over the sum without them."""
    from pymc_mbml.log_likelihood.sums import UnitSums

    graph = lowered.graph
    data = {factor: rows_from(factor, set(scored)) for factor in graph.factors}
    rest = {factor: ~rows & (factor.scope is not None) for factor, rows in data.items()}
    joint = UnitSums(graph, units, {factor: rest[factor] | data[factor] for factor in data})
    if not joint.solver.exact:
        raise _too_many_states(f"the discrete variables of one '{units.dimension}'")
    prior = UnitSums(graph, units, rest)
    stray = {f: np.flatnonzero(rows & (units.of_row[f] == NOBODY)) for f, rows in data.items()}

    result = np.empty((count, units.count))
    numbers = joint.numbers_per_draw + sum(f.kinds * f.outcomes for f in graph.factors)
    size = max(1, NUMBERS_AT_ONCE // numbers)
    for first in range(0, count, size):
        span = slice(first, min(first + size, count))
        tables = _tables(
            graph, {name: each[span] for name, each in given.items()}, span.stop - first
        )
        for factor, rows in stray.items():  # a check of parameters is such a row, but adds nothing
            if tables[factor].reshape(factor.kinds, -1)[factor.kind[rows]].any():
                raise _unowned(factor.name_of_row(int(rows[0])), units)
        entries = np.vstack(list(tables.values()))
        totals = joint(entries)
        result[span] = np.where(is_impossible(totals), -np.inf, totals - prior(entries)).T
    return result + _log_components(graph, units, scored)


def _log_components(graph: FactorGraph, units: Units, scored: list[str]) -> Array:
    """The log of the number of joint states of each unit's components in the scored mixtures.

    A mixture's weights lie in its own rows, so the sum without them counts every state once.
    """
    total = np.zeros(units.count)
    for variable in graph.discrete:
        if variable.hidden and variable.name.rpartition("::")[0] in scored:
            owners = units.of_element[variable.rows]
            total += np.log(variable.states) * np.bincount(owners[owners >= 0], None, units.count)
    return total


def _tables(graph: FactorGraph, values: dict[str, Array], batch: int) -> dict[Factor, Array]:
    state = graph.blank_state(batch)
    graph.assign(state, values)
    return {
        factor: np.broadcast_to(
            floored(evaluate(factor.expression, state.features)),
            (factor.kinds * factor.outcomes, batch),
        )
        for factor in graph.factors
    }
