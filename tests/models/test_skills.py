import numpy as np
import pandas as pd
import pytest

from models.skills import book, diagnosis, extensions, scoring
from models.skills.design import has_all_needed


def log_density(model, skill):
    return model.compile_logp()({"skill": skill})


def test_default_quiz_has_the_size_of_the_books():
    data = book.simulate_skills().data
    assert data["responses"].shape == (22, 48)
    assert data["needed"].shape == (48, 7)


def test_every_skill_has_a_question_of_its_own():
    needed = book.simulate_skills().data["needed"]
    assert needed[needed.sum(axis=1) == 1].any().all()


def test_success_rates_follow_the_skills():
    simulation = book.simulate_skills(people=1000, guess=0.3)
    able = has_all_needed(simulation.truth["skill"], simulation.data["needed"])
    correct = simulation.data["responses"].to_numpy()
    assert [correct[able].mean(), correct[~able].mean()] == pytest.approx([0.9, 0.3], abs=0.01)


def test_the_requested_share_of_answers_is_blank():
    responses = book.simulate_skills(people=500, unanswered=0.25).data["responses"]
    assert responses.isna().to_numpy().mean() == pytest.approx(0.25, abs=0.01)


def test_fixed_guess_model_gives_the_books_three_question_posterior():
    needed = pd.DataFrame({"C#": [1, 0, 1], "SQL": [0, 1, 1]})
    logp = book.fixed_guess_model(pd.DataFrame([[1, 0, 0]]), needed).compile_logp()
    profiles = diagnosis.skill_profiles(2)
    weight = np.exp([logp({"skill": profile[None]}) for profile in profiles])
    assert weight @ profiles / weight.sum() == pytest.approx([0.802, 0.034], abs=5e-4)


def test_questions_in_another_order_are_refused():
    data = book.simulate_skills().data
    with pytest.raises(ValueError, match="in order"):
        book.fixed_guess_model(data["responses"], data["needed"][::-1])


def test_long_form_matches_wide_form_after_swapping_candidates():
    simulation = book.simulate_skills(people=9, questions=8, topics=3)
    responses, needed = simulation.data["responses"], simulation.data["needed"]
    model = scoring.scoring_model(responses[:3], needed)
    scoring.set_candidates(model, responses.iloc[3:, ::-1])

    skill = simulation.truth["skill"][3:]
    assert model.coords["person"] == tuple(responses.index[3:])
    assert log_density(model, skill) == pytest.approx(
        log_density(book.fixed_guess_model(responses[3:], needed), skill)
    )


def test_correlated_skills_go_together():
    skill = extensions.simulate_correlated_skills(people=3000).truth["skill"]
    assert np.corrcoef(skill.T).min() > 0.05


def test_gdina_has_a_group_for_each_subset_of_the_needed_skills():
    needed = pd.DataFrame({"a": [0, 1], "b": [1, 1]}, index=["Q1", "Q2"])
    model = diagnosis.gdina_model(pd.DataFrame({"Q1": [1], "Q2": [0]}), needed)
    assert model.coords["group"] == ("Q1:0", "Q1:1", "Q2:00", "Q2:01", "Q2:10", "Q2:11")
