import matplotlib.pyplot as plt
import numpy as np
import pytest

import pymc_mbml as mb
from models.catalogue import EXAMPLES


@pytest.fixture(scope="module")
def plan():
    return mb.plan(EXAMPLES["skills_learned_guess"]())


@pytest.mark.parametrize("method", ["ep", "vmp"])
def test_each_entry_is_what_stopping_there_would_give(plan, method):
    posterior = plan.infer(method=method, history=True)
    history = posterior.messages.history
    with pytest.warns(mb.ConvergenceWarning):
        stopped = plan.infer(method=method, max_iterations=2)
    assert len(history) > 2
    assert history["guess"][1] == stopped["guess"]
    for name in "guess", "skill":
        assert history[name][-1] == posterior[name] == plan.infer(method=method)[name]


def test_the_plot_shows_means_and_changes(plan):
    plt.switch_backend("agg")
    history = plan.infer(method="ep", history=True).messages.history
    means, changes = history.plot("skill")
    chances = np.array([marginal.mean().ravel() for marginal in history["skill"]])
    np.testing.assert_allclose(means.lines[0].get_ydata(), chances[:, 0])
    np.testing.assert_allclose(changes.lines[0].get_ydata(), abs(np.diff(chances, axis=0)).max(1))
    assert repr(history).startswith(f"History of {len(chances)} sweeps")
    plt.close("all")


def test_an_exact_answer_has_one_pass(coins):
    posterior = mb.infer(coins, history=True)
    assert posterior.messages.history["bias"] == [posterior["bias"]]
    assert repr(posterior.messages.history).startswith("History of 1 sweep\n")
    with pytest.raises(ValueError, match="single pass"):
        posterior.messages.history.plot()


def test_the_checked_default_asks_for_a_method(plan):
    with pytest.raises(ValueError, match='method="ep"'):
        plan.infer(history=True)
