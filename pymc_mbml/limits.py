"""The sizes past which another method takes over, or the call is refused."""

STATES_PER_ELEMENT = 100_000
"""Values of one discrete element. Beyond it the element is sampled and not tabulated."""

STATES_PER_ROW = 2**17
"""Joint states of the discrete elements that one row of a factor reads."""

FACTOR_TABLE = 50_000_000
"""Entries in the distinct tables of one factor."""

JUNCTION_TREE_TABLE = 30_000_000
"""Entries in all cliques of a junction tree. Beyond it, loopy belief propagation runs."""

JUNCTION_TREE_MAPS = 150_000_000
"""Indices that take the states of a junction tree's cliques to its tables and messages."""

DENSE_GAUSSIAN = 5_000
"""Dimensions of a Gaussian that is held as a dense matrix."""

CHOLESKY_WORK = 3e9
"""Multiplications in one sparse Cholesky factorisation. Beyond it the Gaussian is factorised."""

DENSE_CUMSUM = 2_000
"""Length of a cumulative sum that may be stored as a triangle, where no cheaper form exists."""

EP_MESSAGES = 300_000_000
"""Numbers in the messages of one factor under expectation propagation."""

DRAW_BYTES = 8 * 2**30
"""Memory for the draws that one call returns."""

GAUSSIAN_PAIRS = 40_000_000
"""Entries that the rows of a joint Gaussian add to its precision matrix."""

ENUMERATION_WORK = 1e7
"""Joint states of all discrete elements, times the model's size, that are listed one by one."""
