"""What a worker does with one partition.

A task keeps nothing between rounds. So a worker holds one model at a time, and Dask can repeat
any task on any worker and get the same result.
"""

import pickle
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

import numpy as np
import pymc as pm

from pymc_mbml.algorithms.choice import answer
from pymc_mbml.algorithms.exact import independent_blocks, solve_once
from pymc_mbml.algorithms.propagation.run import Settings
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.graph import DiscreteVariable
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.results.labels import axes_of, flat_labels
from pymc_mbml.results.posterior import Posterior
from pymc_mbml.streaming.natural import Natural
from pymc_mbml.streaming.prior import Prior, prior_from
from pymc_mbml.streaming.stream import Stream, free_names, with_prior

_BUILDING = Lock()
"""PyMC and PyTensor change global settings while they build graphs, so threads take turns."""


@dataclass(frozen=True)
class Job:
    build: Callable[[Any], Any]
    shared: Any
    settings: Settings
    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask would send the arrays inside `build` as unaligned views, which PyTensor rejects.
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(self.build), self.shared, self.settings, self.seed)

    def own_prior(self, partition: Any) -> tuple[Prior, bool]:
        """The model's prior of the shared variables, and whether it has discrete latents."""
        lowered, names = self._lowered(partition)
        graph = lowered.graph
        if discrete := [variable.name for variable in graph.discrete if variable.name in names]:
            raise UnsupportedModelError(
                f"Shards cannot share {quoted(discrete)}, which is discrete. Share the continuous "
                "variables, and compare its values by running the model for each."
            )
        lowered.graph = replace(
            graph,
            variables=[v for v in graph.variables if not isinstance(v, DiscreteVariable)],
            factors=[factor for name in names for factor in lowered.carried_priors[name]],
        )
        local = frozenset(v.name for v in graph.continuous if v.name not in names)
        collapse = independent_blocks(Structure(lowered.graph, local))
        if collapse is None:
            raise UnsupportedModelError(
                f"Shards need the prior of {quoted(names)} as a message: a joint Normal, and Beta, "
                "Dirichlet, Gamma or InverseGamma distributions with fixed parameters."
            )
        return self._beliefs(Posterior(lowered, solve_once(collapse)), names), bool(graph.discrete)

    def tilted(self, partition: Any, cavity: Prior) -> tuple[Natural, bool]:
        """The shared variables given a partition and a prior, and whether its messages settled."""
        lowered, names = self._lowered(partition)
        _require_same_labels(lowered, cavity)
        lowered, rng = with_prior(lowered, cavity), np.random.default_rng(self.seed)
        found = answer(Structure(lowered.graph), "ep", self.settings, rng)
        return Natural.of(self._beliefs(Posterior(lowered, found), names)), found.converged

    def _lowered(self, partition: Any) -> tuple[Lowered, list[str]]:
        with _BUILDING:
            model = self.build(deepcopy(partition))  # aligned, and free for `build` to change
            if not isinstance(model, pm.Model):
                raise TypeError(f"'build' must return a PyMC model, not {type(model).__name__}.")
            names = free_names(model, self.shared, "shared")
            return Stream(model, names).lowered(), names

    def _beliefs(self, posterior: Posterior, names: list[str]) -> Prior:
        return prior_from(posterior, names, self.settings.factorized)


def _unpickled(build: bytes, *others: Any) -> Job:
    return Job(pickle.loads(build), *others)


def _require_same_labels(lowered: Lowered, cavity: Prior) -> None:
    coords = {dim: flat_labels(labels) for dim, labels in lowered.coords.items()}
    for variable in lowered.graph.variables:
        if (first := cavity.axes.get(variable.name)) is not None:
            axes = axes_of(variable.name, variable.shape, coords, lowered.dims)
            if len(axes) != len(first) or not all(
                np.array_equal(own, other) for (_, own), (_, other) in zip(axes, first, strict=True)
            ):
                raise ValueError(
                    f"'{variable.name}' is shared, so it needs the same shape and coords in every "
                    "partition. Take them from outside the partition."
                )
