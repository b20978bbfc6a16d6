"""What cannot be lowered is refused in the user's terms."""

import numpy as np
import pymc as pm
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.lowering.model import Lowering
from tests.lowering.spellings import X, Y, built, of, positive, real, seen


def logistic_map():
    rate, x = positive(), 0.1
    for _ in range(200):
        x = rate * x * (1 - x)
    seen(x)


class Failing(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        raise RuntimeError("no licence")


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        (lambda: seen(real(), pm.Minibatch(Y, batch_size=2), total_size=6), "minibatch"),
        (lambda: seen(real(4)[: pm.DiscreteUniform("n", 1, 3)].sum()), "length depends"),
        (lambda: of(real(4), lambda x: seen(x[x > 0].sum())), "length depends"),
        (lambda: seen(real(2)[pm.DiscreteUniform("n", 0, 2)]), "index can be 2"),
        (lambda: seen(Failing()(real())), "no licence"),
        (logistic_map, "chain of nonlinear steps"),
    ],
)
def test_unsupported_models_name_the_variable_the_cause_and_the_way_out(spelling, cause):
    with pytest.raises(UnsupportedModelError, match=f"'y' .*{cause}.*mb.sample"):
        Lowering(built(spelling)).current()


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        (lambda: seen(np.where(X > 1, np.nan, X) @ real(3)), "NaN"),
        (lambda: pm.MvNormal("y", real(3), -np.eye(3), observed=X), "positive definite"),
        (lambda: pm.Laplace("y", real(), -1, observed=Y), "out of range"),
    ],
)
def test_bad_parameters_are_errors_and_not_refusals(spelling, cause):
    with pytest.raises(ValueError, match=f"'y'.*{cause}") as caught:
        Lowering(built(spelling)).current()
    assert not isinstance(caught.value, UnsupportedModelError)
