"""What `posterior.messages` returns."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from pymc_mbml.algorithms.enumeration import Enumerated
from pymc_mbml.algorithms.normal_gamma import NormalGamma
from pymc_mbml.algorithms.solved import Solved
from pymc_mbml.arrays import Array, summed_by
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.families import Discrete, Message
from pymc_mbml.graph import DiscreteVariable
from pymc_mbml.results.messages.continuous import ContinuousMessages
from pymc_mbml.results.messages.discrete import DiscreteMessages
from pymc_mbml.results.messages.history import History, Recorder
from pymc_mbml.results.messages.listing import Listing, counted
from pymc_mbml.results.messages.schedule import Schedule
from pymc_mbml.results.messages.wiring import Wiring

MOST_PLOTTED = 30


def messages_of(posterior: Any) -> "Messages":
    answer = _source_of(posterior.answer)
    if isinstance(answer, NormalGamma):
        cause, method = "it integrates a precision out, which leaves Student t marginals", "vmp"
    elif isinstance(answer, Enumerated):
        cause, method = "it lists the discrete states, which leaves mixtures as marginals", "ep"
    elif not isinstance(answer, Solved):
        cause, method = f"its method is {answer.method!r}", "ep"
    else:
        return Messages(Wiring(posterior.lowered, answer.structure), answer)
    raise UnsupportedModelError(
        f"This answer is not a product of messages: {cause}. "
        f'Use method="{method}" for an approximation that is.'
    )


def _source_of(answer: Any) -> Any:
    """The answer whose marginals a streamed or a checked one passes on."""
    answer = getattr(answer, "batch_answer", answer)
    return getattr(answer, "kept", None) or answer


class Messages(Listing):
    """The messages behind a posterior, each a member of `families`.

    `messages[n]` is number n of the schedule, and `messages.to("name")` lists a variable's own.

    Where the graph has no loops, an exact answer's are those of the sum-product algorithm. On loops
    the engine solves a block jointly, and a message is a factor's share of the exact marginal:
    for a discrete element, what the factor changes given those listed before it; for a Gaussian
    one, the factor's pull as the other elements follow. An iterative answer's are those of its last
    sweep. On loops of discrete elements, and for a Gaussian with an unknown precision, these give
    the marginal as closely as the sweeps have settled.
    """

    columns = "number", "from", "to", "message"

    def __init__(self, wiring: Wiring, answer: Solved) -> None:
        self._wiring, self._answer = wiring, answer
        self._natural: dict[str, Any] = {}
        self._families: dict[str, Any] = {}
        self._history: History | None = None

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self._wiring)

    @property
    def history(self) -> History:
        """The marginals after each sweep, with a convergence plot."""
        if self._history is None:
            raise AttributeError("No history was kept. Ask for it with infer(history=True).")
        return self._history

    def keep(self, recorder: Recorder) -> None:
        """Take the sweeps that led to this answer as its history."""
        self._history = History(self._wiring, recorder.ending_on(self._answer))

    def __len__(self) -> int:
        return len(self.schedule)

    def __iter__(self) -> Iterator[Message]:
        return map(self.__getitem__, range(1, len(self) + 1))

    def __getitem__(self, number: int) -> Message:
        name, edge, is_product = self.schedule.locate(number)
        edges = self.schedule.others(name, edge) if is_product else np.array([edge])
        return self._product(name, edges, whole=False)

    def to(self, name: Any, index: Any = None) -> "Incoming":
        """The prior's message, then one from each density that reads the variable.

        They multiply to its marginal. Each is shaped like the variable, and flat in the elements
        that its sender does not read. `index` picks one element, and the messages that reach it.
        """
        name = self._wiring.variable(name).name
        edges = self._wiring.edges(name)
        if index is None:
            chosen = np.arange(edges.codes.size)
        else:
            chosen = np.flatnonzero(edges.unit == _unit_at(name, index, edges.shape))
        chosen = chosen[np.argsort(~edges.is_prior[chosen], kind="stable")]
        senders = np.where(edges.is_prior[chosen], -1, edges.sender[chosen])
        starts = np.r_[0, 1 + np.flatnonzero(np.diff(senders))]
        spans = np.c_[starts, np.r_[starts[1:], chosen.size]]
        return Incoming(self, name, chosen, spans, whole=index is None)

    def sent(self, source: Any, to: Any) -> Message:
        """The product of all that one variable's density, or a Potential, sends to a variable."""
        name = self._wiring.variable(to).name
        senders = self._wiring.span(getattr(source, "name", source))
        return self._product(name, self._wiring.edges(name).sent_by(*senders), whole=True)

    @cached_property
    def _continuous(self) -> ContinuousMessages:
        return ContinuousMessages(self._wiring, self._answer)

    def _product(self, name: str, edges: Array, whole: bool) -> Message:
        """Of the messages on some edges: shaped like the variable, or else all to one unit."""
        variable = self._wiring.variables[name]
        if name not in self._natural:
            self._families[name] = self._answer.distribution(variable)
            if isinstance(variable, DiscreteVariable):
                self._natural[name] = DiscreteMessages(self._wiring, self._answer, variable)
            else:
                self._natural[name] = self._continuous.natural(variable)
        natural, family, wired = (
            self._natural[name][edges],
            self._families[name],
            self._wiring.edges(name),
        )
        if whole:
            total = summed_by(wired.unit[edges], natural.T, wired.units).T.reshape(*wired.shape, -1)
        else:
            total = natural.sum(axis=0)
        if isinstance(family, Discrete):
            return Discrete.from_natural(total, family.values)
        return family.from_natural(total)

    def _title(self) -> str:
        return f"{counted(len(self), 'message')}, by {self._answer.method}"

    def _cells(self, place: int) -> tuple[str, ...]:
        step = self.schedule[place + 1]
        return str(step.number), step.sender, step.receiver, repr(self[step.number])


class Incoming(Listing, Sequence[Message]):
    """A list of the messages to a variable or to one of its elements. Each is made on demand."""

    columns = "", "from", "message"

    def __init__(
        self, messages: Messages, name: str, edges: Array, spans: Array, whole: bool
    ) -> None:
        self._messages, self._name, self._whole = messages, name, whole
        self._edges, self._spans = edges, spans  # each message is a span of the edges

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return Incoming(
                self._messages, self._name, self._edges, self._spans[place], self._whole
            )
        start, stop = self._spans[range(len(self))[place]]
        return self._messages._product(self._name, self._edges[start:stop], self._whole)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def product(self) -> Message:
        """All of them multiplied together, without making each one."""
        steps = np.zeros(self._edges.size + 1, int)
        steps[self._spans[:, 0]] += 1
        steps[self._spans[:, 1]] -= 1
        edges = self._edges[np.cumsum(steps[:-1]) > 0]
        return self._messages._product(self._name, edges, self._whole)

    def sender(self, place: int) -> str:
        """Where a message comes from: "prior", or a density such as "p(y[3])"."""
        wiring = self._messages._wiring
        edges, edge = wiring.edges(self._name), self._edges[self._spans[place, 0]]
        return "prior" if edges.is_prior[edge] else wiring.sender_label(edges.sender[edge])

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw the messages and their product with matplotlib, and return the axes.

        An improper message has no density, so it is left out, and the title says so.
        """
        from pymc_mbml.results.messages.figures import plot_messages

        if self._whole and self._messages._wiring.edges(self._name).units > 1:
            raise ValueError(f"Pick one element to draw, as in messages.to({self._name!r}, 0).")
        if len(self) > MOST_PLOTTED:
            raise ValueError(
                f"{len(self):,} messages are too many to draw. Pick some, as in [:10]."
            )
        every = {self.sender(place): each for place, each in enumerate(self)}
        return plot_messages(every | {"product": self.product()}, self._target(), ax, style)

    def _target(self) -> str:
        wiring = self._messages._wiring
        unit = wiring.edges(self._name).unit[self._edges[0]]
        return self._name if self._whole else wiring.unit_label(self._name, unit)

    def _title(self) -> str:
        return f"{counted(len(self), 'message')} to {self._target()}"

    def _cells(self, place: int) -> tuple[str, ...]:
        return f"[{place}]", self.sender(place), repr(self[place])


def _unit_at(name: str, index: Any, shape: tuple[int, ...]) -> int:
    try:
        return int(np.arange(prod(shape)).reshape(shape)[index].item())
    except (IndexError, ValueError):
        raise IndexError(
            f"The index must pick one element of {name!r} from the shape {shape}, unlike {index!r}."
        ) from None
