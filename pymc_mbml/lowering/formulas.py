"""Log densities of scalar distributions, as functions of expressions.

Parameters come in the order, and the parameterisation, of PyTensor's random variables. A
distribution that is missing here is read from PyMC's own `logp`, which is slower.
"""

from collections.abc import Callable

import numpy as np

from pymc_mbml.expressions.algebra import apply, divide, log, multiply, power
from pymc_mbml.expressions.linear import Operand, add, expression_of, scale, select, subtract
from pymc_mbml.expressions.logic import equal, greater
from pymc_mbml.expressions.nodes import Constant, Expression
from pymc_mbml.expressions.operations import GAMMALN, LOG_SQRT_2PI, LOGISTIC, SQUARE

E = Expression


def valid(density: E, *conditions: E) -> E:
    """A log density that is -inf wherever a condition fails."""
    for condition in conditions:
        if isinstance(condition, Constant):
            density = select(condition.offset != 0, density, -np.inf)
        else:
            density = add(density, log(condition))
    return density


def at_least(a: Operand, b: Operand) -> E:
    return greater(a, b, or_equal=True)


def probability(p: E) -> tuple[E, E]:
    return at_least(p, 0), at_least(1, p)


def log_gamma(x: Operand) -> E:
    return apply(GAMMALN, x)


def log_factorial(x: E) -> E:
    return log_gamma(add(x, 1))


def times_log(weight: Operand, x: E) -> E:
    return multiply(weight, log(x))


def minus(x: E) -> E:
    return scale(-1, x)


def normal_constant(sigma: E) -> E:
    return valid(subtract(-LOG_SQRT_2PI, log(sigma)), greater(sigma, 0))


def precision_of(sigma: E) -> E:
    return power(sigma, -2)


def normal_with(x: E, mu: Operand, precision: E, constant: E) -> E:
    # Data come second, so that the predictor's matrix does not change with them.
    gap = subtract(x, mu) if x.variables else subtract(mu, x)
    if isinstance(precision, Constant):  # which is often shorter than the gap
        return add(multiply(scale(-0.5, precision), apply(SQUARE, gap)), constant)
    return add(scale(-0.5, multiply(precision, apply(SQUARE, gap))), constant)


def normal(x: E, mu: Operand, sigma: E) -> E:
    return normal_with(x, mu, precision_of(sigma), normal_constant(sigma))


def half_normal(x: E, start: E, sigma: E) -> E:
    return valid(add(normal(x, start, sigma), np.log(2)), at_least(x, start))


def log_normal(x: E, mu: E, sigma: E) -> E:
    return valid(subtract(normal(log(x), mu, sigma), log(x)), greater(x, 0))


def student_t(x: E, nu: E, mu: E, sigma: E) -> E:
    half = scale(0.5, add(nu, 1))
    spread = multiply(divide(precision_of(sigma), nu), apply(SQUARE, subtract(x, mu)))
    constant = subtract(
        log_gamma(half), add(log_gamma(scale(0.5, nu)), times_log(0.5, scale(np.pi, nu)))
    )
    density = subtract(constant, add(log(sigma), times_log(half, add(1, spread))))
    return valid(density, greater(sigma, 0), greater(nu, 0))


def uniform(x: E, lower: E, upper: E) -> E:
    return valid(minus(log(subtract(upper, lower))), at_least(x, lower), at_least(upper, x))


def discrete_uniform(x: E, lower: E, upper: E) -> E:
    return valid(minus(log(add(subtract(upper, lower), 1))), at_least(x, lower), at_least(upper, x))


def beta(x: E, a: E, b: E) -> E:
    constant = subtract(log_gamma(add(a, b)), add(log_gamma(a), log_gamma(b)))
    density = add(times_log(add(a, -1), x), times_log(add(b, -1), subtract(1, x)), constant)
    return valid(density, *probability(x), greater(a, 0), greater(b, 0))


def _gamma_constant(shape: E, rate: E) -> E:
    return valid(
        subtract(times_log(shape, rate), log_gamma(shape)), greater(shape, 0), greater(rate, 0)
    )


def gamma(x: E, shape: E, spread: E) -> E:
    rate = divide(1, spread)
    density = add(
        times_log(add(shape, -1), x), minus(multiply(rate, x)), _gamma_constant(shape, rate)
    )
    return valid(density, at_least(x, 0))


def inverse_gamma(x: E, shape: E, rate: E) -> E:
    density = subtract(
        _gamma_constant(shape, rate), add(times_log(add(shape, 1), x), divide(rate, x))
    )
    return valid(density, greater(x, 0))


def exponential(x: E, spread: E) -> E:
    return gamma(x, Constant(1), spread)


def bernoulli(x: E, p: E) -> E:
    chance = add(subtract(1, x), multiply(add(scale(2, x), -1), p))
    return valid(log(chance), *probability(x), *probability(p))


def _unless_logged(weight: Operand, condition: E) -> E:
    """A condition that x >= 0, left out where `weight * log(x)` is undefined without it."""
    weight = expression_of(weight)
    if isinstance(condition, Constant):
        return condition
    return select(weight.offset != 0, 1, condition) if isinstance(weight, Constant) else condition


def _trials(successes: Operand, failures: Operand, p: E) -> E:
    density = add(times_log(successes, p), times_log(failures, subtract(1, p)))
    return valid(density, *map(_unless_logged, (successes, failures), probability(p)))


def _ways(x: E, n: E, density: E) -> E:
    ways = subtract(log_factorial(n), add(log_factorial(x), log_factorial(subtract(n, x))))
    return valid(add(ways, density), at_least(x, 0), at_least(n, x))


def binomial(x: E, n: E, p: E) -> E:
    return _ways(x, n, _trials(x, subtract(n, x), p))


def binomial_by_logit(x: E, n: E, logit: E) -> E:
    success, failure = (apply(LOGISTIC.log_cdf, each) for each in (logit, minus(logit)))
    return _ways(x, n, add(multiply(x, success), multiply(subtract(n, x), failure)))


def geometric(x: E, p: E) -> E:
    return valid(_trials(1, add(x, -1), p), at_least(x, 1))


def negative_binomial(x: E, n: E, p: E) -> E:
    ways = subtract(log_gamma(add(x, n)), add(log_factorial(x), log_gamma(n)))
    return valid(add(ways, _trials(n, x, p)), at_least(x, 0), greater(n, 0))


def poisson(x: E, mu: E) -> E:
    return valid(
        subtract(times_log(x, mu), add(mu, log_factorial(x))), at_least(x, 0), at_least(mu, 0)
    )


FORMULAS: dict[str, Callable[..., E]] = {
    "halfnormal": half_normal,
    "lognormal": log_normal,
    "t": student_t,
    "uniform": uniform,
    "discrete_uniform": discrete_uniform,
    "beta": beta,
    "gamma": gamma,
    "invgamma": inverse_gamma,
    "exponential": exponential,
    "bernoulli": bernoulli,
    "binomial": binomial,
    "geometric": geometric,
    "negative_binomial": negative_binomial,
    "poisson": poisson,
    "flat": lambda x: Constant(0),
    "half_flat": lambda x: log(at_least(x, 0)),
}


def point_mass(x: E, at: E) -> E:
    return log(equal(x, at))
