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


def test_reruns_go_back_to_lanes_after_draws_and_repeat_those(monkeypatch):
    monkeypatch.setattr(stationary, "INTERPRETED_STEPS", 0)
    model, plan, others = rerunnable_chain(np.eye(3), 1030)
    first = mb.infer(model).sample(2).posterior["state"]
    assert plan.infer().sample(2).posterior["state"].equals(first)
    marginals, evidence = forward_backward(np.eye(3), model["logs"].get_value() + others)
    for in_lanes in False, True:
        posterior = plan.infer()
        assert posterior["state"].probs == pytest.approx(marginals)
        assert posterior.log_evidence == pytest.approx(evidence)
        assert ("_full" not in vars(posterior.answer.solutions.discrete._beliefs(0))) == in_lanes


def batch_of_chains(states, steps, reverse, batch):
    """The chain's solver, its plates, and random tables. Moves tell only staying from leaving if
    they are reversed, so that several joint states share an outcome."""
    with pm.Model():
        state = pm.DiscreteUniform("state", 0, states - 1, shape=steps)
        ends = (state[1:], state[:-1]) if reverse else (state[:-1], state[1:])
        moves = np.triu(np.ones((states, states))) if reverse else np.arange(states**2.0)
        pm.Potential("moves", pt.as_tensor(moves.reshape(states, states))[ends])
        each = np.arange(steps * states * 1.0).reshape(steps, states) ** 2
        pm.Potential("each", pt.as_tensor(each)[np.arange(steps), state])
        pm.Potential("some", pt.arange(states)[state[[4, 0, 4]]] / 2)
        solver = mb.plan().analysis()[1].discrete_solver()
    rng, plates = np.random.default_rng(steps), solver.bundles.plates
    tables = [2 * rng.normal(size=(plate.entry_count, batch)) for plate in plates]
    return *solver.parts, plates, tables


@pytest.mark.parametrize(
    ("states", "steps", "reverse", "batch"), [(2, 64, False, 3), (3, 23, True, 2), (5, 9, False, 1)]
)
def test_halving_matches_the_junction_tree(states, steps, reverse, batch):
    chain, plates, tables = batch_of_chains(states, steps, reverse, batch)
    halved, tree = (solve(plates, tables, batch) for solve in (chain.solve_fully, chain.tree.solve))
    assert isinstance(halved, stationary.ByHalving)
    assert halved.log_normaliser == pytest.approx(tree.log_normaliser)
    assert halved.marginals() == pytest.approx(tree.marginals())
    for plate in chain.rows:
        assert halved.counts(plate) == pytest.approx(tree.counts(plate))
        chances = tree.outcome_probabilities(plate)
        assert halved.outcome_probabilities(plate) == pytest.approx(chances)

    count, scope = 20_000, plates[chain.moves].scope
    drawn = halved.draw(np.random.default_rng(0), np.full(count, batch - 1))
    shares = (scope.outcome(drawn) == np.arange(scope.outcomes)[:, None, None]).mean(axis=2)
    assert shares == pytest.approx(tree.outcome_probabilities(chain.moves)[..., -1], abs=0.015)


def test_batch_with_an_impossible_move_goes_to_the_junction_tree():
    chain, plates, tables = batch_of_chains(3, 20, False, 2)
    tables[chain.moves][1, 1] = -np.inf
    assert not isinstance(chain.solve(plates, tables, 2), stationary.ByHalving)


def test_long_chain_of_many_states_matches_forward_backward():
    rng = np.random.default_rng(0)
    moves, logs = rng.normal(size=(7, 7)), 3 * rng.normal(size=(101, 7))
    with pm.Model():
        state = pm.DiscreteUniform("state", 0, 6, shape=101)
        pm.Potential("moves", pt.as_tensor(moves)[state[:-1], state[1:]])
        pm.Potential("each", pt.as_tensor(logs)[np.arange(101), state])
        posterior = mb.infer()
    marginals, evidence = forward_backward(moves, logs - np.log(7))
    assert posterior["state"].probs == pytest.approx(marginals)
    assert posterior.log_evidence == pytest.approx(evidence)
