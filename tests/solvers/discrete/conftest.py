import pytest

from pymc_mbml.solvers.discrete import loops, loopy_loops, tree_loops


@pytest.fixture(params=["interpreted", "compiled"])
def either_form(request, monkeypatch):
    """Run a test with the loops interpreted, and again with them compiled."""
    if request.param == "compiled":
        monkeypatch.setattr(loops, "INTERPRETED_STEPS", -1)
        return
    monkeypatch.setattr(loops, "INTERPRETED_STEPS", float("inf"))
    for module in loopy_loops, tree_loops:
        for loop in vars(module).values():
            if isinstance(loop, loops.Loop):
                monkeypatch.setattr(loop, "compiled", None)
