"""The log density of a random variable, as plates that add up to it.

Each plate has the variable's batch shape, followed by any axes that are to be summed.
"""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType

from pymc_mbml.arrays import Array
from pymc_mbml.expressions import algebra, linear, logic
from pymc_mbml.lowering import formulas, wiring
from pymc_mbml.lowering.categories import category, log_probabilities
from pymc_mbml.lowering.initial import distribution_name, is_random, support_dimensions
from pymc_mbml.lowering.interpreter import Interpreter, Untabulate
from pymc_mbml.lowering.matrices import scalar_times_constant
from pymc_mbml.lowering.outline import is_data
from pymc_mbml.lowering.plate import BadParameter, Plate, Tensor, Unreadable, elementwise
from pymc_mbml.lowering.summands import Summands
from pymc_mbml.lowering.symbols import Symbol, op_name, scalar_name

Terms = list[Tensor]


class Densities:
    """`hidden(shape, states)` makes a discrete variable for a mixture's components.

    `graphs` keeps PyMC's own log density graphs from one lowering to the next.
    """

    def __init__(
        self,
        interpreter: Interpreter,
        hidden: Callable[[tuple[int, ...], int], Plate],
        graphs: dict[Any, Any],
    ) -> None:
        self.interpreter, self.hidden, self.graphs = interpreter, hidden, graphs
        self.symbols_read: list[Symbol] = []
        self.conditions: list[Plate] = []
        self.seen: list[Tensor] = []
        self.nested = False  # inside another function of the density, where nothing can be hidden

    def read(self, symbol: Symbol) -> Tensor:
        self.symbols_read.append(symbol)
        self.seen.append(self.interpreter.definite(symbol))
        return self.seen[-1]

    def terms(self, rv: Symbol, value: Tensor) -> Terms:
        name = distribution_name(rv)
        self.seen.append(value)
        try:
            terms = RULES[name](self, rv, value) if name in RULES else None
            if terms is None and name in formulas.FORMULAS:
                arguments = value, *self.parameters(rv)
                is_known = not isinstance(value, Plate)
                return [elementwise(formulas.FORMULAS[name], *arguments, remembers=is_known)]
            return self._from_pymc(rv, value) if terms is None else terms
        except Unreadable:
            raise Untabulate(*self.seen) from None

    def parameters(self, rv: Symbol) -> list[Tensor]:
        return [self.read(symbol) for symbol in rv.owner.inputs[2:]]

    def nested_terms(self, rv: Symbol, value: Tensor) -> Terms:
        outer, self.nested = self.nested, True
        terms = self.terms(rv, value)
        self.nested = outer
        return terms

    def per_element(self, rv: Symbol, value: Tensor) -> Tensor:
        """The log density as one tensor of the batch shape."""
        ndim = max(value.ndim, rv.type.ndim) - support_dimensions(rv)
        terms = [
            wiring.total(t, tuple(range(ndim, t.ndim))) if t.ndim > ndim else t
            for t in self.nested_terms(rv, value)
        ]
        return elementwise(linear.add, *terms)

    def _from_pymc(self, rv: Symbol, value: Tensor) -> Terms:
        key = rv, value.ndim
        if key not in self.graphs:
            self.graphs[key] = _detached_log_density(rv, value.ndim)
        density, value_symbol, standins = self.graphs[key]
        known = {new: self.read(old) for old, new in standins} | {value_symbol: value}
        inner = self.interpreter.child(known)
        terms = Summands(inner)(density)
        self.conditions += [condition for each in inner.checks.values() for condition in each]
        return terms


def _detached_log_density(rv: Symbol, ndim: int) -> tuple[Symbol, Symbol, list[Any]]:
    """PyMC's log density, on stand-ins for the parameters so that it cannot rewrite them."""
    standins: dict[Symbol, Symbol] = {}

    def detached(symbol: Symbol) -> Symbol:
        if symbol is rv or (is_random(symbol) and symbol.name is None):  # or a component of it
            node = symbol.owner.clone_with_new_inputs(list(map(detached, symbol.owner.inputs)))
            return node.outputs[symbol.index]
        if isinstance(symbol.type, TensorType) and not all(map(_is_fixed, ancestors([symbol]))):
            return standins.setdefault(symbol, symbol.type())
        return symbol

    value = TensorType(rv.type.dtype, (None,) * ndim)()
    density = pm.logp(detached(rv), value, warn_rvs=False)
    captured = filter(is_data, ancestors([density]))  # by a function that the user wrote
    return density, value, list(standins.items()) + [(each, each) for each in captured]


def _is_fixed(symbol: Symbol) -> bool:
    return not is_random(symbol) and not hasattr(symbol, "get_value")


def _normal_terms(value: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
    is_number = isinstance(sigma, np.ndarray) and sigma.size == 1
    parts = _of_number(sigma.item(), sigma.shape) if is_number else _of_sigma(sigma)
    return elementwise(formulas.normal_with, value, mu, *parts)


def _of_sigma(sigma: Tensor) -> tuple[Tensor, Tensor]:
    """Functions of sigma alone are worked out before it is spread over the rows."""
    return elementwise(formulas.precision_of, sigma), elementwise(formulas.normal_constant, sigma)


@lru_cache(maxsize=64)
def _of_number(sigma: float, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    return _of_sigma(np.full(shape, sigma))


def _normal(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    return [_normal_terms(value, *densities.parameters(rv))]


def _trials_by_logit(densities: Densities, rv: Symbol, value: Tensor) -> Terms | None:
    """A table of logits stays in log space, since its probabilities may round to 1."""
    *counts, p = rv.owner.inputs[2:]
    while p.owner and op_name(p.owner) == "DimShuffle" and p.owner.op.is_left_expand_dims:
        (p,) = p.owner.inputs
    if scalar_name(p) != "Sigmoid":
        return None
    logit = densities.read(p.owner.inputs[0])
    if isinstance(logit, Plate) and logit.pool.variables:
        return None
    n = densities.read(counts[0]) if counts else np.ones(())
    return [elementwise(formulas.binomial_by_logit, value, n, logit)]


def _categorical(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    return [category(log_probabilities(*densities.parameters(rv)), value)]


def _multinomial(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    n, p = densities.parameters(rv)
    counts = elementwise(
        lambda x, logs: formulas.valid(
            linear.subtract(algebra.multiply(x, logs), formulas.log_factorial(x)),
            formulas.at_least(x, 0),
        ),
        value,
        log_probabilities(p),
    )
    whole = elementwise(
        lambda n, seen: formulas.valid(formulas.log_factorial(n), logic.equal(n, seen)),
        n,
        wiring.total(value, (value.ndim - 1,)),
    )
    return [counts, wiring.broadcast(whole, counts.shape[:-1])]


def _dirichlet(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    (a,) = densities.parameters(rv)
    a = wiring.broadcast(a, (*a.shape[:-1], value.shape[-1]))
    each = elementwise(
        lambda x, a: formulas.valid(
            linear.subtract(formulas.times_log(linear.add(a, -1), x), formulas.log_gamma(a)),
            logic.greater(a, 0),
            *formulas.probability(x),
        ),
        value,
        a,
    )
    whole = elementwise(formulas.log_gamma, wiring.total(a, (a.ndim - 1,)))
    return [each, wiring.broadcast(whole, each.shape[:-1])]


def _multivariate_normal(densities: Densities, rv: Symbol, value: Tensor) -> Terms | None:
    mu, symbol = densities.read(rv.owner.inputs[2]), rv.owner.inputs[3]
    while symbol.owner and getattr(symbol.owner.op, "is_left_expand_dims", False):
        (symbol,) = symbol.owner.inputs
    inverted = symbol.owner is not None and op_name(symbol.owner) == "MatrixInverse"
    scaled = scalar_times_constant(densities.read(symbol.owner.inputs[0] if inverted else symbol))
    if scaled is None:
        return None
    size, matrix = scaled
    try:
        lower = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise BadParameter("its covariance is not positive definite") from None
    gap = wiring.part(elementwise(linear.subtract, value, mu), ..., None, slice(None))
    whitening = lower.swapaxes(-1, -2) if inverted else np.tril(np.linalg.inv(lower))
    white = wiring.total(gap, (max(gap.ndim, whitening.ndim) - 1,), whitening)
    sigma = elementwise(lambda x: algebra.power(x, -0.5 if inverted else 0.5), size)
    log_volume = np.log(np.diagonal(whitening, axis1=-2, axis2=-1))
    return [elementwise(linear.add, _normal_terms(white, np.zeros(()), sigma), log_volume)]


def _zero_sum_normal(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    sigma, axes = densities.read(rv.owner.inputs[2]), support_dimensions(rv)
    lengths = value.shape[value.ndim - axes :]
    freedom = prod(length - 1 for length in lengths) / prod(lengths)

    def density(x: Any, sigma: Any) -> Any:
        constant = linear.scale(freedom, formulas.normal_constant(sigma))
        return formulas.normal_with(x, 0, formulas.precision_of(sigma), constant)

    return [elementwise(density, value, sigma)]


def _random_walk(densities: Densities, rv: Symbol, value: Tensor) -> Terms | None:
    start, innovation, _ = rv.owner.inputs
    if value.ndim != rv.type.ndim:
        return None
    core = (slice(None),) * support_dimensions(innovation)
    axis = value.ndim - 1 - len(core)
    later, earlier = (wiring.part(value, ..., s, *core) for s in (slice(1, None), slice(-1)))
    # The component distributions have time as their first axis.
    steps = wiring.move(
        elementwise(linear.subtract, later, earlier), lambda a: np.moveaxis(a, axis, 0), True
    )
    first = wiring.part(value, None, ..., 0, *core)
    terms = densities.terms(start, first) + densities.terms(innovation, steps)
    return [wiring.move(term, lambda array: np.moveaxis(array, 0, axis), True) for term in terms]


def _autoregression(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    op, inputs = rv.owner.op, rv.owner.inputs
    rho, sigma, order = densities.read(inputs[0]), densities.read(inputs[1]), op.ar_order
    mean: Tensor = wiring.part(rho, ..., 0, None) if op.constant_term else np.zeros(())
    for lag in range(1, order + 1):
        weight = wiring.part(rho, ..., lag - (not op.constant_term), None)
        past = wiring.part(value, ..., slice(order - lag, -lag))
        mean = elementwise(
            lambda m, w, x: linear.add(m, algebra.multiply(w, x)), mean, weight, past
        )
    steps = _normal_terms(
        wiring.part(value, ..., slice(order, None)), mean, wiring.part(sigma, ..., None)
    )
    return [*densities.terms(inputs[2], wiring.part(value, ..., slice(order))), steps]


def _markov_chain(densities: Densities, rv: Symbol, value: Tensor) -> Terms | None:
    transition, lags = densities.read(rv.owner.inputs[0]), rv.owner.op.n_lags
    if transition.ndim != lags + 1:
        return None
    if isinstance(value, Plate) and value.pool.variables:  # not tabulated
        return None
    steps = value.shape[-1] - lags
    indices = {lag: wiring.part(value, ..., slice(lag, lag + steps)) for lag in range(lags + 1)}
    zeros = tuple(np.zeros((1,) * value.ndim, int) for _ in indices)
    moves = wiring.gather(log_probabilities(transition), indices, lambda array: array[zeros])
    return [*densities.terms(rv.owner.inputs[2], wiring.part(value, ..., slice(lags))), moves]


def _mixture(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    weights, components = densities.read(rv.owner.inputs[1]), rv.owner.inputs[2:]
    core = support_dimensions(components[0])
    if len(components) == 1:
        each = densities.per_element(
            components[0], wiring.part(value, ..., None, *[slice(None)] * core)
        )
    else:
        options = [densities.per_element(component, value) for component in components]
        shape = np.broadcast_shapes(*(option.shape for option in options))
        each = wiring.join(
            [wiring.broadcast(o, shape) for o in options], lambda *a: np.stack(a, axis=-1)
        )
    joint = elementwise(linear.add, each, log_probabilities(weights))
    if 0 in joint.shape:
        return []
    if densities.nested:
        return [wiring.fold(algebra.log_add_exp, joint, (joint.ndim - 1,))]
    return [wiring.pick_last(joint, densities.hidden(joint.shape[:-1], joint.shape[-1]))]


def _point_mass(densities: Densities, rv: Symbol, value: Tensor) -> Terms | None:
    if rv.type.dtype.startswith("float"):
        return None
    return [elementwise(formulas.point_mass, value, densities.read(rv.owner.inputs[-1]))]


def _rescaled(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    """A variable with `total_size`."""
    inner, *totals = rv.owner.inputs
    sizes = zip(map(densities.read, totals), value.shape or (1,), strict=False)
    factor = prod(float(total) / length for total, length in sizes if total is not None)
    return [
        elementwise(lambda x: linear.scale(factor, x), term)
        for term in densities.nested_terms(inner, value)
    ]


def _partly_observed(densities: Densities, rv: Symbol, value: Tensor) -> Terms:
    """The observed part carries the density of the whole, and the imputed part none."""
    (whole, mask), (observed, imputed) = rv.owner.inputs, rv.owner.outputs[:2]
    if rv is not observed:
        return []
    shape = densities.interpreter.initial.shape(whole)
    missing = densities.read(mask)

    def merge(present: Array, absent: Array) -> Array:
        merged = np.empty(shape, np.result_type(present, absent))
        merged[~missing], merged[missing] = present, absent
        return merged

    return densities.terms(whole, wiring.join([value, densities.read(imputed)], merge))


RULES: dict[str, Callable[[Densities, Symbol, Tensor], Terms | None]] = {
    "normal": _normal,
    "bernoulli": _trials_by_logit,
    "binomial": _trials_by_logit,
    "categorical": _categorical,
    "multinomial": _multinomial,
    "dirichlet": _dirichlet,
    "multivariate_normal": _multivariate_normal,
    "ZeroSumNormalRV": _zero_sum_normal,
    "RandomWalkRV": _random_walk,
    "AutoRegressiveRV": _autoregression,
    "DiscreteMarkovChainRV": _markov_chain,
    "MixtureRV": _mixture,
    "PartialObservedRV": _partly_observed,
    "DiracDeltaRV": _point_mass,
    "MinibatchRandomVariable": _rescaled,
}
