import numpy as np
import pytest

from pymc_mbml.families import Beta, Dirichlet, Discrete, Gamma, Gaussian, InverseGamma

PAIRS = [
    (Beta([3, 1], 2), Beta(0.5, 4), [0.1, 0.4, 0.8]),
    (Gamma([3, 1], 2), Gamma(2.5, 4), [0.1, 1.0, 3.0]),
    (InverseGamma([3, 1], 2), InverseGamma(2.5, 4), [0.3, 1.0, 3.0]),
    (Gaussian([3, 1], 2), Gaussian(-1, tau=4), [-1.0, 0.0, 2.0]),
    (Discrete([[1, 2, 3], [5, 1, 1]]), Discrete([0.2, 0.7, 0.1]), [0, 1, 2]),
]


@pytest.mark.parametrize(("first", "second", "points"), PAIRS)
def test_a_product_has_the_product_of_the_densities(first, second, points):
    x = np.array(points)[:, None]
    ratio = (first * second).pdf(x) / (first.pdf(x) * second.pdf(x))
    np.testing.assert_allclose(ratio / ratio[0], 1)


@pytest.mark.parametrize(("first", "second", "points"), PAIRS)
def test_division_undoes_multiplication(first, second, points):
    np.testing.assert_allclose((first * second / second).natural, first.natural, atol=1e-12)


def test_coin_messages():
    assert Beta(1, 1) * Beta(2, 1) == Beta(2, 1)
    assert Beta(2, 1) * Beta(1, 2) == Beta(2, 2)
    assert repr(Beta(3, 2) * Beta(2, 1) * Beta(1, 2)) == "Beta(alpha=4, beta=3)"


def test_die_messages():
    evidence = Dirichlet([1, 2, 1]) * Dirichlet([1, 1, 2])
    assert evidence.params == {"a": [1, 2, 2]}
    assert repr(Dirichlet([1, 3, 2]) * evidence) == "Dirichlet(a=[1, 4, 3])"


def test_gaussian_messages():
    evidence = Gaussian(61.5, variance=10) * Gaussian(72, variance=15)
    assert (evidence.mean(), evidence.var()) == pytest.approx((65.7, 6))
    marginal = Gaussian(60, variance=20) * evidence
    assert marginal.precision == pytest.approx(0.2167, abs=5e-5)
    assert marginal.precision_times_mean == pytest.approx(13.95)


@pytest.mark.parametrize(
    "member", [Beta(3, 2), Gamma(3, 2), InverseGamma(4, 2), Gaussian(3, 2), Dirichlet([1, 3, 2])]
)
def test_a_member_is_recovered_from_its_moments(member):
    matched = type(member).from_moments(member.mean(), member.var())
    np.testing.assert_allclose(matched.natural, member.natural, atol=1e-12)


@pytest.mark.parametrize(
    ("improper", "prior"),
    [
        (Gaussian(0, 1) / Gaussian(1, 0.5), Gaussian(0, 0.1)),
        (Gaussian(0, tau=0), Gaussian(2, 1)),
        (Gamma(3, 0), Gamma(1, 1)),
        (Beta(1, 1) / Beta(3, 1), Beta(5, 5)),
    ],
)
def test_an_improper_message_multiplies_but_has_no_moments(improper, prior):
    assert (improper * prior).var() > 0
    with pytest.raises(ValueError, match="improper"):
        improper.mean()


def test_exact_zeros_survive_division():
    assert Discrete([0, 1, 1]) / Discrete([0, 1, 1]) == Discrete([0, 0.5, 0.5])


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: Beta(1, 1) * Gamma(1, 1), TypeError, "Beta message"),
        (lambda: Beta(np.nan, 1), ValueError, "'alpha'"),
        (lambda: Beta([1, 2], [1, 2, 3]), ValueError, "shapes"),
        (lambda: Beta.from_moments(0.5, 0.3), ValueError, "variance"),
        (lambda: Beta(1, 1).quantile(95), ValueError, "between 0 and 1"),
        (lambda: Gaussian(0, 1, tau=1), TypeError, "exactly one"),
        (lambda: Gaussian(0, -1), ValueError, "negative"),
        (lambda: Gaussian(0, 0) * Gaussian(0, 1), ValueError, "no variance"),
        (lambda: Discrete([-0.1, 1.1]), ValueError, "not negative"),
        (lambda: Discrete([1, 1], [2, 1]), ValueError, "increasing"),
        (lambda: Discrete([1, 0]) * Discrete([0, 1]), ValueError, "no value possible"),
        (lambda: Discrete([1, 1]) / Discrete([0, 1]), ValueError, "rules out"),
        (lambda: Discrete([1, 1]) * Discrete([1, 1], [1, 2]), ValueError, "same values"),
    ],
)
def test_mistakes_are_explained(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
