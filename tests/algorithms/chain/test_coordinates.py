"""Each map to unconstrained coordinates, against finite differences."""

import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.factors.part import gradient, log_density

STEP = 1e-5
PRIORS = {
    "real": lambda: pm.Logistic("x", 1, 2, shape=3),
    "positive": lambda: pm.InverseGamma("x", 3, 2, shape=3),
    "unit": lambda: pm.Beta("x", 2, 3, shape=3),
    "simplex": lambda: pm.Dirichlet("x", [1, 2, 3], shape=(2, 3)),
    "both limits": lambda: pm.Uniform("x", [-1, 0, 2], [1, 5, 3]),
    "lower limit": lambda: pm.TruncatedNormal("x", 0, 1, lower=-1, shape=3),
    "upper limit": lambda: pm.TruncatedNormal("x", 0, 1, upper=2, shape=3),
}


@pytest.fixture(params=PRIORS)
def mapped(request, model):
    pm.Normal("y", PRIORS[request.param](), 1, observed=np.full((2, 3), 0.3))
    structure = mb.plan().analysis()[1]
    coordinates = Coordinates(structure.moving)
    return structure, coordinates, np.random.default_rng(0).normal(size=(coordinates.size, 1))


def written(structure, coordinates, z):
    features = structure.graph.blank_state(z.shape[1]).features
    return features, coordinates.write(features, z).sum(axis=0)


def differences(function, z):
    steps = STEP * np.eye(len(z))
    return (function(z + steps) - function(z - steps)) / (2 * STEP)


def test_reading_undoes_writing(mapped):
    _, coordinates, z = mapped
    assert coordinates.read(written(*mapped)[0]) == pytest.approx(z)


def test_jacobian(mapped):
    structure, coordinates, z = mapped
    segment = structure.moving[0].segment
    free = segment.columns()
    if segment.support == "simplex":
        free = free.reshape(-1, segment.width)[:, :-1].ravel()
    matrix = differences(lambda z: written(structure, coordinates, z)[0][free], z)
    assert written(*mapped)[1] == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-7)


def test_slope(mapped):
    structure, coordinates, z = mapped

    def density(z):
        features, log_jacobian = written(structure, coordinates, z)
        return log_density(structure.parts, features, structure.fixed_weights) + log_jacobian

    features = written(*mapped)[0]
    slope = gradient(structure.parts, features, structure.fixed_weights, coordinates.mask)
    assert coordinates.slope(features, slope)[:, 0] == pytest.approx(differences(density, z), 1e-6)


def test_rates(mapped):
    structure, coordinates, z = mapped
    values = structure.moving[0].segment.columns()
    matrix = differences(lambda z: written(structure, coordinates, z)[0][values], z)
    assert coordinates.rates(written(*mapped)[0]).toarray() == pytest.approx(matrix, abs=1e-7)
