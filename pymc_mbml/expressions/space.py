"""The feature vector that expressions read.

A continuous element contributes its value and the sufficient statistics of its support. So
`log(p)`, `log(1 - p)` and `1 / v` are linear in the features, and "conjugate" means "linear".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from pymc_mbml.arrays import Array

Support = Literal["real", "positive", "unit", "simplex", "bounded", "integer"]

FEATURES: dict[Support, tuple[str, ...]] = {
    "real": ("value",),
    "bounded": ("value",),
    "integer": ("value",),
    "positive": ("value", "log", "reciprocal"),
    "unit": ("value", "log", "log_complement"),
    "simplex": ("value", "log"),
}


@dataclass(frozen=True, eq=False)
class Segment:
    """The features of one variable: a run of `size` columns for each feature of its support."""

    number: int
    support: Support
    size: int
    start: int
    lower: Array
    upper: Array
    width: int = 1  # elements in each simplex

    @property
    def bit(self) -> int:
        """This variable's place in the bit masks that record what an expression reads."""
        return 1 << self.number

    @property
    def stop(self) -> int:
        return self.start + self.size * len(FEATURES[self.support])

    def rows(self, feature: str = "value") -> slice:
        first = self.start + self.size * FEATURES[self.support].index(feature)
        return slice(first, first + self.size)

    def columns(self, feature: str = "value") -> Array:
        rows = self.rows(feature)
        return np.arange(rows.start, rows.stop)

    def write_logs(self, features: Array, log: Array, log_complement: Array = None) -> None:
        """Set all features of a positive, unit or simplex variable from its logs."""
        features[self.rows("log")] = log
        features[self.rows()] = np.exp(np.minimum(log, 700))
        if self.support == "positive":
            features[self.rows("reciprocal")] = np.exp(np.minimum(-log, 700))
        elif self.support == "unit":
            features[self.rows("log_complement")] = log_complement

    def write(self, features: Array, values: Array) -> None:
        """Set all features from values of shape (size, batch)."""
        if "log" in FEATURES[self.support]:
            tiny = np.finfo(float).tiny
            complement = np.log(np.maximum(1 - values, tiny)) if self.support == "unit" else None
            self.write_logs(features, np.log(np.maximum(values, tiny)), complement)
        features[self.rows()] = values


class Space:
    """All segments, with what is known of each column."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments = segments
        self.size = size = segments[-1].stop if segments else 0
        self.owner = np.empty(size, np.int32)
        self.lower, self.upper = np.full(size, -np.inf), np.full(size, np.inf)
        # Each maps a column to another, or to -1.
        self.log_of, self.log_complement_of = np.full((2, size), -1, np.int32)
        self.exp_of, self.exp_of_negative, self.complement_of_exp = np.full((3, size), -1, np.int32)
        self.log_sign = np.ones(size)
        self.with_logs = self.integers = 0
        for segment in segments:
            self._describe(segment)

    def _describe(self, segment: Segment) -> None:
        value, features = segment.rows(), FEATURES[segment.support]
        self.owner[segment.start : segment.stop] = segment.number
        self.lower[value], self.upper[value] = segment.lower, segment.upper
        if segment.support == "integer":
            self.integers |= segment.bit
        if "log" not in features:
            return
        self.with_logs |= segment.bit
        log = segment.rows("log")
        self.log_of[value], self.exp_of[log] = segment.columns("log"), segment.columns()
        if "reciprocal" in features:
            reciprocal = segment.rows("reciprocal")
            self.lower[reciprocal], self.log_sign[reciprocal] = 0, -1
            self.log_of[reciprocal] = segment.columns("log")
            self.exp_of_negative[log] = segment.columns("reciprocal")
        else:
            self.upper[log.start : segment.stop] = 0
        if "log_complement" in features:
            self.log_complement_of[value] = segment.columns("log_complement")
            self.complement_of_exp[segment.rows("log_complement")] = segment.columns()

    def within(self, variables: int) -> list[Segment]:
        """The segments that a bit mask names."""
        found = []
        while variables:
            lowest = variables & -variables
            found.append(self.segments[lowest.bit_length() - 1])
            variables ^= lowest
        return found

    def columns_of(self, variables: int) -> Array:
        """Which columns belong to the variables of a bit mask."""
        chosen = np.zeros(self.size, bool)
        for segment in self.within(variables):
            chosen[segment.start : segment.stop] = True
        return chosen

    @cached_property
    def random_weights(self) -> Array:
        """A fixed projection that tells the rows of matrices apart."""
        return 1 + np.random.default_rng(0).random(self.size)

    @cached_property
    def probe(self) -> Array:
        return self.point(0)

    def point(self, seed: int) -> Array:
        """The features of one arbitrary point inside every support."""
        features, rng = np.empty((self.size, 1)), np.random.default_rng(seed)
        for segment in self.segments:
            share = rng.uniform(0.25, 0.75, segment.size)
            lower = np.where(
                np.isfinite(segment.lower), segment.lower, np.fmin(segment.upper - 1, 0)
            )
            values = lower + share * np.fmin(segment.upper - lower, 1)
            if segment.support == "simplex":
                values = values.reshape(-1, segment.width)
                values = values / values.sum(axis=1, keepdims=True)
            elif segment.support == "integer":
                values = np.floor(values)
            segment.write(features, values.reshape(-1, 1))
        return features


def mask_of(segments: list[Segment]) -> int:
    return sum(segment.bit for segment in segments)
