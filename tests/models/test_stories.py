"""Simulators outside the skills family do what their descriptions say."""

import numpy as np
import pytest

from models import clinical_trial, crowd_labelling, murder_mystery, time_series, trueskill
from models.simulation import draw_categories


def test_categories_are_drawn_at_their_probabilities():
    probabilities = np.tile([0.1, 0.6, 0.3], (20_000, 1))
    drawn = draw_categories(probabilities, np.random.default_rng(0))
    assert np.bincount(drawn) / len(drawn) == pytest.approx(probabilities[0], abs=0.01)


def test_both_clues_point_to_grey():
    logp = murder_mystery.murder_mystery_model().compile_logp()
    auburn, grey = np.exp([logp({"grey": 0}), logp({"grey": 1})])
    assert grey / (grey + auburn) == pytest.approx(0.9507, abs=1e-4)


def test_simulated_revolver_murders_are_greys_at_the_posterior_rate():
    cases = [murder_mystery.simulate_murder_mystery(seed=seed) for seed in range(3000)]
    grey = [case.truth["grey"] for case in cases if case.data["revolver"]]
    assert np.mean(grey) == pytest.approx(0.6585, abs=0.04)


def test_each_arm_of_the_trial_recovers_at_its_own_rate():
    data = clinical_trial.simulate_clinical_trial(10_000, 0.2, 0.7).data
    assert [data["control"].mean(), data["treated"].mean()] == pytest.approx([0.2, 0.7], abs=0.02)


def test_nobody_plays_twice_in_one_game():
    data = trueskill.simulate_teams(players=6, team_size=3).data
    line_ups = np.hstack([data["first"], data["second"]])
    assert (np.sort(line_ups, axis=1) == np.arange(6)).all()


def test_draws_happen_between_close_players():
    simulation = trueskill.simulate_draws(players=30, games=2000)
    data, skill = simulation.data, simulation.truth["skill"]
    gap = np.abs(skill[data["first"]] - skill[data["second"]])
    assert gap[data["outcome"] == 1].mean() < 0.7 * gap[data["outcome"] != 1].mean()


def test_no_worker_labels_an_item_twice():
    data = crowd_labelling.simulate_crowd_labelling().data
    assert len(set(zip(data["item"], data["worker"], strict=True))) == len(data["label"])


def test_hidden_states_follow_the_transition_matrix():
    truth = time_series.simulate_hidden_markov(steps=8000, regimes=3).truth
    counts = np.zeros((3, 3))
    np.add.at(counts, (truth["state"][:-1], truth["state"][1:]), 1)
    frequencies = counts / counts.sum(axis=1, keepdims=True)
    assert frequencies == pytest.approx(truth["transition"], abs=0.04)
