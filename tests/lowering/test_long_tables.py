"""Tables with a kind for each row are worked out state by state."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_mbml as mb
from pymc_mbml.lowering import plate

ROWS = 7_001
LEVELS, SDS = np.array([0.0, 1.5, 0.0]), np.array([1.0, 2.0, 0.5])


@pytest.fixture(autouse=True)
def several_slabs(monkeypatch):
    monkeypatch.setattr(plate, "SLAB", 3_000)


def test_readings_with_effects_of_their_own():
    rng = np.random.default_rng(0)
    data, gain, group = rng.normal(size=ROWS), rng.normal(size=ROWS), rng.integers(4, size=ROWS)
    gain[::7] = 0
    with pm.Model() as model:
        z, wide = pm.DiscreteUniform("z", 0, 2, shape=ROWS), pm.Bernoulli("wide", 0.5, shape=ROWS)
        mean = pt.as_tensor(LEVELS)[z] * gain + group
        pm.Normal("y", mean, pt.as_tensor(SDS)[z] + wide, observed=data)
    means = (np.outer(gain, LEVELS) + group[:, None])[..., None]
    logs = stats.norm.logpdf(data[:, None, None], means, SDS[:, None] + [0, 1]) - np.log(6)
    posterior, joint = mb.infer(model), special.softmax(logs, axis=(1, 2))
    assert posterior["z"].probs == pytest.approx(joint.sum(axis=2))
    assert posterior["wide"].probs == pytest.approx(joint.sum(axis=1))
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs, axis=(1, 2)).sum())


def test_rows_that_rule_a_state_out_or_ignore_it():
    rng = np.random.default_rng(1)
    exposure, counts = rng.random(ROWS), rng.poisson(1, ROWS)
    exposure[counts == 0] *= rng.integers(2, size=(counts == 0).sum())
    with pm.Model() as model:
        z = pm.DiscreteUniform("z", 0, 2, shape=ROWS)
        pm.Poisson("y", exposure * z, observed=counts)
    chances = stats.poisson.pmf(counts[:, None], np.outer(exposure, range(3)))
    assert mb.infer(model)["z"].probs == pytest.approx(chances / chances.sum(1, keepdims=True))
