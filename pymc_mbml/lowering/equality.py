"""Whether data, or what was made of them, have changed."""

from pymc_mbml.arrays import Array

GLANCE = 1_000
"""Numbers that are compared first, as bytes. In a long array that has changed, they mostly have."""


def same(new: Array, old: Array) -> bool:
    """Whether two arrays are equal, with NaN equal to itself. Other bytes may count as a change."""
    if new.shape != old.shape:
        return False
    if new.size <= GLANCE:
        return bool(new.tobytes() == old.tobytes())
    if new.flat[:GLANCE].tobytes() != old.flat[:GLANCE].tobytes():
        return False
    differs = new != old
    return not differs.any() or not (differs & ((new == new) | (old == old))).any()
