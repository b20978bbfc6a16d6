"""What a run leaves behind is freed, and a plan holds no more after many runs than after a few."""

import gc
import tracemalloc
import weakref

import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb


@pytest.mark.parametrize(
    "options", [{"method": "ep"}, {"method": "vmp"}, {"method": "ep", "factorized": True}]
)
def test_nothing_keeps_the_analysis_of_a_posterior_that_was_dropped(options):
    with pm.Model():
        mean, precision = pm.Normal("mean"), pm.Gamma("precision", 2, 2)
        pm.Normal("y", mean, tau=precision, observed=[0.3, 1.2, -0.4])
        structure = weakref.ref(mb.infer(**options).answer.structure)
    gc.collect()
    assert structure() is None


@pytest.mark.parametrize("inputs_change", [False, True])
def test_a_plan_does_not_pile_up_the_matrices_of_earlier_data(inputs_change):
    rng = np.random.default_rng(0)
    with pm.Model():
        inputs, degree = pm.Data("inputs", rng.normal(size=(200, 100))), pm.Data("degree", 1.0)
        pm.Normal("y", (inputs / degree) @ pm.Normal("w", shape=100), observed=np.ones(200))
        plan, held = mb.plan(), []
        tracemalloc.start()
        try:
            for run in range(45):
                if inputs_change and run % 2:
                    inputs.set_value(rng.normal(size=(200, 100)))
                degree.set_value(run + 1.0)
                plan.infer()
                if run in (4, 44):
                    gc.collect()
                    held.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
    assert held[1] - held[0] < 20 * inputs.get_value().nbytes
