"""Expectation propagation across the partitions of a data set, scheduled by Dask."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from pymc_mbml.algorithms.propagation.run import Settings
from pymc_mbml.errors import ConvergenceWarning
from pymc_mbml.results.posterior import Posterior
from pymc_mbml.streaming.natural import Natural
from pymc_mbml.streaming.prior import Prior
from pymc_mbml.streaming.rounds import Rounds
from pymc_mbml.streaming.stream import Stream
from pymc_mbml.streaming.tasks import Job


def infer_shards(
    build: Callable[[Any], Any],
    partitions: Any,
    shared: str | Iterable[str],
    *,
    factorized: bool = False,
    tolerance: float = 0.01,
    max_rounds: int = 50,
    random_seed: Any = 0,
    client: Any = None,
) -> Posterior:
    """The posterior of the variables that all partitions share, by expectation propagation.

    Like `method="ep"`, it is an approximation that is not checked.

    Args:
        build: Takes one partition and returns its PyMC model, with the full prior of the shared
            variables. All its other variables belong to that partition alone.
        partitions: A Dask DataFrame, or a list of delayed values, futures or plain values.
        shared: The names of the shared variables.
        factorized: Whether to pass fully factorised messages, as in `infer`.
        tolerance: The distance left to the fixed point, in posterior sds.
        max_rounds: How often each partition may be visited.
        random_seed: Seeds the breaking of symmetry, and later draws.
        client: A `distributed.Client`. By default the current one, or Dask's local scheduler.
    """
    if not (tolerance > 0 and max_rounds >= 1):
        raise ValueError("tolerance must be positive, and max_rounds at least 1")
    if not callable(build):
        raise TypeError("'build' must be a function from a partition to a PyMC model.")
    dask, parts = _dask(), _delayed(partitions)
    # Persisting sends or reads the data once, and not in every round.
    parts = dask.persist(*parts) if client is None else client.persist(parts)
    # The errors of the shards add up, so each is held to its share of the tolerance.
    settings = Settings(factorized=factorized, tolerance=tolerance / len(parts))
    seed = int(np.random.default_rng(random_seed).integers(2**62))
    names = [shared] if isinstance(shared, str) else [getattr(n, "name", n) for n in shared]
    job = Job(build, names, settings, seed)

    def tilt(cavities: dict[int, Prior]) -> list[tuple[Natural, bool]]:
        # With its partition as its only dependency, a task goes to where the data are.
        tasks = [
            dask.delayed(partial(job.tilted, cavity=cavity))(parts[shard])
            for shard, cavity in cavities.items()
        ]
        return list(dask.compute(*tasks, scheduler=client))

    prior, has_labels = dask.delayed(job.own_prior)(parts[0]).compute(scheduler=client)
    rounds = Rounds(prior, len(parts), tilt)
    found = rounds.run(tolerance, max_rounds, first_leads=has_labels)
    if not found.converged:
        warnings.warn(
            f"The messages between the shards had not settled after {rounds.done} rounds. "
            "Raise max_rounds, or use fewer, larger partitions.",
            ConvergenceWarning,
            stacklevel=2,
        )
    method = "ep" + ", factorised" * factorized + f", across {len(parts)} shard"
    return _posterior_of(found, method + "s" * (len(parts) > 1), seed)


def _dask() -> Any:
    try:
        import dask
    except ImportError:
        raise ImportError('infer_shards needs Dask: pip install "pymc_mbml[dask]"') from None
    return dask


def _delayed(partitions: Any) -> list[Any]:
    if hasattr(partitions, "to_delayed"):
        partitions = partitions.to_delayed()
    if not isinstance(partitions, list | tuple | range):
        raise TypeError(
            "'partitions' must be a Dask DataFrame or a list with one item for each partition, "
            f"not {type(partitions).__name__}."
        )
    if not partitions:
        raise ValueError("'partitions' is empty.")
    return [_dask().delayed(part, traverse=isinstance(part, tuple | dict)) for part in partitions]


def _posterior_of(belief: Prior, method: str, seed: int) -> Posterior:
    """The posterior of a model that has only the shared variables, with the belief as its prior."""
    coords = {dim: labels for axes in belief.axes.values() for dim, labels in axes}
    with pm.Model(coords=coords, model=None) as model:
        for name, axes in belief.axes.items():
            dims, family = [dim for dim, _ in axes], belief.families.get(name)
            if family is None:
                pm.Flat(name, dims=dims)
            else:
                getattr(pm, family.family)(name, **family.params, dims=dims)
    stream = Stream(model, list(belief.axes))
    lowered, answer = stream.infer(belief, "auto", Settings(), np.random.default_rng(seed))
    answer.method = method
    return Posterior(lowered, answer, seed)
