"""The Hamiltonian integrator in a frame that fits badly, so that the kicks do the work."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_mbml as mb
from pymc_mbml.algorithms.chain import hamiltonian
from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.walkers import Walkers


class InStandardFrame(hamiltonian.Hamiltonian):
    def frame(self, walkers):
        return 0, SimpleNamespace(whiten=np.copy, colour=np.copy, pull_back=np.copy, valid=True)

    def slopes(self, z, pull, features, frame):
        raise AssertionError("no notes were asked for")


def moved(values, moves):
    """Where walkers go from `values` of the model's one variable."""
    structure, rng = mb.plan().analysis()[1], np.random.default_rng(1)
    (x,), state = structure.graph.variables, structure.graph.blank_state(values.size)
    structure.graph.assign(state, {x.name: values})
    walkers, move = Walkers(structure, state), InStandardFrame(Coordinates([x]), structure.parts)
    walkers.tuning = False
    for _ in range(moves):
        move(walkers, rng)
    return x.read(walkers.state).ravel()


def test_motion_along_a_flat_direction_conserves_energy(monkeypatch):
    ratios, accepts = [], hamiltonian.accepts
    monkeypatch.setattr(hamiltonian, "accepts", lambda r, rng: accepts(ratios.append(r) or r, rng))
    pm.Normal("y", pm.Flat("x"), 1e9, observed=0)
    starts = np.linspace(-30, 30, 50)
    assert (moved(starts, 1) != starts).all()
    assert ratios[0] == pytest.approx(0, abs=1e-9)


def test_skewed_density_is_kept():
    pm.Potential("density", pm.logp(pm.Gumbel.dist(1, 2), pm.Flat("x")))
    starts = np.random.default_rng(0).gumbel(1, 2, 20_000)
    ends = moved(starts, 20)
    assert np.corrcoef(starts, ends)[0, 1] < 0.5
    assert stats.kstest(ends, stats.gumbel_r(1, 2).cdf).pvalue > 1e-3
