"""Decides who samples what: message passing alone, beside PyMC's samplers, or PyMC alone."""

from typing import Any

import pymc as pm
from pymc.step_methods.compound import flatten_steps

from pymc_mbml.compat import InferenceData
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.planning import Plan, Share
from pymc_mbml.sampling.batched import sample_in_batches, share_for_walkers
from pymc_mbml.sampling.direct import can_sample_directly, sample_directly
from pymc_mbml.sampling.hybrid import needs_nuts_alone, sample_with_step, why_not_a_step
from pymc_mbml.sampling.options import (
    FOR_PYMC,
    Options,
    checked,
    log,
    step_names,
    stored_names,
    with_nuts_gathered,
    without_idle,
)
from pymc_mbml.sampling.storage import require_room
from pymc_mbml.step import MessagePassing

DRAWS, CHAINS = 1000, 4


def sample(
    draws: int = DRAWS,
    *,
    chains: int | None = CHAINS,
    random_seed: Any = None,
    model: Any = None,
    **options: Any,
) -> InferenceData:
    """Draw from the posterior, in place of `pm.sample`.

    Draws are independent where message passing is exact, and otherwise a Markov chain on the true
    posterior. PyMC's samplers get the variables that message passing cannot handle.

    Args:
        draws: The number of draws in each chain.
        chains: The number of chains.
        random_seed: Whatever `pm.sample` takes. The same seed gives the same draws.
        model: The model. By default, that of the enclosing `with` block.
        **options: Any other argument of `pm.sample`. Message passing chooses how long to tune, so
            `tune` is only a minimum for it. What `var_names` leaves out is neither stored nor
            computed. Arguments for NUTS reach PyMC's part, and are logged as having no effect
            if there is none.

    Returns:
        What `pm.sample` returns. After Ctrl-C, the draws made so far.

    Raises:
        UnsupportedModelError: If the draws would not fit in memory.
    """
    return sample_plan(Plan(model), draws, chains=chains, random_seed=random_seed, **options)


def sample_plan(plan: Plan, draws: int = DRAWS, **given: Any) -> InferenceData:
    """`sample`, for a model that has been planned."""
    model = plan.model
    given["chains"] = CHAINS if given.get("chains") is None else given["chains"]
    if isinstance(given.get("var_names"), str):
        given["var_names"] = [given["var_names"]]

    def report(line: str) -> None:
        if not given.get("quiet"):
            log.info(line)

    def hand_over(reason: str, options: Options) -> InferenceData:
        report(f"PyMC samples the whole model. {reason}".strip())
        return pm.sample(draws, model=model, **options)

    share, reason = _share(plan, given)
    if share is None:
        return hand_over(reason, with_nuts_gathered(given) if model.discrete_value_vars else given)
    options = checked(draws, given)
    names = stored_names(model, options.get("var_names"))
    if "var_names" in options:
        options["var_names"] = names
    whole, reason = _beside_pymc(plan, share, draws, options)
    if reason:
        return hand_over(f"It is faster alone, since {reason}.", options)

    if "trace" not in options:
        require_room(share.lowered, names, options["chains"], draws)
    report("Message passing")
    for method, block in share.blocks:
        report(f">{method}: [{', '.join(block)}]")
    if share.theirs:
        report(f"Left to PyMC: [{', '.join(share.theirs)}]")
    if whole:
        if (idata := sample_in_batches(whole, share.theirs, draws, names, options)) is not None:
            return idata
        if reason := why_not_a_step(share, options, starts_matter=True):
            return hand_over(f"The walkers did not mix, and {reason}.", options)
    elif not share.theirs and can_sample_directly(draws, options):
        return sample_directly(share, draws, names, without_idle(options, FOR_PYMC | step_names()))
    return sample_with_step(plan, share, draws, options)


def description(plan: Plan) -> str:
    """What `sample` does with the model when it is given no options."""
    share = plan.share()
    if not share.theirs:
        return "independent exact draws" if share.exact else "a Markov chain over these blocks"
    if not share.ours:
        return f"PyMC draws everything, since {share.reason}"
    whole, reason = _beside_pymc(plan, share, DRAWS, {})
    if reason:
        return f"PyMC draws everything, since {share.reason}, and {reason}"
    theirs = f"{quoted(share.theirs)}, since {share.reason}"
    if whole is None:
        return f"a step in pm.sample draws {quoted(share.ours)}, and PyMC draws {theirs}"
    return f"a Markov chain on many walkers, if they mix, in turns with PyMC's NUTS for {theirs}"


def _beside_pymc(
    plan: Plan, share: Share, draws: int, options: Options
) -> tuple[Share | None, str]:
    """The whole model if it suits the walkers, or else any reason to leave it all to PyMC."""
    if not share.theirs:
        return None, ""
    whole = share_for_walkers(plan, share, draws, options)
    return whole, "" if whole else why_not_a_step(share, options)


def _share(plan: Plan, options: Options) -> tuple[Share | None, str]:
    """The division of the work, or None and the reason that message passing has no part."""
    steps = options.get("step")
    steps = [] if steps is None else steps if isinstance(steps, list | tuple) else [steps]
    steps = [each for step in steps for each in flatten_steps(step)]
    if any(isinstance(step, MessagePassing) for step in steps):
        return None, "It runs the message-passing step that it was given."
    share = plan.share()
    taken = {value for step in steps for value in step.vars}
    ours = [name for name in share.ours if plan.model.rvs_to_values[plan.model[name]] not in taken]
    if not ours:
        return None, "The given steps have all the rest." if share.ours else share.reason
    if len(ours) < len(share.ours):
        try:
            share = plan.share(ours)
        except UnsupportedModelError:
            return None, "Message passing cannot sample what the given steps leave."
    if share.theirs and (option := needs_nuts_alone(options)):
        if plan.model.discrete_value_vars or steps:
            raise ValueError(
                f"{option} needs NUTS to sample every variable, which a discrete variable or a "
                "given step rules out. Without it, PyMC's NUTS runs beside message passing."
            )
        return None, f"{option} cannot run beside message passing."
    return share, ""
