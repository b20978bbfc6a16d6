"""True posteriors by brute force, and the promises that answers are held to."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import pymc_mbml as mb
from pymc_mbml.algorithms.drawing import draw_chains

MEAN_GAP, SD_GAP = 0.1, 0.15


@dataclass
class Truth:
    """The mean and sd of each variable."""

    moments: dict
    log_evidence: float | None = None


def between(low, high, count=800):
    """The points and weights of the midpoint rule."""
    width = (high - low) / count
    return low + width * (np.arange(count) + 0.5), np.full(count, width)


def decades(low, high, count=800):
    logs, weights = between(np.log(low), np.log(high), count)
    return np.exp(logs), weights * np.exp(logs)


def integers(low, high):
    return np.arange(low, high + 1), np.ones(high + 1 - low)


def on_grid(log_density, derived=None, **axes):
    """`derived` maps further names to functions that give a conditional mean and variance."""
    points = np.meshgrid(*(axis[0] for axis in axes.values()), indexing="ij", sparse=True)
    weights = np.meshgrid(*(axis[1] for axis in axes.values()), indexing="ij", sparse=True)
    with np.errstate(divide="ignore"):
        logs = log_density(*points) + sum(map(np.log, weights))
    evidence = special.logsumexp(logs)
    shares = np.exp(logs - evidence)
    given = {name: (values, 0) for name, values in zip(axes, points, strict=True)}
    given |= {name: function(*points) for name, function in (derived or {}).items()}
    moments = {}
    for name, (values, variance) in given.items():
        mean = (shares * values).sum()
        moments[name] = mean, np.sqrt((shares * ((values - mean) ** 2 + variance)).sum())
    return Truth(moments, evidence)


def stacked(truth, **groups):
    """Join scalar axes into the vectors that the model has."""
    moments = dict(truth.moments)
    for name, parts in groups.items():
        moments[name] = tuple(np.transpose([moments.pop(part) for part in parts]))
    return Truth(moments, truth.log_evidence)


def known(log_evidence=None, **distributions):
    return Truth({name: (d.mean(), d.std()) for name, d in distributions.items()}, log_evidence)


def linear_gaussian(prior_mean, prior_covariance, design, noise_covariance, y):
    """The posterior mean and covariance, and the log evidence, by dense algebra."""
    total = design @ prior_covariance @ design.T + noise_covariance
    gain = np.linalg.solve(total, design @ prior_covariance).T
    return (
        prior_mean + gain @ (y - design @ prior_mean),
        prior_covariance - gain @ design @ prior_covariance,
        stats.multivariate_normal(design @ prior_mean, total).logpdf(y),
    )


def assert_moments(name, mean, sd, truth, mean_gap=MEAN_GAP, sd_gap=SD_GAP):
    true_mean, true_sd = truth.moments[name]
    slack = 1e-9 * np.abs(true_mean) + 1e-7 * (np.asarray(true_sd) < 1e-7) * (mean_gap < 0.01)
    report = f"{name} is {mean} ± {sd}, and should be {true_mean} ± {true_sd}"
    assert np.all(abs(mean - true_mean) <= mean_gap * true_sd + slack), report
    assert np.all(abs(sd - true_sd) <= sd_gap * true_sd + slack), report


def assert_inferred(truth, exact=False, precision=2e-3, **options):
    """An answer that calls itself exact is held to the precision of the truth."""
    posterior = mb.infer(**options)
    assert posterior.exact or not exact, posterior.method
    gaps = (precision, precision) if posterior.exact else (MEAN_GAP, SD_GAP)
    for name in truth.moments:
        assert_moments(name, posterior[name].mean(), posterior[name].std(), truth, *gaps)
    if truth.log_evidence is not None and posterior.log_evidence is not None:
        gap = posterior.log_evidence - truth.log_evidence
        assert abs(gap) < gaps[0], f"the evidence of {posterior.method} is off by {gap}"
    assert posterior.log_evidence is not None or not posterior.exact
    return posterior


def drawn(count=8000):
    """Message passing's own draws, even of variables that `sample` would leave to PyMC."""
    structure = mb.plan().analysis()[1]
    pieces = list(draw_chains(structure, 4, count // 4, np.random.default_rng(0)))
    return {
        variable.name: np.hstack([variable.read(state) for _, _, state in pieces]).T.reshape(
            count, *variable.shape
        )
        for variable in structure.graph.variables
    }


def assert_right(truth, exact=False, **options):
    """Both the marginals and the draws."""
    posterior = assert_inferred(truth, exact, **options)
    for name, values in drawn().items():
        if name in truth.moments:
            label = {f"drawn {name}": truth.moments[name]}
            assert_moments(*label, values.mean(axis=0), values.std(axis=0), Truth(label))
    return posterior


def right_or_refused(truth):
    try:
        assert_inferred(truth)
    except mb.UnsupportedModelError as error:
        assert "mb.sample" in str(error)
