"""The factor graph's log density against PyMC's own."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import local_check_parameter_to_ninf_switch, replace_rvs_by_values
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph

from pymc_mbml.graph import State
from pymc_mbml.lowering.model import Lowering


def random_state(graph, batch, rng):
    """Points inside every variable's support, made without the priors."""
    state = graph.blank_state(batch)
    state.states[:] = rng.integers(graph.sizes[:, None], size=state.states.shape)
    for segment in graph.space.segments:
        lower = np.broadcast_to(segment.lower, segment.size)[:, None]
        upper = np.broadcast_to(segment.upper, segment.size)[:, None]
        span = 8 if segment.support == "integer" else 2
        lower = np.where(np.isfinite(lower), lower, np.fmin(upper - span, -1))
        share = rng.uniform(0.1, 0.9, (segment.size, batch))
        values = lower + share * np.fmin(upper - lower, span)
        if segment.support == "simplex":
            values = values.reshape(-1, segment.width, batch)
            values = (values / values.sum(axis=1, keepdims=True)).reshape(-1, batch)
        segment.write(state.features, np.round(values) if span == 8 else values)
    return state


def pymc_log_density(model, values, left_out):
    """The model's log density at each of a batch of untransformed values."""
    inputs = {rv: rv.type() for rv in model.free_RVs}
    observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    densities = conditional_logp(inputs | observed, warn_rvs=False)
    terms = [
        densities[value] for rv, value in (inputs | observed).items() if rv.name not in left_out
    ]
    terms += replace_rvs_by_values(model.potentials, rvs_to_values=inputs | observed)
    total = pt.sum([term.sum() for term in terms])
    mode = pytensor.compile.mode.Mode(linker="py", optimizer=None)
    total = rewrite_graph(
        total, include=("useless",), custom_rewrite=in2out(local_check_parameter_to_ninf_switch)
    )
    function = pytensor.function(list(inputs.values()), total, mode=mode, on_unused_input="ignore")
    arrays = [values[rv.name].astype(rv.dtype) for rv in inputs]
    with np.errstate(all="ignore"):
        return np.array([function(*point) for point in zip(*arrays, strict=True)])


def densities(model, lowered, state, rng):
    """Ours and PyMC's, with -inf where the point is impossible."""
    values = lowered.values(state, lowered.free_names, rng)
    ours = lowered.graph.log_density(state)
    theirs = pymc_log_density(model, values, lowered.forward_names)
    for rv, transform in model.rvs_to_transforms.items():
        last = getattr(transform, "transform_list", [transform])[-1]
        if type(last).__name__ == "Ordered":
            steps = np.diff(values[rv.name]).reshape(state.batch, -1)
            theirs[(steps <= 0 if last.ascending else steps >= 0).any(axis=1)] = -np.inf
    return np.where(ours > -1e280, ours, -np.inf), np.fmax(theirs, -np.inf)


def assert_invariant(model, given=frozenset(), lowered=None, rtol=1e-7):
    lowered = lowered or Lowering(model, given).current()
    graph, rng = lowered.graph, np.random.default_rng(0)
    drawn, initial = graph.blank_state(3), graph.blank_state(1)
    graph.assign(drawn, graph.starts(3, rng, 1))
    graph.assign(initial, graph.starts(1, rng, 0))
    for segment in graph.space.segments:
        if segment.support == "real":  # off ties, which have probability zero
            initial.features[segment.rows()] += rng.uniform(0, 1e-3, (segment.size, 1))
    state = State.joined([random_state(graph, 3, rng), initial, drawn])
    ours, theirs = densities(model, lowered, state, rng)
    assert np.isfinite(theirs).any() or not state.features.size
    # Far into a tail, PyMC's density underflows where ours, in log space, does not.
    underflows = (theirs == -np.inf) & (ours < -36)
    np.testing.assert_allclose(ours[~underflows], theirs[~underflows], rtol=rtol, atol=rtol)
    return lowered
