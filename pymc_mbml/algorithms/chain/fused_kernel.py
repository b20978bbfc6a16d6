"""One compiled pass over a weighted sum of a function of sparse linear predictors.

Walkers go four abreast, so that one vector instruction serves them all. Rows go in tiles that stay
in the fastest cache between gathering the predictors and scattering their slopes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.compiled import kernel

LANES = 4
TILE = 256
"""Rows. An entry's place in its tile fits in a byte."""


@intrinsic
def _add_scaled(_: Any, target: Any, i: Any, scale: Any, source: Any, j: Any) -> Any:
    """`target[i] += scale * source[j]`, for contiguous arrays of shape (rows, LANES).

    Numba would compile so short a loop to scalar code, which takes twice as long.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector, kinds = ir.VectorType(ir.DoubleType(), LANES), signature.args

        def row(place: int) -> Any:
            data = context.make_array(kinds[place])(context, builder, arguments[place]).data
            index = context.cast(builder, arguments[place + 1], kinds[place + 1], types.intp)
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])

        scales, written = ir.Constant(vector, ir.Undefined), row(0)
        for lane in range(LANES):
            scales = builder.insert_element(scales, arguments[2], ir.IntType(32)(lane))
        product = builder.fmul(scales, builder.load(row(3), align=8))
        builder.store(builder.fadd(builder.load(written, align=8), product), written, align=8)

    if target.layout != "C" or source.layout != "C":
        return None
    return types.void(target, i, types.float64, source, j), generate


@kernel
def add_terms(
    starts: Array,
    places: Array,
    columns: Array,
    entries: Array,
    offsets: Array,
    weights: Array,
    table: Array,
    resolution: float,
    first_tile: int,
    last_tile: int,
    points: Array,
    slopes: Array,
    totals: Array,
) -> bool:
    """Add the sum over some tiles to `totals`, unless that is empty, and its gradient to `slopes`.

    The entries of tile t run from `starts[t]`. Row k of `table` is the function's cubic on cell k,
    of which there are `resolution` to the unit, centred on zero. An empty table is the square.
    `points` and `slopes` are (groups, features, LANES), and `totals` is (groups, LANES).
    Returns false, with the work half done, if a predictor falls outside the table.
    """
    tile_values, tile_slopes = np.empty((TILE, LANES)), np.empty((TILE, LANES))
    values, rises = tile_values.reshape(-1), tile_slopes.reshape(-1)
    cells, count = np.empty(TILE * LANES, np.uint32), float(len(table))
    for tile in range(first_tile, last_tile):
        offset, weight = offsets[tile * TILE :], weights[tile * TILE :]
        rows = min(TILE, len(weight))
        for group in range(len(points)):
            point, slope = points[group], slopes[group]
            for row in range(rows):
                for lane in range(LANES):
                    tile_values[row, lane] = offset[row]
            for k in range(starts[tile], starts[tile + 1]):
                _add_scaled(tile_values, places[k], entries[k], point, columns[k])
            if count:
                inside = True
                for i in range(rows * LANES):
                    position = values[i] * resolution + count / 2
                    inside &= (position >= 0) & (position < count)
                    cell = np.int32(position)
                    cells[i], values[i] = cell, position - cell
                if not inside:
                    return False
                for i in range(rows * LANES):
                    at, u = cells[i], values[i]
                    cubic = table[at, 3] * u
                    quadratic = cubic + table[at, 2]
                    linear = quadratic * u + table[at, 1]
                    rises[i] = (linear + u * (quadratic + cubic)) * resolution
                    values[i] = linear * u + table[at, 0]
            else:
                for i in range(rows * LANES):
                    rises[i] = 2 * values[i]
                    values[i] *= values[i]
            if len(totals):
                for row in range(rows):
                    _add_scaled(totals, group, weight[row], tile_values, row)
            for k in range(starts[tile], starts[tile + 1]):
                place = places[k]
                _add_scaled(slope, columns[k], entries[k] * weight[place], tile_slopes, place)
    return True
