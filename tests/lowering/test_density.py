"""The factor graph has the log density of the model that it came from."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from models.catalogue import EXAMPLES
from models.gallery import GALLERY
from pymc_mbml.lowering.model import Lowering
from tests.lowering.invariant import assert_invariant
from tests.lowering.spellings import (
    BITS,
    GRADES,
    LINE,
    SPELLINGS,
    Y,
    bits,
    built,
    coin,
    eta,
    positive,
    potential,
    real,
    seen,
    unit,
)

# PyMC 5 rounds some of its constants to single precision.
TOLERANCE = 1e-6


def density_at(spelling, **values):
    graph = Lowering(built(spelling)).current().graph
    state = graph.blank_state(1)
    graph.assign(state, {name: np.array([value]) for name, value in values.items()})
    return graph.log_density(state)[0]


@pytest.mark.parametrize("name", [*EXAMPLES, *GALLERY])
def test_example_models(name):
    assert_invariant((EXAMPLES | GALLERY)[name](), rtol=TOLERANCE)


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    assert_invariant(built(SPELLINGS[name]), rtol=TOLERANCE)


@pytest.mark.parametrize(
    "name",
    [
        "conjugate-gate_by_index",
        "conjugate-gate_by_power",
        "discrete-count",
        "discrete-markov_chain",
        "gaussian-long_cumsum",
    ],
)
def test_given_variables_are_plain_values(name):
    model = built(SPELLINGS[name])
    lowered = Lowering(model, frozenset(rv.name for rv in model.free_RVs)).current()
    assert not lowered.graph.discrete
    assert not any(variable.rebased for variable in lowered.graph.continuous)
    assert_invariant(model, lowered=lowered, rtol=TOLERANCE)


def test_single_precision_models():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Categorical("grade", pm.Dirichlet("w", np.ones(3)), observed=GRADES)
        coin(pm.math.invprobit(eta()))
    assert_invariant(model, rtol=1e-4)


def test_interventions_and_observations():
    with pm.Model() as model:
        cause = real()
        pm.Normal("effect", pm.Normal("middle", cause) + cause, shape=2)
    changed = pm.observe(pm.do(model, {"middle": 1.5}), {"effect": [1.0, 2.0]})
    assert assert_invariant(changed).free_names == ["x"]


def test_a_conditional_autoregression_has_its_precision():
    def model():
        seen(pm.CAR("x", np.zeros(4), LINE, 0.5, 2.0), np.zeros(4))

    precision = 2 * (np.diag(LINE.sum(axis=0)) - 0.5 * LINE) + np.eye(4)
    fall = density_at(model, x=np.zeros(4)) - density_at(model, x=Y[:4])
    assert fall == pytest.approx(Y[:4] @ precision @ Y[:4] / 2)


def test_probit_far_into_the_tail():
    found = density_at(lambda: coin(pm.math.invprobit(pm.Flat("x")), 0), x=30)
    assert found == pytest.approx(special.log_ndtr(-30))


def test_ordered_probit_far_into_the_tail():
    def model():
        pm.OrderedProbit("y", pm.Flat("x"), np.array([0.0, 1]), observed=1)

    expected = special.logsumexp(special.log_ndtr([-49, -50]), b=[1, -1])
    assert density_at(model, x=50) == pytest.approx(expected)


def test_a_table_of_logits_does_not_round_to_certainty():
    found = density_at(lambda: pm.Bernoulli("y", logit_p=60 + 5 * bits(), observed=0), z=1)
    assert found == pytest.approx(np.log(0.3) - 65)


@pytest.mark.parametrize("count", [2, 20])
def test_a_sum_of_exponentials_does_not_underflow(count):
    def model():
        potential(pt.log(pt.exp(pm.Flat("x", shape=count)).sum()))

    assert density_at(model, x=np.full(count, -2000)) == pytest.approx(np.log(count) - 2000)


def test_a_lookalike_of_the_normal_tail_is_read_as_written():
    def model():
        z = real()
        potential(pt.switch(z < -1, pt.log(pt.erfcx(-z / 2**0.5) / 2) - z**2 / 2, -(z**2)))

    assert density_at(model, x=0.5) == pytest.approx(stats.norm.logpdf(0.5) - 0.25)


@pytest.mark.parametrize(("values", "possible"), [([0, 1], True), ([1, 0], False)])
def test_an_ordering_transform_constrains(values, possible):
    def model():
        pm.Normal("x", [0, 1], transform=pm.distributions.transforms.ordered)

    assert (density_at(model, x=values) > -10) == possible


def test_an_interval_transform_narrows_the_support():
    model = built(lambda: pm.Normal("x", transform=pm.distributions.transforms.Interval(1, 2)))
    (variable,) = Lowering(model).current().graph.continuous
    assert (variable.segment.lower, variable.segment.upper) == (1, 2)


@pytest.mark.parametrize(
    "family",
    [
        lambda a, b: pm.AsymmetricLaplace.dist(b=a, kappa=b, mu=0),
        lambda a, b: pm.Cauchy.dist(a, b),
        lambda a, b: pm.ExGaussian.dist(sigma=a, nu=b),
        lambda a, b: pm.Gumbel.dist(a, b),
        lambda a, b: pm.HalfStudentT.dist(a, b),
        lambda a, b: pm.Kumaraswamy.dist(a, b),
        lambda a, b: pm.LogitNormal.dist(a, b),
        lambda a, b: pm.Moyal.dist(a, b),
        lambda a, b: pm.Rice.dist(a, b),
        lambda a, b: pm.SkewStudentT.dist(a, b),
        lambda a, b: pm.BetaBinomial.dist(a, b, 3),
        lambda a, b: pm.DiscreteWeibull.dist(1 / (1 + a), b),
        lambda a, b: pm.Geometric.dist(1 / (1 + a * b)),
    ],
)
def test_other_families_as_priors(family):
    with pm.Model() as model:
        seen(model.register_rv(family(positive(), 1 + unit()), "x"), Y[BITS == 1])
    assert_invariant(model, rtol=TOLERANCE)
