"""Warms the walkers up until they agree and have forgotten their starts, then draws from them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any

import numpy as np

from pymc_mbml.algorithms.chain.coordinates import Coordinates
from pymc_mbml.algorithms.chain.flips import switch_count
from pymc_mbml.algorithms.chain.kernel import SMALL_MODEL, Kernel, dimensions, widest_collapse
from pymc_mbml.algorithms.chain.starts import dispersed
from pymc_mbml.algorithms.chain.walkers import Walkers
from pymc_mbml.algorithms.collapse import leftover
from pymc_mbml.algorithms.exact import require_posterior
from pymc_mbml.answer import Answer
from pymc_mbml.arrays import Array, is_impossible
from pymc_mbml.blocks.conjugate import improper
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.blocks.symmetry import has_alike_components
from pymc_mbml.expressions.space import FEATURES
from pymc_mbml.graph import State
from pymc_mbml.threads import one_blas_thread

FIRST_WINDOW, GROWTH = 8, 1.5
MOST_SWEEPS, MOST_WORK, LEAST_BUDGET = 2100, 2e10, 300
WATCHED = 100
"""Elements of each kind, continuous and discrete, whose autocorrelation is measured."""
LONGEST_THINNING = 40
WORTH_A_THREAD = 1.5e6  # below this, two threads mostly wait for each other
CATCH_UP, SETTLING = 30, 6
TRIAL_WINDOWS, TRIAL_RELAXATION = (24, 100), 0.55
APART = 5
"""Walkers that lie this many of their own sds apart, window after window, will not meet."""


def batch_size(structure: Structure) -> int:
    """More walkers spread NumPy's overhead, but each has to be warmed up."""
    cost = structure.cost
    return int(np.clip(min(3000 / np.sqrt(cost), 4e5 / cost), 2 if cost > 2e6 else 4, 192))


def autocorrelation_time(trace: Array, floor: Array) -> Array:
    """The integrated time of each quantity in a trace (quantities, walkers, sweeps).

    It is measured about the mean of all walkers, so walkers that disagree make it long.
    `floor` is added to each variance, to quieten events that are too rare to measure.
    Lags are taken in pairs, as a slow drift can hide behind correlations that alternate in sign.
    """
    length = trace.shape[2]
    gaps = trace - trace.mean(axis=(1, 2), keepdims=True)
    power = (abs(np.fft.rfft(gaps, 2 * length)) ** 2).mean(axis=1)
    covariance = np.fft.irfft(power)[:, : 2 * max(length // 3, 1)]
    covariance /= length - np.arange(covariance.shape[1])
    correlation = covariance / np.maximum(covariance[:, :1] + floor, 1e-300)
    pairs, noise = correlation[:, 2::2] + correlation[:, 3::2], 2 / np.sqrt(trace[:1].size or 1)
    alive = np.logical_and.accumulate(pairs > noise, axis=1)
    return 1 + 2 * np.maximum(correlation[:, 1] + (pairs * alive).sum(axis=1), 0)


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
        most_sweeps: int | None = None,
    ) -> None:
        self.structure, self._most_sweeps = structure, most_sweeps or np.inf
        self.kernel = Kernel(structure, getattr(getattr(guess, "loop", None), "side", None))
        self.walkers = dispersed(self.kernel, batch, rng, guess, starts or [])
        self._judge = widest_collapse(structure, whole=True)
        self._score_sd = np.sqrt(dimensions(leftover(self._judge)))  # roughly, once mixed
        self._choose_watched(rng)
        self.time, self.mixed, self.slowest = 1.0, False, ""
        with self.blas_threads():
            self.warm_up(rng, least_sweeps)

    def blas_threads(self) -> AbstractContextManager[None]:
        """On a small model they gain nothing, and they crawl if the machine is busy."""
        return one_blas_thread() if self.structure.cost <= SMALL_MODEL else nullcontext()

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

    def warm_up(self, rng: np.random.Generator, least_sweeps: int = 0) -> None:
        """Tune in ever longer windows, until one is long beside the autocorrelation time."""
        done, apart, length, spreads = 0, 0, max(FIRST_WINDOW, int(2 * self.time)), []
        level, relabelled = np.inf, False
        for window in count(1):
            trace, scores = self._window(length, rng)
            done, impossible = done + length, is_impossible(scores[-1])
            kept = self._cull(scores, trace, window, rng)
            spread, within = self._measure(trace[:, kept])
            spreads.append(spread)
            apart = apart + 1 if (spread > APART * within).any() else 0
            level, before = np.median(scores[-1, kept]), level
            rising = level - before > 3 + 5 * (self._score_sd + _jitter(scores)) / np.sqrt(
                kept.sum()
            )
            settled = not (impossible.any() or rising) and (kept.all() or window > 6)
            enough = window > 1 + self.kernel.adapts and done >= least_sweeps
            self.mixed = settled and enough and length >= 3 * self.time and self._moves(trace)
            self.kernel.refit(self.walkers, rng)
            if window > 1 and not (rising or relabelled):
                relabelled = True
                self.mixed &= not self._relabel_one(rng)
            learning = window < 8 and any(move.is_learning for move in self.kernel.moves)
            changed = self._adapt_moves(settled and window > 1, rng)
            self.walkers.memo = None  # a move that now runs alone may not have done so just before
            budget = np.clip(MOST_WORK / self.kernel.effort(kept.size), LEAST_BUDGET, MOST_SWEEPS)
            hopeless = (window > 7 and (impossible.all() or apart > 3)) or _runs_away(spreads)
            spent = done + length > max(min(budget, self._most_sweeps), least_sweeps + length)
            if (self.mixed and not (changed or learning)) or hopeless or spent:
                break
            if (length < 3 * self.time or window > 3) and not (rising and kept.size > 32):
                length = int(length * GROWTH)
        if impossible.all():
            self._explain_impossible()
        if apart and not self.mixed:  # no thinning joins separate modes, so thin for each one
            self.kernel.drop_summed()
            slowest, trace = self.slowest, self._window(min(length, 100), rng)[0]
            self._measure(trace - trace.mean(axis=2, keepdims=True))
            self.slowest = slowest
        self.walkers.tuning = False

    def _adapt_moves(self, settled: bool, rng: np.random.Generator) -> bool:
        """Returns whether they changed, so that the autocorrelation time must be measured again."""
        if self.kernel.try_relabelling(self.time, self.walkers, rng):
            return True
        changed = self.kernel.hasten(self.time, self.slowest)
        return (settled and self.kernel.relax(self.time)) or changed

    def try_gibbs_alone(self, rng: np.random.Generator) -> None:
        """Steps with the discrete elements summed out are dear. They repay that in estimates, by
        their slopes, but in draws only where Gibbs creeps."""
        kernel = self.kernel
        if not (self.mixed and kernel.sums_discrete):
            return
        moves, relaxation, measured = kernel.moves, kernel.relaxation, (self.time, self.slowest)
        price = kernel.work * self.thinning
        kernel.drop_summed()
        kernel.set_relaxation(TRIAL_RELAXATION)
        for length in TRIAL_WINDOWS:
            self._measure(self._window(length, rng)[0])
            if kernel.work * self.time / 2 > price:
                break
        if self.time / 2 > LONGEST_THINNING or kernel.work * self.thinning > price:
            kernel.moves, (self.time, self.slowest) = moves, measured
            kernel.set_relaxation(relaxation)
        self.walkers.restart(self.walkers.state)
        self.walkers.tuning = False

    def _cull(self, scores: Array, trace: Array, window: int, rng: np.random.Generator) -> Array:
        """Replace hopeless walkers by copies of others. Returns those that are with the best."""
        kept, impossible = self._survivors(scores), is_impossible(scores[-1])
        if not impossible.all():
            self._require_finite(kept)
            kept &= window < 2 or ~self._in_negligible_mode(scores, trace, kept)
        # One that climbs fast enough to catch up may be heading for another mode.
        climbing = CATCH_UP * (scores[-1] - scores[0]) > scores[-1].max() - scores[-1]
        if not (stays := kept | (climbing & ~impossible & (window < 5))).all():
            clones = rng.choice(np.flatnonzero(kept), kept.size)
            self.walkers = self.walkers.members(np.where(stays, np.arange(kept.size), clones))
        return kept

    def _measure(self, trace: Array) -> tuple[Array, Array]:
        """Set the autocorrelation time. Returns the sds over all walkers, and within each."""
        with np.errstate(all="ignore"):
            times = np.fmin(autocorrelation_time(trace, self._floor), 2 * trace.shape[2])
            within = np.sqrt(trace.var(axis=2).mean(axis=1) + self._floor[:, 0])
            if times.size:
                self.time, self.slowest = float(times.max()), self._names[np.argmax(times)]
            return trace.std(axis=(1, 2)), within

    def _relabel_one(self, rng: np.random.Generator) -> bool:
        """Where components look alike a priori, send one walker to the mode with their labels
        shifted. A handful of walkers could otherwise all agree on one labelling by chance."""
        structure, state = self.structure, self.walkers.state
        if state.batch > 32 or not has_alike_components(structure, rng):
            return False
        shifted = self.walkers.members(np.argmax(self._score(), keepdims=True))
        shifted.set_states(
            ((shifted.state.states + 1) % structure.graph.sizes[:, None]).astype(np.int32)
        )
        for _ in range(SETTLING):  # a first precision is drawn about the old mean
            self.kernel.scatter(shifted, rng)
        self.walkers = Walkers(
            structure, State.joined([state.members(np.arange(state.batch - 1)), shifted.state])
        )
        return True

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
        walkers.tuning, walkers.memo = True, None  # the moves may have changed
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
        margin = 12 + 4 * self._score_sd + 8 * _jitter(scores)
        margin += 3 * switch_count(self.structure)  # many poorer settings can outweigh the best one
        return (scores.max(axis=0) >= last.max() - margin) & ~is_impossible(last)

    def _in_negligible_mode(self, scores: Array, trace: Array, kept: Array) -> Array:
        """The walkers whose density is well below the typical one, even with credit for any larger
        volume that they roam. That can be judged only where every element is watched."""
        watched = self._rows[0].size
        if watched < sum(variable.segment.size for variable in self.structure.moving):
            return np.zeros_like(kept)
        with np.errstate(all="ignore"):
            spread = np.log(trace[:watched].std(axis=2) + 1e-300)
        volume = (spread - np.median(spread[:, kept], axis=1, keepdims=True)).clip(-1).sum(axis=0)
        margin = 8 + 2 * self._score_sd + 3 * switch_count(self.structure)
        return scores.max(axis=0) + np.fmax(volume, 0) < np.median(scores[-1, kept]) - margin

    def _explain_impossible(self) -> None:
        walkers = self.walkers.members(np.zeros(1, int))
        found = self._judge(walkers.features, walkers.weights)
        require_posterior(self.structure, found, walkers.state.states)

    @property
    def thinning(self) -> int:
        """The sweeps in one kept draw."""
        squared = self.kernel.relaxation**2
        time = max(self.time, (1 + squared) / (1 - squared))  # relaxed draws' squares are slow
        sweeps = int(np.clip(np.ceil(time / 2), 1, LONGEST_THINNING))
        return sweeps | bool(squared)  # an even number of relaxed draws would land where it began

    def draws(self, walkers: Walkers, count: int, rng: np.random.Generator) -> State:
        """Advance some walkers by `count` kept draws, which come in order of time, then of walker.

        A large batch runs as two halves on two threads. The split depends on the model alone, so
        the draws do not depend on the machine.
        """
        batch = walkers.state.batch
        if batch < 2 or batch * self.structure.cost < WORTH_A_THREAD:
            with self.blas_threads():
                return State.joined(self._run(walkers, count, rng))
        halves = [walkers.members(half) for half in np.array_split(np.arange(batch), 2)]
        with one_blas_thread(), ThreadPoolExecutor(2) as pool:
            runs = list(pool.map(self._run, halves, (count, count), rng.spawn(2)))
        walkers.restart(State.joined([half.state for half in halves]))
        return State.joined([state for pair in zip(*runs, strict=True) for state in pair])

    def _run(self, walkers: Walkers, count: int, rng: np.random.Generator) -> list[State]:
        states = []
        for _ in range(count):
            for _ in range(self.thinning):
                self.kernel.sweep(walkers, rng)
            states.append(State(walkers.features.copy(), walkers.state.states.copy()))
        return states


def _jitter(scores: Array) -> float:
    """How much a walker's score typically changed late in the window."""
    possible = ~is_impossible(scores).any(axis=0)
    return np.median(abs(scores[-1] - scores[0])[possible]) if possible.any() else 0


def _runs_away(spreads: list[Array]) -> bool:
    """Whether some quantity's spread has doubled in each of the last several windows."""
    recent = np.array(spreads[-6:])
    return len(spreads) > 6 and bool((recent[1:] > 2 * recent[:-1]).all(axis=0).any())


def _sample(rows: slice, most: int, rng: np.random.Generator) -> Array:
    size = rows.stop - rows.start
    return rows.start + rng.choice(size, min(most, size), replace=False)
