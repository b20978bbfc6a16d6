"""Small hybrids: a batch of walkers takes turns with NUTS, outside PyMC's loop.

In that loop, one sweep of one chain costs more than a step of NUTS, and each side can only creep
while the other stands still. Here the sweeps are shared by many walkers and move every variable,
with the discrete elements summed out. NUTS then moves its own before each draw is kept, so that it
still reports where the posterior is hard to follow.
"""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import pymc as pm
from pymc.exceptions import SamplingError
from pymc.sampling.mcmc import assign_step_methods
from pymc.stats.convergence import log_warnings, warn_divergences, warn_treedepth

from pymc_mbml.algorithms.chain.chain import Chain, batch_size
from pymc_mbml.algorithms.chain.gibbs import DiscreteDraw
from pymc_mbml.algorithms.chain.kernel import SMALL_MODEL
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.drawing import SHORTEST_STRETCH, Piece, walkers_of
from pymc_mbml.arrays import Array
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.compat import NUTPIE_BY_DEFAULT, InferenceData
from pymc_mbml.errors import ImpossibleDataError, ImproperPosteriorError, UnsupportedModelError
from pymc_mbml.planning import Plan, Share
from pymc_mbml.sampling.direct import can_sample_directly, sample_directly
from pymc_mbml.sampling.nuts import Nuts, blank_statistics
from pymc_mbml.sampling.options import FOR_PYMC, Options, log, step_names
from pymc_mbml.step import MessagePassing

MOST_DIMENSIONS = 24
"""Of PyMC's part. Beyond it NUTS does most of the work, and is better spread over processes."""
MOST_SWEEPS = 300
"""Of warm-up, after which walkers that still disagree give way to PyMC's loop."""
NUTS_TUNE = 300
"""Steps of NUTS in all. It needs few, since the walkers have already found the posterior."""


class _NotMixed(Exception):
    """The walkers' warm-up did not come to an end."""


def share_for_walkers(plan: Plan, share: Share, draws: int, options: Options) -> Share | None:
    """The whole model as the walkers see it. None if it, or an option, needs PyMC's loop."""
    for_the_loop = (FOR_PYMC | step_names()) - {"nuts"}
    if not (can_sample_directly(draws, options) and for_the_loop.isdisjoint(options)):
        return None
    try:
        whole = plan.share(share.ours + share.theirs)
    except UnsupportedModelError:
        return None
    structure, outline = whole.structure, whole.lowered.outline
    moved = [variable for variable in structure.moving if variable.name in share.theirs]
    parents = {p.name for v in moved for p in outline.parents_of[outline.named[v.name]]}
    solver = structure.discrete_solver()
    # A hierarchy may have a funnel. NUTS that the user has tuned for it needs long chains, and
    # nutpie does as well as the walkers unless they have discrete elements to sum out.
    leaves_hierarchies = "nuts" in options or (solver is None and NUTPIE_BY_DEFAULT)
    suits = (
        structure.cost <= SMALL_MODEL
        and sum(prod(variable.shape) for variable in moved) <= MOST_DIMENSIONS
        and all(part.differentiable for part in structure.parts)
        and (solver is None or solver.exact)
        and (parents.isdisjoint(share.theirs) or not leaves_hierarchies)
    )
    if not suits:
        return None
    step = MessagePassing.for_share(plan, share)
    return whole if set(assign_step_methods(plan.model, [step])[1]) == {pm.NUTS} else None


def sample_in_batches(
    whole: Share, theirs: list[str], draws: int, names: list[str], options: Options
) -> InferenceData | None:
    """None if the walkers fail, which leaves the verdict on the model to PyMC."""
    turns = Turns(whole, theirs, draws, options)
    try:
        idata = sample_directly(whole, draws, names, options, turns.draw_chains, turns.statistics)
    except (_NotMixed, SamplingError, ImpossibleDataError, ImproperPosteriorError):
        return None
    statistics = idata["sample_stats"]
    statistics["divergences"].values[:] = statistics["diverging"].values.cumsum(axis=1)
    if options.get("compute_convergence_checks", True) and not options.get("quiet"):
        log_warnings(warn_divergences(idata) + warn_treedepth(idata))
    return idata


class Turns:
    """A source of draws for `sample_directly`, which fills `statistics` as it goes."""

    def __init__(self, whole: Share, theirs: list[str], draws: int, options: Options) -> None:
        self.lowered, self.theirs, self.options = whole.lowered, theirs, options
        self.statistics = blank_statistics(options["chains"], draws)

    def draw_chains(
        self,
        structure: Structure,
        chains: int,
        draws: int,
        rng: np.random.Generator,
        starts: list[dict[str, Any]] | None,
        tune: int,
    ) -> Iterator[Piece]:
        """Each chain is the stretches of several walkers, end to end."""
        structure.require_possible_constants()
        size = batch_size(structure)
        each = int(np.clip(size // chains, 1, max(draws // SHORTEST_STRETCH, 1)))
        batch = chains * max(each, -(-size // (8 * chains)))
        chain = Chain(structure, batch, rng, None, starts, tune // each, MOST_SWEEPS)
        if not chain.mixed:
            raise _NotMixed
        if not self.options.get("quiet"):
            log.info(f"NUTS: [{', '.join(self.theirs)}], in turns with {chains * each} walkers")
        owner, stretch = np.divmod(np.arange(chains * each), each)
        walkers = walkers_of(chain, chains, owner, stretch)
        nuts = Nuts(self.lowered, self.theirs, walkers.state, rng, self.options.get("nuts", {}))
        for _ in range(-(-max(tune, NUTS_TUNE) // owner.size)):
            _turn(chain, walkers, nuts, rng)
        nuts.step.stop_tuning()
        length = -(-draws // each)
        for time in range(length):
            report, place = _turn(chain, walkers, nuts, rng), stretch * length + time
            wanted = np.flatnonzero(place < draws)
            for name, values in self.statistics.items():
                values[owner[wanted], place[wanted]] = report[name][wanted]
            yield owner[wanted], place[wanted], walkers.state.members(wanted)


def _turn(chain: Chain, walkers: Walkers, nuts: Nuts, rng: np.random.Generator) -> dict[str, Array]:
    state = chain.draws(walkers, 1, rng)
    report = nuts.move(state)
    walkers.restart(state)
    # NUTS sums a mixture's components out, so those that the walkers hold no longer apply.
    if any(variable.hidden for variable in chain.structure.graph.discrete):
        with np.errstate(all="ignore"):
            DiscreteDraw(chain.structure)(walkers, rng)
    return report
