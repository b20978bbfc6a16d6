import numpy as np
import pymc as pm
import pytest

import pymc_mbml as mb
from models.murder_mystery import murder_mystery_model
from models.trueskill import head_to_head_model, simulate_head_to_head


def function_of(source):
    namespace = {}
    exec(source, namespace)
    return namespace["infer"]


def assert_same(found, posterior):
    assert list(found) == posterior.contents.free_names
    for name, marginal in found.items():
        for key, value in posterior[name].params.items():
            np.testing.assert_allclose(marginal.params[key], value, 1e-9, 1e-9)


def coin(y, **options):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("theta", 3, 2, **options), observed=y)
    return model


def line(x, y):
    with pm.Model() as model:
        inputs = pm.Data("x", x)
        mean = pm.Normal("intercept") + inputs @ pm.Normal("slopes", shape=2)
        pm.Normal("y", mean, observed=y)
    return model


def line_data(seed):
    rng = np.random.default_rng(seed)
    return {"x": rng.normal(size=(5, 2)), "y": rng.normal(size=5)}


def games(**data):
    return head_to_head_model(**data, players=8)


def games_data(seed):
    data = simulate_head_to_head(games=20 + seed, seed=seed).data
    return {name: data[name] for name in ("first", "second", "first_won")}


@pytest.mark.parametrize(
    ("build", "old", "new", "method"),
    [
        (coin, {"y": [1, 0]}, {"y": [1, 1]}, "exact"),
        (line, line_data(0), line_data(1), "exact"),
        (murder_mystery_model, {"revolver": 1, "hair": 1}, {"revolver": 0, "hair": 1}, "exact"),
        (games, games_data(0), games_data(1), "ep"),
    ],
)
def test_it_gives_the_posterior_of_other_data(build, old, new, method):
    model = build(**old)
    infer = function_of(mb.plan(model).source())
    assert_same(infer(**new, model=model), mb.infer(build(**new), method=method))
    assert_same(mb.infer(model, method=method), mb.infer(build(**old), method=method))


def test_it_says_when_it_is_not_the_default_answer():
    assert "unchecked" in mb.plan(games(**games_data(0))).source()
    assert "unchecked" not in mb.plan(coin([1, 0])).source()


def test_its_result_is_made_of_the_messages():
    with coin([1, 0]):
        source = mb.plan().source()
        assert len(source.splitlines()) < 25
        flat_prior = source.replace("theta_prior * ", "")
        assert function_of(flat_prior)([1, 0]) == {"theta": mb.families.Beta(2, 2)}


def test_initial_values_do_not_matter():
    model = coin([1, 0], initval=0.3)
    found = function_of(mb.plan(model).source())([1, 1], model)
    assert found == {"theta": mb.families.Beta(5, 2)}
    assert model.rvs_to_initial_values[model["theta"]] == 0.3


def test_observations_in_no_container_keep_their_shape():
    with coin([1, 0]), pytest.raises(ValueError, match=r"Hold them in pm\.Data"):
        function_of(mb.plan().source())([1, 1, 0])


def test_names_stay_text(odd):
    model, _ = odd
    infer = function_of(mb.plan(model).source())
    assert_same(infer(2.0, [1, 1], 1.0, model), mb.infer(model, method="ep"))
