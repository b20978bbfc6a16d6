"""Time the contenders for a job, each in a fresh process, and check that their answers agree."""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from comparisons.benchmarks.isolation import in_fresh_process
from comparisons.benchmarks.table import Row

STANDARD_ERRORS = 5
"""How far two samplers may differ by chance, in the worst of thousands of means and sds."""

UNTIMED_IMPORTS = "pymc", "arviz", "numba", "pymc_mbml"


@dataclass(frozen=True)
class Setup:
    """What the command line says about the data."""

    quick: bool = False
    quiz: Path | None = None
    games: Path | None = None

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Problem:
    """What every contender is given. `draws` is for each chain of a sampler."""

    description: str
    data: dict[str, Any]
    draws: int = 1000


@dataclass(frozen=True)
class Answer:
    """Posterior means and sds. Samplers add a Monte Carlo error for each, and their least ESS."""

    values: np.ndarray
    unit: np.ndarray | float = 1.0
    error: np.ndarray | float = 0.0
    ess: float | None = None

    @classmethod
    def of_moments(cls, mean: Any, sd: Any) -> "Answer":
        """To be compared in units of the posterior sd."""
        return cls(np.stack([np.ravel(mean), np.ravel(sd)]), np.ravel(sd))


@dataclass(frozen=True)
class Contender:
    """`prepare` is not timed. It returns the call that is, which takes the number of the run."""

    label: str
    prepare: Callable[[Problem], Callable[[int], Any]]
    imports: tuple[str, ...] = ()
    """A peer's modules. The first has the name of its package."""
    warm_up_draws: int | None = None
    """If it keeps compiled code on disk, the draws for a rehearsal in another process."""

    @property
    def missing(self) -> bool:
        return bool(self.imports) and find_spec(self.imports[0]) is None

    @property
    def title(self) -> str:
        if not self.imports or self.missing:
            return self.label
        return f"{self.label} ({metadata.version(self.imports[0])})"


@dataclass(frozen=True)
class Race:
    ours: Contender
    peer: Contender | None = None
    target: float | None = None
    """How many times as fast as the peer. With no peer, the most seconds."""


@dataclass(frozen=True)
class Job:
    name: str
    pose: Callable[[Setup], Problem]
    races: tuple[Race, ...]
    tolerance: float
    """How far answers may differ, beyond Monte Carlo error: in posterior sds or in probability."""
    runs: int = 1
    """The time is the median over this many calls, each on data of its own."""
    read: Callable[[Any], Answer] | None = None
    """Turns the result of a call into an answer, off the clock, unless it is one already."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    answer: Answer

    @property
    def speed(self) -> float:
        return (1 if self.answer.ess is None else self.answer.ess) / self.seconds

    def __str__(self) -> str:
        taken = f"{1000 * self.seconds:.3g} ms" if self.seconds < 1 else f"{self.seconds:.3g} s"
        return taken if self.answer.ess is None else f"{taken}, ESS {self.answer.ess:,.0f}"


def timed(job: Job, contender: Contender, problem: Problem) -> Iterator[Timing]:
    for module in *UNTIMED_IMPORTS, *contender.imports:
        import_module(module)
    call, seconds = contender.prepare(problem), []
    gc.collect()  # or the imports' garbage is collected on the clock
    for run in range(job.runs):
        start = time.perf_counter()
        result = call(run)
        seconds.append(time.perf_counter() - start)
    yield Timing(median(seconds), job.read(result) if job.read else result)


def measure(job: Job, contender: Contender, problem: Problem, rehearse: bool) -> Timing | str:
    """The timing, or why there is none."""
    if contender.missing:
        return "not installed"
    if rehearse and contender.warm_up_draws is not None:
        short = replace(problem, draws=contender.warm_up_draws)
        in_fresh_process(partial(timed, replace(job, runs=1, read=_nothing), contender, short))
    timings, failure = in_fresh_process(partial(timed, job, contender, problem))
    result = failure or timings[0]
    print(f"{job.name}: {contender.label}: {result}", file=sys.stderr, flush=True)
    return result


def _nothing(result: Any) -> Answer:
    return Answer(np.empty(0))


def agreement(ours: Answer, theirs: Answer, tolerance: float) -> tuple[bool, float]:
    """Whether two answers agree, and their largest difference."""
    if ours.values.shape != theirs.values.shape:
        return False, np.inf
    gap = abs(ours.values - theirs.values) / theirs.unit
    chance = STANDARD_ERRORS * np.hypot(ours.error, theirs.error) / theirs.unit
    return bool(np.all(gap <= tolerance + chance)), float(gap.max())


def judge(job: Job, race: Race, problem: Problem, results: dict[Contender, Timing | str]) -> Row:
    """A ratio is given only where the answers agree."""
    ours = results[race.ours]
    row = Row(job.name, problem.description, race.ours.title, str(ours))
    if race.peer is None:
        if race.target is None or isinstance(ours, str):
            return row
        verdict = "met" if ours.seconds <= race.target else "missed"
        return row._replace(target=f"{1000 * race.target:g} ms, {verdict}")
    theirs = results[race.peer]
    row = row._replace(peer=race.peer.title, theirs=str(theirs))
    if isinstance(ours, str) or isinstance(theirs, str):
        return row
    agrees, gap = agreement(ours.answer, theirs.answer, job.tolerance)
    if not agrees:
        return row._replace(gap=f"{gap:.2g}, DISAGREE")
    ratio = ours.speed / theirs.speed
    row = row._replace(gap=f"{gap:.2g}", ratio=f"{ratio:.0f}" if ratio >= 100 else f"{ratio:.3g}")
    if race.target is None:
        return row
    return row._replace(target=f"{race.target:g}, {'met' if ratio >= race.target else 'missed'}")


def run_job(job: Job, problem: Problem, rehearse: bool) -> list[Row]:
    entered = dict.fromkeys(each for race in job.races for each in (race.ours, race.peer) if each)
    results = {each: measure(job, each, problem, rehearse) for each in entered}
    return [judge(job, race, problem, results) for race in job.races]
