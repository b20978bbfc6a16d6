"""The role that each variable is given, and who draws it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb

Y = np.array([1, 0, 1])


def roles(declare):
    with pm.Model():
        declare()
        blocks = mb.plan().share([v.name for v in pm.modelcontext(None).free_RVs]).blocks
    return {name: method for method, names in blocks for name in names}


@pytest.mark.parametrize(
    ("declare", "role"),
    [
        (lambda: pm.Bernoulli("y", 1 - pm.Beta("x", 1, 1), observed=Y), "conjugate Beta"),
        (lambda: pm.Bernoulli("y", pm.Beta("x", 1, 1) / 2, observed=Y), "not conjugate"),
        (lambda: pm.Poisson("y", 3 * pm.Exponential("x", 1), observed=Y), "conjugate Gamma"),
        (lambda: pm.Poisson("y", 3 + pm.Exponential("x", 1), observed=Y), "not conjugate"),
        (lambda: pm.Normal("y", 0, pm.Gamma("x", 1, 1), observed=Y), "not conjugate"),
        (lambda: pm.Categorical("y", pm.Dirichlet("x", [1, 1]), observed=Y), "conjugate Dirichlet"),
        (lambda: pm.Poisson("y", pt.exp(pm.Flat("x")), observed=Y), "joint Gaussian"),
        (lambda: pm.Normal("y", pm.Binomial("x", 4, 0.5), observed=Y), "discrete"),
    ],
)
def test_role(declare, role):
    assert roles(declare)["x"].startswith(role)


def test_the_smaller_side_of_a_product_leaves_the_gaussian():
    found = roles(lambda: pm.Normal("y", pm.Normal("many", shape=3) * pm.Normal("one"), observed=Y))
    assert found["many"].startswith("joint Gaussian") and found["one"] == "not conjugate"


def test_scale_of_a_block_stays_and_a_curve_goes_to_pymc():
    with pm.Model():
        pm.Normal("y", pm.Normal("effect", 0, pm.HalfNormal("scale"), shape=3), 1, observed=Y)
        assert mb.plan().share().theirs == []
    with pm.Model():
        pm.Weibull("t", pm.HalfNormal("bend"), 1, observed=Y + 1)
        pm.Bernoulli("y", pm.Beta("bias", 1, 1), observed=Y)
        share = mb.plan().share()
    assert (share.ours, share.theirs) == (["bias"], ["bend"])
    assert "'bend'" in share.reason
