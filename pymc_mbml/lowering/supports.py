"""Where a variable's values lie, read from its distribution and its transforms."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.space import Support
from pymc_mbml.lowering.initial import distribution_name, support_dimensions
from pymc_mbml.lowering.symbols import Symbol

NORMAL_PRIORS = {
    "normal", "multivariate_normal", "matrixnormal", "car", "icar", "flat",
    "AutoRegressiveRV", "ZeroSumNormalRV",
}  # fmt: skip
FIXED_RANGES = {
    "LogTransform": (0, np.inf),
    "LogExpM1": (0, np.inf),
    "LogOddsTransform": (0, 1),
    "CircularTransform": (-np.pi, np.pi),
}


def has_normal_prior(rv: Symbol) -> bool:
    if distribution_name(rv) == "RandomWalkRV":
        return has_normal_prior(rv.owner.inputs[1])
    if distribution_name(rv) == "PartialObservedRV":
        return has_normal_prior(rv.owner.inputs[0])
    if distribution_name(rv) == "MixtureRV":
        return all(map(has_normal_prior, rv.owner.inputs[2:]))
    return distribution_name(rv) in NORMAL_PRIORS


def is_discrete(rv: Symbol) -> bool:
    return np.dtype(rv.type.dtype).kind in "iub"


def _links(transform: Any) -> list[Any]:
    if hasattr(transform, "transform_list"):
        return [link for each in transform.transform_list for link in _links(each)]
    return [] if transform is None else [transform]


@dataclass
class Constraints:
    """What a continuous variable's transforms say, before any data are read."""

    limits: list[tuple[Any, Any]]  # lower and upper
    simplex: bool = False
    order: int = 0  # 1 if ascending, -1 if descending
    added: bool = False  # whether a transform restricts the distribution's own support
    foreign: str = ""


def constraints_of(rv: Symbol, transform: Any) -> Constraints:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        default = _links(_default_transform(rv.owner.op, rv))
    found, natural = Constraints([]), {type(link) for link in default}
    for link in default + _links(transform):
        name, own = type(link).__name__, any(link is each for each in default)
        ends: Any = None
        if name in FIXED_RANGES:
            ends = FIXED_RANGES[name]
        elif hasattr(link, "args_fn"):
            ends = link.args_fn(*rv.owner.inputs)
            own = own or any(
                getattr(each.args_fn, "__code__", each) is getattr(link.args_fn, "__code__", link)
                for each in default
                if hasattr(each, "args_fn")
            )
        elif name == "Ordered":
            found.order = 1 if link.ascending else -1
            ends = (0 if link.positive else None, None)
            if link is not _links(transform)[-1] or (len(_links(transform)) > 1 and link.positive):
                found.foreign = "its chain of transforms"
        elif name == "SimplexTransform" and type(link) in natural:
            found.simplex = True
        elif not (name == "ZeroSumTransform" and distribution_name(rv) == "ZeroSumNormalRV"):
            found.foreign = f"its {getattr(link, 'name', name)} transform"
        restricts = not own and (type(link) not in natural or hasattr(link, "args_fn"))
        found.added |= restricts
        if ends is not None:
            lower, upper = (
                pt.as_tensor(e) if e is not None and not np.isscalar(e) else e for e in ends
            )
            found.limits.append((lower, upper))
    # A later link of a chain acts on transformed values, where only an order keeps its meaning.
    later = _links(transform)[1:]
    if any(type(link).__name__ != "Ordered" for link in later) or (later and found.simplex):
        found.foreign = "its chain of transforms"
    # The transform for an upper limit alone decreases, and so turns a later order round.
    if later and any(lower is None and upper is not None for lower, upper in found.limits):
        found.foreign = "its chain of transforms"
    return found


def continuous_support(
    constraints: Constraints, shape: tuple[int, ...], constant: Callable[[Symbol], Array | None]
) -> tuple[Support, Array, Array, str]:
    """The support, its limits for each element, and what, if anything, makes it foreign."""
    lower, upper, foreign = np.array(-np.inf), np.array(np.inf), constraints.foreign
    if constraints.simplex and not foreign:
        return "simplex", np.array(0.0), np.array(1.0), ""
    for low, high in [] if foreign else constraints.limits:
        values: list[Any] = [
            end if end is None or np.isscalar(end) else constant(end) for end in (low, high)
        ]
        if [v is None for v in values] != [low is None, high is None]:
            foreign = "its transform with latent bounds"
        lower = lower if values[0] is None else np.maximum(lower, values[0])
        upper = upper if values[1] is None else np.minimum(upper, values[1])
    support: Support = "bounded"
    if (lower == -np.inf).all() and (upper == np.inf).all():
        support = "real"
    elif (lower == 0).all() and (upper == np.inf).all():
        support = "positive"
    elif (lower == 0).all() and (upper == 1).all():
        support = "unit"
    else:
        lower, upper = (np.broadcast_to(end, shape).ravel() for end in (lower, upper))
    if support != "bounded":
        lower, upper = (
            np.array(np.ravel(end)[0] if np.size(end) else 0.0) for end in (lower, upper)
        )
    return support, lower, upper, foreign


def discrete_range(
    rv: Symbol,
    extent: Callable[[Symbol], tuple[float, float]],
    shape: Callable[[Symbol], tuple[int, ...]],
) -> tuple[float, float]:
    """The least and greatest value of any element. `extent` gives the same of a parameter."""
    name, inputs = distribution_name(rv), rv.owner.inputs
    if name == "bernoulli":
        return 0, 1
    if name == "categorical":
        return 0, shape(inputs[2])[-1] - 1
    if name == "DiscreteMarkovChainRV":
        return 0, shape(inputs[0])[-1] - 1
    if name == "discrete_uniform":
        return extent(inputs[2])[0], extent(inputs[3])[1]
    if name in ("binomial", "beta_binomial"):
        return 0, extent(inputs[2])[1]
    if name == "hypergeometric":
        return 0, extent(inputs[4])[1]
    if name == "DiracDeltaRV":
        return extent(inputs[-1])
    if name == "MixtureRV":
        lows, highs = zip(
            *(discrete_range(each, extent, shape) for each in inputs[2:]), strict=True
        )
        return min(lows), max(highs)
    if name == "PartialObservedRV":
        return discrete_range(inputs[0], extent, shape)
    if name == "CensoredRV":
        low, high = discrete_range(inputs[0], extent, shape)
        (least, most), ceiling = extent(inputs[1]), extent(inputs[2])
        return max(least, min(low, ceiling[0])), min(ceiling[1], max(high, most))
    if name == "TruncatedRV":
        lower, upper = (
            inputs[len(inputs) - 1 - _generators_last(inputs) - back] for back in (1, 0)
        )
        counts = getattr(rv.owner.op.base_rv_op, "name", "") in COUNTS
        return max(extent(lower)[0], 0 if counts else -np.inf), extent(upper)[1]
    return (0 if name in COUNTS or support_dimensions(rv) else -np.inf), np.inf


COUNTS = {"poisson", "negative_binomial", "geometric", "binomial", "beta_binomial"}


def _generators_last(inputs: list[Symbol]) -> int:
    return next(count for count, each in enumerate(reversed(inputs)) if hasattr(each.type, "ndim"))
