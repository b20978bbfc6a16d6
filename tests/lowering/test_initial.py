"""The shapes of random variables, where PyTensor does not know them statically."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_mbml as mb


@pytest.mark.parametrize("dims", [("time",), ("player", "time"), ("player", "time", "axis")])
def test_a_random_walk_may_take_its_shape_from_dims(dims):
    lengths = {"player": 3, "time": 5, "axis": 2}
    with pm.Model(coords={name: range(length) for name, length in lengths.items()}):
        if "axis" in dims:
            start = pm.MvNormal.dist(np.zeros(2), np.eye(2))
            walk = pm.MvGaussianRandomWalk(
                "walk", np.zeros(2), cov=np.eye(2), init_dist=start, dims=dims
            )
        else:
            walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), dims=dims)
        pm.Normal("y", walk.sum(), 1e6, observed=0)
        variance = mb.infer()["walk"].var()
    assert variance.shape == tuple(lengths[name] for name in dims)
    along_time = np.moveaxis(variance, dims.index("time"), -1)
    assert along_time == pytest.approx(np.broadcast_to(np.arange(1, 6), along_time.shape))


@pytest.mark.parametrize("heavy_tails", [False, True])
def test_an_observed_multivariate_walk_with_dims_has_the_density_of_its_steps(heavy_tails):
    path = np.random.default_rng(0).normal(size=(5, 2))
    with pm.Model(coords={"time": range(5), "axis": range(2)}):
        drift = pm.Bernoulli("drifts", 0.5) * np.ones(2)
        start = pm.MvNormal.dist(np.zeros(2), np.eye(2))
        options = {"mu": drift, "init_dist": start, "dims": ("time", "axis")}
        if heavy_tails:
            walk = partial(pm.MvStudentTRandomWalk, nu=4, scale=np.eye(2), **options)
        else:
            walk = partial(pm.MvGaussianRandomWalk, cov=np.eye(2), **options)
        walk("seen", observed=path)
        walk("unseen")
        posterior = mb.infer()
    step = stats.multivariate_t([0, 0], df=4) if heavy_tails else stats.multivariate_normal([0, 0])
    still, drifting = (step.logpdf(np.diff(path, axis=0) - drift).sum() for drift in (0, 1))
    assert posterior["drifts"].mean() == pytest.approx(special.expit(drifting - still), abs=0.02)
    assert posterior.sample(3).posterior["unseen"].shape == (1, 3, 5, 2)
