"""The worked examples and the benchmarks, at small sizes."""

import numpy as np
import pytest

from comparisons.benchmarks import shards
from comparisons.streaming import latency
from comparisons.streaming.candidates import Scorer
from comparisons.streaming.ratings import League, some
from models.skills.book import P_NO_MISTAKE, simulate_skills
from models.skills.design import has_all_needed
from models.skills.diagnosis import skill_profiles
from models.trueskill import simulate_head_to_head


def test_a_candidate_is_scored_as_by_listing_every_profile():
    data = simulate_skills(43, 12, 3, unanswered=0.3).data
    scorer, profiles = Scorer(data["responses"][3:], data["needed"]), skill_profiles(3)
    # One person answers each question once, so only the mean of its guess probability matters.
    guess = scorer.questions["guess"].mean()
    chance = np.where(has_all_needed(profiles, data["needed"]), P_NO_MISTAKE, guess)
    for person in range(3):
        responses = data["responses"][person : person + 1]
        weight = np.nanprod(abs(1 - responses.to_numpy() - chance), axis=1)
        np.testing.assert_allclose(scorer.score(responses)[0], weight @ profiles / weight.sum())


def test_joint_ratings_in_turn_stay_near_those_from_all_games():
    games = simulate_head_to_head(5, 60).data
    league, whole = League(some(games, 0, 20), 5, False), League(some(games, 0, 60), 5, False)
    league.add(some(games, 20, 40))
    league.add(some(games, 40, 60))
    found, expected = league.posterior["skill"], whole.posterior["skill"]
    assert (abs(found.mean() - expected.mean()) < 0.2 * expected.std()).all()
    np.testing.assert_allclose(found.std(), expected.std(), rtol=0.1)


@pytest.mark.slow
def test_every_latency_is_measured():
    assert list(latency.measure(updates=2).dropna().index) == list(latency.CASES)


@pytest.mark.slow
def test_traffic_does_not_grow_with_the_rows():
    few, many = (shards.measure(people, partitions=4, workers=2) for people in (2000, 20_000))
    assert few["converged"] and many["converged"]
    assert many["kB per round"] == pytest.approx(few["kB per round"], rel=0.1)
