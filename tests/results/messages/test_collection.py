import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb
from models.clinical_trial import clinical_trial_model
from models.murder_mystery import murder_mystery_model
from pymc_mbml.families import Beta, Dirichlet, Gamma


def coin(alpha, beta, tosses):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("theta", alpha, beta), observed=tosses)
    return model


def die():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("b", [1, 3, 2]), observed=[1, 2])
    return model


def test_one_toss_under_a_flat_prior():
    posterior = mb.infer(coin(1, 1, 1))
    assert list(posterior.messages) == posterior.messages.to("theta") == [Beta(1, 1), Beta(2, 1)]
    assert posterior["theta"] == Beta(2, 1)


def test_two_tosses_meet_at_an_equality_node():
    posterior = mb.infer(coin(3, 2, [1, 0]))
    messages = posterior.messages
    assert messages.to("theta") == [Beta(3, 2), Beta(2, 1), Beta(1, 2)]
    assert messages[2] * messages[3] == messages[4] == Beta(2, 2)
    assert messages.to("theta")[1:].product() == messages.sent("y", to="theta") == Beta(2, 2)
    assert messages[1] * messages[4] == posterior["theta"] == Beta(4, 3)


def test_dirichlet_and_two_categories():
    posterior = mb.infer(die())
    expected = [[1, 3, 2], [1, 2, 1], [1, 1, 2], [1, 2, 2]]
    assert list(posterior.messages) == list(map(Dirichlet, expected))
    assert posterior["b"] == Dirichlet([1, 4, 3])


def test_two_noisy_readings_of_a_gaussian():
    with pm.Model():
        x = pm.Normal("x", 60, np.sqrt(20))
        pm.Normal("y", x, np.sqrt([10, 15]), observed=[61.5, 72])
        messages = mb.infer().messages
    moments = [(message.mean(), message.var()) for message in messages]
    np.testing.assert_allclose(moments, [(60, 20), (61.5, 10), (72, 15), (65.7, 6)])
    marginal = messages[1] * messages[4]
    assert marginal.precision == pytest.approx(0.2167, abs=5e-5)
    assert marginal.precision_times_mean == pytest.approx(13.95)


def test_murder_mystery_clue_by_clue():
    prior, revolver, hair = mb.infer(murder_mystery_model()).messages.to("grey")
    np.testing.assert_allclose(revolver.p, np.array([0.2, 0.9]) / 1.1)
    beliefs = [each.p[1] for each in (prior, prior * revolver, prior * revolver * hair)]
    assert beliefs == pytest.approx([0.3, 0.6585, 0.9507], abs=5e-5)


def test_a_clue_not_looked_for_says_nothing():
    posterior = mb.infer(murder_mystery_model(hair=None))
    assert posterior["grey"].mean() == pytest.approx(0.6585, abs=5e-5)
    np.testing.assert_allclose(posterior.messages.sent("hair", to="grey").p, 0.5)


def test_clinical_trial_is_exact_and_leaves_its_messages_to_ep(multiplies_to_marginals):
    model = clinical_trial_model(np.array([0, 0, 1, 0, 0]), np.array([1, 0, 1, 1, 1]))
    posterior = mb.infer(model)
    assert posterior.exact
    assert posterior["has_effect"].mean() == pytest.approx(0.7549, abs=5e-5)
    with pytest.raises(mb.UnsupportedModelError, match='method="ep"'):
        _ = posterior.messages
    multiplies_to_marginals(mb.infer(model, method="ep"), ["has_effect", "shared_rate"])


def test_a_message_to_an_array_is_flat_where_its_sender_does_not_read():
    with pm.Model(coords={"ward": ["icu", "day"]}):
        rate = pm.Gamma("rate", 2, 1, dims="ward")
        pm.Poisson("cases", rate[[0, 1, 0]] * np.array([2, 3, 4]), observed=[5, 0, 1])
        messages = mb.infer().messages
    assert messages.to(rate)[:2] == [Gamma([2, 2], [1, 1]), Gamma([6, 1], [2, 0])]
    assert messages.to("rate", 0) == [Gamma(2, 1), Gamma(6, 2), Gamma(2, 4)]
    assert repr(messages.to("rate", 1)).startswith("2 messages to rate[day]")


def test_a_vector_observation_sends_one_message():
    with pm.Model():
        shares = pm.Dirichlet("shares", np.ones(3))
        pm.Multinomial("counts", 4, shares, observed=[[3, 1, 0], [0, 2, 2]])
        incoming = mb.infer().messages.to("shares")
    assert incoming[1:] == [Dirichlet([4, 2, 1]), Dirichlet([1, 3, 3])]


def test_variables_made_in_a_loop_keep_their_own_messages():
    with pm.Model():
        for number in range(5):
            pm.Binomial(f"y{number}", 9, pm.Beta(f"p{number}", 2, 3), observed=number)
        incoming = mb.infer().messages.to("p3")
    assert incoming == [Beta(2, 3), Beta(4, 7)]
    assert incoming.sender(1) == "p(y3)"


def test_an_earlier_posterior_arrives_as_the_prior():
    earlier = mb.infer(coin(3, 2, [1, 1]))
    later = mb.infer(coin(3, 2, [0]), prior=earlier, carry="theta")
    assert later.messages.to("theta") == [Beta(5, 2), Beta(1, 2)]


def test_many_rows_make_no_objects():
    tosses = np.arange(200_000) % 2
    posterior = mb.infer(coin(1, 1, tosses))
    tracemalloc.start()
    incoming = posterior.messages.to("theta")
    text = repr(incoming) + repr(posterior.messages)
    allocations = len(tracemalloc.take_snapshot().traces)
    tracemalloc.stop()
    assert allocations < 20_000
    assert len(text) < 4000
    assert (len(incoming), incoming[-1]) == (200_001, Beta(2, 1))
    assert posterior.messages[200_002] == Beta(100_001, 100_001)


def test_a_checked_answer_gives_the_messages_that_it_kept(multiplies_to_marginals):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    with pm.Model():
        weight = pm.Normal("weight", shape=5)
        pm.Bernoulli("y", pm.math.invprobit(x @ weight), observed=rng.random(600) < 0.5)
        posterior = mb.infer()
    assert posterior.method == "ep, checked"
    multiplies_to_marginals(posterior, ["weight"])


def test_an_answer_from_the_true_density_points_to_ep():
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("x", 0, 3)), observed=0)
        posterior = mb.infer()
    with pytest.raises(mb.UnsupportedModelError, match='method="ep"'):
        _ = posterior.messages


def test_student_t_marginals_point_to_vmp():
    with pm.Model():
        tau = pm.Gamma("tau", 2, 2)
        pm.Normal("y", pm.Normal("mu", 0, tau=tau), tau=tau, observed=[1.0, 2.0])
        posterior = mb.infer()
    with pytest.raises(mb.UnsupportedModelError, match='method="vmp"'):
        _ = posterior.messages


@pytest.mark.parametrize(
    ("ask", "error", "words"),
    [
        (lambda m: m[0], IndexError, "from 1 to"),
        (lambda m: m["skill"], TypeError, r"use \.to"),
        (lambda m: m.to("skil"), KeyError, "Did you mean 'skill'"),
        (lambda m: m.to("has"), ValueError, "Deterministic is merged"),
        (lambda m: m.to("correct"), ValueError, "only sends"),
        (lambda m: m.to("skill", 2), IndexError, "one element of 'skill'"),
        (lambda m: m.to("skill").plot(), ValueError, "Pick one element"),
        (lambda m: m.sent("has", to="skill"), KeyError, "sends no messages"),
        (lambda m: m.history, AttributeError, "history=True"),
    ],
)
def test_bad_requests(quiz, ask, error, words):
    with pytest.raises(error, match=words):
        ask(mb.infer(quiz[0]).messages)


def test_html_keeps_labels_as_text(coins):
    messages = mb.infer(coins).messages
    for view in messages, messages.schedule, messages.to("bias", 0):
        assert "bias[&lt;b&gt;gold&lt;/b&gt;]" in view._repr_html_()
        assert "<b>" not in view._repr_html_()


def test_plots_show_each_message_and_the_product():
    plt.switch_backend("agg")
    ax = mb.infer(coin(3, 2, [1, 0])).messages.to("theta").plot()
    assert [line.get_label() for line in ax.lines] == ["prior", "p(y[0])", "p(y[1])", "product"]
    x, density = ax.lines[-1].get_data()
    np.testing.assert_allclose(density, 60 * x**3 * (1 - x) ** 2, atol=1e-12)
    triangles = mb.infer(die()).messages.to("b").plot()
    assert triangles[-1].get_title() == "product: Dirichlet(a=[1, 4, 3])"
    plt.close("all")
