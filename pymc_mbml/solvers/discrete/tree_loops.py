"""The inner loops of the junction tree.

Clique c holds element c and its separator, the later elements `indices[indptr[c]:indptr[c + 1]]`.
Its state is `separator state * sizes[c] + own state`. Its *terms* are rows and messages from
children: those from `bounds[2c]` read element c alone, and those from `bounds[2c + 1]` read more.
In state i, term t has the value `values[sources[t] + maps[map_starts[t] + i]]`, where i is the own
state for the first sort and the clique's state for the second. Indices are unsigned, which spares
the compiled loops a test for negative ones.
"""

import math
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.discrete.loops import Loop

TINY = 1e-280
"""A product below this may have lost digits, so the tree must be solved in logs."""

LOWEST = -1e300
"""Starts a search for the largest log, so that subtracting the result from -inf is safe."""


@Loop
def lay_out_maps(
    sizes: Array,
    indptr: Array,
    indices: Array,
    bounds: Array,
    terms: Array,
    ports: Array,
    plate: Array,
    strides: Array,
    lookup: Array,
    outcome_of: Array,
    scratch: Array,
    recent: Array,
    map_starts: Array,
    maps: Array,
) -> int:
    """Fill `maps` and `map_starts`. Returns the length used, or -1 if there is no room.

    `terms` numbers the rows first and then the cliques' messages. `recent` remembers maps by a hash
    of their signature, so that a regular model stores each just once.
    """
    stride_of, signature, used = scratch[0], scratch[1], 0
    for group in range(len(bounds) - 1):
        clique, first = group // 2, indptr[group // 2]
        width = (indptr[clique + 1] - first) * (group % 2)
        for slot in range(bounds[group], bounds[group + 1]):
            term = terms[slot]
            stride_of[clique] = 0
            for axis in range(width):
                stride_of[indices[first + axis]] = 0
            if term < len(ports):
                signature[0] = lookup[term]
                for port in range(ports.shape[1]):
                    stride_of[ports[term, port]] = strides[plate[term], port]
            else:
                signature[0], child, stride = -1, term - len(ports), 1
                for place in range(indptr[child + 1] - 1, indptr[child] - 1, -1):
                    stride_of[indices[place]] = stride
                    stride *= sizes[indices[place]]
            signature[1], states, code = width, 1, signature[0] + 1
            for axis in range(width + 1):
                element = indices[first + axis] if axis < width else clique
                signature[2 * axis + 2] = sizes[element]
                signature[2 * axis + 3] = stride_of[element]
                states *= sizes[element]
                code = (code * 1009 + sizes[element] * 31 + stride_of[element]) & 0xFFFFFFF
            entry, known = code & (len(recent) - 1), True
            for place in range(2 * width + 4):
                if recent[entry, place] != signature[place]:
                    recent[entry, place], known = signature[place], False
            if not known:
                if used + states > len(maps):
                    return -1
                recent[entry, -1], maps[used], filled = used, 0, 1
                for axis in range(width, -1, -1):
                    for place in range(used + filled, used + filled * signature[2 * axis + 2]):
                        maps[place] = maps[place - filled] + signature[2 * axis + 3]
                    filled *= signature[2 * axis + 2]
                if signature[0] >= 0:
                    for place in range(used, used + states):
                        maps[place] = outcome_of[signature[0] + maps[place]]
                used += states
            map_starts[slot] = recent[entry, -1]
    return used


@Loop
def pass_upward(
    sizes: Array,
    bounds: Array,
    map_starts: Array,
    maps: Array,
    message_starts: Array,
    marginal_starts: Array,
    sources: Array,
    batch_values: Array,
    scales: Array,
    in_logs: bool,
    work: Array,
) -> bool:
    """Write each clique's message into the values, and what it was divided by into `scales`.

    The product of the terms that read an element alone is kept there too, from its marginal's
    start. Returns False if the pass must be done again in logs.
    """
    unit = 0.0 if in_logs else 1.0
    for member in range(len(batch_values)):
        values = batch_values[member]
        for clique in range(len(sizes)):
            size, own, message = sizes[clique], marginal_starts[clique], message_starts[clique]
            first, wide, last = bounds[2 * clique], bounds[2 * clique + 1], bounds[2 * clique + 2]
            for x in range(size):
                values[own + x] = unit
            for term in range(first, wide):
                source, start = sources[term], map_starts[term]
                for x in range(size):
                    before, value = values[own + x], values[source + maps[start + x]]
                    weight = before + value if in_logs else before * value
                    if not in_logs and weight < TINY and before > 0 and value > 0:
                        return False
                    values[own + x] = weight

            height, largest = np.uint32(message_starts[clique + 1] - message), -math.inf
            source, start = sources[wide], map_starts[wide]
            for s in range(height):
                total, line = 0.0, np.uint32(s * size)
                for x in range(size):
                    before, slot = values[own + x], np.uint64(wide)
                    value = values[source + maps[start + line + x]] if wide < last else unit
                    while True:  # most cliques have one such term, which is looked up once
                        weight = before + value if in_logs else before * value
                        if not in_logs and weight < TINY and before > 0 and value > 0:
                            return False
                        slot += np.uint64(1)
                        if slot >= last:
                            break
                        before = weight
                        value = values[sources[slot] + maps[map_starts[slot] + line + x]]
                    work[x] = weight
                    total += weight
                if in_logs:
                    top, total = LOWEST, 0.0
                    for x in range(size):
                        top = max(top, work[x])
                    for x in range(size):
                        if work[x] - top > -40:
                            total += math.exp(work[x] - top)
                    total = top + math.log(total) if total > 0 else -math.inf
                values[message + s], largest = total, max(largest, total)
            scales[member, clique] = largest
            if largest > (-math.inf if in_logs else 0.0):
                for s in range(height):
                    total = values[message + s]
                    values[message + s] = total - largest if in_logs else total * (1 / largest)
    return True


@Loop
def pass_downward(
    sizes: Array,
    bounds: Array,
    map_starts: Array,
    maps: Array,
    message_starts: Array,
    marginal_starts: Array,
    sources: Array,
    batch_values: Array,
    scales: Array,
    in_logs: bool,
    targets: Array,
    batch_expected: Array,
    work: Array,
) -> None:
    """Add up probabilities in `expected`.

    An element's go from its marginal's start on, and those of term t from `targets[t]` on, unless
    that is 0. So a clique finds those of its separator in the place of its message.
    """
    for member in range(len(batch_values)):
        values, expected = batch_values[member], batch_expected[member]
        for clique in range(len(sizes) - 1, -1, -1):
            size, own, message = sizes[clique], marginal_starts[clique], message_starts[clique]
            first, wide, last = bounds[2 * clique], bounds[2 * clique + 1], bounds[2 * clique + 2]
            scale, has_targets = scales[member, clique], False
            for term in range(wide, last):
                has_targets |= targets[term] > 0
            source, start = sources[wide], map_starts[wide]
            for s in range(np.uint32(message_starts[clique + 1] - message)):
                share, sent, line = expected[message + s], values[message + s], np.uint32(s * size)
                if share == 0 or sent == (-math.inf if in_logs else 0.0):
                    continue
                total = sent * scale
                if in_logs:  # summed afresh, since the log of a huge message has lost digits
                    top, total = LOWEST, 0.0
                    for x in range(size):
                        work[x] = values[own + x]
                        for term in range(wide, last):
                            work[x] += values[sources[term] + maps[map_starts[term] + line + x]]
                        top = max(top, work[x])
                    for x in range(size):
                        work[x] = math.exp(work[x] - top) if work[x] - top > -700 else 0.0
                        total += work[x]
                share /= total
                for x in range(size):
                    weight = work[x] if in_logs else values[own + x]
                    if wide < last and not in_logs:
                        weight *= values[source + maps[start + line + x]]
                        for term in range(np.uint32(wide + 1), last):
                            weight *= values[sources[term] + maps[map_starts[term] + line + x]]
                    weight *= share
                    expected[own + x] += weight
                    if has_targets:
                        for term in range(wide, last):
                            if targets[term]:
                                expected[targets[term] + maps[map_starts[term] + line + x]] += (
                                    weight
                                )
            for term in range(first, wide):
                target, start = targets[term], map_starts[term]
                if target:
                    for x in range(size):
                        expected[target + maps[start + x]] += expected[own + x]


@Loop
def draw_downward(
    sizes: Array,
    bounds: Array,
    map_starts: Array,
    maps: Array,
    message_starts: Array,
    marginal_starts: Array,
    sources: Array,
    values: Array,
    scales: Array,
    in_logs: bool,
    indptr: Array,
    indices: Array,
    members: Array,
    draws: Any,
    uniforms: Array,
    running: Array,
    states: Array,
) -> None:
    """Fill `states`, as (cliques, draws), with each element drawn given its separator.

    Nothing branches on a draw, so Python can take them all at once: `draws` is then one slice.
    """
    for clique in range(len(sizes) - 1, -1, -1):
        size = sizes[clique]
        for draw in draws:
            member, s, total, drawn = members[draw], 0, 0.0, 0
            for place in range(indptr[clique], indptr[clique + 1]):
                s = s * sizes[indices[place]] + states[indices[place], draw]
            for x in range(size):
                weight, i = values[member, marginal_starts[clique] + x], np.uint32(s * size + x)
                for term in range(bounds[2 * clique + 1], bounds[2 * clique + 2]):
                    value = values[member, sources[term] + maps[map_starts[term] + i]]
                    weight = weight + value if in_logs else weight * value
                if in_logs:
                    weight = weight - scales[member, clique]
                    weight = np.exp(weight - values[member, message_starts[clique] + s])
                total = total + weight
                running[x, draw] = total
            total = total * (1 - uniforms[clique, draw])
            for x in range(size - 1):
                drawn = drawn + (running[x, draw] < total)
            states[clique, draw] = drawn
