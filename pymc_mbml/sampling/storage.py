"""Room for the draws, which arrive in any order and may stop early."""

from math import prod

import numpy as np

from pymc_mbml import limits
from pymc_mbml.arrays import Array
from pymc_mbml.errors import UnsupportedModelError
from pymc_mbml.lowering.lowered import Lowered


def require_room(lowered: Lowered, names: list[str], chains: int, draws: int) -> None:
    sizes = _bytes(lowered, names, chains * draws)
    if sum(sizes.values()) > limits.DRAW_BYTES:
        raise _too_large(sizes, f"the limit is {limits.DRAW_BYTES / 2**30:.3g} GiB")


def _bytes(lowered: Lowered, names: list[str], count: int) -> dict[str, int]:
    return {n: int(count) * prod(lowered.shape(n)) * lowered.dtype(n).itemsize for n in names}


def _too_large(sizes: dict[str, int], limit: str) -> UnsupportedModelError:
    largest = max(sizes, key=sizes.__getitem__)
    return UnsupportedModelError(
        f"Storing the draws would take {sum(sizes.values()) / 2**30:.3g} GiB, and {limit}. "
        f"'{largest}' takes the most. Leave it out with `var_names`, ask for fewer draws, or use "
        "mb.infer, which stores none."
    )


class Storage:
    """Arrays of shape (chain, draw, ...): one for each variable, and the sampler's statistics."""

    def __init__(self, lowered: Lowered, names: list[str], chains: int, draws: int) -> None:
        try:
            self.values = {
                name: np.empty((chains, draws, *lowered.shape(name)), lowered.dtype(name))
                for name in names
            }
        except MemoryError:
            sizes = _bytes(lowered, names, chains * draws)
            raise _too_large(sizes, "that much memory is not free") from None
        self.statistics = {"lp": np.empty((chains, draws))}
        self.filled = np.zeros((chains, draws), bool)

    def write(
        self, chain: Array, draw: Array, values: dict[str, Array], log_density: Array
    ) -> None:
        for name, each in values.items():
            self.values[name][chain, draw] = each
        self.statistics["lp"][chain, draw] = log_density
        self.filled[chain, draw] = True

    def trim(self) -> None:
        """Keep as many of the written draws as chains of equal length allow."""
        lengths = self.filled.sum(axis=1)
        length = max(lengths, key=lambda least: (least * (lengths >= least).sum(), -least))
        chains = np.flatnonzero(lengths >= length)
        kept = chains[:, None], np.array([np.flatnonzero(self.filled[c])[:length] for c in chains])
        for arrays in self.values, self.statistics:
            for name, each in arrays.items():
                arrays[name] = each[kept]
        self.filled = self.filled[kept]
