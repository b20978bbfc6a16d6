import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.transforms import Transform
from pymc.step_methods import STEP_METHODS
from scipy import special, stats

import pymc_mbml as mb
from pymc_mbml.step import chains

QUICK = {"tune": 5, "draws": 20, "chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
QUICK["compute_convergence_checks"] = False


def coin():
    with pm.Model() as model:
        pm.Bernoulli("flips", pm.Beta("bias", 1, 1), observed=pm.Data("seen", np.ones(8, int)))
    return model


def quiz():
    with pm.Model() as model:
        guess, skill = pm.Beta("guess", 2, 6), pm.Bernoulli("skill", 0.5, shape=(3, 1))
        pm.Bernoulli("correct", pt.switch(skill, 0.9, guess), observed=[[1, 1], [0, 1], [0, 0]])
    return model


def first_point(step, model, seed=0, **overrides):
    step.set_rng(np.random.default_rng(seed))
    return step.step(model.initial_point() | overrides)[0]


def test_alone_it_draws_the_posterior_and_reports_lp():
    with coin():
        idata = pm.sample(step=mb.MessagePassing(), **QUICK | {"draws": 500})
    bias = idata.posterior["bias"].values
    assert stats.kstest(bias.ravel(), stats.beta(9, 1).cdf).pvalue > 1e-3
    np.testing.assert_allclose(idata.sample_stats["lp"], 9 * np.log(bias) + np.log1p(-bias))


def test_a_small_buffer_is_refilled(monkeypatch):
    monkeypatch.setattr(chains, "BUFFER_BYTES", 9 * 32)
    with quiz():
        guess = pm.sample(step=mb.MessagePassing(), **QUICK).posterior["guess"].values
    assert np.unique(guess).size == guess.size


def test_it_follows_data_set_after_it_was_made():
    with coin():
        step = mb.MessagePassing()
        assert pm.sample(step=step, **QUICK).posterior["bias"].mean() > 0.8
        pm.set_data({"seen": np.zeros(500, int)})
        assert pm.sample(step=step, **QUICK).posterior["bias"].max() < 0.05


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@pytest.mark.parametrize("names", [None, ["skill"]])
def test_processes_give_the_draws_of_one_core(context, names):
    with quiz():
        alone, apart = (
            pm.sample(step=mb.MessagePassing(names), **QUICK | options).posterior["guess"].values
            for options in ({}, {"cores": 2, "mp_ctx": context})
        )
    np.testing.assert_allclose(alone, apart)
    assert (alone[0] != alone[1]).all()


def test_a_used_step_pickles():
    model = quiz()
    step = mb.MessagePassing(model=model)
    expected = first_point(step, model)
    np.testing.assert_equal(
        first_point(cloudpickle.loads(cloudpickle.dumps(step)), model), expected
    )


def test_vars_may_be_variables_values_or_names():
    with quiz() as model:
        value = model.rvs_to_values[model["guess"]]
        for given in model["guess"], [value], ["guess"]:
            assert mb.MessagePassing(given).vars == [value]
        with pytest.raises(ValueError, match="free variables can be sampled, and not 'correct'"):
            mb.MessagePassing([model["correct"]])


def test_it_may_own_nothing():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(2)}):
        pmd.Normal("x", dims="row")
        step = mb.MessagePassing()
        assert step.vars == []
        assert "tree_depth" in pm.sample(step=step, **QUICK).sample_stats


def test_neither_pymc_nor_the_model_changes():
    methods, model = list(STEP_METHODS), quiz()
    before = (
        dict(model.named_vars),
        dict(model.rvs_to_initial_values),
        dict(model.rvs_to_transforms),
    )
    first_point(mb.MessagePassing(["skill"], model), model)
    assert methods == STEP_METHODS and mb.MessagePassing not in methods
    assert before == (model.named_vars, model.rvs_to_initial_values, model.rvs_to_transforms)


def test_pymcs_variables_start_apart_unless_the_user_chose_their_values():
    model = quiz()
    step, key = mb.MessagePassing(["skill"], model), "guess_logodds__"
    starts = np.array([first_point(step, model, seed)[key] for seed in range(4)])
    assert np.unique(starts).size == 4 and (abs(starts - special.logit(0.25)) < 1).all()
    assert first_point(step, model, **{key: np.array(0.7)})[key] == 0.7


@pytest.mark.parametrize("names", [None, ["edge", "weights", "rate"]])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_points_keep_their_form_and_are_finite_at_the_edges(precision, names):
    with pytensor.config.change_flags(floatX=precision), pm.Model() as model:
        pm.Beta("edge", 0.001, 0.001, shape=20)
        pm.Categorical("seen", pm.Dirichlet("weights", np.full(6, 1e-4)), observed=[0])
        pm.Poisson("count", pm.Gamma("rate", 1e-4, 1, shape=5), observed=np.zeros(5))
        pm.Bernoulli("other", 0.5)
        start, point = model.initial_point(), first_point(mb.MessagePassing(names), model)
    assert list(point) == list(start)
    for key, value in point.items():
        assert (type(value), value.dtype, value.shape) == (
            np.ndarray,
            start[key].dtype,
            start[key].shape,
        )
        assert np.isfinite(value).all()


class Centred(Transform):
    """Measures a Normal variable from its mean."""

    name, ndim_supp = "centred", 0

    def forward(self, value, *inputs):
        return value - inputs[2]

    def backward(self, value, *inputs):
        return value + inputs[2]

    def log_jac_det(self, value, *inputs):
        return pt.zeros_like(value)


def test_moving_what_a_transform_reads_leaves_the_transformed_variable_where_it_is():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Bernoulli("on", 0.5), transform=Centred())
        pm.Normal("seen", x, observed=0.5)
    step = mb.MessagePassing(model=model)
    point, on = {"on": np.array(0), "x_centred__": np.array(1.5)}, []
    step.set_rng(np.random.default_rng(0))
    for _ in range(400):
        point, _ = step.step(point)
        on.append(point["on"])
        assert point["x_centred__"] + on[-1] == pytest.approx(1.5)
    assert np.mean(on) == pytest.approx(special.expit((1.5**2 - 0.5**2) / 2), abs=0.07)


@pytest.mark.parametrize(
    ("prior", "forward"),
    [
        (lambda: pm.Normal("chance"), lambda p: p),
        (lambda: pm.HalfNormal("chance"), np.log),
        (lambda: pm.Beta("chance", 1, 1), special.logit),
        (lambda: pm.Uniform("chance", 0, 2), lambda p: special.logit(p / 2)),
    ],
)
def test_it_follows_what_other_steps_move(prior, forward):
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.5, shape=400)
        pm.Potential("weight", pt.log(pt.switch(on, prior(), 0.5)))
    step, point = mb.MessagePassing(["on"], model), model.initial_point()
    key = model.rvs_to_values[model["chance"]].name
    point = first_point(step, model, **{key: np.array(forward(0.5))})
    for chance in 0.05, 0.9, 0.2:
        point[key][...] = forward(chance)  # in place, as PyMC's worker processes do
        point, _ = step.step(point)
        assert point["on"].mean() == pytest.approx(chance / (chance + 0.5), abs=0.08)


def test_a_hidden_component_is_redrawn_after_another_step_moves_its_parents():
    """The other step sums the component out, so the one that ours last drew no longer applies."""
    with pm.Model() as model:
        weight, shift = pm.Beta("weight", 1, 1), pm.Normal("shift")
        means = pt.stack([shift, -shift])
        pm.NormalMixture("seen", pt.stack([weight, 1 - weight]), means, 0.1, observed=np.ones(30))
    step, point = mb.MessagePassing(["weight"], model), model.initial_point()
    step.set_rng(np.random.default_rng(0))
    step.stop_tuning()
    for sign in [1.0, -1.0] * 5:
        point, _ = step.step(point | {"shift": np.array(sign)})
        assert np.sign(point["weight_logodds__"]) == sign


@pytest.mark.slow
def test_beside_nuts_it_draws_the_joint_posterior():
    with quiz():
        step = mb.MessagePassing(["skill"])
        posterior = pm.sample(step=step, **QUICK | {"tune": 300, "draws": 1500}).posterior
    guess = np.linspace(0, 1, 2001)
    without, able = (
        np.array([guess**2, guess * (1 - guess), (1 - guess) ** 2]),
        np.c_[[0.81, 0.09, 0.01]],
    )
    weights = stats.beta.pdf(guess, 2, 6) * (without + able).prod(axis=0)
    weights /= weights.sum()
    assert float(posterior["guess"].mean()) == pytest.approx(guess @ weights, abs=0.015)
    skill = posterior["skill"].mean(["chain", "draw"]).values.ravel()
    np.testing.assert_allclose(skill, able / (able + without) @ weights, atol=0.04)
