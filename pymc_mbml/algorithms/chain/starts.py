"""Dispersed points to start from."""

from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.flips import switch_count
from pymc_mbml.algorithms.chain.hamiltonian import is_smooth_in
from pymc_mbml.algorithms.chain.kernel import Kernel, has_one_mode
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.answer import Answer
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure, mask_of_variables
from pymc_mbml.graph import State

WIDER = 4.0
REACH = 6.0
"""How far from PyMC's initial point a start may lie, in the log or logit of a variable."""


def prior_starts(structure: Structure, batch: int, rng: np.random.Generator) -> State:
    """Draws from the priors, and jittered copies of the initial point.

    Under hard constraints the first is that point itself, which may have been chosen to meet them.
    """
    mask = mask_of_variables(structure.moving)
    smooth = is_smooth_in(structure.parts, mask) and not mask & structure.graph.space.integers
    constrained = batch > 1 and not smooth
    graph = structure.graph
    state, initial = graph.blank_state(batch), graph.blank_state(1)
    state.states[:] = rng.integers(graph.sizes[:, None], size=state.states.shape)
    with np.errstate(all="ignore"):
        graph.assign(initial, graph.starts(1, rng, 0))
        graph.assign(state, graph.starts(batch, rng, 1))
        for variable in structure.moving:
            coordinates = Coordinates([variable])
            exact = np.nan_to_num(coordinates.read(initial.features))
            z, support = coordinates.read(state.features), variable.segment.support
            if support == "real":  # data can put a mode far out in the prior's tail
                centre = exact
                z = centre + (z - centre) * np.where(np.arange(batch) % 8 == 6, WIDER, 1)
            elif support != "integer":
                centre = np.where(abs(exact) < 100, exact, 0)  # it may lie on a limit
                z = np.clip(z, centre - REACH, centre + REACH)
            if support != "integer":
                jittered = (np.arange(batch) % 4 < 2) | ~np.isfinite(z) | (z == centre)
                z = np.where(jittered, centre + rng.uniform(-1, 1, z.shape), z)
            if constrained:
                z[:, :1] = exact if support == "integer" else centre
            coordinates.write(state.features, z)
    if batch > 1:
        for named in graph.discrete:
            state.states[named.rows, :1] = initial.states[named.rows]
    return state


def dispersed(
    kernel: Kernel,
    batch: int,
    rng: np.random.Generator,
    guess: Answer | None,
    chosen: list[dict[str, Any]],
) -> Walkers:
    """Half of the walkers start from the best approximation at hand. The others start afar, to
    find what it has missed, unless the posterior is log-concave and so has one mode."""
    structure = kernel.structure
    guided: Array = (np.arange(batch) % 2 == 1) | has_one_mode(structure)
    if guess is not None and guided.all():
        state = guess.draw(batch, rng)
    else:
        state = prior_starts(structure, batch, rng)
        if guess is not None:
            state.replace(guided, guess.draw(batch, rng))
    for members, values in zip(
        np.array_split(np.arange(batch), len(chosen) or 1), chosen, strict=False
    ):
        own = state.members(members)
        structure.graph.assign(
            own,
            {name: np.broadcast_to(v, (members.size, *np.shape(v))) for name, v in values.items()},
        )
        state.features[:, members], state.states[:, members] = own.features, own.states
    walkers = Walkers(structure, state)
    if not any(chosen) and (batch > 4 or switch_count(structure)):
        scattered = walkers.members(np.arange(batch))
        kernel.scatter(scattered, rng)
        state.replace(
            np.arange(batch) % 8 == (4 if batch > 4 else 2) * (batch > 2), scattered.state
        )
    kernel.refit(walkers, rng)
    if kernel.jump and not any(chosen):
        kernel.jump.scan(walkers, rng)
    if kernel.approximation and guess is None and not any(chosen):
        with np.errstate(all="ignore"):
            belief = kernel.approximation.belief(state.features, walkers.weights)
            columns, usable = (
                belief.block.columns,
                belief.valid & (np.arange(batch) % 4 >= 2 + bool(kernel.jump)),
            )
            state.features[columns] = np.where(
                usable, belief.draw(batch, rng), state.features[columns]
            )
    return walkers
