"""What will be done with a model, and why. A plan follows the model's data."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm

from pymc_mbml.algorithms.choice import answer, exact_solver, require_movable
from pymc_mbml.algorithms.network import Rerun
from pymc_mbml.algorithms.outline import block_lines, route
from pymc_mbml.algorithms.propagation.run import Settings
from pymc_mbml.answer import Answer
from pymc_mbml.arrays import keep_freed_memory
from pymc_mbml.blocks.sharing import left_to_pymc
from pymc_mbml.blocks.structure import Structure
from pymc_mbml.errors import UnsupportedModelError, quoted
from pymc_mbml.lowering.lowered import Lowered
from pymc_mbml.lowering.model import Lowering
from pymc_mbml.results.posterior import Posterior, first_draw
from pymc_mbml.streaming.prior import prior_from
from pymc_mbml.streaming.stream import Stream, free_names


@dataclass
class Share:
    """Which free variables message passing draws, and which PyMC does."""

    ours: list[str]
    theirs: list[str]
    reason: str = ""
    exact: bool = False
    blocks: list[tuple[str, list[str]]] = field(default_factory=list)
    lowered: Any = None
    structure: Any = None


class Plan:
    """The analysis of a model. Print it to see the blocks, and the method for each.

    It can be run again and again. Each run reads the model's data as they are then, and reuses
    whatever analysis they leave valid.
    """

    def __init__(self, model: Any = None) -> None:
        keep_freed_memory()
        self.model = pm.modelcontext(model)
        self._lowerings: dict[frozenset[str], Lowering] = {}
        self._structures: dict[frozenset[str], Structure] = {}
        self._streams: dict[tuple[str, ...], Stream] = {}
        self._rerun: Rerun | None = None

    def analysis(self, given: frozenset[str] = frozenset()) -> tuple[Lowered, Structure]:
        """The model as it is now, with the variables `given` set from outside."""
        lowered = self._lowered(given)
        return lowered, self._structure(lowered, given)

    def _lowered(self, given: frozenset[str] = frozenset()) -> Lowered:
        if given not in self._lowerings:
            self._lowerings[given] = Lowering(self.model, given)
        return self._lowerings[given].current()

    def _structure(self, lowered: Lowered, given: frozenset[str] = frozenset()) -> Structure:
        structure = self._structures.get(given)
        if structure is None or structure.graph is not lowered.graph:
            structure = self._structures[given] = Structure(lowered.graph, given, structure)
        return structure

    def _rerun_answer(self, lowered: Lowered) -> Answer | None:
        """A quicker answer where there is one. Laying that out pays from the second run on."""
        draft = lowered.draft
        if self._rerun is None or self._rerun.variables != draft.variables:
            self._rerun = Rerun(draft.variables)
            return None
        return self._rerun.answer(draft.factors, lambda: self._structure(lowered))

    def infer(
        self,
        *,
        method: str = "auto",
        factorized: bool = False,
        random_seed: Any = 0,
        tolerance: float = Settings.tolerance,
        max_iterations: int = Settings.max_iterations,
        prior: Any = None,
        carry: str | Iterable[str] | None = None,
        history: bool = False,
    ) -> Posterior:
        """The posterior for the model's present data. The options are those of `infer`."""
        if not (tolerance > 0 and max_iterations >= 1):
            raise ValueError("tolerance must be positive, and max_iterations at least 1")
        lowered = None
        if prior is None and carry is None and method in ("auto", "exact") and not factorized:
            lowered = self._lowered()
            if not history and (found := self._rerun_answer(lowered)):
                return Posterior(lowered, found, first_draw(random_seed, 2**62))
        rng = np.random.default_rng(random_seed)
        settings = Settings(
            factorized=factorized,
            tolerance=tolerance,
            max_iterations=max_iterations,
            on_sweep=self._recorder(method, factorized) if history else None,
        )
        seed = int(rng.integers(2**62))
        names = [] if prior is None and carry is None else free_names(self.model, carry, "carry")
        if prior is None:
            lowered = lowered or self._lowered()
            found = answer(self._structure(lowered), method, settings, rng)
            posterior = Posterior(lowered, found, seed)
        else:
            if (key := tuple(names)) not in self._streams:
                self._streams[key] = Stream(self.model, names)
            earlier = prior_from(prior, names, factorized)
            posterior = Posterior(*self._streams[key].infer(earlier, method, settings, rng), seed)
        if history:
            posterior.messages.keep(settings.on_sweep)
        return posterior

    def _recorder(self, method: str, factorized: bool) -> Any:
        from pymc_mbml.results.messages import Recorder

        return Recorder(self.analysis()[1], method, factorized)

    @property
    def schedule(self) -> Any:
        """The messages in order, numbered from 1 as `posterior.messages` numbers them."""
        from pymc_mbml.results.messages import Schedule, Wiring

        return Schedule(Wiring(*self.analysis()))

    def to_graphviz(self, style: str = "book", messages: Any = False) -> Any:
        """The factor graph, with variables as round nodes, or as edges if `style` is "forney".

        `messages=True` adds the schedule's numbers as arrows. A variable's name adds only its own.
        """
        from pymc_mbml.views.drawing import draw

        return draw(self, style, messages)

    def source(self) -> str:
        """Python for a function of the data, which multiplies the messages into marginals."""
        from pymc_mbml.views.source import source_of

        return source_of(self.schedule)

    def _repr_html_(self) -> str:
        from pymc_mbml.views.notebook import plan_as_html

        return plan_as_html(self)

    def sample(self, draws: int = 1000, **options: Any) -> Any:
        """Draws for the model's present data. The options are those of `sample`."""
        from pymc_mbml.sampling import sample_plan

        return sample_plan(self, draws, **options)

    def share(self, names: Iterable[str] | None = None) -> Share:
        """Divide the variables. With `names`, take exactly those or refuse."""
        free = [variable.name for variable in self.model.free_RVs]
        if names is not None:
            return self._share(frozenset(free) - frozenset(names), "they were not asked for")
        try:
            given, reason = frozenset[str](), ""
            while True:
                lowered, structure = self.analysis(given)
                more, why = left_to_pymc(structure)
                # NUTS would crawl if it took turns with many predictions drawn from its variables.
                more = more or lowered.continuous_children(given)
                if not more:
                    return self._share(given, reason)
                given, reason = given | frozenset(more), reason or why
                if given.issuperset(set(free) - set(self.analysis()[0].forward_names)):
                    return Share([], free, reason)
        except UnsupportedModelError as error:
            return Share([], free, str(error).partition(" Use mb.sample")[0].rstrip("."))

    def _share(self, given: frozenset[str], reason: str) -> Share:
        free = [variable.name for variable in self.model.free_RVs]
        ours, theirs = [n for n in free if n not in given], [n for n in free if n in given]
        if not ours:
            return Share([], theirs, reason)
        lowered, structure = self.analysis(given)
        require_movable(structure)
        exact = not given and exact_solver(structure) is not None
        blocks = block_lines(structure)
        if lowered.forward_names:
            blocks.append(("drawn last, from their parents", lowered.forward_names))
        return Share(ours, theirs, reason if theirs else "", exact, blocks, lowered, structure)

    def __repr__(self) -> str:
        from pymc_mbml.sampling import description

        lines = ["Message-passing plan"]
        try:
            lowered, structure = self.analysis()
            require_movable(structure)
        except UnsupportedModelError as error:
            lines.append(f"infer: refuses. {error}")
        else:
            lines += [f"  {quoted(names)}: {method}" for method, names in block_lines(structure)]
            if lowered.forward_names:
                lines.append(f"  {quoted(lowered.forward_names)}: drawn last, from their parents")
            lines.append(f"infer: {route(structure)}")
        return "\n".join([*lines, f"sample: {description(self)}"])


def plan(model: Any = None) -> Plan:
    """Analyse a model, by default the one in context, for printing or for running repeatedly."""
    return Plan(model)


def infer(model: Any = None, **options: Any) -> Posterior:
    """The posterior of a model as distributions. The same call gives the same answer.

    By default it is exact where that is possible. Otherwise it is tested against the true density,
    and kept, corrected or refused.

    Args:
        model: The model. By default, that of the enclosing `with` block.
        **options: Those below.

    Other Parameters:
        method (str): `"auto"`, the default, is as above. `"exact"` refuses a model that has no
            exact answer. `"ep"` and `"vmp"` give expectation propagation and variational message
            passing, unchecked.
        factorized (bool): Whether to keep a separate belief for each element, as textbooks do.
            That is loopy belief propagation on a discrete model. It is never checked.
        random_seed (int | Generator | None): Seeds the check, the breaking of symmetry and later
            draws. The default is 0, and None gives a fresh seed.
        tolerance (float): The distance left to the fixed point at which an unchecked method stops,
            in posterior sds. The default is 0.01. It has no bearing on the check.
        max_iterations (int): The most sweeps of an unchecked method, 1,000 by default. If they run
            out, there is a `ConvergenceWarning` and `converged` is false.
        prior (Posterior | Dataset | None): An earlier posterior, or its `to_xarray()`, to replace
            the priors of the variables in `carry`.
        carry (str | list[str]): The free variables that persist from one batch to the next.
        history (bool): Whether to keep the marginals after each sweep of an unchecked method, as
            `posterior.messages.history`.

    Returns:
        The marginals by name, with the method used and the log evidence.

    Raises:
        UnsupportedModelError: If the model cannot be read, the method does not apply to it, or the
            check cannot vouch for an answer.
        ImpossibleDataError: If the model gives the data probability zero.
        ImproperPosteriorError: If prior and data leave a variable unbounded.
    """
    return Plan(model).infer(**options)
