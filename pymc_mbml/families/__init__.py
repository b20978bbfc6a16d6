"""Array-valued distributions, with PyMC's parameter names.

`Beta`, `Gamma`, `InverseGamma`, `Dirichlet`, `Gaussian` and `Discrete` are also messages: they
multiply and divide. `Normal` is another name for `Gaussian`.

    >>> Beta(3, 2) * Beta(2, 1) * Beta(1, 2)
    Beta(alpha=4, beta=3)
"""

from pymc_mbml.families.base import Distribution, Family, Message
from pymc_mbml.families.beta import Beta, Dirichlet
from pymc_mbml.families.discrete import Discrete
from pymc_mbml.families.gamma import Gamma, InverseGamma
from pymc_mbml.families.gaussian import Gaussian, StudentT
from pymc_mbml.families.mixture import Mixture

Normal = Gaussian

__all__ = [
    "Beta",
    "Dirichlet",
    "Discrete",
    "Distribution",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGamma",
    "Message",
    "Mixture",
    "Normal",
    "StudentT",
]
