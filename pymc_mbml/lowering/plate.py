"""Tensors that depend on latent variables, and elementwise functions of them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from pymc_mbml import limits
from pymc_mbml.arrays import Array, renumbered
from pymc_mbml.expressions.evaluation import evaluate
from pymc_mbml.expressions.linear import take
from pymc_mbml.expressions.nodes import Constant, Expression

DEEPEST = 100
"""Levels of nonlinear functions in one expression. Those who read it do so by recursion."""

SHORT_POOL = 2**12
LONG_POOL = 2**17
"""Entries from which it pays to look for repeats among them."""
LONG_RUN = 1_000
"""Kinds for each state, from which a table is worked out state by state."""
SLAB = 2**16
"""Entries that are filled together, so that they stay in the processor's cache."""


class TooDeep(Exception):
    """An expression has more than `DEEPEST` levels."""


class Unreadable(Exception):
    """An operation has no form as a plate. The message says what it is."""


class BadParameter(ValueError):
    """The model has no density, whatever its variables are."""


class TooWide(Unreadable):
    """An element depends on more discrete elements than can be tabulated."""


@dataclass(eq=False)
class Plate:
    """A tensor whose elements are functions of a few discrete elements and of the features.

    An element of kind k, whose ports are in joint state s, equals `pool[k * states + s]`. `kind`
    and `ports` broadcast to `shape`, so what repeats along an axis is stored once. A port of -1
    is not read.
    """

    shape: tuple[int, ...]
    kind: Array
    kinds: int
    pool: Expression
    ports: tuple[Array, ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def states(self) -> int:
        return prod(self.sizes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def table(self) -> Array:
        """The pool of a plate that reads no continuous variable, as (kinds, states)."""
        if not isinstance(self.pool, Constant):
            raise Unreadable("an index that depends on a continuous variable")
        if self.pool.size == self.kinds * self.states:
            return self.pool.offset.reshape(self.kinds, -1)
        return np.broadcast_to(self.pool.offset, (self.kinds, self.states))

    def entries(self, kinds: Array, states: Array) -> Expression:
        """The pool for other kinds and states, which broadcast to (new kinds, new states)."""
        if self.pool.size == 1:
            return self.pool
        all_kinds = is_counting(kinds, self.kinds) and states.size == self.states
        if all_kinds and np.array_equal(np.atleast_2d(states)[0], np.arange(self.states)):
            return self.pool
        if self.states == 1 and states.size == 1:
            return take(self.pool, kinds)
        return take(self.pool, (kinds[:, None] * self.states + states).ravel())


Reading = tuple[Plate, Array, Array]  # with its kind for each new kind, and likewise its state

_PALETTES: WeakKeyDictionary[Expression, tuple[Expression, Array]] = WeakKeyDictionary()
_PRUNED: WeakKeyDictionary[Plate, Plate | None] = WeakKeyDictionary()
_COUNTINGS: WeakValueDictionary[int, Array] = WeakValueDictionary()

Tensor = Any  # a Plate, or a NumPy array where nothing latent is read


def unbroadcast(array: Array) -> Array:
    """An array with the axes along which it merely repeats cut to length 1."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides)]


def counting(count: int) -> Array:
    """0, 1, ..., as an array that is shared while in use, and so can be recognised."""
    if count <= SHORT_POOL:
        return np.arange(count)
    if (numbers := _COUNTINGS.get(count)) is None:
        numbers = _COUNTINGS[count] = np.arange(count)
        numbers.flags.writeable = False
    return numbers


def is_counting(numbers: Array, count: int) -> bool:
    return numbers is _COUNTINGS.get(count)


def plate_of(tensor: Tensor) -> Plate:
    if isinstance(tensor, Plate):
        return tensor
    array = np.asarray(tensor)
    values = unbroadcast(array)
    # Data with few distinct values give few kinds of row.
    if values.size > 16 and float(values.flat[0]).is_integer():
        lowest, highest = float(values.min()), float(values.max())
        if highest - lowest < values.size / 2 and max(highest, -lowest) < 2**31:
            whole = values.astype(np.int64, copy=False)
            if values.dtype.kind != "f" or (whole == values).all():
                distinct, kind = renumbered(whole - int(lowest), int(highest - lowest) + 1)
                return Plate(array.shape, kind, distinct.size, Constant(distinct + lowest))
    return Plate(
        array.shape, counting(values.size).reshape(values.shape), values.size, Constant(values)
    )


def settled(plate: Plate) -> Tensor:
    """A plate that reads nothing, as an array."""
    if plate.ports or not isinstance(plate.pool, Constant):
        return plate
    return np.broadcast_to(plate.table()[:, 0].take(plate.kind), plate.shape)


def state_digits(sizes: tuple[int, ...]) -> Array:
    """The state of each port in every joint state, as (ports, states)."""
    if len(sizes) < 2:
        return np.arange(prod(sizes))[None][: len(sizes)]
    return np.indices(sizes).reshape(len(sizes), prod(sizes))


def strides_of(sizes: tuple[int, ...]) -> Array:
    return np.array([prod(sizes[place + 1 :]) for place in range(len(sizes))], dtype=int)


def _padded(array: Array, ndim: int) -> Array:
    return array if array.ndim == ndim else array.reshape((1,) * (ndim - array.ndim) + array.shape)


def _zeros(count: int) -> Array:
    return np.zeros(count, int) if count <= SHORT_POOL else np.broadcast_to(0, count)


def _joint_ports(plates: list[Plate], ndim: int) -> tuple[list[Array], list[int], list[list[int]]]:
    ports: list[Array] = []
    sizes: list[int] = []
    places = []
    for plate in plates:
        own = []
        for port, size in zip(plate.ports, plate.sizes, strict=True):
            port = _padded(port, ndim)
            for place, other in enumerate(ports):
                if sizes[place] == size and port.flat[0] == other.flat[0] and (port == other).all():
                    break
            else:
                place = len(ports)
                ports.append(port)
                sizes.append(size)
            own.append(place)
        places.append(own)
    return ports, sizes, places


def _joint_kinds(plates: list[Plate], ndim: int) -> tuple[Array, int, list[Array]]:
    """Kinds that tell apart all that any plate does, and each plate's kind for each of them."""
    kind, count = np.zeros((1,) * ndim, int), 1
    members: list[Array] = []
    for plate in plates:
        own = _padded(plate.kind, ndim)
        if plate.kinds == 1:
            members.append(_zeros(count))
            continue
        shape = np.broadcast_shapes(kind.shape, own.shape)
        size = prod(shape)
        if count == 1:
            kind, count = own, plate.kinds
            members = [_zeros(count)] * len(members) + [counting(count)]
            continue
        if own is kind:
            old = new = np.arange(count)
        elif count * plate.kinds <= 8 * size + 1000 and max(count, plate.kinds) < size:
            pairs, kind = renumbered(kind * plate.kinds + own, count * plate.kinds)
            old, new = np.divmod(pairs, plate.kinds)
        else:
            old, new = (np.broadcast_to(each, shape).ravel() for each in (kind, own))
            kind = np.arange(size).reshape(shape)
        members, count = [*(member[old] for member in members), new], new.size
    return kind, count, members


def elementwise(
    function: Callable[..., Expression], *tensors: Tensor, remembers: bool = False
) -> Tensor:
    """Apply a function of expressions at every joint state of the ports that the tensors read.

    `remembers` is for a fixed function that will meet the same parameters with other data.
    """
    shape = np.broadcast_shapes(
        *(np.shape(t) if not isinstance(t, Plate) else t.shape for t in tensors)
    )
    if 0 in shape:
        return np.zeros(shape)
    plates = [plate_of(tensor) for tensor in tensors]
    if all(plate.kinds == 1 and not plate.ports for plate in plates):
        single = function(*(plate.pool for plate in plates))
        return _checked(Plate(shape, np.zeros((1,) * len(shape), int), 1, single))
    kind, kinds, members = _joint_kinds(plates, len(shape))
    ports, sizes, places = _joint_ports(plates, len(shape))
    if len(ports) > 1 and (prod(sizes) > 256 or kinds * prod(sizes) > SHORT_POOL):
        plates = [pruned(plate) for plate in plates]
        ports, sizes, places = _joint_ports(plates, len(shape))
    states = prod(sizes)
    # An entry that reads features takes the memory of about ten numbers.
    entries = kinds * states * (10 if any(plate.pool.variables for plate in plates) else 1)
    if states > limits.STATES_PER_ROW or (ports and entries > limits.FACTOR_TABLE):
        raise TooWide("a function of too many discrete elements")
    digits = state_digits(tuple(sizes))
    own = [strides_of(p.sizes) @ digits[place] for p, place in zip(plates, places, strict=True)]
    readings = list(zip(plates, members, own, strict=True))
    pool: Expression | None = None
    if ports and kinds * states > LONG_POOL and any(plate.pool.variables for plate in plates):
        pool = _by_palette(function, readings, kinds * states)
    elif ports and kinds > LONG_RUN * states and all(isinstance(p.pool, Constant) for p in plates):
        pool = _state_by_state(function, readings)
    elif remembers and kinds * states <= SHORT_POOL and plates[-1].pool.variables:
        pool = _remembered(function, readings)
    if pool is None:
        pool = _applied(function, readings)
    return _checked(Plate(shape, kind, kinds, pool, tuple(ports), tuple(sizes)))


def _checked(plate: Plate) -> Tensor:
    if plate.pool.depth > DEEPEST:
        raise TooDeep
    return settled(plate)


def _applied(function: Callable[..., Expression], readings: list[Reading]) -> Expression:
    return function(*(plate.entries(kinds, states) for plate, kinds, states in readings))


def _state_by_state(function: Callable[..., Any], readings: list[Reading]) -> Expression:
    """A long table, a column at a time, so that what is the same for all kinds stays one number."""
    kinds, states = len(readings[0][1]), len(readings[0][2])
    table, arguments = np.empty((kinds, states)), []  # before temporaries split the free space
    for plate, members, own in readings:
        rows = plate.table()
        if plate.kinds > 1 and not is_counting(members, plate.kinds):
            rows = rows.take(members, axis=0)
        arguments.append([Constant(rows[:, state]) for state in own])
    columns = [function(*pools).offset for pools in zip(*arguments, strict=True)]
    step = max(SLAB // states, 256)
    for start in range(0, kinds, step):
        span = slice(start, start + step)
        for state, column in enumerate(columns):
            table[span, state] = column if column.size == 1 else column[span]
    return Constant(table)


def _remembered(function: Callable[..., Expression], readings: list[Reading]) -> Expression:
    """New data often bring the same kinds of row, and only move them about."""
    *others, owner = (plate.pool for plate, _, _ in readings)
    key = (
        function,
        [pool.offset.tobytes() if isinstance(pool, Constant) else pool for pool in others],
        [(p.states, kinds.tolist(), states.tolist()) for p, kinds, states in readings],
    )
    if owner.last_use[0] != key:
        owner.last_use = key, _applied(function, readings)
    return owner.last_use[1]


def _palette(pool: Expression) -> tuple[Expression, Array]:
    """A shorter pool with the same entries, and the place of each in it. Else the pool and None."""
    if isinstance(pool, Constant) and pool.size > LONG_POOL:
        values = plate_of(pool.offset)
        return (values.pool, values.kind) if values.kinds < pool.size else (pool, None)
    return _PALETTES.get(pool, (pool, None))


def _by_palette(
    function: Callable[..., Expression], readings: list[Reading], size: int
) -> Expression | None:
    """Work out each distinct entry once, if they are few: a switchpoint gives only two rates."""
    palettes = [_palette(plate.pool) for plate, _, _ in readings]
    counts = [short.size for short, _ in palettes]
    if prod(counts) > size / 16:
        return None
    codes = np.zeros((len(readings[0][1]), len(readings[0][2])), np.int32)
    for (plate, kinds, states), (short, place) in zip(readings, palettes, strict=True):
        if short.size > 1:
            table = np.arange(short.size) if place is None else place
            table = table.astype(np.int32, copy=False).reshape(plate.kinds, -1)[kinds]
            codes *= short.size
            codes += table if plate.states == 1 else table.take(states, axis=1)
    distinct, place = renumbered(codes.ravel(), prod(counts))
    members = zip(palettes, np.unravel_index(distinct, counts), strict=True)
    result = function(*(take(short, index) for (short, _), index in members))
    if result.size == 1:
        return result
    pool = take(result, place)
    _PALETTES[pool], pool.fingerprint = (result, place), result.fingerprint[place]
    return pool


def pruned(plate: Plate) -> Plate:
    """The same plate with the ports that each element really reads, packed into few slots."""
    if not plate.ports:
        return plate
    if plate not in _PRUNED:
        found = plate if _plainly_reads_its_port(plate) else _pruned(plate)
        _PRUNED[plate] = None if found is plate else found
    return _PRUNED[plate] or plate


def _plainly_reads_its_port(plate: Plate) -> bool:
    """For a long pool, values at one point are much cheaper than fingerprints."""
    pool = plate.pool
    if len(plate.ports) > 1 or plate.states < 2 or pool.size < 10_000:
        return False
    if isinstance(pool, Constant):
        return bool((plate.table()[:, 0] != plate.table()[:, -1]).all())
    if pool in _PALETTES or not pool.smooth:
        return False
    values = evaluate(pool, pool.space.probe).reshape(plate.kinds, -1)
    return bool(((values[:, 0] < values[:, -1]) | (values[:, 0] > values[:, -1])).all())


def _is_packed(plate: Plate, reads: Array) -> bool:
    """Whether the unread ports come last and are marked already."""
    if not (reads[:, -1].any() and (reads[:, :-1] >= reads[:, 1:]).all()):
        return False
    slots = zip(reads.T, plate.ports, strict=True)
    return all(read.all() or (read[plate.kind] | (port < 0)).all() for read, port in slots)


def _pruned(plate: Plate) -> Plate:
    hashes = np.broadcast_to(plate.pool.fingerprint, plate.kinds * plate.states)
    hashes = hashes.reshape(plate.kinds, *plate.sizes)
    reads = np.stack(
        [
            (hashes != hashes.take([0], axis=axis)).reshape(plate.kinds, -1).any(axis=1)
            for axis in range(1, hashes.ndim)
        ],
        axis=1,
    )
    if reads.all() or _is_packed(plate, reads):
        return plate
    ports, sizes, strides, old_strides = [], [], [], strides_of(plate.sizes)
    for size in dict.fromkeys(plate.sizes):
        group = np.flatnonzero(np.array(plate.sizes) == size)
        order = np.argsort(~reads[:, group], axis=1, kind="stable")
        options = np.broadcast_arrays(*(plate.ports[slot] for slot in group))
        stacked = np.stack([*options, np.full_like(options[0], -1)])
        for rank in range(reads[:, group].sum(axis=1).max()):
            used = reads[:, group].sum(axis=1) > rank
            choice = np.where(used, order[:, rank], len(group))[plate.kind]
            ports.append(np.take_along_axis(stacked, np.asarray(choice)[None], axis=0)[0, ...])
            sizes.append(size)
            strides.append(np.where(used, old_strides[group[order[:, rank]]], 0))
    old_states = np.reshape(strides, (len(sizes), plate.kinds)).T.astype(int) @ state_digits(
        tuple(sizes)
    )
    lone = len(sizes) == len(plate.sizes) == 1  # then an unread port's states are all alike already
    pool = plate.pool if lone else plate.entries(np.arange(plate.kinds), old_states)
    return Plate(plate.shape, plate.kind, plate.kinds, pool, tuple(ports), tuple(sizes))
