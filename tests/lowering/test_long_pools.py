"""Pools with few distinct entries are worked out once for each."""

import numpy as np
import pymc as pm
from scipy import stats

from pymc_mbml.lowering.model import Lowering


def test_a_long_switchpoint_keeps_its_density_in_two_outcomes():
    counts, days = np.random.default_rng(0).poisson(3, 400), np.arange(400)
    with pm.Model() as model:
        change, rate = pm.DiscreteUniform("change", 0, 399), pm.Exponential("rate", 1, shape=2)
        pm.Poisson("counts", pm.math.switch(change >= days, rate[0], rate[1]), observed=counts)
    graph = Lowering(model).current().graph
    changes, rates = np.array([0, 123, 399]), np.array([[2.0, 4.0], [3.5, 0.5], [1.0, 7.0]])
    graph.assign(state := graph.blank_state(3), {"change": changes, "rate": rates})
    means = np.where(changes[:, None] >= days, rates[:, :1], rates[:, 1:])
    expected = stats.poisson.logpmf(counts, means).sum(axis=1) - rates.sum(axis=1) - np.log(400)
    np.testing.assert_allclose(graph.log_density(state), expected)
    assert max(factor.outcomes for factor in graph.factors) == 2
