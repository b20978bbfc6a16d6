"""What a plan says, what it refuses, and that it can be run again."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb

Y = np.array([0.3, 1.9, -0.4, 1.1, 0.8, 2.2, 0.1, 1.4])


def coin():
    pm.Bernoulli("toss", pm.Beta("bias", 1, 1), observed=Y > 1)
    pm.Weibull("unseen", 2, 1)


def logistic():
    pm.Bernoulli("won", logit_p=pm.Normal("weight", shape=8), observed=Y > 1)


def unknown_scale():
    pm.Normal("y", pm.Normal("level"), pm.HalfNormal("noise"), observed=Y)


def unknown_precision():
    pm.Normal("y", pm.Normal("level"), tau=pm.Gamma("precision", 2, 2), observed=Y)


def many_labels():
    label = pm.Bernoulli("label", pm.Beta("share", 1, 1), shape=(5, 8))
    pm.Normal("y", 2 * label, 1, observed=np.tile(Y, (5, 1)))


def curve():
    pm.Weibull("y", pm.HalfNormal("bend"), 1, observed=abs(Y))


def built(declare):
    with pm.Model() as model:
        declare()
    return model


@pytest.mark.parametrize(
    ("declare", "phrases"),
    [
        (coin, ["'bias': conjugate Beta", "'unseen': drawn last", "infer: exact", "independent"]),
        (logistic, ["'weight': joint Gaussian", "sites for 'won'", "not exact", "Markov chain"]),
        (unknown_scale, ["'noise': not conjugate", "numerical integration over 'noise'"]),
        (many_labels, ["'label': discrete", "'share': conjugate Beta", "not exact"]),
        (curve, ["sample: PyMC draws everything", "'bend'"]),
    ],
)
def test_printed_plan(declare, phrases):
    text = str(mb.plan(built(declare)))
    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.parametrize(
    ("declare", "names"),
    [
        (logistic, "'won'.*'weight'"),
        (unknown_scale, "'noise'"),
        (unknown_precision, "'precision'"),
        (many_labels, "'share'.*'label'"),
    ],
)
def test_exact_refusal_names_the_variable_and_a_way_out(declare, names):
    with pytest.raises(mb.UnsupportedModelError, match=names + '.*method="auto"'):
        mb.infer(built(declare), method="exact")


@pytest.mark.parametrize(
    ("declare", "method", "name"), [(logistic, "vmp", "'weight'"), (curve, "ep", "'bend'")]
)
def test_algorithm_that_cannot_run_names_the_variable(declare, method, name):
    with pytest.raises(mb.UnsupportedModelError, match=name):
        mb.infer(built(declare), method=method)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"method": "nuts"}, "method"),
        ({"method": "exact", "factorized": True}, "factorized"),
        ({"tolerance": 0}, "tolerance"),
        ({"max_iterations": 0}, "max_iterations"),
    ],
)
def test_bad_option_is_named(options, word):
    with pytest.raises(ValueError, match=word):
        mb.infer(built(coin), **options)


@pytest.mark.parametrize("declare", [logistic, unknown_scale, many_labels])
def test_same_call_gives_the_same_answer(declare):
    model = built(declare)
    plan = mb.plan(model)
    first, *others = plan.infer(), plan.infer(), mb.infer(model)
    for other in others:
        assert (other.method, other.log_evidence) == (first.method, first.log_evidence)
        assert other.summary().equals(first.summary())
        assert not other.exact


def test_plan_follows_data_that_change_the_wiring():
    with pm.Model():
        group, counts = pm.Data("group", [0, 0, 1]), pm.Data("counts", [1, 2, 5])
        pm.Poisson("k", pm.Gamma("rate", 1, 1, shape=2)[group], observed=counts)
        plan = mb.plan()
        before = plan.infer()
        pm.set_data({"group": [1, 1, 1, 0], "counts": [3, 3, 1, 9]})
        assert plan.infer()["rate"].mean() == pytest.approx([10 / 2, 8 / 4])
        assert before["rate"].mean() == pytest.approx([4 / 3, 6 / 2])
        draws = plan.sample(500, random_seed=0, progressbar=False).posterior["rate"].values
        assert draws.mean(axis=(0, 1)) == pytest.approx([5, 2], abs=0.15)


def test_plan_follows_data_that_end_exactness():
    with pm.Model():
        x = pm.Normal("x")
        pm.Normal("y", x + pm.Data("bend", 0.0) * pt.tanh(x), 1, observed=1)
        plan = mb.plan()
        assert plan.infer().exact
        pm.set_data({"bend": 1.0})
        assert not plan.infer().exact
