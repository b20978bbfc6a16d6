from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from pymc_mbml.compat import posterior_data
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.log_likelihood import compute_log_likelihood

NEEDED = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0]])
PEOPLE = ["ann", "bo", "cy", "di"]
COORDS = {"person": PEOPLE, "topic": range(3), "question": range(5)}
ANSWERS = np.random.default_rng(0).integers(2, size=(4, 5)).astype(float)
HEIGHTS = np.array([0.3, -1.2, 2.5, 0.9])


def draws_of(**shapes):
    rng = np.random.default_rng(1)
    values = {name: rng.uniform(0.1, 0.6, (2, 6, *shape)) for name, shape in shapes.items()}
    return values, posterior_data(values, {}, {})


def quiz(answers=ANSWERS, dims=("person", "topic")):
    with pm.Model(coords=COORDS) as model:
        rate = pm.Beta("rate", 1, 1)
        guess = pm.Beta("guess", 2, 6, dims="question")
        skill = pm.Bernoulli("skill", rate, shape=(4, 3), dims=dims)
        able = pt.all(skill[:, None, :] >= NEEDED, axis=-1)
        p = pt.switch(able, 0.9, guess)
        pm.Bernoulli("correct", p, observed=answers, dims=("person", "question"))
    return model


def quiz_by_enumeration(values, answers):
    terms = []
    for skills in map(np.array, product([0, 1], repeat=3)):
        p = np.where((skills >= NEEDED).all(axis=1), 0.9, values["guess"])[..., None, :]
        prior = stats.bernoulli.logpmf(skills, values["rate"][..., None]).sum(-1, keepdims=True)
        terms.append(prior + np.nansum(stats.bernoulli.logpmf(answers, p), axis=-1))
    return special.logsumexp(terms, axis=0)


def computed(idata, model, **options):
    (values,) = compute_log_likelihood(
        idata, over="person", model=model, extend_inferencedata=False, **options
    ).values()
    return values


def test_skills_are_summed_out_for_each_person():
    values, idata = draws_of(rate=(), guess=(5,))
    result = computed(idata, quiz())
    assert (result.name, result.dims) == ("correct", ("chain", "draw", "person"))
    assert list(result["person"]) == PEOPLE
    np.testing.assert_allclose(result, quiz_by_enumeration(values, ANSWERS))


@pytest.mark.filterwarnings("ignore:Data in", "ignore:invalid value encountered in cast")
def test_unanswered_questions_count_for_nothing():
    answers = ANSWERS.copy()
    answers[0, 1] = answers[2, 4] = answers[3] = np.nan
    values, idata = draws_of(rate=(), guess=(5,))
    expected = quiz_by_enumeration(values, answers)
    np.testing.assert_allclose(computed(idata, quiz(answers)), expected, atol=1e-12)


def long_quiz(person, question):
    with pm.Model(coords=COORDS) as model:
        rate = pm.Beta("rate", 1, 1)
        guess = pm.Beta("guess", 2, 6, dims="question")
        skill = pm.Bernoulli("skill", rate, dims=("topic", "person"))
        able = pt.all(skill.T[person] >= NEEDED[question], axis=-1)
        p = pt.switch(able, 0.9, guess[question])
        pm.Bernoulli("correct", p, observed=ANSWERS[person, question])
    return model


def test_rows_in_long_format_belong_to_the_person_whose_skills_they_read():
    person, question = np.array([3, 0, 0, 1, 3, 1, 0]), np.array([0, 2, 3, 1, 3, 2, 0])
    answers = np.full((4, 5), np.nan)
    answers[person, question] = ANSWERS[person, question]
    values, idata = draws_of(rate=(), guess=(5,))
    result = computed(idata, long_quiz(person, question))
    np.testing.assert_allclose(result, quiz_by_enumeration(values, answers), atol=1e-12)


def test_a_row_that_belongs_to_nobody_is_refused():
    model = long_quiz(np.array([0, 1, 1]), np.array([0, 1, 4]))  # the last needs no skill
    with pytest.raises(UnsupportedModelError, match="'correct' belong to no 'person'"):
        computed(draws_of(rate=(), guess=(5,))[1], model)


def mixture(explicit):
    with pm.Model(coords={"person": PEOPLE}) as model:
        weight, mu = pm.Beta("weight", 1, 1), pm.Normal("mu", shape=2)
        if explicit:
            kind = pm.Bernoulli("kind", weight, dims="person")
            pm.Normal("height", mu[kind], 0.2, observed=HEIGHTS, dims="person")
        else:
            weights = pt.stack([1 - weight, weight])
            pm.NormalMixture("height", weights, mu, 0.2, observed=HEIGHTS, dims="person")
    return model


@pytest.mark.parametrize("explicit", [True, False])
def test_it_equals_pymc_on_the_hand_marginalised_model(explicit):
    _, idata = draws_of(weight=(), mu=(2,))
    expected = pm.stats.compute_log_likelihood(
        idata, model=mixture(False), extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(computed(idata, mixture(explicit)), expected["height"], rtol=1e-6)


def test_observed_variables_are_scored_together_or_one_given_the_other():
    with mixture(True) as model:
        pm.Poisson("visits", 1 + 3 * model["kind"], observed=[0, 4, 2, 1], dims="person")
        pm.Bernoulli("any_future", pt.switch(model["kind"].sum() > 0, 0.9, 0.1))
    values, idata = draws_of(weight=(), mu=(2,))
    weights = np.stack([1 - values["weight"], values["weight"]], axis=-1)[..., None, :]
    visits = weights * stats.poisson.pmf([[0], [4], [2], [1]], [1, 4])
    both = visits * stats.norm.pdf(HEIGHTS[:, None], values["mu"][..., None, :], 0.2)
    together = computed(idata, model)
    assert together.name == "height+visits"
    np.testing.assert_allclose(together, np.log(both.sum(-1)), rtol=1e-6)
    alone = computed(idata, model, var_names=["height"])
    np.testing.assert_allclose(alone, np.log(both.sum(-1) / visits.sum(-1)), rtol=1e-6)


def test_a_chain_of_states_for_each_person_matches_the_forward_algorithm():
    seen = np.random.default_rng(2).normal(size=(4, 30))
    with pm.Model(coords={"person": PEOPLE, "time": range(30)}) as model:
        stickiness = pm.HalfNormal("stickiness")
        state = pm.Bernoulli("state", 0.5, dims=("person", "time"))
        pm.Potential("moves", stickiness * pt.eq(state[:, 1:], state[:, :-1]))
        pm.Normal("seen", state, 1, observed=seen, dims=("person", "time"))
    values, idata = draws_of(stickiness=())
    moves = np.exp(values["stickiness"][1, 2] * np.eye(2))
    emitted = stats.norm.pdf(seen.T[..., None], [0, 1])
    forward = emitted[0] / 2
    for each in emitted[1:]:
        forward = forward @ (moves / moves.sum(axis=1)) * each
    np.testing.assert_allclose(computed(idata, model)[1, 2], np.log(forward.sum(axis=1)))


@pytest.mark.filterwarnings("ignore")
def test_the_group_is_replaced_and_loo_reads_it():
    rng = np.random.default_rng(3)
    values = {"rate": rng.beta(50, 50, (2, 200)), "guess": rng.beta(20, 60, (2, 200, 5))}
    idata = posterior_data(values, {}, {})
    with quiz(1 - ANSWERS):
        compute_log_likelihood(idata, over="person")
    with quiz():
        assert compute_log_likelihood(idata, over="person") is idata
    plain = -np.log(np.exp(-quiz_by_enumeration(values, ANSWERS)).mean(axis=(0, 1))).sum()
    loo = az.loo(idata)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(plain, abs=0.05)


def test_people_who_share_a_factor_are_refused():
    with mixture(True) as model:
        pm.Potential("neighbours", model["kind"][1:] * model["kind"][:-1])
    with pytest.raises(
        UnsupportedModelError, match=r"'neighbours' joins .* more than one 'person'"
    ):
        computed(draws_of(weight=(), mu=(2,))[1], model)


def test_an_unbounded_latent_is_refused():
    with pm.Model(coords={"person": PEOPLE}) as model:
        pm.Normal("y", pm.Poisson("n", 3, dims="person"), observed=HEIGHTS, dims="person")
    with pytest.raises(UnsupportedModelError, match="too many states to sum over in 'n'"):
        computed(draws_of(n=(4,))[1], model)


def test_bad_input_is_named():
    _, idata = draws_of(rate=(), guess=(5,))
    with pytest.raises(ValueError, match=r"no dimension 'people'. It has 'person'"):
        compute_log_likelihood(idata, over="people", model=quiz())
    with pytest.raises(ValueError, match=r"'skill' is discrete .* but no dims"):
        computed(idata, quiz(dims=None))
    with pytest.raises(ValueError, match="needs draws of 'guess'"):
        computed(draws_of(rate=())[1], quiz())
    with pytest.raises(ValueError, match=r"draws of 'guess' have shape \(2,\)"):
        computed(draws_of(rate=(), guess=(2,))[1], quiz())
    with pytest.raises(ValueError, match="among the observed variables: 'correct'"):
        computed(idata, quiz(), var_names=["skill"])


def test_predicting_first_changes_nothing():
    model, (values, idata) = quiz(), draws_of(rate=(), guess=(5,))
    model.observed_RVs += model.observed_RVs  # as predicting does in PyMC 5
    found = compute_log_likelihood(idata, over="person", model=model, extend_inferencedata=False)
    np.testing.assert_allclose(found["correct"], quiz_by_enumeration(values, ANSWERS))
