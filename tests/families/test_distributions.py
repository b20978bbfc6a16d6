import numpy as np
import pytest
from scipy import integrate, stats

from pymc_mbml.families import (
    Beta,
    Dirichlet,
    Discrete,
    Gamma,
    Gaussian,
    InverseGamma,
    Mixture,
    StudentT,
)

LEVELS = np.array([0, 1e-6, 0.1, 0.5, 0.975, 1])
POINTS = np.array([-1.0, 0.2, 0.7, 1.0, 3.0])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Beta([0.5, 4], 3), stats.beta([0.5, 4], 3)),
        (Dirichlet([1.5, 4]), stats.beta([1.5, 4], [4, 1.5])),
        (Gamma([0.5, 4], 3), stats.gamma([0.5, 4], scale=1 / 3)),
        (InverseGamma([0.5, 1.5, 4], 3), stats.invgamma([0.5, 1.5, 4], scale=3)),
        (Gaussian([1, 2], tau=4), stats.norm([1, 2], 0.5)),
        (Gaussian([1, 2], variance=4), stats.norm([1, 2], 2)),
        (StudentT([1.5, 5], 1, 2), stats.t([1.5, 5], 1, 2)),
    ],
)
def test_families_agree_with_scipy(ours, theirs):
    np.testing.assert_allclose(ours.mean(), theirs.mean())
    np.testing.assert_allclose(ours.std(), theirs.std())
    np.testing.assert_allclose(ours.quantile(LEVELS), theirs.ppf(LEVELS[:, None]))
    np.testing.assert_allclose(ours.pdf(POINTS), theirs.pdf(POINTS[:, None]))
    np.testing.assert_allclose(ours.cdf(POINTS), theirs.cdf(POINTS[:, None]))


def test_discrete_agrees_with_scipy():
    values, p = [-1, 1, 3], [0.25, 0.25, 0.5]
    ours, theirs = Discrete(p, values), stats.rv_discrete(values=(values, p))
    assert (ours.mean(), ours.var()) == pytest.approx((theirs.mean(), theirs.var()))
    np.testing.assert_allclose(ours.quantile(LEVELS[1:]), theirs.ppf(LEVELS[1:]))
    np.testing.assert_allclose(ours.pdf(POINTS), theirs.pmf(POINTS))
    np.testing.assert_allclose(ours.cdf(POINTS), theirs.cdf(POINTS))


def test_discrete_quantiles_skip_impossible_values():
    assert Discrete([0, 0.3, 0.7, 0]).quantile([0, 1]).tolist() == [1, 2]


def test_levels_add_an_axis_and_points_broadcast():
    pair = Gaussian([0, 10], 1)
    assert pair.quantile([0.5, 0.5]).tolist() == [[0, 10], [0, 10]]
    assert pair.cdf([0, 10]).tolist() == [0.5, 0.5]


def test_indexing_picks_elements():
    assert Gaussian([[1, 2], [3, 4]], 2)[1, 0] == Gaussian(3, 2)
    assert Discrete([[[1, 0], [0, 1]]], [4, 7])[..., 1] == Discrete([[0, 1]], [4, 7])
    rows = Dirichlet([[1, 2, 3], [4, 5, 6]])
    assert rows[1] == Dirichlet([4, 5, 6])
    assert rows[:, 0] == Beta([1, 4], [5, 11])


def test_results_can_be_changed_without_changing_the_distribution():
    gaussian = Gaussian([1, 2], 1)
    gaussian.mean()[0] = 9
    assert gaussian.mean().tolist() == [1, 2]


def test_mixture_moments_are_integrals_of_its_density():
    mixture = Mixture([0.3, 0.7], Gamma([[2, 9], [30, 4]], 2))[1]
    raw = [integrate.quad(lambda x, k=k: x**k * mixture.pdf(x), 0, 60)[0] for k in range(3)]
    assert raw == pytest.approx([1, mixture.mean(), mixture.var() + mixture.mean() ** 2])


@pytest.mark.parametrize(
    "components",
    [
        Gaussian([[-50, 0], [50, 0]], [[1, 1e-3], [1, 1e3]]),
        Gamma([[0.05, 3], [40, 3]], [[1, 1], [1, 1e6]]),
        Beta([[0.5, 300], [20, 2]], 3),
        StudentT([[1, 2], [3, 30]], [[0, 5], [-3, 0]]),
        Dirichlet([[1, 9], [30, 2]]),
    ],
)
def test_mixture_quantiles_invert_the_cdf(components):
    mixture, levels = Mixture([0.3, 0.7], components), np.array([1e-6, 0.05, 0.29, 0.5, 0.999])
    np.testing.assert_allclose(mixture.cdf(mixture.quantile(levels)) / levels[:, None], 1, 1e-8)


def test_mixture_of_point_masses():
    mixture = Mixture([[0.2], [0.5], [0.3]], Gaussian([[-1], [0], [2]], 0))
    np.testing.assert_allclose(mixture.quantile([0.1, 0.5, 0.9]), [[-1], [0], [2]], atol=1e-12)


def test_mixture_of_discretes():
    mixture = Mixture([0.25, 0.75], Discrete([[1, 0], [0.2, 0.8]]))
    np.testing.assert_allclose(mixture.collapsed().probs, [0.4, 0.6])
    assert mixture.quantile([0.3, 0.5]).tolist() == [0, 1]


def test_a_component_of_no_weight_has_no_say():
    assert Mixture([0, 1], InverseGamma([0.5, 3], 2)).var() == 1
