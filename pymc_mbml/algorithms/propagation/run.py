"""Starts the loop, breaks symmetry, damps it and stops it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from pymc_mbml.algorithms.propagation.acceleration import in_sds
from pymc_mbml.algorithms.propagation.ascent import ascend
from pymc_mbml.algorithms.propagation.factorised import Factorised
from pymc_mbml.algorithms.propagation.leaps import NEARLY_LINEAR, Leaps
from pymc_mbml.algorithms.propagation.loop import Propagation
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.blocks.reasons import why_in_no_block
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.blocks.symmetry import has_alike_outcomes
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.factors.part import Weights

RESTARTS = 4
FIRST_SWEEPS = 15
SHORTEST_STEP = 0.03
SLOW_RATE = 0.3
"""The ratio of one change to the last from which leaps repay their cost."""


@dataclass(frozen=True)
class Settings:
    """`tolerance` is the distance left to the fixed point, in posterior sds."""

    variational: bool = False
    factorized: bool = False
    tolerance: float = 0.01
    max_iterations: int = 1000
    on_sweep: Callable[[Propagation], None] | None = None


def obstacle(structure: Structure, settings: Settings) -> str | None:
    """Why the loop cannot run, in the user's terms."""
    graph, gaussian = structure.graph, structure.gaussian
    if structure.others:
        return why_in_no_block(structure)
    if gaussian is None:
        return None
    for site in gaussian.sites:
        names = (
            quoted(site.part.factor.names),
            quoted(graph.names_in(site.part.variables & gaussian.mask)),
        )
        if settings.variational:
            return f"the density of {names[0]} is not conjugate to {names[1]}"
        for block in structure.conjugates:
            if block.coupled & gaussian.mask and block.mask & site.part.variables:
                return (
                    f"the density of {names[0]} multiplies a term in {names[1]} by another variable"
                )
        if site.part.factor.scope and (settings.factorized or gaussian.solver is None):
            return f"{names[0]} needs {names[1]} as a joint Gaussian"
    whole = all(quadratic.whole for quadratic in gaussian.quadratics)
    members = quoted([variable.name for variable in gaussian.variables])
    if (settings.variational or not whole) and gaussian.solver is None:
        return f"{members} is too large for a joint Gaussian"
    if settings.factorized and not whole:
        return f"a product of elements of {members} has no factorised form"
    return None


def propagate(structure: Structure, settings: Settings, rng: np.random.Generator) -> "Propagated":
    if reason := obstacle(structure, settings):
        algorithm = (
            "Variational message passing" if settings.variational else "Expectation propagation"
        )
        raise UnsupportedModelError(
            f'{algorithm} cannot run: {reason}. Use method="auto", or mb.sample.'
        )
    with np.errstate(all="ignore"):
        loop = _started(structure, settings, rng)
        if settings.variational:
            converged, iterations, bounds = ascend(
                loop, settings.tolerance, settings.max_iterations, settings.on_sweep
            )
        else:
            loop.add_sites()
            (converged, iterations), bounds = _iterate(loop, settings), []
    return Propagated(loop, settings, converged, iterations, bounds)


def _started(structure: Structure, settings: Settings, rng: np.random.Generator) -> Propagation:
    """The loop after as many variational sweeps as it needs to start well."""

    def fresh(seeds: Weights | None = None) -> Propagation:
        loop = Propagation(structure, settings.variational, settings.factorized)
        loop.start(seeds)
        return loop

    def bound_after_first_sweeps(loop: Propagation) -> float:
        return ascend(loop, 0.1, FIRST_SWEEPS, None)[2][-1]

    loop = fresh()
    if not any(block.gated for block in structure.blocks):
        return loop
    if loop.side:
        loop.side.update(loop.beliefs.gaussian, loop.beliefs.features, loop.weights, 1.0)
    tied = loop.side or any(block.coupled for block in structure.conjugates)
    if (symmetric := _is_symmetric(loop)) or (loop.side and _starves_an_outcome(loop)):
        loops = [fresh(_seeds(structure, rng)) for _ in range(RESTARTS)] + [loop] * (not symmetric)
        scores = [bound_after_first_sweeps(each) for each in loops]
        return loops[int(np.argmax(np.nan_to_num(scores, nan=-np.inf)))]
    if tied and not settings.variational:
        bound_after_first_sweeps(loop)
    return loop


def _starves_an_outcome(loop: Propagation) -> bool:
    """A component under a vague prior explains no row at first, and then never learns."""
    loop.solve_discrete()
    for place, factor in enumerate(loop.structure.scoped):
        if factor.expression.variables & loop.side.block.mask:
            counts = loop.beliefs.discrete.counts(place).reshape(factor.kinds, -1)
            if counts.sum(axis=0).min() < 1e-3 * factor.kind.size:
                return True
    return False


def _is_symmetric(loop: Propagation) -> bool:
    """Whether two outcomes of some data read different variables, yet look alike a priori."""
    data = (f for f in loop.structure.scoped if f.sources[0].is_data)
    return any(has_alike_outcomes(f, loop.expected(f, loop.beliefs.features)) for f in data)


def _seeds(structure: Structure, rng: np.random.Generator) -> Weights:
    """A few rows for each state of the discrete elements, as k-means starts from a few points."""
    states = np.reshape(rng.integers(structure.graph.sizes), (-1, 1)).astype(np.int32)
    seeds = {}
    for factor in structure.scoped:
        assert factor.scope is not None
        owner = factor.scope.ports.max(axis=0)
        owners = np.unique(owner)
        # Scattered tables, such as those of words or raters, need many rows to tell states apart.
        reach = factor.expression.variables and max(
            segment.size for segment in structure.graph.space.within(factor.expression.variables)
        )
        wanted = max(factor.outcomes * 2, int(reach * owners.size / owner.size))
        chosen = np.isin(owner, rng.permutation(owners)[:wanted]) | (not factor.sources[0].is_data)
        entries = factor.entries(states)[chosen, 0]
        seeds[factor] = np.bincount(entries, minlength=factor.expression.size)[:, None] * 1.0
    return seeds


def _iterate(loop: Propagation, settings: Settings) -> tuple[bool, int]:
    """Sweep with sites until the beliefs settle. Returns whether they did, and the sweeps."""
    step, rate, leaps = 1.0, 0.5, Leaps(loop)
    position, last, last_size = loop.moments(), np.zeros(1), np.inf
    for iteration in range(1, settings.max_iterations + 1):
        if not loop.sweep(step):
            return False, iteration
        if settings.on_sweep:
            settings.on_sweep(loop)
        position, before = loop.moments(), position
        change = in_sds(position, before) / step
        size, last_step = abs(change).max(initial=0), step
        if iteration > 1 and size and not leaps.leapt:
            echo = change @ last / (last @ last)
            rate = max(echo, size / last_size if echo > 0 else 0)
            if echo < -0.4 and iteration > 2:
                step = max(step / (1 - max(echo, -1.5)) * 1.2, SHORTEST_STEP)
            elif echo > 0.7:
                step = min(1.0, 1.1 * step)
        # With a steady rate of convergence, the changes still to come are a geometric series.
        remaining = size * max(step * min(rate, 0.99) / (1 - min(rate, 0.99)), 0.25)
        if size < 1e-9 or (remaining < settings.tolerance and iteration > 1 and not leaps.leapt):
            return True, iteration
        slow = iteration > 1 and rate >= SLOW_RATE
        altered = (slow and size < NEARLY_LINEAR and loop.solve_for_means()) or step != last_step
        if altered or not slow or iteration == settings.max_iterations:
            leaps.pause()
        elif (distance := leaps.attempt(change, position)) is not None:
            if max(distance / 2, size) < settings.tolerance:  # a leap covers most of the way
                return True, iteration
            position = loop.moments()
        last, last_size = change, size
    return False, settings.max_iterations


class Propagated(Solved):
    def __init__(
        self,
        loop: Propagation,
        settings: Settings,
        converged: bool,
        iterations: int,
        bounds: list[float],
    ) -> None:
        factorised = settings.factorized or isinstance(loop.side, Factorised)
        loopy = loop.solver is not None and not loop.solver.exact
        variational_parts = any(block.coupled for block in loop.structure.conjugates)

        @cache
        def evidence() -> float | None:
            if settings.variational or factorised or loopy or variational_parts or not converged:
                return None
            with np.errstate(all="ignore"):
                estimate = loop.objective()
            return estimate if np.isfinite(estimate) else None

        method = "vmp" if settings.variational else "ep"
        super().__init__(
            loop.structure, loop.beliefs, method + ", factorised" * factorised, False, evidence
        )
        loop.write_expectations()
        if loop.solver:
            with np.errstate(all="ignore"):
                loop.solve_discrete(checks=False)
            converged &= loop.beliefs.discrete.converged
        for sites in loop.conjugate_sites:
            sites.release()
        self.loop, self.converged, self.iterations = loop, bool(converged), iterations
        self.bounds = tuple(bounds)
