import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb


@pytest.mark.parametrize(
    ("line", "chance"),
    [([0.6, 0.4], 0.6), ([0.6, 0.5], 0), ([1.2, -0.2], 0), ([0.6, np.nan], 0), ([1, 0], 1)],
)
def test_a_line_that_is_no_distribution_rules_its_state_out(line, chance):
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5)
        pm.Categorical("y", pt.as_tensor([[0.2, 0.8], line])[z], observed=0)
    assert mb.infer(model)["z"].mean() == pytest.approx(chance / (chance + 0.2))


def test_entries_that_read_different_elements_are_checked_jointly():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=2)
        pm.Categorical("y", pt.switch(z, [0.9, 0.1], [0.3, 0.7]), observed=0)
    assert mb.infer(model)["z"].mean() == pytest.approx([0.75, 0.75])
