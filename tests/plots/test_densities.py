import sys

import matplotlib
import numpy as np
import pytest
from scipy import stats

from pymc_mbml.families import Beta, Dirichlet, Discrete, Gaussian
from pymc_mbml.plots.densities import plot_densities

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def closed_figures():
    import matplotlib.pyplot as plt

    yield
    plt.close("all")


def test_curves_are_the_densities():
    ax = plot_densities({"prior": Beta(2.5, 7.5), r"$\cost$": Beta(4, 3)})
    x, y = ax.lines[1].get_data()
    np.testing.assert_allclose(y, stats.beta(4, 3).pdf(x))
    ax.figure.canvas.draw()  # fails if the label is read as mathematics
    assert len(ax.get_legend().get_texts()) == 2


def test_a_second_plot_keeps_the_first_in_view():
    ax = Gaussian(0, 5).plot(Gaussian(0, 0.1).plot())
    assert ax.get_ylim()[1] > stats.norm.pdf(0, 0, 0.1)


@pytest.mark.parametrize("elements", [1, 9])
def test_bars_are_the_probabilities(elements):
    ax = Discrete(np.tile([0.25, 0.75], (elements, 1))).plot()
    assert [bar.get_height() for bar in ax.patches] == [0.25] * elements + [0.75] * elements


def test_a_dirichlet_peaks_at_its_mode_on_the_triangle():
    filled = Dirichlet([11, 21, 71]).plot().collections[0]
    peak = next(path for path in filled.get_paths()[::-1] if len(path.vertices))
    np.testing.assert_allclose(peak.vertices.mean(axis=0), [0.55, 0.7 * 0.75**0.5], atol=0.01)


def test_too_many_elements_are_refused():
    with pytest.raises(ValueError, match="too many"):
        Beta(np.ones(1000), 1).plot()


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"pymc_mbml\[plot\]"):
        Beta(1, 1).plot()
