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


PREDICTORS = {
    "a large matrix": lambda k: (np.ones((200, 100)) / k) @ pm.Normal("w", shape=100),
    "one wide row": lambda k: (pm.Normal("w", shape=150) / k).sum(),
    "one of many elements": lambda k: pm.Normal("w", shape=50_000)[3] / k,
}


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_a_plan_does_not_pile_up_the_matrices_of_earlier_data(predictor):
    with pm.Model():
        count = pm.Data("count", 1.0)
        mean = PREDICTORS[predictor](count)
        pm.Normal("y", mean, observed=np.ones(mean.type.shape))
        plan, held = mb.plan(), []
    tracemalloc.start()
    try:
        for runs in range(1, 6), range(6, 26):
            for run in runs:
                count.set_value(float(run))
                plan.infer()
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 1_000_000
