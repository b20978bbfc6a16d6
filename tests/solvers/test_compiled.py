import os
import subprocess
import sys

SCRIPT = """
import os
import sys

import pymc  # ArviZ 0.23 needs a cache folder of its own

if len(sys.argv) > 1:
    os.environ["XDG_CACHE_HOME"] = sys.argv[1]

from pymc_mbml.solvers.compiled import kernel

@kernel
def double(x):
    return 2 * x

assert double(2) == 4 and double(0.25) == 0.5
"""


def announcements(folder, *cache_home):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, str(folder / "script.py"), *cache_home]
    run = subprocess.run(command, env=inherited, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stderr.count("compiling")


def test_compiling_is_announced_once_and_loading_is_silent(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert [announcements(tmp_path), announcements(tmp_path)] == [1, 0]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file in the folder's place stops even a superuser
    assert announcements(tmp_path, str(blocked)) == 1
    assert not list(tmp_path.rglob("*.nbi"))
