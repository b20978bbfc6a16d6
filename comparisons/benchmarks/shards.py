"""The skills model from Parquet on a local Dask cluster: speed-up, worker memory and traffic.

Run with `python -m comparisons.benchmarks.shards --people 2000000`.
"""

import argparse
import resource
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import pymc_mbml as mb
from models.skills.book import P_NO_MISTAKE, P_SKILL, learned_guess_model, simulate_skills
from models.skills.design import has_all_needed

MEGABYTE = 1e6
KEEP_FREED_MEMORY = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
"""By default Dask has Linux take back every large temporary array, which is slow."""


class MeteredClient(Client):
    """Records the pickled size of the tasks and results of each computation, and its tasks."""

    def __init__(self, cluster: LocalCluster) -> None:
        super().__init__(cluster)
        self.traffic: list[tuple[int, int]] = []

    def get(self, graph: Any, keys: Any, **options: Any) -> Any:
        results = super().get(graph, keys, **options)
        size = len(cloudpickle.dumps(graph)) + len(cloudpickle.dumps(results))
        self.traffic.append((size, len(keys)))
        return results


def write_quiz(folder: Path, people: int, partitions: int) -> tuple[pd.DataFrame, np.ndarray]:
    """One file for each partition. Returns the skills needed and the true guess probabilities."""
    quiz, rng = simulate_skills(), np.random.default_rng(1)
    needed, guess = quiz.data["needed"], np.asarray(quiz.truth["guess"])
    for number, rows in enumerate(np.array_split(np.arange(people), partitions)):
        skill = rng.binomial(1, P_SKILL, (rows.size, needed.shape[1]))
        correct = rng.binomial(1, np.where(has_all_needed(skill, needed), P_NO_MISTAKE, guess))
        table = pd.DataFrame(correct.astype(np.int8), columns=needed.index)
        table.to_parquet(folder / f"part{number:05}.parquet")
    return needed, guess


def warm_up() -> None:
    """Load the imports and the compiled kernels before the clock starts."""
    mb.infer(learned_guess_model(**simulate_skills(2000).data), method="ep")


def peak_memory() -> float:
    """Of this process so far, in bytes."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024)


def exchanged(client: Client) -> float:
    """Bytes that workers have fetched from each other, as Dask does to balance their load."""
    totals = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return sum(totals.values())


def measure(people: int, partitions: int, workers: int) -> dict[str, float]:
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set(KEEP_FREED_MEMORY),
        LocalCluster(n_workers=workers, **options) as cluster,
        MeteredClient(cluster) as client,
    ):
        needed, truth = write_quiz(Path(folder), people, partitions)
        build = partial(learned_guess_model, needed=needed)
        client.run(warm_up)
        start = time.perf_counter()
        posterior = mb.infer_shards(build, dd.read_parquet(folder), ["guess"], client=client)
        seconds = time.perf_counter() - start
        sizes, tasks = np.transpose(client.traffic[1:])  # the first only reads the prior
        rounds, guess = tasks.sum() / partitions, posterior["guess"]
        return {
            "people": people,
            "workers": workers,
            "seconds": seconds,
            "rounds": rounds,
            "converged": posterior.converged,
            "peak worker MB": max(client.run(peak_memory).values()) / MEGABYTE,
            "kB per round": sizes.sum() / rounds / 1000,
            "MB between workers": exchanged(client) / MEGABYTE,
            "rms error in sds": np.sqrt(np.mean(((guess.mean() - truth) / guess.std()) ** 2)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=2_000_000)
    parser.add_argument("--partitions", type=int, default=80)
    options = parser.parse_args()
    runs = [(options.people, 1), (options.people, 2), (options.people // 10, 2)]
    table = pd.DataFrame([measure(people, options.partitions, workers) for people, workers in runs])
    print(table.round(2).to_string(index=False))
    print(f"Two workers are {table['seconds'][0] / table['seconds'][1]:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
