"""A plan that has seen other data gives what a fresh call gives."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb


def rates(group, value):
    rate = pm.Beta("x", 2, 3, dims="group")
    pm.Bernoulli("y", rate[group], observed=value, dims="row")


def means(group, value):
    mean = pm.Normal("x", pm.Normal("centre"), 1, dims="group")
    pm.Deterministic("fitted", mean[group], dims="row")
    pm.Normal("y", mean[group], 0.5, observed=value, dims="row")


def skills(group, value):
    skill = pm.Bernoulli("x", 0.4, dims="group")
    both = skill[group] * skill[pt.roll(group, 1)]
    pm.Bernoulli("y", pt.switch(both, 0.9, 0.2), observed=value, dims="row")


def ratings(group, value):
    skill = pm.Normal("x", dims="group")
    gap = skill[group] - skill[(group + 1) % skill.shape[0]]
    pm.Bernoulli("y", pm.math.invprobit(gap), observed=value, dims="row")


FIRST = "abc", [0, 1, 2, 2], [1, 0, 1, 1]
LATER = [
    ("abc", [0, 1, 2, 2], [0, 0, 1, 0]),  # values
    ("abc", [1, 1, 0, 2], [0, 0, 1, 0]),  # indices, at the same length
    ("abc", [1, 0, 0, 2, 2, 1, 0], [1, 1, 1, 0, 1, 0, 1]),  # more rows
    ("cab", [1, 0, 0, 2, 2, 1, 0], [1, 1, 1, 0, 1, 0, 1]),  # labels alone
    ("vwxyz", [4, 3, 0], [0, 1, 1]),  # more groups
    ("pq", [1, 0], [0, 1]),  # fewer groups
]


def built(write, labels, group, value):
    with pm.Model(coords={"group": list(labels), "row": range(len(group))}) as model:
        write(pm.Data("index", np.array(group), dims="row"), pm.Data("value", np.array(value)))
    return model


def change(model, labels, group, value):
    model.set_dim("group", len(labels), coord_values=list(labels))
    pm.set_data({"index": group, "value": value}, model=model, coords={"row": range(len(group))})


@pytest.mark.parametrize("write", [rates, means, skills, ratings])
def test_infer_follows_the_data(write):
    model = built(write, *FIRST)
    plan = mb.plan(model)
    plan.infer(method="ep")
    for data in LATER:
        change(model, *data)
        found, fresh = plan.infer(method="ep"), mb.infer(built(write, *data), method="ep")
        assert list(found.summary().index) == list(fresh.summary().index)
        np.testing.assert_allclose(found.summary(), fresh.summary(), atol=1e-9)
        assert found.log_evidence == pytest.approx(fresh.log_evidence)


def test_a_rerun_gives_the_counts_of_the_new_data():
    model = built(rates, *FIRST)
    plan = mb.plan(model)
    plan.infer()
    change(model, "pq", [1, 1, 1, 0], [1, 1, 0, 0])
    assert plan.infer()["x"] == mb.families.Beta([2, 4], [4, 4])


@pytest.mark.parametrize("write", [rates, means, skills])
def test_sample_follows_the_data(write):
    options = {"chains": 2, "random_seed": 3, "compute_convergence_checks": False}
    model = built(write, *FIRST)
    plan = mb.plan(model)
    plan.sample(20, **options)
    for data in LATER[1], LATER[4]:
        change(model, *data)
        found, fresh = (
            plan.sample(20, **options),
            mb.sample(20, model=built(write, *data), **options),
        )
        assert list(found.posterior["group"].values) == list(data[0])
        np.testing.assert_allclose(found.posterior["x"], fresh.posterior["x"], atol=1e-9)
        np.testing.assert_array_equal(found.observed_data["y"], data[2])


@pytest.mark.parametrize("write", [rates, means, skills, ratings])
def test_later_data_leave_an_earlier_posterior_alone(write):
    model = built(write, *FIRST)
    plan = mb.plan(model)
    earlier = plan.infer(method="ep")  # not looked at yet, since marginals are computed on demand
    for data in LATER:
        change(model, *data)
        plan.infer(method="ep")
    fresh = mb.infer(built(write, *FIRST), method="ep")
    assert list(earlier.summary().index) == list(fresh.summary().index)
    np.testing.assert_allclose(earlier.summary(), fresh.summary(), atol=1e-9)
    assert earlier.log_evidence == pytest.approx(fresh.log_evidence)
    np.testing.assert_allclose(*(each.sample(5).posterior["x"] for each in (earlier, fresh)))
