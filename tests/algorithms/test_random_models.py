"""Exact answers on random models, against enumeration and dense algebra."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special, stats

import pymc_mbml as mb
from pymc_mbml.errors import ImpossibleDataError
from tests.algorithms.truth import linear_gaussian

EXAMPLES = settings(max_examples=40, derandomize=True, deadline=None, database=None)
SEEDS = st.integers(0, 2**32 - 1)


def random_table(rng, shape, zeros):
    table = rng.random(shape) * (rng.random(shape) > zeros)
    table[..., 0] += table.sum(axis=-1) == 0
    return table / table.sum(axis=-1, keepdims=True)


@EXAMPLES
@given(st.lists(st.integers(2, 3), min_size=2, max_size=6), st.sampled_from([0, 0.3]), SEEDS)
def test_bayesian_network(sizes, zeros, seed):
    rng = np.random.default_rng(seed)
    states = np.array(list(itertools.product(*map(range, sizes))))
    joint, nodes, free = np.ones(len(states)), [], []
    with pm.Model(model=None):
        for place, size in enumerate(sizes):
            parents = rng.integers(place, size=rng.integers(1, 4)) if place else []
            table = random_table(rng, [*(sizes[parent] for parent in parents), size], zeros)
            joint *= table[(*states[:, parents].T, states[:, place])]
            seen = rng.integers(size) if place == len(sizes) - 1 or rng.random() < 0.25 else None
            row = pt.as_tensor(table)[tuple(nodes[parent] for parent in parents)]
            nodes.append(pm.Categorical(f"x{place}", row, observed=seen))
            if seen is None:
                free.append(place)
            else:
                joint *= states[:, place] == seen
        if not joint.any():
            with pytest.raises(ImpossibleDataError):
                mb.infer()
            return
        posterior = mb.infer(method="exact")
    assert posterior.log_evidence == pytest.approx(np.log(joint.sum()), abs=1e-9)
    for place in free:
        expected = np.bincount(states[:, place], joint) / joint.sum()
        assert posterior[f"x{place}"].probs == pytest.approx(expected, abs=1e-9)


GATES = {
    "switch": lambda on, p, q: pt.switch(on, p, q),
    "sum": lambda on, p, q: on * p + (1 - on) * q,
    "powers": lambda on, p, q: p**on * q ** (1 - on),
    "index": lambda on, p, q: pt.stack([q, p])[on],
}


@EXAMPLES
@given(st.integers(1, 5), st.integers(1, 7), st.sampled_from(list(GATES)), SEEDS)
def test_rates_behind_discrete_choices(size, rows, gate, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.integers(-size, size, (2, rows))
    prior, y = rng.uniform(0.1, 0.9, size), rng.integers(2, size=rows)
    with pm.Model(model=None):
        z = pm.Bernoulli("z", prior)
        chance = GATES[gate](z[first] * z[second], pm.Beta("p", 3, 1), pm.Beta("q", 1, 2))
        pm.Bernoulli("y", chance, observed=y)
        posterior = mb.infer(method="exact")
    states = np.array(list(itertools.product([0, 1], repeat=size)))
    on = states[:, first] * states[:, second]
    p, q = (3 + on @ y, 1 + on @ (1 - y)), (1 + (1 - on) @ y, 2 + (1 - on) @ (1 - y))
    logs = stats.bernoulli.logpmf(states, prior).sum(axis=1)
    logs += special.betaln(*p) + special.betaln(*q) + np.log(3 * 2)
    shares = special.softmax(logs)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs))
    assert posterior["z"].mean() == pytest.approx(shares @ states)
    assert posterior["p"].mean() == pytest.approx(shares @ stats.beta.mean(*p))
    assert posterior["q"].pdf(0.3) == pytest.approx(shares @ stats.beta.pdf(0.3, *q))


def linear_map(name, size, rng):
    """A function of a tensor, and the matrix that does the same."""
    index, matrix = rng.integers(-size, size, (2, 3)), rng.normal(size=(2, size))
    function = {
        "index": lambda x: x[index[0]],
        "difference": lambda x: x[index[0]] - 2 * x[index[1]],
        "dot": lambda x: matrix @ x,
        "cumsum": lambda x: x.cumsum(axis=0),
        "centred": lambda x: x - x.mean(axis=0),
        "reversed": lambda x: x[::-1] / 3,
    }[name]
    return function, function(np.eye(size))


MAPS = st.sampled_from(["index", "difference", "dot", "cumsum", "centred", "reversed"])


@EXAMPLES
@given(st.integers(1, 5), MAPS, MAPS, MAPS, st.booleans(), SEEDS)
def test_linear_gaussian(size, inner, outer, direct, correlated, seed):
    rng = np.random.default_rng(seed)
    to_middle, a = linear_map(inner, size, rng)
    (to_y, b), (to_w, c) = linear_map(outer, len(a), rng), linear_map(direct, size, rng)
    root = np.diag(rng.uniform(0.5, 2, size)) + correlated * np.tril(
        rng.normal(size=(size, size)), -1
    )
    centre, spread = rng.normal(size=size), rng.uniform(0.3, 2, len(a))
    y, w = rng.normal(size=len(b)), rng.normal(size=len(c))
    with pm.Model(model=None):
        x = (
            pm.MvNormal("x", centre, chol=root)
            if correlated
            else pm.Normal("x", centre, np.diag(root))
        )
        middle = pm.Normal("middle", to_middle(x) + 1, spread)
        pm.Normal("y", pm.Deterministic("fitted", to_y(middle)), 0.5, observed=y)
        pm.Normal("w", to_w(x), tau=4, observed=w)
        posterior = mb.infer(method="exact")
    joint_root = np.block([[root, np.zeros(a.T.shape)], [a @ root, np.diag(spread)]])
    mean, covariance, evidence = linear_gaussian(
        np.r_[centre, a @ centre + 1],
        joint_root @ joint_root.T,
        linalg.block_diag(c, b),
        0.25 * np.eye(len(b) + len(c)),
        np.r_[w, y],
    )
    assert posterior.log_evidence == pytest.approx(evidence)
    unit = np.eye(mean.size)
    for name, rows in ("x", unit[:size]), ("middle", unit[size:]), ("fitted", b @ unit[size:]):
        assert posterior[name].mean() == pytest.approx(rows @ mean, abs=1e-8)
        assert posterior[name].var() == pytest.approx(np.diag(rows @ covariance @ rows.T), abs=1e-8)


@EXAMPLES
@given(st.integers(1, 4), st.integers(1, 3), SEEDS)
def test_switching_linear_gaussian(rows, size, seed):
    rng = np.random.default_rng(seed)
    design, y, sds = rng.normal(size=(2, rows, size)), rng.normal(size=rows), np.array([0.4, 1.5])
    with pm.Model(model=None):
        z, x = pm.Bernoulli("z", 0.3, shape=rows), pm.Normal("x", 1, 2, shape=size)
        mean = pt.switch(z, design[1] @ x, design[0] @ x)
        pm.Normal("y", mean, pt.as_tensor(sds)[z], observed=y)
        posterior = mb.infer(method="exact")
    states = np.array(list(itertools.product([0, 1], repeat=rows)))
    given_states = [
        linear_gaussian(
            np.ones(size), 4 * np.eye(size), design[s, range(rows)], np.diag(sds[s] ** 2), y
        )
        for s in states
    ]
    means, covariances, logs = map(np.array, zip(*given_states, strict=True))
    logs += stats.bernoulli.logpmf(states, 0.3).sum(axis=1)
    shares = special.softmax(logs)
    squares = means**2 + np.diagonal(covariances, 0, 1, 2)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(logs))
    assert posterior["x"].mean() == pytest.approx(shares @ means)
    assert posterior["x"].var() == pytest.approx(shares @ squares - (shares @ means) ** 2)
