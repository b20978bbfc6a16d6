"""Every hidden marginal of a Bayesian network, for many sets of evidence on the same nodes.

Each contender has built its network and answered other evidence before the clock starts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

import pymc_mbml as mb
from comparisons.benchmarks.harness import Answer, Contender, Job, Problem, Race, Setup
from models.simulation import draw_categories

NODES, OBSERVED, MOST_PARENTS = 20, 6, 3

Evidence = dict[str, Any]
"""A state for each observed node, or an array of states with one for each set."""


@dataclass(frozen=True)
class Node:
    name: str
    parents: list[str]
    table: np.ndarray  # (*parents, own state)
    observed: bool


def pose(setup: Setup) -> Problem:
    rng, sets = np.random.default_rng(0), setup.size(1000, 10)
    states, observed = rng.integers(2, 5, NODES), rng.choice(NODES, OBSERVED, replace=False)
    nodes, drawn = [], dict[str, np.ndarray]()
    for number in range(NODES):
        count = min(number, int(rng.integers(MOST_PARENTS)) + 1)
        parents = rng.choice(number, count, replace=False)
        table = rng.dirichlet(np.ones(states[number]), tuple(states[parents]))
        node = Node(f"x{number}", [f"x{each}" for each in parents], table, number in observed)
        rows = table[tuple(drawn[parent] for parent in node.parents)]
        drawn[node.name] = draw_categories(np.broadcast_to(rows, (2, sets, states[number])), rng)
        nodes.append(node)
    first, later = ({n.name: drawn[n.name][k] for n in nodes if n.observed} for k in range(2))
    description = f"{NODES} nodes, {OBSERVED} observed, {sets:,} sets"
    return Problem(description, {"nodes": nodes, "first": first, "later": later})


def _hidden(nodes: list[Node]) -> list[str]:
    return [node.name for node in nodes if not node.observed]


def network_model(nodes: list[Node], evidence: Evidence) -> pm.Model:
    shape = np.shape(next(iter(evidence.values())))
    with pm.Model() as model:
        for node in nodes:
            p = pm.math.constant(node.table)[tuple(model[parent] for parent in node.parents)]
            seen = pm.Data(f"{node.name}_seen", evidence[node.name]) if node.observed else None
            pm.Categorical(node.name, p, observed=seen, shape=shape)
    return model


def our_query(nodes: list[Node], first: Evidence) -> Callable[[Evidence], np.ndarray]:
    model, hidden = network_model(nodes, first), _hidden(nodes)
    plan = mb.plan(model)

    def query(evidence: Evidence) -> np.ndarray:
        pm.set_data({f"{name}_seen": state for name, state in evidence.items()}, model=model)
        posterior = plan.infer()
        return np.concatenate([posterior[name].probs for name in hidden], axis=-1)

    return query


def pgmpy_query(nodes: list[Node], first: Evidence) -> Callable[[Evidence], np.ndarray]:
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    network = DiscreteBayesianNetwork(
        [(each, node.name) for node in nodes for each in node.parents]
    )
    for node in nodes:
        *above, states = node.table.shape
        columns = node.table.reshape(-1, states).T
        network.add_cpds(TabularCPD(node.name, states, columns, node.parents, above))
    engine, hidden = VariableElimination(network), _hidden(nodes)
    return lambda evidence: np.concatenate(
        [engine.query([name], evidence, show_progress=False).values for name in hidden]
    )


def pyagrum_query(nodes: list[Node], first: Evidence) -> Callable[[Evidence], np.ndarray]:
    import pyagrum

    network = pyagrum.BayesNet()
    for node in nodes:
        network.add(node.name, node.table.shape[-1])
        for parent in reversed(node.parents):  # its arrays list the latest parent first
            network.addArc(parent, node.name)
        network.cpt(node.name).fillWith(node.table.ravel().tolist())
    engine, hidden = pyagrum.LazyPropagation(network), _hidden(nodes)
    engine.setNumberOfThreads(1)  # threads only slow a network this small

    def query(evidence: Evidence) -> np.ndarray:
        engine.updateEvidence(evidence)
        engine.makeInference()
        return np.concatenate([engine.posterior(name).toarray() for name in hidden])

    return query


def _one_by_one(evidence: Evidence) -> list[Evidence]:
    sets = np.transpose(list(evidence.values())).tolist()
    return [dict(zip(evidence, states, strict=True)) for states in sets]


def prepare_loop(build: Callable[..., Any], problem: Problem) -> Callable[[int], Answer]:
    first, later = _one_by_one(problem.data["first"])[0], _one_by_one(problem.data["later"])
    query = build(problem.data["nodes"], first)
    query(first)
    return lambda run: Answer(np.array([query(evidence) for evidence in later]))


def prepare_plate(problem: Problem) -> Callable[[int], Answer]:
    query = our_query(problem.data["nodes"], problem.data["first"])
    query(problem.data["first"])
    return lambda run: Answer(query(problem.data["later"]))


_OURS = [
    Contender("`plan.infer`, set by set", partial(prepare_loop, our_query)),
    Contender("`plan.infer`, as a plate", prepare_plate),
]
_PEERS = [
    Contender("pgmpy", partial(prepare_loop, pgmpy_query), ("pgmpy",)),
    Contender("pyAgrum", partial(prepare_loop, pyagrum_query), ("pyagrum",)),
]
JOBS = [Job("network", pose, tuple(Race(a, b, 2) for a in _OURS for b in _PEERS), tolerance=1e-6)]
