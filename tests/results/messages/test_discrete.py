import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb

RIGHT_IF = np.array([0.2, 0.9])
BOTH = np.array([[0, 0], [0, 1]])


def normalised(weights):
    return np.asarray(weights) / np.sum(weights)


def two_skills(answers):
    """The first two questions need one skill each, and the rest need both."""
    needed = np.array([[1, 0], [0, 1], [1, 1], [1, 1]])[: len(answers)]
    with pm.Model() as model:
        skill = pm.Bernoulli("skill", 0.5, shape=2)
        has = pt.all(skill >= needed, axis=-1)
        pm.Bernoulli("correct", pt.switch(has, 0.9, 0.2), observed=answers)
    return model


def test_a_tree_passes_the_sum_product_messages(multiplies_to_marginals):
    posterior = mb.infer(two_skills([1, 0, 0]))
    prior, own, shared = posterior.messages.to("skill", 0)
    np.testing.assert_allclose(prior.p, 0.5)
    np.testing.assert_allclose(own.p, normalised(RIGHT_IF))
    np.testing.assert_allclose(shared.p, normalised((1 - RIGHT_IF[BOTH]) @ (1 - RIGHT_IF)))
    multiplies_to_marginals(posterior, ["skill"])


def test_on_a_loop_each_message_is_the_change_that_its_sender_makes(multiplies_to_marginals):
    posterior = mb.infer(two_skills([1, 0, 0, 1]))
    *_, third, fourth = posterior.messages.to("skill", 0)
    before = (1 - RIGHT_IF[BOTH]) * (1 - RIGHT_IF)
    after = before * RIGHT_IF[BOTH]
    np.testing.assert_allclose(third.p, normalised(before.sum(axis=1)))
    np.testing.assert_allclose(fourth.p, normalised(after.sum(axis=1) / before.sum(axis=1)))
    multiplies_to_marginals(posterior, ["skill"])


def test_factorised_messages_are_the_fixed_point_of_loopy_propagation():
    tables, lone = [1 - RIGHT_IF[BOTH], RIGHT_IF[BOTH]], [RIGHT_IF, 1 - RIGHT_IF]
    sent = np.ones((2, 2, 2))  # by question, skill and state
    for _ in range(200):
        for question, skill in np.ndindex(2, 2):
            heard = lone[1 - skill] * sent[1 - question, 1 - skill]
            sent[question, skill] = normalised(tables[question] @ heard)
    messages = mb.infer(two_skills([1, 0, 0, 1]), factorized=True).messages
    for skill in 0, 1:
        found = [message.p for message in messages.to("skill", skill)[2:]]
        np.testing.assert_allclose(found, sent[:, skill], atol=1e-6)


def test_a_state_that_one_sender_rules_out_does_not_silence_the_next():
    first, second = np.array([[0, 0], [0.5, 0.1], [0.3, 0.9]]), np.array([[1, 2], [3, 5], [2, 9]])
    with pm.Model():
        x = pm.DiscreteUniform("x", 4, 6)
        for name, table in ("a", first), ("b", second):
            other = pm.Bernoulli(name, 0.5)
            pm.Potential(f"with_{name}", pt.log(pt.as_tensor(table)[x - 4, other]))
        _, from_first, from_second = mb.infer().messages.to("x")
    assert list(from_second.values) == [4, 5, 6]
    np.testing.assert_allclose(from_first.p, normalised(first.sum(axis=1)))
    np.testing.assert_allclose(from_second.p, normalised(second.sum(axis=1)))


def test_loopy_messages_that_beliefs_do_not_determine_are_refused(multiplies_to_marginals):
    with pm.Model() as model:
        dice = pm.Categorical("dice", [0.1, 0.2, 0.3, 0.4], shape=3)
        pm.Potential("total", pt.switch(pt.eq(dice.sum(), 4), 0, -np.inf))
        pm.Bernoulli("higher", pt.switch(dice[0] > dice[1], 0.8, 0.3), observed=1)
    multiplies_to_marginals(mb.infer(model), ["dice"])
    with pytest.raises(mb.UnsupportedModelError, match="hard constraints"):
        mb.infer(model, factorized=True).messages.to("dice").product()
