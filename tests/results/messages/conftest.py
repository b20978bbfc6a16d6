from functools import reduce
from operator import mul

import numpy as np
import pytest


@pytest.fixture(scope="session")
def multiplies_to_marginals():
    """Multiplies the messages one by one: for each whole variable, and for its last element."""

    def check(posterior, names, tolerance=1e-8):
        for name in names:
            marginal, incoming = posterior[name], posterior.messages.to(name)
            last = (-1,) * (len(marginal.shape) - marginal.domain.simplex)
            pairs = [
                (reduce(mul, incoming), marginal),
                (incoming.product(), marginal),
                (reduce(mul, posterior.messages.to(name, last)), marginal[last]),
            ]
            for product, expected in pairs:
                assert product.family == expected.family
                for key, value in expected.params.items():
                    np.testing.assert_allclose(product.params[key], value, tolerance, tolerance)

    return check
