"""What all distributions share: shapes, checks and printing, and for messages, their algebra."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from pymc_mbml.arrays import Array


class Parameters(dict[str, Array]):
    """A dictionary that compares by value even when it holds arrays."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        same_names = self.keys() == other.keys()
        return same_names and all(np.array_equal(self[name], other[name]) for name in self)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Distribution(ABC):
    """An array of distributions, one for each element of a variable."""

    support: tuple[float, float] = (-np.inf, np.inf)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    def mean(self) -> Array:
        """The mean of each element."""
        return self._checked(self._mean)

    def var(self) -> Array:
        """The variance of each element."""
        return self._checked(self._var)

    def std(self) -> Array:
        """The standard deviation of each element."""
        variance = np.asarray(self.var())
        return np.sqrt(variance, out=variance)[()]

    def quantile(self, q: Array) -> Array:
        """The quantiles of each element. A list of levels adds a first axis, as in NumPy."""
        q = np.asarray(q, float)
        if not ((q >= 0) & (q <= 1)).all():
            raise ValueError(f"Quantile levels must lie between 0 and 1, but got {q}.")
        return self._checked(self._quantile, self._leading(q) if q.ndim == 1 else self._aligned(q))

    def pdf(self, x: Array) -> Array:
        """The density of each element at `x`, or the probability if it is discrete.

        `x` broadcasts against the elements. If it cannot, every element is evaluated at every
        point, and the axes of `x` come first.
        """
        return self._checked(self._pdf, self._aligned(x))

    def cdf(self, x: Array) -> Array:
        """The probability that each element is at most `x`, which broadcasts as in `pdf`."""
        return self._checked(self._cdf, self._aligned(x))

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw the density with matplotlib, and return the axes."""
        from pymc_mbml.plots.densities import plot_density

        return plot_density(self, ax, **options)

    @abstractmethod
    def _mean(self) -> Array: ...

    @abstractmethod
    def _var(self) -> Array:
        """A fresh array, which the caller may overwrite."""

    @abstractmethod
    def _quantile(self, q: Array) -> Array: ...

    @abstractmethod
    def _pdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _cdf(self, x: Array) -> Array: ...

    @abstractmethod
    def __getitem__(self, index: Any) -> "Distribution": ...

    def __iter__(self) -> Iterator["Distribution"]:
        if not self.shape:
            raise TypeError("This distribution has a single element, so it cannot be iterated.")
        return (self[index] for index in range(self.shape[0]))

    def _checked(self, formula: Callable[..., Array], *arguments: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.asarray(formula(*arguments))[()]

    def _leading(self, x: Array) -> Array:
        return x.reshape(x.shape + (1,) * len(self.shape))

    def _aligned(self, x: Array) -> Array:
        x = np.asarray(x, float)
        pairs = zip(x.shape[::-1], self.shape[::-1], strict=False)
        return x if all(a == b or 1 in (a, b) for a, b in pairs) else self._leading(x)


class Family(Distribution):
    """A distribution with a name and parameters, which `_arrays` holds at one common shape."""

    _arrays: dict[str, Array]
    __array_ufunc__ = None  # keeps NumPy from multiplying element by element

    def _hold(self, **parameters: Array) -> None:
        arrays = {name: np.asarray(value, float) for name, value in parameters.items()}
        for name, value in arrays.items():
            if np.isnan(value).any():
                raise ValueError(f"The parameter '{name}' of {self.family} must be a number.")
        try:
            shape = np.broadcast_shapes(*(value.shape for value in arrays.values()))
        except ValueError:
            shapes = ", ".join(f"'{name}' has {value.shape}" for name, value in arrays.items())
            raise ValueError(f"The shapes of {self.family} do not match: {shapes}.") from None
        self._arrays = {name: np.broadcast_to(value, shape) for name, value in arrays.items()}

    @property
    def family(self) -> str:
        return type(self).__name__

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self._arrays.values())).shape

    @property
    def params(self) -> Parameters:
        """The parameters, under PyMC's names."""
        return Parameters({name: value[()] for name, value in self._arrays.items()})

    def reshape(self, shape: tuple[int, ...]) -> "Family":
        return self._mapped(lambda value: value.reshape(shape))

    def __getitem__(self, index: Any) -> "Family":
        return self._mapped(lambda value: value[index])

    def _mapped(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(**{name: change(value) for name, value in self._arrays.items()})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Family):
            return NotImplemented
        return self.family == other.family and self.params == other.params

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={printed(value)}" for name, value in self.params.items())
        return f"{self.family}({listed})"


class Message(Family):
    """A member of an exponential family. It may be improper, as a likelihood often is."""

    @property
    @abstractmethod
    def natural(self) -> Array:
        """The natural parameters, along a last axis. They add when messages multiply."""

    @classmethod
    @abstractmethod
    def from_natural(cls, natural: Array) -> Self:
        """The member with these natural parameters."""

    @property
    def proper(self) -> bool:
        """Whether every element integrates to a finite number, and so has moments."""
        return all(bool((value > 0).all()) for value in self._arrays.values())

    def _checked(self, formula: Callable[..., Array], *arguments: Array) -> Array:
        if not self.proper:
            raise ValueError(
                f"{self!r} is improper, so it has no moments, quantiles or density. "
                "Multiply it by a prior first."
            )
        return super()._checked(formula, *arguments)

    def __mul__(self, other: object) -> Self:
        return self._combined(other, 1) if isinstance(other, Family) else NotImplemented

    def __truediv__(self, other: object) -> Self:
        return self._combined(other, -1) if isinstance(other, Family) else NotImplemented

    def _combined(self, other: Family, sign: int) -> Self:
        if not isinstance(other, type(self)):
            raise TypeError(f"A {self.family} message cannot be combined with a {other.family}.")
        return self._times_power(other, sign)

    def _times_power(self, other: Self, sign: int) -> Self:
        return self.from_natural(self.natural + sign * other.natural)


def parameter(name: str) -> Any:
    """A read-only attribute for one of a family's arrays."""
    return property(lambda self: self._arrays[name][()])


def pair(natural: Array) -> tuple[Array, Array]:
    natural = np.asarray(natural, float)
    if natural.shape[-1:] != (2,):
        raise ValueError(f"Natural parameters need a last axis of 2, but got {natural.shape}.")
    return natural[..., 0], natural[..., 1]


def positive_moments(family: str, mean: Array, variance: Array) -> tuple[Array, Array]:
    mean, variance = np.asarray(mean, float), np.asarray(variance, float)
    if not ((mean > 0).all() and (variance > 0).all()):
        raise ValueError(f"The mean and variance of a {family} must be positive.")
    return mean, variance


def printed(value: Array) -> str:
    """An array on one line, to four figures, with the middle of a long one left out."""
    text = np.array2string(
        np.asarray(value),
        separator=", ",
        threshold=12,
        edgeitems=2,
        formatter={"float_kind": _printed_number},
    )
    return " ".join(text.split())


def _printed_number(number: Any) -> str:
    return f"{number:.0f}" if 1e3 <= abs(number) < 1e9 else f"{number + 0.0:.4g}"


def described(title: str, distribution: Distribution) -> str:
    """How a distribution prints when its parameters would say little."""
    return f"{title}(mean={printed(distribution.mean())}, sd={printed(distribution.std())})"
