"""Whatever happens to the data, a plan answers as a fresh call does, and old posteriors stay."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_mbml as mb
from pymc_mbml.algorithms.network import Marginals
from tests.lowering.test_new_data import set_data

SIZES = [3, 2, 3, 4, 2, 3, 2, 3]
PARENTS = [[], [0], [0, 1], [1, 2], [3], [2, 4], [0, 5], [3, 6]]
SEEN = [0, 4, 7]


def tables(rng, sparse=False):
    """Sparse tables have zeros, and lines that ignore a parent, so that evidence cuts links."""
    found = []
    for size, parents in zip(SIZES, PARENTS, strict=True):
        table = rng.dirichlet(np.ones(size), [SIZES[parent] for parent in parents])
        if sparse and parents:
            table[table < 0.15] = 0
            if len(parents) > 1:
                table[0] = table[0, 0]
        found.append(table / table.sum(axis=-1, keepdims=True))
    return found


def nodes(chances, evidence):
    made = []
    for number, (table, parents) in enumerate(zip(chances, PARENTS, strict=True)):
        p = pt.as_tensor(table)[tuple(made[parent] for parent in parents)]
        made.append(pm.Categorical(f"x{number}", p, observed=evidence.get(number)))
    pm.Deterministic("agree", pt.eq(made[1], made[6]))


def state(size, rng):
    """Now and then it is out of range."""
    return rng.integers(size) if rng.random() < 0.95 else rng.choice([-1, size])


def scalar_evidence(rng, sparse=False):
    nodes(tables(rng, sparse), {n: pm.Data(f"e{n}", np.array(0)) for n in SEEN})
    return lambda: {f"e{n}": state(SIZES[n], rng) for n in SEEN if rng.random() < 0.7}


def cut_links(rng):
    return scalar_evidence(rng, sparse=True)


def vector_evidence(rng):
    evidence = pm.Data("evidence", np.zeros(3, int))
    nodes(tables(rng), {n: evidence[place] for place, n in enumerate(SEEN)})
    return lambda: {"evidence": [state(SIZES[n], rng) for n in SEEN][: 2 + (rng.random() < 0.9)]}


def tables_as_data(rng):
    chances = [pm.Data(f"t{n}", table) for n, table in enumerate(tables(rng))]
    nodes(chances, {n: pm.Data(f"e{n}", np.array(0)) for n in SEEN})

    def change():
        n = rng.integers(4 * len(SIZES))
        new = {f"t{n}": tables(rng)[n]} if n < len(SIZES) else {}
        return new | {f"e{n}": rng.integers(2) for n in SEEN}

    return change


def moving_wires(rng):
    z = pm.Bernoulli("z", 0.3, shape=14)
    left, right = pm.Data("left", [0, 1, 2]), pm.Data("right", [1, 2, 3])
    chance = 0.1 + 0.5 * z[left] + 0.3 * z[left] * z[right]
    pm.Bernoulli("y", chance, observed=pm.Data("data", [0, 1, 1]))

    def change():
        rows = rng.choice([0, 1, 3, 3, 12])
        ends = rng.integers(-2, 14 + (rng.random() < 0.1), size=(2, rows))
        return {"left": ends[0], "right": ends[1], "data": rng.integers(2, size=rows)}

    return change


def changing_supports(rng):
    count = pm.DiscreteUniform("count", pm.Data("least", np.array(0)), pm.Data("most", np.array(3)))
    heads = pm.Binomial("heads", count, 0.4)
    pm.Poisson("y", 1 + heads, observed=pm.Data("data", np.array(1)))
    pm.Normal("next", heads, 1)
    options = {"least": [0, 0, 1], "most": [3, 3, 4], "data": [0, 1, 2, -1]}
    return lambda: {name: rng.choice(v) for name, v in options.items() if rng.random() < 0.4}


def readings(rng):
    data = pm.Data("data", np.zeros(4))
    z = pm.Categorical("z", [0.2, 0.5, 0.3], shape=data.shape)
    pm.Potential("moves", pt.as_tensor(rng.normal(size=(3, 3)))[z[:-1], z[1:]])
    pm.Normal("y", z, pm.Data("sd", 1.0), observed=data)

    def change():
        values = rng.normal(1, 1, rng.choice([4, 4, 4, 4, 6])).round(rng.choice([0, 3]))
        values[0] = rng.choice([values[0], np.nan, np.inf, 300], p=[0.8, 0.05, 0.05, 0.1])
        return {"data": values, "sd": rng.choice([1, 2, 0.01, -1], p=[0.5, 0.3, 0.15, 0.05])}

    return change


def long_chain(rng):
    data = pm.Data("data", np.zeros(12_000))
    z = pm.Categorical("z", [0.2, 0.5, 0.3], shape=data.shape)
    pm.Potential("moves", pm.Data("table", np.eye(3))[z[:-1], z[1:]])
    pm.Normal("y", z, 1, observed=data)
    values = rng.normal(1, 1, 12_001)

    def change():
        values[rng.integers(values.size)] = rng.normal(
            1, 20
        )  # a single reading, far from the start
        readings = values[: 12_000 + (rng.random() < 0.05)].copy()
        readings[-1] = rng.choice([readings[-1], np.nan], p=[0.95, 0.05])
        return {"data": readings, "table": rng.choice([1, 1, 8]) * np.eye(3)}

    return change


def hidden_components(rng):
    weight = pt.as_tensor([[0.9, 0.1], [0.2, 0.8]])[pm.Bernoulli("kind", 0.5)]
    pm.Mixture("y", weight, pm.Poisson.dist([1, 4]), observed=pm.Data("data", [0, 1]))
    return lambda: {"data": rng.integers(3, size=rng.choice([2, 2, 2, 2, 0, 3]))}


def checked_parameters(rng):
    z, limit = pm.DiscreteUniform("z", 0, 3), pm.Data("limit", np.array(1))
    rate = pm.distributions.dist_math.check_parameters(z + 1.0, z <= limit)
    pm.Poisson("y", rate, observed=pm.Data("data", np.array(1)))
    return lambda: {name: rng.integers(-1, 5) for name in ("limit", "data") if rng.random() < 0.7}


def captured_data(rng):
    """The model's graph reads one element of `data`, and nothing of `gain`."""
    z, gain, data = pm.Bernoulli("z", 0.4), pm.Data("gain", 1.0), pm.Data("data", [1, 2])
    pm.CustomDist("y", z, logp=lambda y, z: -gain * (y - z * data[0]) ** 2, observed=data[1])
    options = {"gain": [1.0, 2.0, 0.5], "data": [[1, 2], [2, 2], [0, 2], [2, 1]]}
    return lambda: {name: rng.choice(v) for name, v in options.items() if rng.random() < 0.5}


def conjugate_and_gaussian(rng):
    rate = pm.Beta("rate", pm.Data("prior", 1.0), 2)
    pm.Binomial("hits", 3, rate, observed=pm.Data("count", np.array(1)))
    level = pm.Normal("level", shape=3)[pm.Data("group", [0, 1])]
    pm.Normal("y", level, 1, observed=pm.Data("data", [0.0, 1.0]))
    return lambda: {
        "prior": rng.choice([1.0, 2.0, 0.5]),
        "count": state(4, rng),
        "group": rng.integers(3, size=2),
        "data": rng.integers(2, size=2),
    }


def outcome(infer):
    try:
        return infer()
    except (ValueError, mb.ImpossibleDataError, mb.UnsupportedModelError) as error:
        return error


def change_data(model, changes, rng):
    for name, values in changes.items():
        values, held = np.array(values, model[name].dtype), model[name].get_value(borrow=True)
        if held.shape == values.shape and rng.random() < 0.3:
            held[...] = values
        else:
            model[name].set_value(values, borrow=True)


def reading(posterior):
    moments = {name: np.array([each.mean(), each.var()]) for name, each in posterior.items()}
    return (posterior.method, posterior.exact, list(posterior)), posterior.log_evidence, moments


def assert_alike(posterior, expected):
    kind, evidence, moments = reading(posterior)
    assert kind == expected[0]
    assert evidence == pytest.approx(expected[1], rel=1e-11, abs=1e-11)
    for name, values in expected[2].items():
        np.testing.assert_allclose(moments[name], values, rtol=0, atol=1e-10, strict=True)


def follow_changes(spelling, seed, steps):
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        next_change = spelling(rng)
    plan, pairs = mb.plan(model), []
    for _ in range(steps):
        change_data(model, next_change(), rng)
        again, afresh = outcome(plan.infer), outcome(lambda: mb.infer(model))
        assert type(again) is type(afresh)
        if isinstance(afresh, Exception):
            assert str(again) == str(afresh)
        else:
            pairs.append((again, reading(afresh)))
            if rng.random() < 0.3:
                assert_alike(*pairs[-1])
    assert len(pairs) > steps / 10
    for place in rng.permutation(len(pairs)):  # most are first read long after their data went
        assert_alike(*pairs[place])


SPELLINGS = [
    scalar_evidence,
    cut_links,
    vector_evidence,
    tables_as_data,
    moving_wires,
    changing_supports,
    readings,
    long_chain,
    hidden_components,
    checked_parameters,
    captured_data,
    conjugate_and_gaussian,
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_reruns_equal_fresh_calls(spelling):
    follow_changes(spelling, 0, 30)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_many_reruns_equal_fresh_calls(spelling):
    follow_changes(spelling, 1, 150)


def network(spelling=scalar_evidence):
    with pm.Model() as model:
        spelling(np.random.default_rng(0))
    plan = mb.plan(model)
    plan.infer()
    return model, plan


def test_a_rerun_of_a_network_equals_the_sum_over_all_states():
    model, plan = network()
    set_data(model, {"e0": 2, "e4": 1, "e7": 1})
    posterior, operands = plan.infer(), []
    for number, table in enumerate(tables(np.random.default_rng(0))):
        operands += [table, [*PARENTS[number], number]]
    joint = np.einsum(*operands, range(8))[2, :, :, :, 1, :, :, 1]
    assert isinstance(posterior.answer, Marginals)
    assert posterior.log_evidence == pytest.approx(np.log(joint.sum()))
    for axis, name in enumerate(["x1", "x2", "x3", "x5", "x6"]):
        assert posterior[name].probs == pytest.approx(
            np.einsum(joint, range(5), [axis]) / joint.sum()
        )


def test_an_old_rerun_gives_the_draws_and_messages_of_its_own_data():
    model, plan = network()
    set_data(model, {"e0": 2, "e4": 1})
    again, afresh = plan.infer(random_seed=3), mb.infer(model, random_seed=3)
    set_data(model, {"e0": 1, "e4": 0})
    plan.infer()["agree"].mean()
    assert again.sample(50).posterior.equals(afresh.sample(50).posterior)
    assert str(again.messages) == str(afresh.messages)
    assert_alike(pickle.loads(pickle.dumps(again)), reading(afresh))
    with pytest.raises(ValueError, match="read-only"):
        again["x1"].probs[0] = 1


def test_only_the_factors_that_read_a_changed_element_are_lowered_again():
    model, plan = network(vector_evidence)
    before = plan.infer().lowered.draft.factors
    set_data(model, {"evidence": [0, 0, 1]})
    after = plan.infer().lowered.draft.factors
    assert [factor.names for factor in after if factor not in before] == [["x7"]]


def test_evidence_that_comes_again_is_not_lowered_again():
    model, plan = network()
    factors = []
    for value in 1, 2, 1:
        set_data(model, {"e0": value})
        factors.append(plan.infer().lowered.draft.factors)
    assert factors[2] == factors[0] != factors[1]
