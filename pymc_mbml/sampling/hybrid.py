"""Sampling through `pm.sample`, with the step method beside PyMC's own."""

from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import Competence
from pymc.step_methods.hmc import quadpotential

from pymc_mbml.compat import NUTPIE_BY_DEFAULT, InferenceData
from pymc_mbml.errors import quoted
from pymc_mbml.planning import Plan, Share
from pymc_mbml.sampling.options import FOR_NUTS, Options, step_names, without_idle
from pymc_mbml.step import MessagePassing

ADAPTATIONS = {"auto", "adapt_diag", "adapt_diag_grad", "adapt_full"}
"""The values of `init`, less any "jitter+", that make sense for a part of a model."""

PYMC_TUNE = 1000

RULE_OUT_NUTPIE = {"step", "nuts_sampler", "init", "trace", "callback", "return_inferencedata"}
WORTH_LOSING_NUTPIE = 200
"""Continuous elements of ours that make up for PyMC's own NUTS, which is far slower."""
FEW_SWITCHES = 8
"""Elements that PyMC's compiled density tries one by one in the time of one step of ours."""


def needs_nuts_alone(options: Options) -> str:
    """The option, if any, that only works when NUTS has the whole model."""
    if options.get("nuts_sampler") not in (None, "pymc"):
        return f"`nuts_sampler={options['nuts_sampler']!r}`"
    init = str(options.get("init", "auto"))
    return "" if init.lower().removeprefix("jitter+") in ADAPTATIONS else f"`init={init!r}`"


def why_not_a_step(share: Share, options: Options, starts_matter: bool = False) -> str:
    """The reason, if there is one, that `pm.sample` would be faster without our step.

    Beside its own discrete steps it starts all chains at one point, which can hide a second mode.
    """
    if not _suit_any_sampler(options):
        return ""
    model = share.lowered.outline.model
    size = sum(prod(share.lowered.shape(name)) for name in share.ours)
    if NUTPIE_BY_DEFAULT and not model.discrete_value_vars and size < WORTH_LOSING_NUTPIE:
        return "nutpie cannot run beside message passing"
    if not starts_matter and size <= FEW_SWITCHES and _are_lone_switches(share):
        return f"PyMC's own step flips {quoted(share.ours)} as well as message passing would"
    return ""


def _suit_any_sampler(options: Options) -> bool:
    """Whether the options mean the same whichever samplers `pm.sample` chooses by itself."""
    return (
        (RULE_OUT_NUTPIE | step_names() - {"nuts"}).isdisjoint(options)
        and set(options.get("nuts", {})) <= {"target_accept"}
        and not options.get("idata_kwargs", {}).get("include_transformed")
    )


def _are_lone_switches(share: Share) -> bool:
    """Whether our elements are binary, and no row reads two of them. Flipping them one at a time
    then mixes at least as well as a joint draw."""
    named = share.lowered.outline.named
    return all(
        pm.BinaryGibbsMetropolis.competence(named[name]) == Competence.IDEAL for name in share.ours
    ) and all((f.scope.ports >= 0).sum(axis=0).max(initial=0) <= 1 for f in share.structure.scoped)


def sample_with_step(plan: Plan, share: Share, draws: int, options: Options) -> InferenceData:
    model, step, options = plan.model, MessagePassing.for_share(plan, share), dict(options)
    given = options.pop("step", [])
    # Ours goes first, so that NUTS starts from our dispersed values and reports the last density.
    steps = [step, *(given if isinstance(given, list | tuple) else [given])]
    if not share.theirs:
        options.setdefault("cores", 1)  # a step takes less time than a message between processes
        options.setdefault("tune", 0 if options.get("discard_tuned_samples", True) else PYMC_TUNE)
    if not (FOR_NUTS | step_names()).isdisjoint(options):
        assigned = {kind.name: v for kind, v in assign_step_methods(model, steps)[1].items()}
        idle = step_names() - set(assigned)
        options = without_idle(options, idle if "nuts" in assigned else idle | FOR_NUTS)
        init = options.pop("init", "auto").lower()
        retries = options.pop("jitter_max_retries", step.jitter_tries - 1)
        step.jitter_tries = retries + 1 if init == "auto" or init.startswith("jitter+") else 0
        if init.endswith(("_full", "_grad")):
            point = model.initial_point()
            size = sum(prod(point[value.name].shape) for value in assigned["nuts"])
            potential = _potential(init, size, options.get("tune", PYMC_TUNE))
            options["nuts"] = {"potential": potential} | options.get("nuts", {})
    return pm.sample(draws, step=steps, model=model, **options)


def _potential(init: str, size: int, tune: int) -> Any:
    """The mass matrix that `pm.init_nuts` would make, for a part of the model."""
    mean = np.zeros(size)
    if init.endswith("_full"):
        return quadpotential.QuadPotentialFullAdapt(size, mean, np.eye(size), 10)
    stop = tune - 50 if tune > 250 else None
    return quadpotential.QuadPotentialDiagAdaptExp(
        size, mean, alpha=0.02, use_grads=True, stop_adaptation=stop
    )
