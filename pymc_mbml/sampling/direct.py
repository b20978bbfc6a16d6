"""Sampling by message passing alone: all chains at once, and nothing compiled by PyTensor."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pymc as pm
from pymc.progress_bar import create_simple_progress
from pymc.util import get_random_generator
from threadpoolctl import threadpool_limits

from pymc_mbml import compat
from pymc_mbml.algorithms import drawing
from pymc_mbml.arrays import Array
from pymc_mbml.errors import quoted
from pymc_mbml.planning import Share
from pymc_mbml.sampling.convergence import log_convergence
from pymc_mbml.sampling.options import Options, log
from pymc_mbml.sampling.storage import Storage
from pymc_mbml.step.batches import batch_size, regrouped
from pymc_mbml.step.starts import starts_from_initvals
from pymc_mbml.step.transforms import Transforms

NEED_PYMC_LOOP = {"step", "trace", "callback", "discard_tuned_samples", "return_inferencedata"}
DENSITIES = {"log_likelihood": "compute_log_likelihood", "log_prior": "compute_log_prior"}


def can_sample_directly(draws: int, options: Options) -> bool:
    """False if an option, being other than its default, needs PyMC's loop over draws."""
    conversion = {
        name for name, value in options.get("idata_kwargs", {}).items() if value is not False
    }
    plain = conversion <= {"coords", "dims", *DENSITIES}
    return draws > 0 and plain and NEED_PYMC_LOOP.isdisjoint(options)


def sample_directly(
    share: Share,
    draws: int,
    names: list[str],
    options: Options,
    draw_chains: Callable[..., Iterator[drawing.Piece]] | None = None,
    statistics: dict[str, Array] | None = None,
) -> compat.InferenceData:
    """`statistics` holds any arrays (chain, draw) that `draw_chains` fills as it goes."""
    lowered, model = share.lowered, share.lowered.outline.model
    conversion, quiet = options.get("idata_kwargs", {}), options.get("quiet", False)
    densities = {name: conversion[name] for name in DENSITIES if conversion.get(name)}
    if densities and (missing := [name for name in lowered.free_names if name not in names]):
        raise ValueError(
            f"{quoted([*densities])} needs {quoted(missing)}, which `var_names` leaves out."
        )
    groups, coords, dims = compat.model_groups(
        model, conversion.get("coords"), conversion.get("dims")
    )

    storage, start = Storage(lowered, names, options["chains"], draws), time.perf_counter()
    storage.statistics |= statistics or {}
    try:
        with _blas_limit(options.get("blas_cores")):
            _fill(storage, share, options, draw_chains or drawing.draw_chains)
    except KeyboardInterrupt:
        if not storage.filled.any():
            raise
        storage.trim()
    attrs = {"sampling_time": time.perf_counter() - start, "tuning_steps": options.get("tune", 0)}

    if not quiet:
        chains, kept = storage.filled.shape
        log.info(f"Drew {chains} chains of {kept:_d} in {attrs['sampling_time']:.2f} seconds.")
        if options.get("compute_convergence_checks", True) and not share.exact:
            log_convergence([v for name, v in storage.values.items() if name in lowered.free_names])
    sampled = {
        "posterior": compat.dataset(storage.values, coords, dims, attrs=attrs),
        "sample_stats": compat.dataset(storage.statistics, coords, {}, attrs=attrs),
    }
    idata = compat.inference_data(sampled | groups)
    for name, chosen in densities.items():
        compute = getattr(pm.stats, DENSITIES[name])
        compute(idata, var_names=None if chosen is True else chosen, model=model, progressbar=False)
    return idata


def _fill(storage: Storage, share: Share, options: Options, draw_chains: Any) -> None:
    lowered, (chains, draws) = share.lowered, storage.filled.shape
    # Two streams, so that leaving a prediction out of `var_names` changes no other draw.
    chain_rng, forward_rng = _generator(options.get("random_seed")).spawn(2)
    starts = starts_from_initvals(lowered, options.get("initvals"), chains, forward_rng)
    transforms = Transforms(lowered)
    size = batch_size(lowered.graph, [values.shape[2:] for values in storage.values.values()])
    visible = bool(options.get("progressbar", True)) and not options.get("quiet")
    progress = create_simple_progress(visible, options.get("progressbar_theme"))
    with progress:
        task = progress.add_task("Sampling ...", completed=0, total=chains * draws)
        pieces = draw_chains(
            share.structure, chains, draws, chain_rng, starts, options.get("tune", 0)
        )
        for chain, draw, state in regrouped(pieces, size):
            evaluator = lowered.evaluator(state, forward_rng)
            values = {
                name: evaluator.batched(lowered.outline.named[name]) for name in storage.values
            }
            log_density = transforms.log_density(share.structure, state, evaluator)
            storage.write(chain, draw, values, log_density)
            progress.advance(task, state.batch)


def _generator(seed: Any) -> np.random.Generator:
    if np.isscalar(seed) and seed == -1:
        raise ValueError("`random_seed=-1` is not allowed. Pass None for an unseeded run.")
    return get_random_generator(seed)


def _blas_limit(cores: Any) -> Any:
    if cores is None:
        return nullcontext()
    if not isinstance(cores, int):
        raise ValueError(f"`blas_cores` must be a whole number, 'auto' or None, not {cores!r}.")
    return threadpool_limits(limits=cores)
