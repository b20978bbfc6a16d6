"""Warms the walkers up until they agree and have forgotten their starts, then draws from them."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.flips import switch_count
from pymc_mbml.algorithms.chain.kernel import Kernel, dimensions, widest_collapse
from pymc_mbml.algorithms.chain.starts import dispersed
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.collapse import leftover
from pymc_mbml.algorithms.exact import blame_point
from pymc_mbml.answer import Answer
from pymc_mbml.arrays import Array, is_impossible
from pymc_mbml.blocks.conjugate import improper
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.expressions.space import FEATURES
from pymc_mbml.graph import State

FIRST_WINDOW, GROWTH = 8, 1.5
MOST_SWEEPS, MOST_WORK, LEAST_BUDGET = 2100, 2e10, 300
WATCHED = 100
"""Elements of each kind, continuous and discrete, whose autocorrelation is measured."""
LONGEST_THINNING = 40
CATCH_UP = 30
APART = 7
"""Walkers that lie this many of their own sds apart, window after window, will not meet."""


def batch_size(structure: Structure) -> int:
    """As many walkers as make NumPy's overhead small beside the arithmetic."""
    return int(np.clip(3e5 / structure.cost, 2 if structure.cost > 2e6 else 4, 192))


def autocorrelation_time(trace: Array, floor: Array) -> Array:
    """The integrated time of each quantity in a trace (quantities, walkers, sweeps).

    It is measured about the mean of all walkers, so walkers that disagree make it long.
    `floor` is added to each variance, to quieten events that are too rare to measure.
    """
    length = trace.shape[2]
    gaps = trace - trace.mean(axis=(1, 2), keepdims=True)
    power = (abs(np.fft.rfft(gaps, 2 * length)) ** 2).mean(axis=1)
    covariance = np.fft.irfft(power)[:, : max(length * 2 // 3, 2)]
    covariance /= length - np.arange(covariance.shape[1])
    correlation = covariance / np.maximum(covariance[:, :1] + floor, 1e-300)
    noise = 1 / np.sqrt(trace.shape[1] * length)
    alive = np.logical_and.accumulate(correlation[:, 1:] > noise, axis=1)
    return 1 + 2 * (correlation[:, 1:] * alive).sum(axis=1)


class Chain:
    """After construction the kernel is frozen. `mixed` says whether warm-up came to an end."""

    def __init__(
        self,
        structure: Structure,
        batch: int,
        rng: np.random.Generator,
        guess: Answer | None = None,
        starts: list[dict[str, Any]] | None = None,
        least_sweeps: int = 0,
    ) -> None:
        self.structure = structure
        self.kernel = Kernel(structure, getattr(getattr(guess, "loop", None), "side", None))
        self.walkers = dispersed(self.kernel, batch, rng, guess, starts or [])
        self._judge = widest_collapse(structure, whole=True)
        self._choose_watched(rng)
        self.time, self.mixed, self.slowest = 1.0, False, ""
        self._warm_up(rng, least_sweeps)

    def _choose_watched(self, rng: np.random.Generator) -> None:
        def some(variables: list[Any], rows: Any) -> list[tuple[str, int]]:
            each = max(1, WATCHED // max(len(variables), 1))
            picks = [(v.name, row) for v in variables for row in _sample(rows(v), each, rng)]
            return [picks[place] for place in _sample(slice(0, len(picks)), WATCHED, rng)]

        def rows(variable: Any) -> slice:
            support = variable.segment.support
            return variable.segment.rows("log" if "reciprocal" in FEATURES[support] else "value")

        continuous = some(self.structure.moving, rows)
        discrete = some(
            [v for v in self.structure.graph.discrete if not v.hidden], lambda v: v.rows
        )
        self._names = [name for name, _ in continuous + discrete]
        self._rows = [np.array([row for _, row in each], int) for each in (continuous, discrete)]
        self._floor = np.r_[np.zeros(len(continuous)), np.full(len(discrete), 0.03)][:, None]

    def _score(self) -> Array:
        walkers = self.walkers
        return self._judge(walkers.features, walkers.weights).log_density

    def _warm_up(self, rng: np.random.Generator, least_sweeps: int) -> None:
        done, apart, length, spreads = 0, 0, FIRST_WINDOW, []
        for window in count(1):
            trace, scores = self._window(length, rng)
            done += length
            kept, impossible = self._survivors(scores), is_impossible(scores[-1])
            if not impossible.all():
                self._require_finite(kept)
            # One that climbs fast enough to catch up may be heading for another mode.
            climbing = ~kept & ~impossible & (window < 5)
            climbing &= CATCH_UP * (scores[-1] - scores[0]) > scores[-1].max() - scores[-1]
            with np.errstate(all="ignore"):
                times = np.fmin(autocorrelation_time(trace[:, kept], self._floor), 2 * length)
                spreads.append(trace[:, kept].std(axis=(1, 2)))
                within = np.sqrt(trace[:, kept].var(axis=2).mean(axis=1) + self._floor[:, 0])
                apart = apart + 1 if (spreads[-1] > APART * within).any() else 0
            if times.size:
                self.time, self.slowest = float(times.max()), self._names[np.argmax(times)]
            settled = not impossible.any() and (kept.all() or window > 6)
            enough = window > 1 + self.kernel.adapts and done >= least_sweeps
            self.mixed = settled and enough and length >= 3 * self.time and self._moves(trace)
            if not (stays := kept | climbing).all():
                clones = rng.choice(np.flatnonzero(kept), kept.size)
                self.walkers = self.walkers.members(np.where(stays, np.arange(kept.size), clones))
            self.kernel.refit(self.walkers, rng)
            learning = window < 8 and any(move.is_learning for move in self.kernel.moves)
            finished = (
                not self.kernel.hasten(self.time, self.slowest) and self.mixed and not learning
            )
            budget = np.clip(
                MOST_WORK / (kept.size * self.kernel.work + self.kernel.overhead),
                LEAST_BUDGET,
                MOST_SWEEPS,
            )
            hopeless = (window > 7 and (impossible.all() or apart > 3)) or _runs_away(spreads)
            if finished or hopeless or done + length > max(budget, least_sweeps + length):
                break
            if length < 3 * self.time or window > 3:
                length = int(length * GROWTH)
        if impossible.all():
            self._explain_impossible()
        self.walkers.tuning = False

    def _require_finite(self, kept: Array) -> None:
        """Walkers at the very edge of floating point have not been held back by anything."""
        for variable in self.structure.others:
            z = Coordinates([variable]).read(self.walkers.features[:, kept])
            support = variable.segment.support
            # A vague prior on a scale may reach far towards zero, but not far upwards.
            flown = np.mean(z > 200 if support == "positive" else ~(abs(z) < 1e100), axis=1) > 0.1
            sunk = np.mean(abs(z) > 300, axis=1) > 0.9
            if flown.any() or (sunk.any() and support not in ("real", "integer")):
                raise improper(variable.name)

    def _moves(self, trace: Array) -> bool:
        """Gibbs sweeps over part of a loopy graph can be stuck for good, behind its constraints."""
        solver = self.structure.discrete_solver()
        if solver is None or solver.exact:
            return not self._rows[0].size or bool(np.ptp(trace[: self._rows[0].size], axis=2).any())
        return bool(np.ptp(trace, axis=2).any())

    def _window(self, length: int, rng: np.random.Generator) -> tuple[Array, Array]:
        walkers, (continuous, discrete) = self.walkers, self._rows
        walkers.tuning = True
        trace, scores = np.empty((len(self._names), walkers.state.batch, length)), []
        for sweep in range(length):
            self.kernel.sweep(walkers, rng)
            trace[: continuous.size, :, sweep] = walkers.features[continuous]
            trace[continuous.size :, :, sweep] = walkers.state.states[discrete]
            if sweep in (length * 3 // 4 - 1, length - 1):
                scores.append(self._score())
        return trace, np.array(scores)

    def _survivors(self, scores: Array) -> Array:
        """The walkers whose density is not hopelessly below that of the best."""
        last = scores[-1]
        if is_impossible(last).all():
            return last == last.max()  # the fewest broken constraints
        possible = ~is_impossible(scores).any(axis=0)
        jitter = np.median(abs(scores[-1] - scores[0])[possible]) if possible.any() else 0
        margin = 12 + 4 * np.sqrt(dimensions(leftover(self._judge))) + 8 * jitter
        margin += 3 * switch_count(self.structure)  # many poorer settings can outweigh the best one
        return (scores.max(axis=0) >= last.max() - margin) & ~is_impossible(last)

    def _explain_impossible(self) -> None:
        walkers = self.walkers.members(np.zeros(1, int))
        found = self._judge(walkers.features, walkers.weights)
        if found.discrete is not None and is_impossible(found.discrete.log_normaliser).all():
            raise self.structure.blame(self.structure.tables(walkers.features))
        for block, parameters in found.conjugates.items():
            block.require_proper(parameters)
        if found.gaussian is not None:
            found.gaussian.require_proper()
        raise blame_point(self.structure, walkers.features, walkers.state.states)

    @property
    def thinning(self) -> int:
        """The sweeps in one kept draw."""
        return int(np.clip(np.ceil(self.time / 2), 1, LONGEST_THINNING))

    def run(self, walkers: Walkers, rng: np.random.Generator) -> Iterator[State]:
        """Kept draws of some walkers, without end."""
        while True:
            for _ in range(self.thinning):
                self.kernel.sweep(walkers, rng)
            yield State(walkers.features.copy(), walkers.state.states.copy())


def _runs_away(spreads: list[Array]) -> bool:
    """Whether some quantity's spread has doubled in each of the last several windows."""
    recent = np.array(spreads[-6:])
    return len(spreads) > 6 and bool((recent[1:] > 2 * recent[:-1]).all(axis=0).any())


def _sample(rows: slice, most: int, rng: np.random.Generator) -> Array:
    size = rows.stop - rows.start
    return rows.start + rng.choice(size, min(most, size), replace=False)
