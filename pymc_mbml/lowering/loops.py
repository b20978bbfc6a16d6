"""Writes out a `scan` step by step, as long as what it carries forward stays linear."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_mbml import limits
from pymc_mbml.expressions.nodes import Affine, Constant
from pymc_mbml.lowering import wiring
from pymc_mbml.lowering.plate import Plate, Tensor, Unreadable
from pymc_mbml.lowering.symbols import Node


def unrolled(node: Node, inputs: list[Any], body: Callable[[list[Any]], list[Any]]) -> list[Tensor]:
    """The outputs of a scan. Its inputs are the number of steps, the sequences, a buffer for each
    recurrent output, a length for each other output, and what stays fixed."""
    info, steps = node.op.info, inputs[0]
    plain = not (info.as_while or info.mit_mot_in_slices or info.n_untraced_sit_sot)
    if not plain or isinstance(steps, Plate) or not 0 < steps <= limits.DENSE_CUMSUM:
        raise Unreadable("scan")
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    sequences, buffers = inputs[1:][: info.n_seqs], inputs[1 + info.n_seqs :][: len(taps)]
    fixed = inputs[1 + info.n_seqs + len(taps) + info.n_nit_sot :]
    pasts = [
        [wiring.part(buffer, place, ...) for place in range(-min(lags))]
        for buffer, lags in zip(buffers, taps, strict=True)
    ]
    histories: list[list[Tensor]] = [*pasts, *([] for _ in range(info.n_nit_sot))]
    for step in range(int(steps)):
        current = [wiring.part(sequence, step, ...) for sequence in sequences]
        carried = [past[lag] for past, lags in zip(pasts, taps, strict=True) for lag in lags]
        if any(isinstance(c, Plate) and not isinstance(c.pool, Affine | Constant) for c in carried):
            raise Unreadable("scan")
        for history, output in zip(histories, body([*current, *carried, *fixed]), strict=True):
            history.append(output)
    return [wiring.join(history, lambda *arrays: np.stack(arrays)) for history in histories]
