"""Which unit each discrete element and each row of a factor belongs to."""

from math import prod

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.graph import Factor, Source
from pymc_mbml.lowering.evaluator import Evaluator
from pymc_mbml.lowering.initial import InitialPoint, support_dimensions
from pymc_mbml.lowering.lowered import Lowered

NOBODY = -1


class Units:
    """The units are the entries of one dimension.

    `of_element` ends with an entry for the port -1. `of_row` leaves out variables that nothing
    observed depends on, whose densities sum to one.
    """

    def __init__(self, lowered: Lowered, dimension: str) -> None:
        self.lowered, self.dimension = lowered, dimension
        graph, outline = lowered.graph, lowered.outline
        self._initial = InitialPoint(lowered.data, outline.standins)
        self.count = int(self._initial(outline.model.dim_lengths[dimension]))
        self._barren = {rv.name for rv in outline.barren}
        self.of_element = np.full(graph.sizes.size + 1, NOBODY)
        for variable in graph.discrete:
            if not variable.hidden and variable.name not in self._barren:
                self.of_element[variable.rows] = self._along(variable.name, variable.shape).ravel()
        self.of_row = {factor: self._of_rows(factor) for factor in graph.factors}

    def _along(self, name: str, shape: tuple[int, ...]) -> Array:
        """The unit of each element of a variable that has the dimension."""
        dims = list(self.lowered.dims.get(name, []))[: len(shape)]
        if self.dimension not in dims or shape[dims.index(self.dimension)] != self.count:
            return np.full(shape, NOBODY)
        return np.broadcast_to(np.indices(shape, sparse=True)[dims.index(self.dimension)], shape)

    def _labelled(self, source: Source) -> Array:
        """The unit of each row of a variable's density, as far as the variable's dims say."""
        outline = self.lowered.outline
        rv = outline.model.named_vars.get(source.name)
        if rv not in outline.aliases:
            return np.full(prod(source.shape), NOBODY)
        shape = self._initial.shape(rv)
        shape = shape[: len(shape) - support_dimensions(rv)]
        if source.shape[: len(shape)] != shape:
            return np.full(prod(source.shape), NOBODY)
        units = self._along(source.name, shape)
        whole = source.name.removesuffix("_observed")
        if whole + "_unobserved" in outline.named and len(shape) == 1:
            # PyMC flattens data with gaps. Its Deterministic puts each element back in place.
            missing = outline.named[whole + "_unobserved"]
            numbers = {rv: np.arange(shape[0]), missing: np.full(self._initial.shape(missing), -1)}
            places = Evaluator(self.lowered.data | numbers)(outline.named[whole]).astype(int)
            units = np.empty(shape, int)
            units[places[places >= 0]] = self._along(whole, places.shape)[places >= 0]
        return np.repeat(units.ravel(), prod(source.shape[len(shape) :]))

    def _of_rows(self, factor: Factor) -> Array:
        units = np.concatenate([self._labelled(source) for source in factor.sources])
        barren = rows_from(factor, self._barren)
        if factor.scope is not None:
            ports = factor.scope.ports
            units = np.where(units == NOBODY, self.of_element[ports].max(axis=0), units)
            units[barren] = NOBODY
            for port in ports:
                unclaimed = (port >= 0) & (self.of_element[port] == NOBODY) & (units != NOBODY)
                self.of_element[port[unclaimed]] = units[unclaimed]  # components of a mixture
                if (shared := (port >= 0) & ~barren & (self.of_element[port] != units)).any():
                    raise UnsupportedModelError(
                        f"'{factor.name_of_row(int(shared.argmax()))}' joins the discrete "
                        f"variables of more than one '{self.dimension}', so they cannot be summed "
                        "out apart. Use pm.compute_log_likelihood, which conditions on them."
                    )
        return units


def rows_from(factor: Factor, names: set[str]) -> Array:
    """Whether each row comes from one of the named variables."""
    lengths = [prod(source.shape) for source in factor.sources]
    return np.repeat([source.name in names for source in factor.sources], lengths)
