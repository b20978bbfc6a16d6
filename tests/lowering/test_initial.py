"""The shapes of random variables, where PyTensor does not know them statically."""

import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb


@pytest.mark.parametrize("dims", [("time",), ("player", "time"), ("player", "time", "axis")])
def test_a_random_walk_may_take_its_shape_from_dims(dims):
    lengths = {"player": 3, "time": 5, "axis": 2}
    with pm.Model(coords={name: range(length) for name, length in lengths.items()}) as model:
        if "axis" in dims:
            start = pm.MvNormal.dist(np.zeros(2), np.eye(2))
            shape = model.dim_lengths["player"], 5, 2
            walk = pm.MvGaussianRandomWalk(
                "walk", np.zeros(2), cov=np.eye(2), init_dist=start, shape=shape
            )
        else:
            walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), dims=dims)
        pm.Normal("y", walk.sum(), 1e6, observed=0)
        variance = mb.infer()["walk"].var()
    assert variance.shape == tuple(lengths[name] for name in dims)
    along_time = np.moveaxis(variance, dims.index("time"), -1)
    assert along_time == pytest.approx(np.broadcast_to(np.arange(1, 6), along_time.shape))
