import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_mbml as mb

QUICK = {"draws": 300, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def coin(heads=7):
    with pm.Model(coords={"face": ["up", "down"]}) as model:
        bias = pm.Beta("bias", 1, 1)
        pm.Bernoulli("spare", [0.3, 0.6], dims="face")
        pm.Binomial("heads", 10, bias, observed=heads)
    return model


@pytest.fixture(scope="module")
def report():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return mb.compare(coin(), others={"other data": mb.infer(coin(1))}, **QUICK)


def test_right_answers_agree_whatever_the_further_columns_show(report):
    assert report.agrees is True
    assert list(report.table.index) == ["spare[up]", "spare[down]", "bias"]
    assert list(report.timing.index) == ["mb.infer", "mb.sample", "other data", "pm.sample"]
    assert report.table.loc["bias", ("mb.infer", "mean")] == pytest.approx(8 / 12)
    assert report.table.loc["bias", ("other data", "z")] < -20


def test_the_plot_lays_densities_over_histograms(report):
    figure = report.plot()
    assert [ax.get_title() for ax in figure.axes] == list(report.table.index)
    x, density = figure.axes[2].lines[0].get_data()
    np.testing.assert_allclose(density, stats.beta.pdf(x, 8, 4))
    np.testing.assert_allclose(figure.axes[1].lines[0].get_ydata(), [0.4, 0.6])
    np.testing.assert_allclose(figure.axes[1].patches[0].get_data().values, [0.4, 0.6], atol=0.08)
    assert [ax.get_title() for ax in report.plot(["spare[up]"]).axes] == ["spare[up]"]
    with pytest.raises(ValueError, match="does not include 'bais'"):
        report.plot("bais")
    plt.close("all")


def test_a_given_posterior_is_judged():
    result = mb.compare(coin(), posterior=mb.infer(coin(5)), var_names=["bias"], **QUICK)
    assert result.agrees is False
    assert "mb.infer differs from PyMC in 1 of 1" in result.verdict


def test_a_constraint_that_pins_pymc_gives_no_verdict():
    with pm.Model():
        dice = [pm.Categorical(name, np.ones(6) / 6, initval=3) for name in ("red", "blue")]
        pm.Potential("total", pt.switch(pt.eq(sum(dice), 6), 0, -np.inf))
        result = mb.compare(**QUICK)
    assert result.agrees is None and "never move" in result.verdict


def test_a_refusal_of_infer_is_noted():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(2)}):
        pmd.Normal("x", dims="row")
        result = mb.compare(**QUICK)
    assert list(result.timing.index) == ["mb.sample", "pm.sample"]
    assert "mb.infer refused" in result.verdict and "whole model to PyMC" in result.verdict


def test_one_chain_is_refused():
    with pytest.raises(ValueError, match="at least two chains"):
        mb.compare(coin(), chains=1)
