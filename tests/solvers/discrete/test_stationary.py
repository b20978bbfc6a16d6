import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

import pymc_mbml as mb
from pymc_mbml.solvers.discrete.stationary import StationaryChain


def forward_backward(moves, logs):
    forward, backward = logs.copy(), np.zeros_like(logs)
    for step in range(1, len(logs)):
        forward[step] += logsumexp(forward[step - 1][:, None] + moves, axis=0)
        backward[-step - 1] = logsumexp(moves + logs[-step] + backward[-step], axis=1)
    total = logsumexp(forward[-1])
    return np.exp(forward + backward - total), total


@pytest.mark.parametrize(
    ("steps", "sharpness", "reverse", "needs_tree"),
    [
        (301, 1, False, False),
        (400, 15, True, False),
        (401, 15, False, False),
        (350, 300, False, True),
    ],
)
def test_long_chain_matches_forward_backward(steps, sharpness, reverse, needs_tree):
    rng = np.random.default_rng(steps)
    moves, logs = sharpness * rng.normal(size=(3, 3)), sharpness**2 * rng.normal(size=(steps, 3))
    seen, extra = np.array([7, 0, 7, steps - 1]), np.array([0.3, -np.inf, 1.0])
    with pm.Model() as model:
        state = pm.DiscreteUniform("state", 0, 2, shape=steps)
        ends = (state[1:], state[:-1]) if reverse else (state[:-1], state[1:])
        pm.Potential("moves", pt.as_tensor(moves.T if reverse else moves)[ends])
        pm.Potential("each", pt.as_tensor(logs)[np.arange(steps), state])
        pm.Potential("some", pt.as_tensor(extra)[state[seen]])
    np.add.at(logs := logs - np.log(3), seen, extra)
    marginals, evidence = forward_backward(moves, logs)
    plan = mb.plan(model)
    posterior = plan.infer()
    assert posterior["state"].probs == pytest.approx(marginals, abs=1e-7)
    assert posterior.log_evidence == pytest.approx(evidence, rel=1e-11)
    (part,) = plan.analysis()[1].discrete_solver().parts
    assert isinstance(part, StationaryChain) and ("tree" in vars(part)) == needs_tree
    draws = posterior.sample(400).posterior["state"].values.reshape(-1, steps)
    assert draws.mean(axis=0) == pytest.approx(marginals @ np.arange(3), abs=0.2)
