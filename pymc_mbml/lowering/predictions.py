"""The mean and variance of a variable that is drawn last, in terms of its parents."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.expressions import algebra
from pymc_mbml.graph import Factor
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.plate import Plate, Tensor, elementwise
from pymc_mbml.lowering.rows import table_of


@dataclass
class Prediction:
    """Given its parents, the variable has the mean `mean` and a variance that is the sum of `noise`
    and of `curvature` times the squared mean.

    For a categorical variable, `mean` holds the probabilities instead, and `noise` is None.
    """

    distribution: str
    mean: Factor
    noise: Factor | None = None
    curvature: Array = 0.0


def _square(sigma: Tensor) -> Tensor:
    return elementwise(lambda x: algebra.power(x, 2), sigma)


def _binomial(n: Tensor, p: Tensor) -> tuple[Tensor, Tensor, Array] | None:
    if isinstance(n, Plate):
        return None
    mean = elementwise(algebra.multiply, n, p)
    return mean, mean, -1 / np.maximum(n, 1)


def _gamma(shape: Tensor, spread: Tensor) -> tuple[Tensor, Tensor, Array] | None:
    if isinstance(shape, Plate):
        return None
    return elementwise(algebra.multiply, shape, spread), np.zeros(()), 1 / shape


MOMENTS: dict[str, Callable[..., tuple[Tensor, Tensor, Array] | None]] = {
    "normal": lambda mu, sigma: (mu, _square(sigma), 0.0),
    "poisson": lambda mu: (mu, mu, 0.0),
    "bernoulli": lambda p: _binomial(np.ones(()), p),
    "binomial": _binomial,
    "exponential": lambda spread: _gamma(np.ones(()), spread),
    "gamma": _gamma,
}


def prediction_moments(
    distribution: str, parameters: list[Tensor], shape: tuple[int, ...], name: str
) -> Prediction | None:
    if distribution == "categorical":
        (p,) = parameters
        return Prediction(distribution, table_of(wiring.broadcast(p, (*shape, p.shape[-1])), name))
    moments = MOMENTS[distribution](*parameters) if distribution in MOMENTS else None
    if moments is None:
        return None
    mean, noise = (table_of(wiring.broadcast(each, shape), name) for each in moments[:2])
    return Prediction(distribution, mean, noise, np.broadcast_to(moments[2], shape).ravel())
