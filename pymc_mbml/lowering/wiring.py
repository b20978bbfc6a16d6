"""Operations that only move or add elements: indexing, joining, sums and matrix products."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from pymc_mbml.arrays import Array, Sparse, renumbered, rows_of, selection
from pymc_mbml.expressions import algebra, linear
from pymc_mbml.expressions.nodes import Affine, Constant, Expression
from pymc_mbml.lowering.plate import (
    Plate,
    Tensor,
    Unreadable,
    elementwise,
    plate_of,
    settled,
    state_digits,
    strides_of,
    unbroadcast,
)

SHORT_AXIS = 8
"""Nonlinear terms of a sum that are written out one by one."""
LONGEST_FOLD = 64


def tightened(plate: Plate) -> Tensor:
    """The plate without the kinds and ports that no element uses any more."""
    if 0 in plate.shape:
        return np.zeros(plate.shape)
    used, kind = renumbered(plate.kind, plate.kinds)
    live = [slot for slot, port in enumerate(plate.ports) if port.max() >= 0]
    if used.size == plate.kinds and len(live) == len(plate.ports):
        return plate
    sizes = tuple(plate.sizes[slot] for slot in live)
    pool = plate.entries(used, strides_of(plate.sizes)[live] @ state_digits(sizes))
    ports = tuple(plate.ports[slot] for slot in live)
    return settled(Plate(plate.shape, np.asarray(kind), used.size, pool, ports, sizes))


def move(tensor: Tensor, mover: Callable[[Array], Array], keeps_all: bool = False) -> Tensor:
    """Apply a function that only rearranges the elements of an array."""
    if not isinstance(tensor, Plate):
        return mover(np.asarray(tensor))
    kind, *ports = (
        np.asarray(mover(np.broadcast_to(a, tensor.shape))) for a in (tensor.kind, *tensor.ports)
    )
    shape = kind.shape
    kind = np.zeros((1,) * kind.ndim, int) if tensor.kinds == 1 else unbroadcast(kind)
    moved = replace(tensor, shape=shape, kind=kind, ports=tuple(map(unbroadcast, ports)))
    return moved if keeps_all and 0 not in shape else tightened(moved)


def part(tensor: Tensor, *key: object) -> Tensor:
    return move(tensor, lambda array: array[key])


def broadcast(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return move(tensor, lambda array: np.broadcast_to(array, shape), keeps_all=True)


def join(tensors: list[Tensor], joiner: Callable[..., Array]) -> Tensor:
    """Apply a function that only rearranges the elements of several arrays."""
    if not any(isinstance(tensor, Plate) for tensor in tensors):
        return joiner(*tensors)
    plates = [plate_of(tensor) for tensor in tensors]
    distinct = dict.fromkeys(size for plate in plates for size in plate.sizes)
    sizes = tuple(s for s in distinct for _ in range(max(p.sizes.count(s) for p in plates)))
    digits, first = state_digits(sizes), 0
    pools, kinds = [], []
    ports: list[list[Array]] = [[] for _ in sizes]
    for plate in plates:
        places = [sizes.index(s) + plate.sizes[:i].count(s) for i, s in enumerate(plate.sizes)]
        pools.append(
            plate.entries(np.arange(plate.kinds), strides_of(plate.sizes) @ digits[places])
        )
        kinds.append(np.broadcast_to(plate.kind + first, plate.shape))
        first += plate.kinds
        for slot, collected in enumerate(ports):
            port = plate.ports[places.index(slot)] if slot in places else -1
            collected.append(np.broadcast_to(port, plate.shape))
    pool = linear.concatenate(pools, [plate.kinds * prod(sizes) for plate in plates])
    kind = np.asarray(joiner(*kinds)).astype(int)
    joined_ports = tuple(np.asarray(joiner(*port)).astype(np.int32) for port in ports)
    return _with_shared_kinds(Plate(kind.shape, kind, first, pool, joined_ports, sizes))


def _with_shared_kinds(plate: Plate) -> Tensor:
    """Stacked discrete scalars are all one function of their port, and so need one kind."""
    if (
        plate.ports
        and isinstance(plate.pool, Constant)
        and (plate.table() == plate.table()[0]).all()
    ):
        plate = replace(plate, kind=np.zeros((1,) * plate.ndim, int))
    return tightened(plate)


def gather(source: Tensor, indices: dict[int, Tensor], picker: Callable[[Array], Array]) -> Tensor:
    """Index some axes by latent values.

    `picker` does the indexing with those values at zero. `indices` maps each axis to its values,
    aligned with the result.
    """
    plate = plate_of(source)
    shared_ports = all(port.shape[axis] == 1 for port in plate.ports for axis in indices)
    layout = plate.kind.shape if shared_ports else plate.shape
    numbers = np.broadcast_to(np.arange(prod(layout)).reshape(layout), plate.shape)
    position = picker(numbers)
    for axis, index in indices.items():
        length, values = plate.shape[axis], plate_of(index).table()
        if values.min() < -length or values.max() >= length:
            raise ValueError(f"an index can be {values.max():.0f}, on an axis of length {length}")
        step = int(strides_of(layout)[axis]) if layout[axis] > 1 else 0
        position = elementwise(
            lambda base, value, step=step, length=length: Constant(
                base.offset + value.offset % length * step
            ),
            position,
            index,
        )
    position = plate_of(position)
    places = position.table().astype(int)
    if not shared_ports:
        return _gather_by_state(plate, position, places)
    first_entry = replace(position, pool=Constant(plate.kind.ravel()[places] * plate.states))
    state = Plate(
        plate.shape,
        np.zeros((1,) * plate.ndim, int),
        1,
        Constant(np.arange(plate.states)),
        plate.ports,
        plate.sizes,
    )
    entry = plate_of(
        elementwise(linear.add, first_entry, move(state, picker)) if plate.ports else first_entry
    )
    return settled(replace(entry, pool=linear.take(plate.pool, entry.table().astype(int).ravel())))


def _gather_by_state(plate: Plate, position: Plate, places: Array) -> Tensor:
    """The general case, in which each value of the index leads to other discrete elements."""
    options = [
        move(plate, lambda array, at=column[position.kind]: array.ravel()[at])  # type: ignore[misc]
        for column in places.T
    ]

    def choose(state: Constant, *pools: Expression) -> Expression:
        return linear.add(*(linear.scale(state.offset == s, pool) for s, pool in enumerate(pools)))

    numbers = Constant(np.tile(np.arange(position.states), position.kinds))
    return elementwise(choose, replace(position, pool=numbers), *options)


def pick_last(source: Tensor, index: Tensor) -> Tensor:
    """`source[..., index]`, element by element."""
    shape = np.broadcast_shapes(source.shape[:-1], index.shape)
    source = broadcast(source, (*shape, source.shape[-1]))
    if isinstance(index, Plate):
        return gather(source, {len(shape): index}, lambda array: array[..., 0])
    at = np.broadcast_to(index.astype(int, copy=False), shape)

    def pick(array: Array) -> Array:
        stored = unbroadcast(array)
        if stored.shape[-1] == 1:
            return array[..., 0]
        if stored.size == stored.shape[-1]:
            return stored.ravel()[at]
        return np.take_along_axis(array, at[..., None], axis=-1)[..., 0]

    return move(source, pick)


def _axes_last(tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
    kept = [axis for axis in range(tensor.ndim) if axis not in axes]
    shape = (*(tensor.shape[axis] for axis in kept), prod(tensor.shape[axis] for axis in axes))
    return move(tensor, lambda array: array.transpose(*kept, *axes).reshape(shape), keeps_all=True)


def fold(function: Callable[..., Expression], tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Reduce along axes with an associative function, by halving."""
    tensor, leftovers = _axes_last(tensor, axes), []
    long = tensor.shape[-1] > LONGEST_FOLD and isinstance(tensor, Plate) and tensor.pool.variables
    if long and (function is not linear.add or not isinstance(tensor.pool, Affine)):
        raise Unreadable("a long reduction")
    while (length := tensor.shape[-1]) > 1:
        half = length // 2
        if length % 2:
            leftovers.append(part(tensor, ..., -1))
        tensor = elementwise(
            function, part(tensor, ..., slice(half)), part(tensor, ..., slice(half, 2 * half))
        )
    tensor = part(tensor, ..., 0)
    for leftover in leftovers:
        tensor = elementwise(function, tensor, leftover)
    return tensor


def flat_expression(plate: Plate) -> Expression:
    """The elements of a plate without ports, in order."""
    return linear.take(plate.pool, np.broadcast_to(plate.kind, plate.shape).ravel())


def flat_plate(expression: Expression, shape: tuple[int, ...]) -> Tensor:
    size = prod(shape)
    return (
        settled(Plate(shape, np.arange(size).reshape(shape), size, expression))
        if size
        else np.zeros(shape)
    )


def linear_map(matrix: Sparse, plate: Plate, shape: tuple[int, ...]) -> Tensor:
    """A matrix times the elements of a plate."""
    if plate.ports:
        raise Unreadable("a sum of many discrete elements")
    kinds = selection(np.broadcast_to(plate.kind, plate.shape).ravel(), plate.kinds)
    return flat_plate(linear.mapped(matrix @ kinds, plate.pool), shape)


def total(tensor: Tensor, axes: tuple[int, ...], weights: Array = 1.0) -> Tensor:
    """The sum of `weights * tensor` along axes."""
    if not axes:
        return elementwise(algebra.multiply, weights, tensor)
    shape = np.broadcast_shapes(tensor.shape, np.shape(weights))
    if not isinstance(tensor, Plate) or 0 in shape:
        return (weights * (np.zeros(shape) if 0 in shape else tensor)).sum(axis=axes)
    length = prod(shape[axis] for axis in axes)
    if tensor.ports or (length <= SHORT_AXIS and not isinstance(tensor.pool, Affine)):
        return fold(linear.add, elementwise(algebra.multiply, weights, tensor), axes)
    kind = _axes_last(np.broadcast_to(tensor.kind, shape), axes)
    data = _axes_last(np.broadcast_to(weights, shape), axes)
    matrix = rows_of(data.reshape(-1, length), kind.reshape(-1, length), tensor.kinds)
    matrix.eliminate_zeros()
    return flat_plate(linear.mapped(matrix, tensor.pool), kind.shape[:-1])


def matrix_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, by NumPy's rules."""
    if right.ndim == 1:
        axis = max(left.ndim, 1) - 1
    elif left.ndim == 1:
        left, axis = part(left, ..., None), right.ndim - 2
    else:
        axis = max(left.ndim, right.ndim) - 1
        left, right = part(left, ..., None), part(right, ..., None, slice(None), slice(None))
    if not isinstance(left, Plate):
        return total(right, (axis,), left)
    if not isinstance(right, Plate):
        return total(left, (axis,), right)
    return total(elementwise(algebra.multiply, left, right), (axis,))
