"""Run a generator function in a fresh interpreter, and collect what it yields.

`multiprocessing` would pass its start method on to the child, and so change how PyMC starts chains.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


def in_fresh_process(
    task: Callable[[], Iterator[Any]], limit: float | None = None
) -> tuple[list[Any], str]:
    """What `task` yielded, and why it stopped early, if it did. `limit` is in seconds."""
    with tempfile.TemporaryDirectory() as name:
        folder, failure = Path(name), ""
        (folder / "task").write_bytes(pickle.dumps(task))
        command = [sys.executable, "-m", __name__, name]
        try:
            ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=limit)
            if ended.returncode:
                lines = ended.stderr.strip().splitlines() or [f"exit status {ended.returncode}"]
                failure = f"failed: {lines[-1]}"
                print(ended.stderr, file=sys.stderr)
        except subprocess.TimeoutExpired:
            failure = f"stopped after {limit:g} s"
        return [pickle.loads(file.read_bytes()) for file in sorted(folder.glob("*.item"))], failure


def _serve(folder: Path) -> None:
    for number, item in enumerate(pickle.loads((folder / "task").read_bytes())()):
        (folder / "unfinished").write_bytes(pickle.dumps(item))
        (folder / "unfinished").rename(folder / f"{number:06}.item")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
