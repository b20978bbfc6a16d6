import numpy as np
import pytest

from pymc_mbml.families import Discrete


def test_the_variance_of_many_elements_keeps_its_digits():
    rare = np.logspace(-20, -1, 600).reshape(2, 300)
    discrete = Discrete(np.stack([rare, 1 - 2 * rare, rare], axis=-1), [997, 1000, 1003])
    assert discrete.var() == pytest.approx(18 * rare, rel=1e-5, abs=0)
