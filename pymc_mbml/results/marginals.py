"""The marginal of one variable, with the model's labels."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_mbml.arrays import Array
from pymc_mbml.families import (
    Beta,
    Dirichlet,
    Discrete,
    Distribution,
    Family,
    Gamma,
    Gaussian,
    InverseGamma,
    Message,
    Mixture,
)
from pymc_mbml.families.base import Parameters
from pymc_mbml.results.estimates import Domain, Estimate
from pymc_mbml.results.labels import Axes, row_labels


class Marginal:
    """The posterior distribution of each element of a variable. Results are shaped like it.

    Where it has a named family it prints as that, and has its attributes, such as `.alpha`.
    """

    def __init__(self, name: str, distribution: Distribution, domain: Domain, axes: Axes) -> None:
        self.name, self.distribution, self.domain, self.axes = name, distribution, domain, axes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.domain.shape

    def mean(self) -> Array:
        return self.distribution.mean()

    def var(self) -> Array:
        return self.distribution.var()

    def std(self) -> Array:
        return self.distribution.std()

    def quantile(self, q: Array) -> Array:
        """The quantiles of each element. A list of levels adds a first axis, as in NumPy."""
        return self.distribution.quantile(q)

    def pdf(self, x: Array) -> Array:
        """The density at `x`, which broadcasts against the elements. A probability if discrete."""
        return self.distribution.pdf(x)

    def cdf(self, x: Array) -> Array:
        return self.distribution.cdf(x)

    @property
    def params(self) -> Parameters:
        """The parameters of its family, under PyMC's names."""
        if not isinstance(self.distribution, Family):
            raise AttributeError(
                f"The marginal of '{self.name}' has no named family, and so no parameters. "
                "Its .matched() is the family with the same mean and variance."
            )
        return self.distribution.params

    @property
    def probs(self) -> Array:
        """The probability of each of `values`, along a last axis."""
        return self._discrete().probs

    @property
    def values(self) -> Array:
        return self._discrete().values

    def _as_discrete(self) -> Discrete | None:
        form = self.distribution
        if isinstance(form, Estimate) and self.domain.discrete:
            form = form.form
        if isinstance(form, Mixture) and isinstance(form.components, Discrete):
            return form.collapsed()
        return form if isinstance(form, Discrete) else None

    def _discrete(self) -> Discrete:
        if type(self.distribution) is Discrete:
            return self.distribution
        if discrete := self._as_discrete():
            return discrete
        cause = "takes too many values to list" if self.domain.discrete else "is continuous"
        raise AttributeError(f"'{self.name}' {cause}. Use .pdf(x), .cdf(x) or .quantile(q).")

    def matched(self) -> Message:
        """Its own family, or else the one on its support with the same mean and variance."""
        if isinstance(self.distribution, Message):
            return self.distribution
        if discrete := self._as_discrete():
            return discrete
        mean, variance, lower, upper = self.mean(), self.var(), self.domain.lower, self.domain.upper
        if np.isnan(mean + variance).any() or np.isinf(mean).any():
            raise ValueError(f"The marginal of '{self.name}' has no finite mean to match.")
        family: Any = Gaussian
        if np.all(lower == 0) and np.all((mean > 0) & (variance > 0) & (variance < np.inf)):
            if np.all(upper == np.inf):
                inverse = isinstance(getattr(self.distribution, "components", None), InverseGamma)
                family = InverseGamma if inverse else Gamma
            elif np.all(upper == 1) and np.all(variance < mean * (1 - mean)):
                family = Dirichlet if self.domain.simplex else Beta
        return family.from_moments(mean, variance)

    def to_xarray(self) -> xr.Dataset:
        """`mean`, `sd` and any parameters, with the model's coords."""
        arrays = {"mean": self.labelled(self.mean()), "sd": self.labelled(self.std())}
        family = self._as_discrete() or self.distribution
        attrs = {"variable": self.name}
        if isinstance(family, Family) and not isinstance(family, Mixture):
            arrays, attrs = (
                arrays | self.labelled_parameters(family),
                attrs | {"family": family.family},
            )
        return xr.Dataset(arrays, attrs=attrs)

    def labelled(self, values: Array, *more: tuple[str, Array]) -> xr.DataArray:
        axes = [*self.axes, *more]
        return xr.DataArray(np.array(values), coords=dict(axes), dims=[dim for dim, _ in axes])

    def labelled_parameters(self, family: Family) -> dict[str, xr.DataArray]:
        more = [(f"{self.name}_value", family.values)] if isinstance(family, Discrete) else []
        return {key: self.labelled(value, *more) for key, value in family.params.items()}

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw each element's density with matplotlib, and return the axes."""
        from pymc_mbml.plots.densities import plot_density

        return plot_density(self, ax, **options)

    def element_labels(self) -> list[str]:
        return row_labels(self.name, self.axes)

    def __getitem__(self, index: Any) -> Distribution:
        return self.distribution[index]

    def __iter__(self) -> Any:
        return iter(self.distribution)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or "distribution" not in vars(self):
            raise AttributeError(attribute)
        if attribute in ("params", "probs", "values"):  # to raise the property's own error
            return getattr(Marginal, attribute).fget(self)
        try:
            return getattr(self.distribution, attribute)
        except AttributeError:
            raise AttributeError(f"The marginal of '{self.name}' has no '{attribute}'.") from None

    def _message(self) -> Message:
        if not isinstance(self.distribution, Message):
            raise TypeError(f"The marginal of '{self.name}' is no message. Use its .matched().")
        return self.distribution

    def __mul__(self, other: Any) -> Message:
        return self._message() * (other._message() if isinstance(other, Marginal) else other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Message:
        return self._message() / (other._message() if isinstance(other, Marginal) else other)

    def __rtruediv__(self, other: Any) -> Message:
        return other / self._message()

    def __eq__(self, other: object) -> bool:
        return self.distribution == (other.distribution if isinstance(other, Marginal) else other)

    def __repr__(self) -> str:
        return repr(self.distribution)
