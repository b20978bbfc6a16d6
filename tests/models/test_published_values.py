"""Values that *Model-Based Machine Learning* prints, or that a line of algebra gives."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pymc_mbml as mb
from models import trueskill
from models.clinical_trial import clinical_trial_model
from models.murder_mystery import murder_mystery_model
from models.skills.book import fixed_guess_model


def test_three_questions_give_table_2_4():
    needed = pd.DataFrame({"C#": [1, 0, 1], "SQL": [0, 1, 1]})
    answers = pd.DataFrame([row[::-1] for row in itertools.product([0, 1], repeat=3)])
    posterior = mb.infer(fixed_guess_model(answers, needed))
    expected = [0.101, 0.802, 0.034, 0.561, 0.148, 0.862, 0.326, 0.946]
    assert posterior.exact
    assert posterior["skill"].mean()[:, 0] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    ("factorized", "expected"), [(False, [0.800, 0.024]), (True, [0.809, 0.010])]
)
def test_a_fourth_question_makes_a_loop(factorized, expected):
    needed = pd.DataFrame({"C#": [1, 0, 1, 1], "SQL": [0, 1, 1, 1]})
    model = fixed_guess_model(pd.DataFrame([[1, 0, 0, 0]]), needed)
    posterior = mb.infer(model, factorized=factorized)
    assert posterior.exact is not factorized
    assert posterior["skill"].mean()[0] == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(
    ("revolver", "hair", "expected"), [(None, None, 0.3), (1, None, 0.6585), (1, 1, 0.9507)]
)
def test_each_clue_points_further_to_grey(revolver, hair, expected):
    posterior = mb.infer(murder_mystery_model(revolver, hair))
    assert posterior["grey"].mean() == pytest.approx(expected, abs=1e-4)


def test_the_trial_weighs_two_rates_against_one():
    posterior = mb.infer(clinical_trial_model(np.array([1, 0, 0, 0, 0]), np.array([1, 1, 1, 1, 0])))
    two_rates, one_rate = special.beta(2, 5) * special.beta(5, 2), special.beta(6, 6)
    assert posterior["has_effect"].mean() == pytest.approx(0.7549, abs=1e-4)
    assert posterior.log_evidence == pytest.approx(np.log((two_rates + one_rate) / 2))


@pytest.mark.parametrize(
    ("build", "first", "second"),
    [(trueskill.head_to_head_model, [0], [1]), (trueskill.teams_model, [[0, 1]], [[2, 3]])],
)
def test_one_win_gives_the_trueskill_update(build, first, second):
    players = 2 * np.size(first)
    model = build(np.array(first), np.array(second), np.array([1]), players)
    skill = mb.infer(model, method="ep")["skill"]
    # The gap in performance is a centred Gaussian, cut off at zero.
    variance = trueskill.SKILL_SD**2
    slope = variance / np.sqrt(players * (variance + trueskill.PERFORMANCE_SD**2))
    shift = slope * stats.halfnorm.mean()
    assert skill.mean()[[0, -1]] - trueskill.SKILL_MEAN == pytest.approx([shift, -shift], rel=1e-4)
    assert skill.var() == pytest.approx(variance - shift**2, rel=1e-4)
