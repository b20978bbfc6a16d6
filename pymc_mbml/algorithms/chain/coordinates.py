"""Coordinates that range over all real numbers, for variables of any support."""

import numpy as np
from scipy import sparse, special

from pymc_mbml.arrays import Array, Sparse, rows_of
from pymc_mbml.expressions.operations import LOGISTIC
from pymc_mbml.expressions.space import Segment, mask_of
from pymc_mbml.graph import ContinuousVariable

FARTHEST = 600.0
"""Where the exponential of a coordinate would soon overflow."""

_log_sigmoid = LOGISTIC.log_cdf.function


class _Identity:
    def __init__(self, segment: Segment) -> None:
        self.segment, self.size = segment, segment.size

    def read(self, features: Array) -> Array:
        return features[self.segment.rows()]

    def write(self, features: Array, z: Array) -> Array:
        """Returns the log Jacobian, shared out over the coordinates."""
        features[self.segment.rows()] = z
        return np.zeros(z.shape)

    def slope(self, features: Array, gradient: Array) -> Array:
        """The slope of log density plus log Jacobian, from the density's by the features."""
        return gradient[self.segment.rows()]


class _Log(_Identity):
    def read(self, features: Array) -> Array:
        return features[self.segment.rows("log")]

    def write(self, features: Array, z: Array) -> Array:
        self.segment.write_logs(features, z)
        return np.where(z < FARTHEST, z, -np.inf)

    def slope(self, features: Array, gradient: Array) -> Array:
        value, log, reciprocal = (
            self.segment.rows(name) for name in ("value", "log", "reciprocal")
        )
        return (
            1
            + gradient[log]
            + gradient[value] * features[value]
            - gradient[reciprocal] * features[reciprocal]
        )


class _Logit(_Identity):
    def read(self, features: Array) -> Array:
        return features[self.segment.rows("log")] - features[self.segment.rows("log_complement")]

    def write(self, features: Array, z: Array) -> Array:
        log = _log_sigmoid(z)
        self.segment.write_logs(features, log, log - z)
        return 2 * log - z

    def slope(self, features: Array, gradient: Array) -> Array:
        value, log, other = (self.segment.rows(name) for name in ("value", "log", "log_complement"))
        p = features[value]
        return (1 - p) * (1 + gradient[log] + p * gradient[value]) - p * (1 + gradient[other])


class _LogRatio(_Identity):
    """The log of each element of a simplex over its last."""

    def __init__(self, segment: Segment) -> None:
        super().__init__(segment)
        self.size -= segment.size // segment.width

    def _simplexes(self, rows: Array) -> Array:
        return rows.reshape(-1, self.segment.width, rows.shape[1])

    def read(self, features: Array) -> Array:
        logs = self._simplexes(features[self.segment.rows("log")])
        return (logs[:, :-1] - logs[:, -1:]).reshape(self.size, features.shape[1])

    def write(self, features: Array, z: Array) -> Array:
        logs = np.zeros_like(self._simplexes(features[self.segment.rows()]))
        logs[:, :-1] = z.reshape(logs[:, :-1].shape)
        logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
        self.segment.write_logs(features, logs.reshape(-1, z.shape[1]))
        return (logs[:, :-1] + logs[:, -1:] / max(self.segment.width - 1, 1)).reshape(z.shape)

    def slope(self, features: Array, gradient: Array) -> Array:
        value, log = self.segment.rows(), self.segment.rows("log")
        by_log = self._simplexes(1 + gradient[log] + gradient[value] * features[value])
        by_log = by_log - self._simplexes(features[value]) * by_log.sum(axis=1, keepdims=True)
        return by_log[:, :-1].reshape(self.size, features.shape[1])


class _Interval(_Identity):
    """Each element has a lower limit, an upper limit, both or neither."""

    def __init__(self, segment: Segment) -> None:
        super().__init__(segment)
        self.lower, self.upper = (
            np.reshape(end, (-1, 1)) for end in (segment.lower, segment.upper)
        )
        above, below = np.isfinite(self.lower), np.isfinite(self.upper)
        self.cases = [above & below, above, below]

    def read(self, features: Array) -> Array:
        x = features[self.segment.rows()]
        rise, room = (np.log(np.maximum(gap, 1e-250)) for gap in (x - self.lower, self.upper - x))
        return np.select(self.cases, [rise - room, rise, room], x)

    def write(self, features: Array, z: Array) -> Array:
        width, gap = self.upper - self.lower, np.exp(np.minimum(z, FARTHEST))
        options = [self.lower + width * special.expit(z), self.lower + gap, self.upper - gap]
        features[self.segment.rows()] = np.select(self.cases, options, z)
        return np.select(self.cases, [np.log(width) + 2 * _log_sigmoid(z) - z, z, z], 0.0)

    def slope(self, features: Array, gradient: Array) -> Array:
        x, slope = features[self.segment.rows()], gradient[self.segment.rows()]
        rise, room = x - self.lower, self.upper - x
        both = (slope * rise * room + room - rise) / (self.upper - self.lower)
        return np.select(self.cases, [both, slope * rise + 1, 1 - slope * room], slope)


MAPS = {"positive": _Log, "unit": _Logit, "simplex": _LogRatio, "bounded": _Interval}


class Coordinates:
    def __init__(self, variables: list[ContinuousVariable]) -> None:
        self.variables, segments = variables, [variable.segment for variable in variables]
        self.maps = [MAPS.get(segment.support, _Identity)(segment) for segment in segments]
        ends = np.cumsum([0] + [each.size for each in self.maps])
        self.spans = list(map(slice, ends[:-1], ends[1:]))
        self.size, self.mask = int(ends[-1]), mask_of(segments)
        self.features = (
            np.r_[tuple(slice(s.start, s.stop) for s in segments)] if segments else np.zeros(0, int)
        )

    def read(self, features: Array) -> Array:
        return np.vstack([each.read(features) for each in self.maps])

    def write(self, features: Array, z: Array) -> Array:
        """Returns the log Jacobian, shared out over the coordinates."""
        return np.vstack(
            [
                each.write(features, z[span])
                for each, span in zip(self.maps, self.spans, strict=True)
            ]
        )

    def slope(self, features: Array, gradient: Array) -> Array:
        return np.vstack([each.slope(features, gradient) for each in self.maps])

    def rates(self, features: Array) -> Sparse:
        """The derivatives of the values by the coordinates, at one point."""
        blocks = []
        for each in self.maps:
            segment, width = each.segment, each.segment.width
            # An element moves only with the coordinates of its own simplex.
            pulls = np.zeros((len(features), width + 1))
            pulls[segment.columns(), np.arange(segment.size) % width] = 1
            slopes = each.slope(np.repeat(features, width + 1, axis=1), pulls)
            firsts = np.arange(each.size) // max(width - 1, 1) * width
            rows = firsts[:, None] + np.arange(width)
            blocks.append(rows_of(slopes[:, :-1] - slopes[:, -1:], rows, segment.size).T)
        return sparse.csr_array(sparse.block_diag(blocks, format="csr"))
