"""Verdicts on draws whose law is known."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import signal

from pymc_mbml import compat
from pymc_mbml.comparison import Comparison
from pymc_mbml.comparison.estimates import elements_of, of_draws, of_posterior
from pymc_mbml.families import Gaussian


class Answer(dict):
    exact = True


def sampled(label, values, divergences=0):
    diverging = np.arange(values[..., 0].size).reshape(values.shape[:2]) < divergences
    groups = {
        "posterior": compat.dataset({"x": values}, {}, {}),
        "sample_stats": compat.dataset({"diverging": diverging}, {}, {}),
    }
    return of_draws(label, compat.inference_data(groups), ["x"], 2.0)


def report(ours, theirs, divergences=0):
    reference = sampled("PyMC", theirs, divergences)
    model = SimpleNamespace(free_RVs=[pm.Normal.dist().type("x")])
    own = (
        sampled("ours", ours) if isinstance(ours, np.ndarray) else of_posterior("ours", ours, ["x"])
    )
    return Comparison(elements_of(reference.source, model), reference, [own], [], [])


def normal(seed, elements=3, correlation=0.0):
    noise = np.random.default_rng(seed).normal(size=(4, 700, elements))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1)[:, 200:]


def test_the_number_of_comparisons_is_allowed_for():
    result = report(normal(0, 400), normal(1, 400, 0.5))
    assert abs(result.table["ours", "z"]).max() > 2.8
    assert result.table["ours", "z"].std() == pytest.approx(1, abs=0.1)
    assert result.agrees is True
    assert "12 of 400 rows" in repr(result) and "<table" in result._repr_html_()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("shift", "stretch"), [(0.25, 1), (0, 1.3), (0, 0.7)])
def test_a_wrong_mean_or_sd_is_found_at_any_scale(unit, shift, stretch):
    ours = normal(0) * [1, stretch, 1] + [0, shift, 0]
    result = report(unit * ours, unit * normal(1))
    assert result.agrees is False
    assert "1 of 3 quantities, most in x[1]" in result.verdict


def test_only_an_inexact_answer_is_allowed_the_promised_error():
    answer = Answer(x=Gaussian(np.full(3, 0.13), 1))
    assert report(answer, normal(1)).agrees is False
    answer.exact = False
    assert report(answer, normal(1)).agrees is True


def test_an_event_too_rare_for_pymc_to_see_is_no_disagreement():
    ours, theirs = ((normal(seed) > 0).astype(int) for seed in (0, 1))
    ours[..., 0] = theirs[..., 0] = 0
    ours[0, :3, 0] = 1
    assert report(ours, theirs).agrees is True


@pytest.mark.parametrize(
    ("theirs", "divergences", "cause"),
    [
        (normal(1) + np.arange(4)[:, None, None], 0, "R-hat"),
        (normal(1) * [1, 1, 0], 0, "never move in x[2]"),
        (normal(1), 100, "100 of 2000 draws diverged"),
    ],
)
def test_poor_chains_from_pymc_give_no_verdict(theirs, divergences, cause):
    result = report(normal(0), theirs, divergences)
    assert result.agrees is None
    assert "too poor to judge by" in result.verdict and cause in result.verdict


def test_two_samplers_that_never_move_do_not_agree():
    assert report(np.ones((4, 500, 2)), np.ones((4, 500, 2))).agrees is None


def test_our_own_poor_chains_cannot_agree_through_their_large_errors():
    result = report(normal(0, correlation=0.995), normal(1))
    assert result.agrees is False


def test_errors_and_speed_are_those_of_an_autoregression():
    values = 3 * normal(1, 40, correlation=0.5)
    result, ess = report(3 * normal(0, 40), values), 2000 * (1 - 0.5) / (1 + 0.5)
    typical = result.table["PyMC"].median()
    assert typical["mcse_mean"] == pytest.approx(3 / np.sqrt(ess), rel=0.05)
    assert typical["mcse_sd"] == pytest.approx(3 / np.sqrt(2 * 2000 * 0.75 / 1.25), rel=0.05)
    least = compat.statistics().ess(compat.dataset({"x": values}, {}, {}))["x"].min()
    assert result.timing.loc["PyMC", "ESS per second"] == pytest.approx(float(least) / 2)
