import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb


def test_two_observations_and_their_product():
    with pm.Model(coords={"toss": ["first", "second"]}):
        pm.Bernoulli("y", pm.Beta("theta", 3, 2), observed=[1, 0], dims="toss")
        schedule = mb.plan().schedule
    assert list(map(str, schedule)) == [
        "1: p(theta) -> theta",
        "2: p(y[first]) -> theta",
        "3: p(y[second]) -> theta",
        "4: theta -> p(theta)",
    ]
    assert repr(schedule).endswith("product of 2-3")


def test_on_a_tree_every_message_follows_those_that_it_is_made_from():
    with pm.Model():
        state = pm.Normal("x0")
        for time in range(1, 5):
            state = pm.Normal(f"x{time}", state)
            pm.Normal(f"y{time}", state, observed=[time, -1])
        schedule, messages = mb.plan().schedule, mb.infer().messages
    assert list(schedule) == list(messages.schedule)
    for step in schedule:
        parts = [s for s in schedule if s.receiver == step.sender and s.sender != step.receiver]
        assert not step.together
        assert all(part.number < step.number for part in parts)
        if step.is_product:
            total = sum(messages[part.number].natural for part in parts)
            np.testing.assert_allclose(messages[step.number].natural, total)


def test_messages_on_loops_are_found_together(line):
    steps = list(mb.plan(line[0]).schedule)
    assert [step.receiver for step in steps if not step.together] == [
        "intercept",
        "slopes[age]",
        "slopes[dose]",
    ]
    assert sum(not step.is_product for step in steps) == 3 + 3 * 6


def test_it_follows_new_data():
    with pm.Model():
        tosses = pm.Data("tosses", [1, 0])
        pm.Bernoulli("y", pm.Beta("theta", 3, 2), observed=tosses, shape=tosses.shape)
        plan = mb.plan()
        assert len(plan.schedule) == 4
        pm.set_data({"tosses": [1, 0, 1]})
        assert len(plan.schedule) == 5


def test_a_model_without_messages_has_no_schedule():
    with pm.Model():
        pm.Normal("y", pm.Laplace("x", 0, 1), observed=1)
        with pytest.raises(mb.UnsupportedModelError, match="'x' is neither conjugate"):
            _ = mb.plan().schedule
