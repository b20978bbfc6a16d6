"""Elementwise functions, with their derivatives and ranges."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_mbml.arrays import Array
from pymc_mbml.expressions.probit import log_normal_cdf, log_normal_cdf_slope

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)

Range = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Operation:
    """`slopes[i](result, *arguments)` is the derivative by argument i.

    Where none is given, a central difference stands in. `smooth` is false for a function with
    jumps or flat stretches. `bare_slope(argument)` spares a gradient the work of the result.
    """

    name: str
    function: Callable[..., Array]
    slopes: tuple[Callable[..., Array], ...] = ()
    bounds: Range | Callable[..., Range] = (np.array([-np.inf]), np.array([np.inf]))
    smooth: bool = True
    bare_slope: Callable[[Array], Array] | None = None

    def slope(self, position: int, result: Array, arguments: list[Array]) -> Array:
        if self.bare_slope:
            return self.bare_slope(*arguments)
        if self.slopes:
            return self.slopes[position](result, *arguments)
        here = arguments[position]
        step = 1e-6 * np.maximum(abs(here), 1e-3)
        above, below = (
            self.function(*arguments[:position], here + shift, *arguments[position + 1 :])
            for shift in (step, -step)
        )
        return (above - below) / (2 * step)


def _increasing(
    name: str, function: Callable[..., Array], slope: Callable[..., Array]
) -> Operation:
    def bounds(argument: Range) -> Range:
        lower, upper = function(argument[0]), function(argument[1])
        return np.fmax(lower, -np.inf), np.fmin(upper, np.inf)

    return Operation(name, function, (slope,), bounds)


def _between(lower: float, upper: float) -> Range:
    return np.array([lower], float), np.array([upper], float)


def weighted(weight: Array, value: Array) -> Array:
    """A product in which a zero weight removes even an infinite or undefined value."""
    if weight.size == 1 and weight.item():
        return weight * value
    with np.errstate(invalid="ignore"):
        product = weight * value
        if np.isnan(product.sum()):
            return np.where(weight == 0, 0.0, product)
    return product


def _product_bounds(left: Range, right: Range) -> Range:
    corners = np.broadcast_arrays(
        *(np.where(b == 0, 0, weighted(a, b)) for a in left for b in right)
    )
    return np.min(corners, axis=0), np.max(corners, axis=0)


def _power_bounds(base: Range, _: Range) -> Range:
    return np.where(base[0] >= 0, 0.0, -np.inf), np.array([np.inf])


def _zero(*_: Array) -> Array:
    return np.zeros((1, 1))


def _log_normal_density(x: Array) -> Array:
    return -0.5 * x * x - LOG_SQRT_2PI


def _log_sigmoid(x: Array) -> Array:
    return np.minimum(x, 0) - np.log1p(np.exp(-abs(x)))


def _log_sigmoid_slope(x: Array) -> Array:
    result = np.exp(x)
    result += 1
    return np.reciprocal(result, out=result)


def _log_one_minus_exp(x: Array) -> Array:
    return np.where(x < -0.69, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _step(x: Array) -> Array:
    return (x > 0).astype(float)


def _log_step(x: Array) -> Array:
    return np.where(x > 0, 0.0, -np.inf)


@dataclass(frozen=True)
class Link:
    """A distribution function F with F(-x) = 1 - F(x), and its logs, stable far into the tails.

    `log_interval(a, b)` is log(F(a) - F(-b)), which is symmetric in a and b.
    """

    cdf: Operation
    log_cdf: Operation
    log_interval: Operation


def _link(
    name: str,
    cdf: Callable[..., Array],
    log_cdf: Callable[..., Array],
    log_density: Callable[..., Array] | None = None,
    log_slope: Callable[..., Array] | None = None,
) -> Link:
    def log_interval(a: Array, b: Array) -> Array:
        upper, lower = log_cdf(np.minimum(a, b)), log_cdf(-np.maximum(a, b))
        return np.where(a + b > 0, upper + np.log1p(-np.exp(np.fmin(lower - upper, 0))), -np.inf)

    def slope(log_result: Array, x: Array) -> Array:
        return _zero() if log_density is None else np.exp(log_density(x) - log_result)

    smooth, negative = log_density is not None, _between(-np.inf, 0)
    interval_slopes = (lambda r, a, _: slope(r, a), lambda r, _, b: slope(r, b))
    return Link(
        Operation(name, cdf, (lambda _, x: slope(0.0, x),), _between(0, 1), smooth),
        Operation(
            f"log_{name}", log_cdf, () if log_slope else (slope,), negative, smooth, log_slope
        ),
        Operation(f"log_{name}_interval", log_interval, interval_slopes, negative, smooth),
    )


PROBIT = _link("probit", special.ndtr, log_normal_cdf, _log_normal_density, log_normal_cdf_slope)
LOGISTIC = _link(
    "logistic", special.expit, _log_sigmoid, lambda x: 2 * _log_sigmoid(x) - x, _log_sigmoid_slope
)
STEP = _link("step", _step, _log_step)
LINKS = {link.cdf: link for link in (PROBIT, LOGISTIC, STEP)}
LOGS_OF_LINKS = {log: link for link in LINKS.values() for log in (link.log_cdf, link.log_interval)}

EXP = _increasing("exp", np.exp, lambda result, _: result)
LOG = _increasing("log", np.log, lambda _, x: 1 / x)
TANH = _increasing("tanh", np.tanh, lambda result, _: 1 - result**2)
GAMMALN = Operation("gammaln", special.gammaln, (lambda _, x: special.digamma(x),))
ABS = Operation("abs", np.abs, (lambda _, x: np.sign(x),), _between(0, np.inf))
SQUARE = Operation("square", np.square, (), _between(0, np.inf), bare_slope=lambda x: 2 * x)
PRODUCT = Operation("product", np.multiply, (lambda _, a, b: b, lambda _, a, b: a), _product_bounds)
POWER = Operation(
    "power",
    np.power,
    (lambda _, a, b: b * a ** (b - 1), lambda result, a, _: result * np.log(a)),
    _power_bounds,
)
LOG_ADD_EXP = Operation(
    "log_add_exp",
    np.logaddexp,
    (lambda r, a, _: np.exp(a - r), lambda r, _, b: np.exp(b - r)),
    lambda a, b: (np.logaddexp(a[0], b[0]), np.logaddexp(a[1], b[1])),
)
LOG_ONE_MINUS_EXP = Operation(
    "log1mexp", _log_one_minus_exp, (lambda r, x: -np.exp(x - r),), _between(-np.inf, 0)
)
MAXIMUM = Operation(
    "maximum",
    np.maximum,
    (lambda _, a, b: a >= b, lambda _, a, b: a < b),
    lambda a, b: (np.maximum(a[0], b[0]), np.maximum(a[1], b[1])),
    smooth=False,
)
SWITCH = Operation(
    "switch",
    np.where,
    (_zero, lambda _, test, *__: test != 0, lambda _, test, *__: test == 0),
    lambda _, a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])),
    smooth=False,
)


def _comparison(name: str, compare: Callable[..., Array]) -> Operation:
    return Operation(name, lambda a, b: 1.0 * compare(a, b), (_zero, _zero), _between(0, 1), False)


GREATER = _comparison("greater", np.greater)
AT_LEAST = _comparison("at_least", np.greater_equal)
EQUAL = _comparison("equal", np.equal)
