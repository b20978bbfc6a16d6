import logging

import numpy as np
import pytest
import xarray as xr
from scipy import signal

from pymc_mbml.compat import statistics
from pymc_mbml.sampling.convergence import diagnostics, log_convergence


def autoregression(correlation, draws=601, elements=5):
    noise = np.random.default_rng(0).normal(size=(4, draws, elements))
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


OFFSETS = np.arange(4)[:, None, None]
CHAINS = {
    "independent": autoregression(0),
    "sticky": autoregression(0.9),
    "heavy tails": np.exp(5 * autoregression(0.5)),
    "apart": autoregression(0) + 0.2 * OFFSETS,
    "unequal spread": autoregression(0) * (1 + OFFSETS),
    "binary": (autoregression(0.8) > 1).astype(int),
    "counts": np.exp(2 * autoregression(0.6)).astype(int),
    "labels": np.digitize(autoregression(0.6), [-1, 0, 0.3]) - 1,
    "labels of unequal spread": np.rint(autoregression(0) * (1 + OFFSETS / 2)).astype(np.int8),
    "booleans": autoregression(0.8) > 1,
}


@pytest.mark.parametrize("name", CHAINS)
def test_diagnostics_match_arviz(name):
    values = xr.Dataset({"x": (("chain", "draw", "element"), CHAINS[name].astype(float))})
    rhat, ess = diagnostics(CHAINS[name])
    np.testing.assert_allclose(rhat, statistics().rhat(values)["x"], rtol=1e-3)
    np.testing.assert_allclose(ess, statistics().ess(values)["x"], rtol=0.03)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (autoregression(0), []),
        (np.ones((4, 200, 3)), []),
        (np.ones((4, 200, 0)), []),
        (CHAINS["unequal spread"], ["rhat"]),
        (autoregression(0.99), ["rhat", "effective sample size"]),
        (np.broadcast_to(OFFSETS % 2, (4, 200, 1)), ["rhat", "effective sample size"]),
        (autoregression(0, draws=50), ["too few draws"]),
    ],
)
def test_only_poor_chains_are_reported(values, expected, caplog):
    with caplog.at_level(logging.INFO, "pymc"):
        log_convergence([values])
    assert len(caplog.messages) == len(expected)
    assert all(words in message for words, message in zip(expected, caplog.messages, strict=True))
