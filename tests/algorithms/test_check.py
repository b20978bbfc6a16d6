"""What the accuracy check corrects, what it refuses, and what it says of discrete outcomes."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_mbml as mb
from pymc_mbml.algorithms.chain import chain
from pymc_mbml.algorithms.check import Checked
from tests.algorithms.truth import MEAN_GAP, assert_inferred, between, on_grid, stacked


def learned_guesses(patterns, counts):
    """A quiz of four questions on one skill, taken by `counts` people for each row of answers."""
    answers = np.repeat(patterns, counts, axis=0)
    skill, guess = (
        pm.Bernoulli("skill", 0.5, shape=(len(answers), 1)),
        pm.Beta("guess", 2.5, 7.5, shape=4),
    )
    pm.Bernoulli("correct", pm.math.switch(skill, 0.9, guess), observed=answers)
    skilled = stats.bernoulli.pmf(patterns, 0.9).prod(axis=1)

    def either(row, guesses):
        unskilled = 1
        for right, chance in zip(patterns[row], guesses, strict=True):
            unskilled = unskilled * (chance if right else 1 - chance)
        return skilled[row] + unskilled

    def log_density(*guesses):
        prior = sum(stats.beta.logpdf(each, 2.5, 7.5) for each in guesses)
        return prior + sum(n * np.log(either(row, guesses) / 2) for row, n in enumerate(counts))

    truth = on_grid(log_density, **dict.fromkeys("abcd", between(0, 1, 30)))
    return stacked(truth, guess="abcd")


def test_learned_guesses_are_corrected_where_ep_is_off():
    """Either the large group has the skill and slipped on one question, or the rest are easy."""
    truth = learned_guesses(np.array([[1, 1, 1, 1], [0, 1, 1, 1], [1, 0, 0, 0]]), [20, 24, 8])
    mean, sd = truth.moments["guess"]
    assert np.max(abs(mb.infer(method="ep")["guess"].mean() - mean) / sd) > 3 * MEAN_GAP
    assert "corrected" in assert_inferred(truth).method


def test_function_of_many_discrete_elements_has_their_joint_chances(monkeypatch):
    """Either cause explains an alarm, so both together are far rarer than their marginals say."""
    given, outcomes = [], Checked.outcomes
    monkeypatch.setattr(Checked, "outcomes", lambda *a: given.append(outcomes(*a)) or given[-1])
    rng, states = np.random.default_rng(0), np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = rng.normal((rng.random((4000, 2)) < 0.3) @ [1, 1.5], 0.6)
    cause = pm.Bernoulli("cause", pm.Beta("p", 2, 2), shape=(y.size, 2))
    pm.Normal("y", cause[:, 0] + 1.5 * cause[:, 1], 0.6, observed=y)
    pm.Deterministic("only_first", cause[:, 0] * (1 - cause[:, 1]))

    p = between(0.25, 0.35, 50)[0]
    prior = stats.bernoulli.pmf(states, p[:, None, None]).prod(axis=2)
    joint = prior[:, None] * stats.norm.pdf(y[:, None], states @ [1, 1.5], 0.6)
    logs = np.log(joint.sum(axis=2)).sum(axis=1) + stats.beta.logpdf(p, 2, 2)
    truth = np.average(joint[..., 2] / joint.sum(axis=2), 0, np.exp(logs - logs.max()))
    assert mb.infer()["only_first"].mean() == pytest.approx(truth, abs=0.005)
    assert given and all(each is not None for each in given)


def test_large_mixture_whose_labels_can_swap_is_refused(monkeypatch):
    """Even if every walker should set out from the same labelling."""
    dispersed = chain.dispersed
    monkeypatch.setattr(
        chain,
        "dispersed",
        lambda kernel, batch, *rest: dispersed(kernel, batch, *rest).members(np.zeros(batch, int)),
    )
    y = np.random.default_rng(0).normal(np.resize([-3, 3, 3], 3000))
    pm.NormalMixture(
        "y", pm.Dirichlet("w", np.ones(2)), pm.Normal("m", 0, 5, shape=2), 1, observed=y
    )
    with pytest.raises(mb.UnsupportedModelError, match=r"swap labels.*mb\.sample"):
        mb.infer()
