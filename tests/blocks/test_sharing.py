"""Which variables message passing draws, and which it leaves to PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb
from pymc_mbml.blocks.sharing import FEW_ELEMENTS, MOST_HYPERPARAMETERS

X, Y = np.linspace(0, 2, 6), np.array([0.1, 0.9, 1.2, 0.7, 0.2, -0.6])


@pytest.fixture(autouse=True)
def model():
    """Every model has a conjugate rate on the side."""
    with pm.Model() as model:
        pm.Binomial("hits", 10, pm.Beta("rate", 1, 1), observed=3)
        yield model


def assert_shared(ours, theirs, reason=""):
    share = mb.plan().share()
    assert (set(share.ours), set(share.theirs)) == ({"rate", *ours}, set(theirs))
    assert reason in share.reason


def wave():
    return pm.math.sin(pm.HalfNormal("frequency") * X)


@pytest.mark.parametrize("centred", [True, False])
def test_scale_of_a_gaussian_block_is_kept(centred):
    scale = pm.HalfNormal("scale")
    effect = pm.Normal("effect", 0, scale if centred else 1, shape=6)
    pm.Normal("y", effect if centred else scale * effect, 1, observed=Y)
    assert_shared(["scale", "effect"], [])


@pytest.mark.parametrize("size", [MOST_HYPERPARAMETERS, MOST_HYPERPARAMETERS + 1])
def test_many_scales_go_to_pymc_with_their_block(size):
    effect = pm.Normal("effect", 0, pm.HalfNormal("scale", shape=size))
    pm.Normal("y", effect, 1, observed=np.resize(Y, size))
    if size > MOST_HYPERPARAMETERS:
        assert_shared([], ["scale", "effect"], "too many elements")
    else:
        assert_shared(["scale", "effect"], [])


def test_discriminations_do_not_count_as_scales():
    size = 2 * MOST_HYPERPARAMETERS
    logit = pm.HalfNormal("slope", shape=size) * pm.Normal("ability", shape=(6, 1))
    pm.Bernoulli("y", logit_p=logit, observed=np.resize(Y > 0.5, (6, size)))
    assert_shared(["slope", "ability"], [])


def test_curve_goes_to_pymc():
    pm.Normal("y", wave(), 1, observed=Y)
    assert_shared([], ["frequency"], "no block has 'frequency'")


def test_curve_takes_the_gaussian_that_it_multiplies():
    pm.Normal("y", pm.Normal("height") * wave(), 1, observed=Y)
    assert_shared([], ["frequency", "height"])


def test_discrete_choices_beside_a_curve_are_kept():
    pm.Normal("y", pm.Bernoulli("on", 0.5, shape=6) * wave(), 1, observed=Y)
    assert_shared(["on"], ["frequency"])


@pytest.mark.parametrize("size", [FEW_ELEMENTS, FEW_ELEMENTS + 1])
def test_few_choices_beside_a_black_box_go_to_pymc(size):
    determinant = pt.linalg.det(pt.diag(2 + wave()))
    on = pm.Bernoulli("on", 0.5, shape=size)
    pm.Normal("y", on * determinant, 1, observed=np.resize(Y, size))
    if size > FEW_ELEMENTS:
        assert_shared(["on"], ["frequency"])
    else:
        assert_shared([], ["on", "frequency"])


def test_choices_inside_a_black_box_go_to_pymc():
    on = pm.Bernoulli("on", 0.5, shape=(10, 6))
    pm.Normal("y", pt.linalg.det(pt.eye(6) + (on * wave()).T @ on), 1, observed=1.0)
    assert_shared([], ["on", "frequency"])


def test_continuous_predictions_go_with_their_parents(model):
    curve = wave()
    pm.Normal("y", curve, 1, observed=Y)
    pm.Normal("after_next", pm.Normal("next", curve, 1), 1)
    pm.Poisson("count", pm.math.exp(curve))
    pm.Normal("score", model["rate"], 1)
    assert_shared(["count", "score"], ["frequency", "next", "after_next"])
