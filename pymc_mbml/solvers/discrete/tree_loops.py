"""The inner loops of the junction tree.

Clique c holds element c and its separator, the later elements `indices[indptr[c]:indptr[c + 1]]`.
Its state is `separator state * sizes[c] + own state`. Its *terms* are rows and messages from
children: those from `bounds[2c]` read element c alone, and those from `bounds[2c + 1]` read more.
In state i, term t has the value `values[sources[t] + maps[map_starts[t] + i]]`, where i is the own
state for the first sort and the clique's state for the second.
"""

import math
from typing import Any

import numpy as np

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.discrete.loops import Loop

TINY = 1e-280
"""A product below this may have lost digits, so the tree must be solved in logs."""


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
def propagate(
    sizes: Array,
    bounds: Array,
    map_starts: Array,
    maps: Array,
    message_starts: Array,
    marginal_starts: Array,
    sources: Array,
    targets: Array,
    batch_values: Array,
    batch_expected: Array,
    scales: Array,
    own: Array,
    work: Array,
    in_logs: bool,
    downward: bool,
) -> bool:
    """One pass over the cliques. Returns False if it must be done again in logs.

    Upward, it writes each clique's message into the values, and its divisor into `scales`.
    Downward, it adds up probabilities in `expected`: an element's at its marginal's start, and
    those of term t from `targets[t]` on, unless that is 0. A clique finds its separator's there,
    in the place of its message.
    """
    for member in range(len(batch_values)):
        values, expected = batch_values[member], batch_expected[member]
        for step in range(len(sizes)):
            clique = len(sizes) - 1 - step if downward else step
            size, message = sizes[clique], message_starts[clique]
            height = np.uint32(message_starts[clique + 1] - message)
            states = np.uint32(height * size)
            first, wide, last = bounds[2 * clique], bounds[2 * clique + 1], bounds[2 * clique + 2]
            for x in range(size):
                own[x] = 0.0 if in_logs else 1.0
            for term in range(first, wide):
                source, start = sources[term], map_starts[term]
                for x in range(size):
                    before, value = own[x], values[source + maps[start + x]]
                    own[x] = before + value if in_logs else before * value
                    if not in_logs and own[x] < TINY and before > 0 and value > 0:
                        return False
            for s in range(height):
                for x in range(size):
                    work[s * size + x] = own[x]
            for term in range(wide, last):
                source, start = sources[term], map_starts[term]
                for i in range(states):
                    before, value = work[i], values[source + maps[start + i]]
                    work[i] = before + value if in_logs else before * value
                    if not in_logs and work[i] < TINY and before > 0 and value > 0:
                        return False

            largest = -math.inf if in_logs else 0.0
            for x in range(size):
                own[x] = 0.0
            for s in range(height):
                top, total = -math.inf, 0.0
                if in_logs:
                    for x in range(size):
                        top = max(top, work[s * size + x])
                    for x in range(size):
                        gap = work[s * size + x] - top if top > -math.inf else top
                        work[s * size + x] = math.exp(gap) if gap > -700 else 0.0
                for x in range(size):
                    total += work[s * size + x]
                if downward:
                    share = expected[message + s] / total if total > 0 else 0.0
                    for x in range(size):
                        work[s * size + x] *= share
                        own[x] += work[s * size + x]
                else:
                    if in_logs:
                        total = top + math.log(total) if total > 0 else top
                    values[message + s] = total
                    largest = max(largest, total)

            if downward:
                for x in range(size):
                    expected[marginal_starts[clique] + x] = own[x]
                for term in range(first, last):
                    target, start = targets[term], map_starts[term]
                    if target and term < wide:
                        for x in range(size):
                            expected[target + maps[start + x]] += own[x]
                    elif target:
                        for i in range(states):
                            expected[target + maps[start + i]] += work[i]
                continue
            scales[member, clique] = largest
            if in_logs and largest > -math.inf:
                for s in range(height):
                    values[message + s] -= largest
            elif not in_logs and largest > 0:
                for s in range(height):
                    values[message + s] *= 1 / largest
    return True


@Loop
def draw_downward(
    sizes: Array,
    indptr: Array,
    indices: Array,
    bounds: Array,
    map_starts: Array,
    maps: Array,
    message_starts: Array,
    sources: Array,
    values: Array,
    scales: Array,
    in_logs: bool,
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
        size, wide = sizes[clique], bounds[2 * clique + 1]
        for draw in draws:
            member, s, total, drawn = members[draw], 0, 0.0, 0
            for place in range(indptr[clique], indptr[clique + 1]):
                s = s * sizes[indices[place]] + states[indices[place], draw]
            for x in range(size):
                weight = 0.0 if in_logs else 1.0
                for term in range(bounds[2 * clique], bounds[2 * clique + 2]):
                    i = np.uint32(x) if term < wide else np.uint32(s * size + x)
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
