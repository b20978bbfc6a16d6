"""What importing the package does to the process."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import gc, sys
import pymc
gc.enable() if {collecting} else gc.disable()
gc.freeze() if {freezing} else None
before = set(sys.modules)
import pymc_mbml
assert gc.isenabled() is {collecting} and bool(gc.get_freeze_count()) is {freezing}
heavy = {{"arviz", "matplotlib", "numba", "scipy.stats", "scipy.optimize", "pymc_mbml.sampling"}}
assert not heavy & (set(sys.modules) - before)
"""


@pytest.mark.parametrize(("collecting", "freezing"), [(True, False), (False, True)])
def test_it_loads_nothing_heavy_and_leaves_the_collector_as_it_was(collecting, freezing):
    program = PROGRAM.format(collecting=collecting, freezing=freezing)
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True)
