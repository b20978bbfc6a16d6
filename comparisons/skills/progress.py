"""Show that long work is still going on."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread
from time import perf_counter

SECONDS_BETWEEN_SIGNS = 15.0


@contextmanager
def working(task: str, *, signs: bool = True) -> Iterator[None]:
    """Name a task, and with `signs` print the time that it has taken every so often."""
    start, finished = perf_counter(), Event()

    def give_signs() -> None:
        while signs and not finished.wait(SECONDS_BETWEEN_SIGNS):
            print(f"  still working, {perf_counter() - start:.0f} s", flush=True)

    print(f"{task} ...", flush=True)
    watcher = Thread(target=give_signs, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
    print(f"  done in {perf_counter() - start:.1f} s", flush=True)
