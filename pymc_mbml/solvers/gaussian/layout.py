"""What each way of storing and factorising a precision matrix provides."""

from abc import ABC, abstractmethod

from pymc_mbml.arrays import Array


class Root(ABC):
    """The upper triangular R in Q = R'R, for each of B members.

    Vectors are (size, columns, B), and are never overwritten. A member that is not positive
    definite has a pivot that is not a positive number, and does not disturb the other members.
    """

    pivots: Array
    """The squares of R's diagonal, (size, B)."""

    @abstractmethod
    def times(self, vectors: Array) -> Array:
        """R x."""

    @abstractmethod
    def forward(self, vectors: Array) -> Array:
        """R^-T x."""

    @abstractmethod
    def backward(self, vectors: Array) -> Array:
        """R^-1 x."""

    @abstractmethod
    def inverse(self) -> Array:
        """The entries of Q^-1 in the layout's slots, (slots, B)."""

    def solve(self, vectors: Array) -> Array:
        """Q^-1 x."""
        return self.backward(self.forward(vectors))


class Layout(ABC):
    """A numbering, as slots, of the entries in one triangle that may be nonzero in Q or R."""

    size: int
    slot_count: int
    name: str
    cost: float
    """Multiplications in one factorisation, roughly."""
    effort: float
    """Nanoseconds to factorise and invert one member, roughly. It serves to rank layouts."""

    @abstractmethod
    def slots(self, earlier: Array, later: Array) -> Array:
        """Where the entries (earlier, later) are kept, for earlier <= later."""

    @abstractmethod
    def root(self, stored: Array) -> Root:
        """Factorise the matrices whose entries are `stored`, (slots, B), leaving those intact."""
