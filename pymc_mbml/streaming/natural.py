"""Beliefs about the shared variables as natural parameters, which is all that shards exchange."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_mbml.answer import JointGaussian
from pymc_mbml.arrays import Array, Sparse
from pymc_mbml.families import InverseGamma
from pymc_mbml.streaming.factors import factorised
from pymc_mbml.streaming.prior import Prior


@dataclass(eq=False)
class Natural:
    """The Gaussians' joint precision and precision times mean, and the other families' arrays."""

    precision: Sparse
    shift: Array
    others: dict[str, Array]

    @staticmethod
    def of(prior: Prior) -> "Natural":
        others = {name: family.natural for name, family in prior.families.items()}
        joint = prior.joint or JointGaussian(np.zeros(0), sparse.csr_array((0, 0)))
        return Natural(joint.precision, joint.precision @ joint.mean, others)

    def plus(self, other: "Natural", times: float = 1.0) -> "Natural":
        """The product with a power of another message."""
        return Natural(
            self.precision + times * other.precision,
            self.shift + times * other.shift,
            {name: own + times * other.others[name] for name, own in self.others.items()},
        )


class Normalised:
    """A `Natural` read as a distribution, with the names, families and labels of `like`."""

    def __init__(self, natural: Natural, like: Prior) -> None:
        self.natural, self.like = natural, like
        self.families = {
            name: family.from_natural(natural.others[name])
            for name, family in like.families.items()
        }

    @cached_property
    def _factorisation(self) -> Any:
        return factorised(self.like.gaussian_names[0], self.natural.precision)

    @cached_property
    def _mean(self) -> Array:
        return self._factorisation.solve(self.natural.shift[:, None])[:, 0]

    @property
    def proper(self) -> bool:
        gaussian = not self.natural.shift.size or self._factorisation.valid.all()
        return bool(gaussian) and all(family.proper for family in self.families.values())

    def as_prior(self) -> Prior:
        like, natural = self.like, self.natural
        joint = JointGaussian(self._mean, natural.precision) if natural.shift.size else None
        return Prior(like.axes, self.families, like.gaussian_names, joint)

    def moments(self) -> tuple[Array, Array]:
        """The mean and sd of every element. A variance goes by its precision, which has both."""
        pairs = [(np.zeros(0), np.zeros(0))]
        for family in self.families.values():
            if isinstance(family, InverseGamma):
                mean, variance = family.alpha / family.beta, family.alpha / family.beta**2
            else:
                mean, variance = family.mean(), family.var()
            pairs.append((np.ravel(mean), np.ravel(variance)))
        if self.natural.shift.size:
            pairs.append((self._mean, self._factorisation.variances()[:, 0]))
        mean, variance = np.hstack(pairs)
        return mean, np.sqrt(np.fmax(variance, 1e-300))
