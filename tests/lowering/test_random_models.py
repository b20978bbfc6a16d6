"""The log-density invariant on small models that Hypothesis writes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.lowering.invariant import assert_invariant

SIZE = 3
MATRIX = np.array([[1.0, -0.5, 0], [0, 0, 0], [0.25, 1, 1]])
PRIORS = {
    "real": lambda name, shape: pm.Normal(name, 0.1, 0.7, shape=shape),
    "positive": lambda name, shape: pm.Gamma(name, 6, 5, shape=shape),
    "unit": lambda name, shape: pm.Beta(name, 3, 4, shape=shape),
    "bit": lambda name, shape: pm.Bernoulli(name, 0.4, shape=shape),
    "grade": lambda name, shape: pm.Categorical(name, [0.2, 0.3, 0.5], shape=shape),
}
CONSTANTS = {
    "real": [[0.0, -1.3, 0.7], [0.6] * 3],
    "positive": [[1.0, 2.0, 0.5], [2.0] * 3],
    "unit": [[0.25, 0.5, 0.875]],
    "bit": [[1, 0, 1], [0, 0, 1]],
    "grade": [[0, 2, 2], [1, 0, 2]],
}
# For each kind of value, functions that give it, followed by the kinds of their arguments.
FUNCTIONS = {
    "real": [
        (lambda a, b: a + b, "real", "real"),
        (lambda a, b: a - b, "real", "positive"),
        (lambda a, b: a * b, "real", "real"),
        (lambda a, b: a * b, "real", "bit"),
        (lambda a, b: a * b * a, "real", "positive"),
        (lambda a, b, c: a * b - c * a, "real", "real", "unit"),
        (lambda a, b: (a / b) ** 2, "real", "positive"),
        (lambda a, b: a**b, "real", "grade"),
        (lambda a: -2 * a, "grade"),
        (lambda a: MATRIX @ a, "real"),
        (lambda a: a - a.mean(), "real"),
        (lambda a: a.cumsum(), "real"),
        (lambda a, b: pt.outer(a, b).sum(axis=0), "real", "unit"),
        (lambda a, b: pt.inc_subtensor(a[[0, 0, -1]], b), "real", "real"),
        (lambda a: pt.clip(a, -0.33, 0.41), "real"),
        (pt.maximum, "real", "real"),
        (pt.logaddexp, "real", "real"),
        (pt.abs, "real"),
        (pt.log, "positive"),
        (pt.log, "unit"),
        (lambda a: pt.log1p(-a), "unit"),
        (lambda a: pt.log1mexp(-a), "positive"),
        (lambda a: pm.logcdf(pm.Normal.dist(a, 2), 0.5), "real"),
    ],
    "positive": [
        (lambda a: pt.exp(pt.tanh(a)), "real"),
        (lambda a: pt.exp(a / 4), "real"),
        (lambda a, b: a * b, "positive", "positive"),
        (lambda a, b: a / b, "positive", "unit"),
        (lambda a, b: a + b, "positive", "positive"),
        (lambda a, b: a + b, "positive", "bit"),
        (lambda a, b: a**b, "positive", "grade"),
        (lambda a, b: a**b, "positive", "unit"),
        (lambda a: 1 / a, "positive"),
        (lambda a: a**2, "positive"),
        (lambda a: 0.5 + a**2, "real"),
        (pt.sqrt, "positive"),
        (pt.softplus, "real"),
    ],
    "unit": [
        (lambda a: 1 - a, "unit"),
        (lambda a, b: a * b, "unit", "unit"),
        (lambda a, b, c: a * b + (1 - a) * c, "unit", "unit", "unit"),
        (lambda a, b, c: b**a * c ** (1 - a), "bit", "unit", "unit"),
        (lambda a, b: a / (a + b), "positive", "positive"),
        (lambda a: 1 / (1 + a), "positive"),
        (lambda a: pt.exp(-pt.sqrt(a)), "positive"),
        (lambda a: pt.sigmoid(a / 3), "real"),
        (lambda a: pm.math.invprobit(a / 8), "real"),
        (lambda a: pt.special.softmax(a / 3, axis=-1), "real"),
        (lambda a: 0.1 + 0.8 * a, "bit"),
    ],
    "bit": [
        (lambda a: 1 - a, "bit"),
        (lambda a, b: a * b, "bit", "bit"),
        (lambda a, b: ((a > 0) | (b > 0)) + 0, "bit", "bit"),
        (lambda a, b: pt.eq(a, b) + 0, "grade", "bit"),
        (lambda a, b: (a > b + 0.123) + 0, "real", "real"),
        (lambda a: (abs(a) < 0.57) + 0, "real"),
        (lambda a: pt.zeros(SIZE, int) + a.any(), "bit"),
    ],
    "grade": [(lambda a, b: a + b, "bit", "bit"), (lambda a: 2 - a, "grade")],
}
LIKELIHOODS = [
    (lambda m, s: pm.Normal("y", m, s, observed=[0.3, 0, -1]), "real", "positive"),
    (lambda m, t: pm.Normal("y", m, tau=t, observed=np.eye(3)[:2]), "real", "positive"),
    (lambda m, s: pm.StudentT("y", 4, mu=m, sigma=s, observed=[0.3, 0, -1]), "real", "positive"),
    (lambda m, s: pm.Logistic("y", m, s, observed=[0.3, 0, -1]), "real", "positive"),
    (lambda p: pm.Bernoulli("y", p, observed=[1, 0, 1]), "unit"),
    (lambda p, n: pm.Binomial("y", 2 + n, p, observed=[0, 2, 1]), "unit", "grade"),
    (lambda rate: pm.Poisson("y", rate, observed=[0, 2, 1]), "positive"),
    (lambda a, b: pm.Gamma("y", a, b, observed=[0.5, 2, 1]), "positive", "positive"),
    (lambda p, rate: pm.ZeroInflatedPoisson("y", p, rate, observed=[0, 2, 0]), "unit", "positive"),
    (lambda w: pm.Categorical("y", w / w.sum(), observed=[0, 2, 2]), "positive"),
    (lambda m: pm.OrderedProbit("y", m, np.array([-1.0, 1]), observed=[0, 2, 1]), "real"),
    (lambda a: pm.Potential("y", a), "real"),
    (lambda a, b: pm.Potential("y", a.sum() * b.mean() - a @ b), "real", "positive"),
]
REARRANGEMENTS = [
    lambda a: a[::-1],
    lambda a: a[[0, -1, 2]],
    lambda a: a[[1, 1, -3]],
    lambda a: pt.stack([a[2], a[0], a[0]]),
    lambda a: pt.tile(a, (2, 1)).T.ravel()[1:4],
]


def called(draw, options, depth):
    function, *kinds = draw(st.sampled_from(options))
    return function(*(value(draw, kind, depth) for kind in kinds))


def value(draw, kind, depth):
    """A vector of this kind, over the variables of the model in context."""
    ways = ["variable", "scalar", "constant"]
    ways = ["function"] * 5 + ["moved", "joined", "switched", "indexed"] + ways if depth else ways
    way, model = draw(st.sampled_from(ways)), pm.modelcontext(None)
    if way == "constant":
        return pt.as_tensor(np.array(draw(st.sampled_from(CONSTANTS[kind]))))
    if way in ("variable", "scalar"):
        name = f"{kind}_{way}_{draw(st.integers(0, 1))}"
        if name not in model.named_vars:
            PRIORS[kind](name, SIZE if way == "variable" else ())
        return pt.broadcast_to(model[name], (SIZE,))
    if way == "function":
        return called(draw, FUNCTIONS[kind], depth - 1)
    first = value(draw, kind, depth - 1)
    if way == "moved":
        return draw(st.sampled_from(REARRANGEMENTS))(first)
    if way == "indexed":
        return first[value(draw, "grade", 0)]
    second = value(draw, kind, depth - 1)
    if way == "joined":
        return pt.concatenate([first[:1], second[1:]])
    return pt.switch(value(draw, "bit", depth - 1), first, second)


@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_random_models_keep_their_density(data):
    with pm.Model() as model:
        pm.Normal("unrelated")
        called(data.draw, LIKELIHOODS, depth=3)
    assert_invariant(model, rtol=1e-5)
