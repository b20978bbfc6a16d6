"""After `pm.set_data`, lowering again equals lowering afresh, and reuses what it can."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb
from pymc_mbml.expressions.nodes import Affine
from pymc_mbml.lowering.model import Lowering
from tests.lowering.invariant import assert_invariant
from tests.lowering.spellings import BITS, GRADES, TRANSITION, X, Y, bits, built, real, seen, unit


def regression():
    design = pm.Data("design", X)
    seen(design @ real(3), pm.Data("data", Y), shape=design.shape[0])


def groups():
    seen(real(3)[pm.Data("group", GRADES)], pm.Data("data", Y))


def gated():
    data = pm.Data("data", BITS)
    pm.Bernoulli("y", unit(2)[bits(data.shape)], observed=data)


def wired():
    chance = pt.switch(bits(3)[pm.Data("group", GRADES)], 0.9, unit())
    pm.Bernoulli("y", chance, observed=pm.Data("data", BITS))


def mixture():
    pm.NormalMixture("y", [0.3, 0.7], real(2), 1, observed=pm.Data("data", Y))


def limited():
    seen(pm.Uniform("x", 0, pm.Data("limit", 1.0)) + pm.DiscreteUniform("n", 0, pm.Data("most", 2)))


def classes():
    seen(pm.Categorical("z", pm.Data("chances", [0.5, 0.5])))


def walk():
    seen((pm.Data("scale", 1.0) * real(100)).cumsum(), pm.Data("data", np.ones(100)))


def censored():
    data = pm.Data("data", Y.clip(-1, 1))
    pm.Censored("y", pm.Normal.dist(real()), -1, pm.Data("limit", 1.0), observed=data)


def chain():
    z = bits(6)
    pm.Potential("moves", pt.log(pm.Data("table", TRANSITION))[z[:-1], z[1:]])
    pm.Categorical("y", pt.as_tensor(TRANSITION)[z], observed=pm.Data("data", BITS))


def set_data(model, changes):
    for name, values in changes.items():
        model[name].set_value(np.asarray(values, model[name].dtype))


def relowered(spelling, changes):
    model = built(spelling)
    lowering = Lowering(model)
    before = lowering.current()
    set_data(model, changes)
    return model, before, lowering.current()


def outline_of(graph):
    variables = [(v.name, v.shape, getattr(v, "states", None)) for v in graph.variables]
    limits = graph.space.lower.tolist(), graph.space.upper.tolist()
    return variables, limits, [(f.sources, f.kinds, f.outcomes) for f in graph.factors]


def matrices(factor):
    return [node.linear for node in factor.expression.nodes if isinstance(node, Affine)]


@pytest.mark.parametrize(
    ("spelling", "changes"),
    [
        (regression, {"data": -Y}),
        (regression, {"design": X[:4], "data": Y[:4]}),
        (regression, {"design": X[:0], "data": Y[:0]}),
        (groups, {"group": [1, 1, 0, 0, -1, 2]}),
        (gated, {"data": 1 - BITS}),
        (gated, {"data": BITS[:3]}),
        (wired, {"group": GRADES[::-1] - 1}),
        (mixture, {"data": -Y}),
        (mixture, {"data": Y[:2]}),
        (mixture, {"data": Y[:0]}),
        (limited, {"limit": 3.0}),
        (limited, {"most": 4}),
        (classes, {"chances": [0.1, 0.9]}),
        (classes, {"chances": [0.1, 0.2, 0.7]}),
        (walk, {"scale": 0.5}),
        (walk, {"data": np.zeros(100)}),
        (censored, {"limit": 2.0}),
        (chain, {"table": TRANSITION[::-1], "data": 1 - BITS}),
    ],
)
def test_lowering_again_equals_lowering_afresh(spelling, changes):
    model, _, again = relowered(spelling, changes)
    assert outline_of(again.graph) == outline_of(Lowering(model).current().graph)
    assert_invariant(model, lowered=again, rtol=1e-6)


@pytest.mark.parametrize(
    ("spelling", "data"), [(regression, -Y), (mixture, -Y), (walk, np.zeros(100))]
)
def test_new_measurements_keep_the_priors_and_the_matrices(spelling, data):
    _, before, after = relowered(spelling, {"data": data})
    (*priors, old), (*kept, new) = before.graph.factors, after.graph.factors
    assert kept == priors
    assert new is not old
    assert matrices(new) == matrices(old)


@pytest.mark.parametrize("spelling", [gated, wired, chain])
def test_new_answers_keep_the_scopes(spelling):
    _, before, after = relowered(spelling, {"data": 1 - BITS})
    assert [f.scope for f in after.graph.factors] == [f.scope for f in before.graph.factors]


def test_joined_factors_are_kept():
    def loop():
        seen(sum(real(name=f"x{number}") for number in range(5)), pm.Data("data", Y))

    _, before, after = relowered(loop, {"data": -Y})
    assert len(before.graph.factors[0].sources) == 5
    assert after.graph.factors[0] is before.graph.factors[0]


def test_an_earlier_lowering_keeps_its_own_data():
    model, before, _ = relowered(regression, {"data": -Y})
    set_data(model, {"data": Y})
    assert_invariant(model, lowered=before)


def test_data_changed_in_place_are_noticed():
    model = built(regression)
    lowering = Lowering(model)
    lowering.current()
    model["data"].get_value(borrow=True)[0] = 5
    assert_invariant(model, lowered=lowering.current())


def test_a_variable_added_later_is_noticed():
    model = built(regression)
    lowering = Lowering(model)
    lowering.current()
    with model:
        pm.Potential("penalty", -(model["x"] ** 2))
    assert_invariant(model, lowered=lowering.current())


def test_lowering_recovers_from_bad_data():
    model = built(groups)
    lowering = Lowering(model)
    lowering.current()
    set_data(model, {"group": GRADES + 5})
    with pytest.raises(ValueError, match="'y'"):
        lowering.current()
    set_data(model, {"group": GRADES})
    assert_invariant(model, lowered=lowering.current())


def test_evidence_that_comes_again_gives_the_same_posterior():
    rng = np.random.default_rng(0)
    first, second = rng.dirichlet(np.ones(3), 2), rng.dirichlet(np.ones(2), (2, 3))
    with pm.Model() as model:
        cause = pm.Categorical(
            "cause", pt.as_tensor([[0.3, 0.7], [0.9, 0.1]])[pm.Data("a", np.array(0))]
        )
        middle = pm.Categorical(
            "middle", pt.as_tensor(first)[cause], observed=pm.Data("b", np.array(0))
        )
        pm.Categorical(
            "last", pt.as_tensor(second)[cause, middle], observed=pm.Data("c", np.array(0))
        )
    plan = mb.plan(model)
    for a, b, c in rng.integers([2, 3, 2], size=(40, 3)):
        pm.set_data({"a": a, "b": b, "c": c}, model=model)
        joint = np.array([[0.3, 0.7], [0.9, 0.1]])[a] * first[:, b] * second[:, b, c]
        posterior = plan.infer()
        assert posterior["cause"].probs == pytest.approx(joint / joint.sum())
        assert posterior.log_evidence == pytest.approx(np.log(joint.sum()))


def test_answers_that_only_change_places_are_lowered_rightly():
    answers = np.random.default_rng(0).integers(2, size=(12, 3))
    with pm.Model() as model:
        skill = pm.Bernoulli("skill", 0.4, shape=(12, 1))
        chance = pt.switch(skill, 0.9, pm.Beta("guess", 2, 5, shape=3))
        pm.Bernoulli("correct", chance, observed=pm.Data("data", answers))
    plan = mb.plan(model)
    for data in answers, answers[::-1], 1 - answers, answers * [1, 0, 1], answers * [0, 1, 1]:
        model.set_data("data", data)
        again, afresh = plan.infer(method="ep"), mb.infer(model, method="ep")
        assert again["skill"].probs == pytest.approx(afresh["skill"].probs)


def test_a_new_noise_level_is_factorised_again():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=2), pm.Data("sd", 1.0), observed=pm.Data("data", Y[:2]))
    plan = mb.plan(model)
    for sd, data in (1.0, Y[:2]), (1.0, Y[1:3]), (3.0, Y[1:3]), (3.0, Y[:2]):
        pm.set_data({"sd": sd, "data": data}, model=model)
        x = plan.infer()["x"]
        assert x.mean() == pytest.approx(data / (1 + sd**2))
        assert x.var() == pytest.approx(sd**2 / (1 + sd**2))
