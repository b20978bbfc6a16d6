"""The inner loops of loopy belief propagation and of Gibbs sampling, over a `Wiring`."""

import math

from pymc_mbml.arrays import Array
from pymc_mbml.solvers.discrete.loops import Loop


@Loop
def update_rows(
    starts: Array,
    ports: Array,
    plate: Array,
    strides: Array,
    lookup: Array,
    outcome_of: Array,
    first_entries: Array,
    values: Array,
    message_starts: Array,
    messages: Array,
    totals: Array,
    step: float,
    backward: bool,
    outcome_starts: Array,
    probabilities: Array,
    joints: Array,
    work: Array,
) -> tuple[float, float]:
    """Update each row's messages in turn, moving their logs `step` of the way.

    `totals[starts[e] + x]` is the sum of the log messages to state x of element e, or -inf once
    that state is ruled out. The messages themselves stay finite, so that they can be divided out.
    A step of 0 adds the rows' outcome probabilities to `probabilities`. Returns the largest
    disagreement between a row and an element, and the sum of the rows' log normalisers.
    """
    scores, sums, peaks = work[0], work[1], work[2]
    residual, log_normaliser = 0.0, 0.0
    for turn in range(len(ports)):
        row = len(ports) - 1 - turn if backward else turn
        count, message = 1, message_starts[row]
        scores[0], joints[0] = 0.0, lookup[row]
        for port in range(ports.shape[1]):
            element = ports[row, port]
            if element >= 0:
                size = starts[element + 1] - starts[element]
                for x in range(size - 1, -1, -1):
                    cavity = totals[starts[element] + x] - messages[message + x]
                    for i in range(count):
                        scores[x * count + i] = scores[i] + cavity
                        joints[x * count + i] = joints[i] + x * strides[plate[row], port]
                count, message = count * size, message + size
        top, total = -math.inf, 0.0
        for i in range(count):
            scores[i] += values[first_entries[row] + outcome_of[joints[i]]]
            top = max(top, scores[i])
        if top == -math.inf:
            return 0.0, top
        for i in range(count):
            peaks[i] = scores[i] - top
            sums[i] = math.exp(peaks[i]) if peaks[i] > -700 else 0.0
            total += sums[i]
        log_normaliser += top + math.log(total)
        if step == 0:
            for i in range(count):
                probabilities[outcome_starts[row] + outcome_of[joints[i]]] += sums[i] / total
            continue

        # The last port varies slowest. Read its marginal, sum it out, and go on to the next.
        for port in range(ports.shape[1] - 1, -1, -1):
            element = ports[row, port]
            if element >= 0:
                size = starts[element + 1] - starts[element]
                count, message = count // size, message - size
                for x in range(size):
                    mass, peak = 0.0, -math.inf
                    for i in range(count):
                        mass += sums[x * count + i]
                        peak = max(peak, peaks[x * count + i])
                        if x:
                            sums[i] += sums[x * count + i]
                            peaks[i] = max(peaks[i], peaks[x * count + i])
                    state = starts[element] + x
                    if peak == -math.inf:
                        if totals[state] > peak:
                            totals[state], residual = peak, 1.0
                        continue
                    change = (math.log(mass / total) if mass > 0 else peak) - totals[state]
                    residual = max(residual, min(abs(change), 1.0) * (mass / total))
                    messages[message + x] += step * change
                    totals[state] += step * change
    return residual, log_normaliser


@Loop
def redraw_blocks(
    sizes: Array,
    ports: Array,
    plate: Array,
    strides: Array,
    lookup: Array,
    outcome_of: Array,
    first_entries: Array,
    values: Array,
    row_starts: Array,
    rows: Array,
    blocks: Array,
    uniforms: Array,
    states: Array,
    scores: Array,
    visits: Array,
) -> None:
    """Draw each block of elements in turn given all the others, in `states` (batch, elements + 1).

    Element e is read by `rows[row_starts[e]:row_starts[e + 1]]`. Blocks are padded with -1, whose
    size is 1. A row of probability zero counts as -1e100, so that a chain that starts in an
    impossible state moves towards those that break fewer constraints.
    """
    visit = 0
    for member in range(len(states)):
        own, table = states[member], values[min(member, len(values) - 1)]
        for block in range(len(blocks)):
            count, top = 1, -math.inf
            for place in range(blocks.shape[1]):
                count *= sizes[blocks[block, place]]
                own[blocks[block, place]] = 0
            for option in range(count):
                visit, score = visit + 1, 0.0
                for place in range(blocks.shape[1]):
                    element = blocks[block, place]
                    if element >= 0:
                        for slot in range(row_starts[element], row_starts[element + 1]):
                            row = rows[slot]
                            if visits[row] != visit:
                                visits[row], joint = visit, lookup[row]
                                for port in range(ports.shape[1]):
                                    joint += own[ports[row, port]] * strides[plate[row], port]
                                score += max(table[first_entries[row] + outcome_of[joint]], -1e100)
                scores[option], top = score, max(top, score)
                for place in range(blocks.shape[1]):
                    element = blocks[block, place]
                    own[element] += 1
                    if own[element] < sizes[element]:
                        break
                    own[element] = 0
            total, drawn = 0.0, 0
            for option in range(count):
                total += math.exp(scores[option] - top)
                scores[option] = total
            while scores[drawn] < total * (1 - uniforms[member, block]):
                drawn += 1
            for place in range(blocks.shape[1]):
                element = blocks[block, place]
                own[element], drawn = drawn % sizes[element], drawn // sizes[element]
