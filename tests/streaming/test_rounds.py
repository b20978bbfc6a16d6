"""The guards of the rounds, on shards whose messages are given by formulas."""

import pytest

from pymc_mbml.families import Gamma
from pymc_mbml.streaming.natural import Natural
from pymc_mbml.streaming.prior import Prior
from pymc_mbml.streaming.rounds import Rounds


def run(count, added_shape):
    """Each shard adds `added_shape(shard, the cavity's shape)` to the shape of a Gamma(1, 1)."""

    def tilt(cavities):
        shapes = {shard: cavity.families["x"].alpha for shard, cavity in cavities.items()}
        assert all(shape > 0 for shape in shapes.values())
        tilted = [Gamma(shape + added_shape(shard, shape), 1) for shard, shape in shapes.items()]
        return [(Natural.of(Prior({"x": []}, {"x": each})), True) for each in tilted]

    return Rounds(Prior({"x": []}, {"x": Gamma(1, 1)}), count, tilt).run(1e-4, 200, False)


def test_messages_that_overshoot_are_damped():
    # The fixed point has m = 100 - 0.4 (1 + 4 m). Undamped, each miss is 1.6 times the last.
    found = run(5, lambda shard, cavity: 100 - 0.4 * cavity)
    assert found.converged
    assert found.families["x"].alpha == pytest.approx(1 + 5 * 99.6 / 2.6, abs=0.01)


def test_a_cavity_that_stays_improper_is_never_sent_and_is_reported():
    found = run(3, lambda shard, cavity: 10 if shard == 0 else -0.7)
    assert not found.converged
    assert found.families["x"].alpha == pytest.approx(9.6)
