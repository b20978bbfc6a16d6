import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

import pymc_mbml as mb
from pymc_mbml.solvers.discrete import stationary
from pymc_mbml.solvers.discrete.stationary import StationaryChain

EMISSION = np.array([[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]])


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


def rerunnable_chain(moves, steps, reverse=False):
    """It has common weights, a table for each step, tables by symbol, and scattered rows."""
    with pm.Model() as model:
        state = pm.Categorical("state", [0.2, 0.3, 0.5], shape=steps)
        ends = (state[1:], state[:-1]) if reverse else (state[:-1], state[1:])
        pm.Potential("moves", pt.as_tensor(moves.T if reverse else moves)[ends])
        pm.Potential(
            "each", pm.Data("logs", np.ones((steps, 3)).cumsum(1))[np.arange(steps), state]
        )
        symbols = np.arange(steps - 5) % 2
        pm.Categorical("symbol", pt.as_tensor(EMISSION)[state[5:]], observed=symbols)
        pm.Potential("some", pt.as_tensor([0.3, -np.inf, 1.0])[state[[7, 0, 7, steps - 1]]])
    others = np.tile(np.log([0.2, 0.3, 0.5]), (steps, 1))
    others[5:] += np.log(EMISSION.T)[symbols]
    np.add.at(others, [7, 0, 7, steps - 1], [0.3, -np.inf, 1.0])
    plan = mb.plan(model)
    plan.infer()
    return model, plan, others


@pytest.mark.parametrize(
    ("steps", "stickiness", "sharpness", "reverse"),
    [
        (1024, 0, 1, False),
        (1025, 2, 300, True),
        (1055, 60, 0.01, False),  # it never forgets, and so takes a round for each lane
        (9001, 12, 0.1, True),
    ],
)
def test_reruns_in_lanes_match_forward_backward(steps, stickiness, sharpness, reverse, monkeypatch):
    monkeypatch.setattr(stationary, "INTERPRETED_STEPS", 0)
    rng = np.random.default_rng(steps)
    moves = rng.normal(size=(3, 3)) * (1 - np.eye(3)) + stickiness * np.eye(3)
    model, plan, others = rerunnable_chain(moves, steps, reverse)
    pairs = []
    for _ in range(2):
        logs = sharpness * rng.normal(size=(steps, 3))
        logs[20:-1] -= others[20:-1]  # so that only `sharpness` informs the states
        logs[[3, 600], [0, 2]] = -np.inf if sharpness >= 1 else 0
        pm.set_data({"logs": logs}, model=model)
        pairs.append((plan.infer(), forward_backward(moves, logs + others)))
    for posterior, (marginals, evidence) in pairs:
        assert posterior["state"].probs == pytest.approx(marginals, abs=1e-7)
        assert posterior.log_evidence == pytest.approx(evidence, rel=1e-11)
    (part,) = plan.analysis()[1].discrete_solver().parts
    assert "_lanes" in vars(part) and "tree" not in vars(part)


@pytest.mark.parametrize("fault", [-np.inf, np.nan])
def test_a_step_with_no_possible_state_is_refused_on_a_rerun(fault, monkeypatch):
    monkeypatch.setattr(stationary, "INTERPRETED_STEPS", 0)
    model, plan, _ = rerunnable_chain(np.eye(3), 1030)
    logs = np.random.default_rng(0).normal(size=(1030, 3))
    logs[0, [0, 2]] = fault
    pm.set_data({"logs": logs}, model=model)
    with pytest.raises(mb.ImpossibleDataError):
        plan.infer()


def test_reruns_go_back_to_smoothing_after_draws():
    model, plan, others = rerunnable_chain(np.eye(3), 400)
    plan.infer().sample(2)
    marginals, evidence = forward_backward(np.eye(3), model["logs"].get_value() + others)
    for uses_tree in True, False:
        posterior = plan.infer()
        assert posterior["state"].probs == pytest.approx(marginals)
        assert posterior.log_evidence == pytest.approx(evidence)
        assert ("_calibrated" in vars(posterior.answer.solutions.discrete._beliefs(0))) == uses_tree
