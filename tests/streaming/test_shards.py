"""Shards against formulas, and against one process that sees all the data."""

import pickle
import threading
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from distributed import Client, Event, LocalCluster, get_worker

import pymc_mbml as mb
from models.regression import probit_model, simulate_probit
from models.skills.book import learned_guess_model, simulate_skills


def split(table, count):
    return [table.iloc[rows] for rows in np.array_split(np.arange(len(table)), count)]


def assert_close(found, whole):
    for name in found:
        assert abs((found[name].mean() - whole[name].mean()) / whole[name].std()).max() < 0.05
        np.testing.assert_allclose(found[name].std(), whole[name].std(), rtol=0.05)


def quiz(people, **size):
    data = simulate_skills(people, **size).data
    return partial(learned_guess_model, needed=data["needed"]), data["responses"], ["guess"]


def probit(rows, features=3):
    data = simulate_probit(rows, features).data
    table = pd.DataFrame(data["x"]).rename(columns=str).assign(y=data["y"])

    def build(part):
        return probit_model(part.drop(columns="y").to_numpy(), part["y"].to_numpy())

    return build, table, ["intercept", "weight"]


def counts(part):
    with pm.Model(coords={"face": ["low", "middle", "high"]}) as model:
        pm.Categorical("throw", pm.Dirichlet("die", np.ones(3), dims="face"), observed=part)
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=part)
        pm.Binomial("hits", 2, pm.Uniform("chance"), observed=part)
    return model


def test_conjugate_shards_add_their_counts_to_one_prior():
    parts = [np.array([0, 2]), dask.delayed(np.array)([2, 2, 1]), np.array([], int)]
    found = mb.infer_shards(counts, parts, ["rate", "die", "chance"])
    np.testing.assert_allclose(found["die"].a, [2, 2, 4])
    assert (found["rate"].alpha, found["rate"].beta) == pytest.approx((9, 6))
    assert (found["chance"].alpha, found["chance"].beta) == pytest.approx((8, 4))
    assert list(found.summary("die").index) == ["die[low]", "die[middle]", "die[high]"]
    assert (found.method, found.exact, found.converged) == ("ep, across 3 shards", False, True)
    assert found.log_evidence is None
    assert pickle.loads(pickle.dumps(found)).method == found.method
    later = mb.infer(counts(np.array([1])), prior=found, carry="rate")
    assert later["rate"].alpha == pytest.approx(10)


def test_a_gaussian_stays_joint_and_local_variables_stay_behind():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(4, 1, 12), "y": rng.normal(size=12)})

    def build(part):
        with pm.Model() as model:
            fitted = pm.Normal("a") + pm.Normal("b") * part["x"].to_numpy() + pm.Normal("local")
            pm.Normal("y", fitted, observed=part["y"])
        return model

    found = mb.infer_shards(build, dd.from_pandas(table, npartitions=3), ["a", "b"])
    design = np.c_[np.ones(12), table["x"], np.repeat(np.eye(3), 4, axis=0)]
    covariance = np.linalg.inv(np.eye(5) + design.T @ design)
    assert list(found) == ["a", "b"]
    np.testing.assert_allclose(found.summary()["mean"], (covariance @ design.T @ table["y"])[:2])
    precision = found.answer.joint_gaussian(["a", "b"]).precision.toarray()
    np.testing.assert_allclose(np.linalg.inv(precision), covariance[:2, :2])


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (partial(quiz, 400, questions=10, topics=2), {}),
        (partial(probit, 600), {}),
        (partial(probit, 600), {"factorized": True}),
    ],
)
def test_shards_agree_with_one_process(problem, options):
    build, table, shared = problem()
    found = mb.infer_shards(build, split(table, 4), shared, **options)
    assert found.converged
    assert_close(found, mb.infer(build(table), method="ep", **options))


def test_a_first_shard_of_outliers_does_not_mislead():
    def build(part):
        with pm.Model() as model:
            pm.StudentT("y", nu=2, mu=pm.Normal("centre", 0, 10), observed=part)
        return model

    y = np.array([-4.0, -3.5, 5, 0.2, -0.1, 0.4, 0.1, -0.3, 0.5, 4.5, 0, 0.3])
    found = mb.infer_shards(build, np.split(y, 6), "centre")
    assert found.converged
    assert_close(found, mb.infer(build(y), method="ep"))


def test_partitions_may_be_sorted_by_outcome():
    build, table, shared = probit(600)
    found = mb.infer_shards(build, split(table.sort_values("y"), 6), shared)
    assert found.converged
    assert_close(found, mb.infer(build(table), method="ep"))


def test_shards_of_a_mixture_agree_on_its_labels():
    def build(part):
        with pm.Model() as model:
            pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mean", 0, 10, shape=2), observed=part)
        return model

    y = np.random.default_rng(1).permutation(np.repeat([-6, 6], 120) + np.tile([-1, 0, 1], 80))
    found = mb.infer_shards(build, np.split(y, 6), "mean")
    np.testing.assert_allclose(np.sort(found["mean"].mean()), [-6, 6], atol=0.01)
    np.testing.assert_allclose(found["mean"].std(), 120**-0.5, rtol=0.01)


def test_build_may_change_its_partition():
    build, table, shared = probit(200)

    def consuming(part):
        y = part.pop("y").to_numpy()
        return probit_model(part.to_numpy(), y)

    assert_close(
        mb.infer_shards(consuming, split(table, 2), shared), mb.infer(build(table), method="ep")
    )


def test_too_few_rounds_are_reported():
    build, table, shared = probit(200)
    with pytest.warns(mb.ConvergenceWarning, match="after 1 rounds"):
        assert not mb.infer_shards(build, split(table, 2), shared, max_rounds=1).converged


def sized(size):
    with pm.Model() as model:
        centre = pm.Normal("centre", pm.Normal("parent"), shape=size)
        pm.Normal("y", centre + pm.Laplace("sharp", 0, 1), observed=np.zeros(size))
        pm.Bernoulli("switch", 0.5)
    return model


def growing(size):
    with pm.Model() as model:
        pm.Normal("centre", shape=size)
    return model


@pytest.mark.parametrize(
    ("build", "partitions", "shared", "error", "message"),
    [
        (sized, [], "parent", ValueError, "is empty"),
        (sized, pd.DataFrame({"x": [1]}), "parent", TypeError, "a Dask DataFrame or a list"),
        (None, [1], "parent", TypeError, "must be a function"),
        (str, [1], "parent", TypeError, "must return a PyMC model"),
        (sized, [1], "parents", ValueError, "Did you mean 'parent'"),
        (sized, [1], "centre", ValueError, "reads 'parent'"),
        (sized, [1], "switch", mb.UnsupportedModelError, "is discrete"),
        (sized, [1], "sharp", mb.UnsupportedModelError, "as a message"),
        (growing, [1, 2], "centre", ValueError, "same shape and coords"),
    ],
)
def test_bad_input_is_refused(build, partitions, shared, error, message):
    with pytest.raises(error, match=message):
        mb.infer_shards(build, partitions, shared)


@pytest.fixture
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("problem", [partial(quiz, 100_000), partial(probit, 100_000, 10)])
def test_two_workers_agree_with_one_process(problem, client):
    build, table, shared = problem()
    found = mb.infer_shards(build, dd.from_pandas(table, npartitions=8, sort=False), shared)
    assert found.converged
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_close(found, mb.infer(build(table), method="ep"))


@pytest.mark.slow
def test_killing_a_worker_leaves_the_answer_unchanged(client):
    build, table, shared = quiz(4000)
    expected = mb.infer_shards(build, split(table, 4), shared)
    victim, nanny = next(iter(client.cluster.workers.items()))
    process, busy, killed = nanny.process.process, Event("busy"), Event("killed")

    def stalling(part):
        """Holds the victim inside its third task, until it has been killed."""
        worker = get_worker()
        worker.models_built = getattr(worker, "models_built", 0) + 1
        if worker.name == victim and worker.models_built == 3 and not Event("killed").is_set():
            Event("busy").set()
            Event("killed").wait(120)
        return build(part)

    def kill():
        if busy.wait(120):
            client.sync(process.kill)
            killed.set()

    killer = threading.Thread(target=kill, daemon=True)
    killer.start()
    found = mb.infer_shards(stalling, split(table, 4), shared)
    assert killed.is_set()
    assert not process.is_alive()
    np.testing.assert_allclose(found["guess"].natural, expected["guess"].natural, rtol=1e-10)
