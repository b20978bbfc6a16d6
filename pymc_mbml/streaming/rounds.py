"""The rounds of expectation propagation in which each shard is one site.

A shard's message is what its data add to its cavity: the prior times all the other messages.
"""

from collections.abc import Callable, Iterable

import numpy as np

from pymc_mbml.streaming.natural import Natural, Normalised
from pymc_mbml.streaming.prior import Prior

Tilt = Callable[[dict[int, Prior]], list[tuple[Natural, bool]]]
"""Runs some shards, given the number and cavity of each. Says of each whether it converged."""

SHORTEST_STEP = 0.01


class Rounds:
    def __init__(self, prior: Prior, count: int, tilt: Tilt) -> None:
        self.prior, self.tilt, self.done = prior, tilt, 0
        start = Natural.of(prior)
        self.total = Normalised(start, prior)
        self.messages = [start.plus(start, -1)] * count
        self.sound = [False] * count  # whether each shard's last visit gave a settled message

    def run(self, tolerance: float, max_rounds: int, first_leads: bool) -> Prior:
        """The prior times all the messages.

        With `first_leads`, the others wait for the first shard and so take its labelling of any
        mixture. Otherwise all begin from the prior, so that an odd first shard misleads none.
        """
        shards, leaders = range(len(self.messages)), int(first_leads)
        self._visit(shards[:leaders], 1.0)
        self._visit(shards[leaders:], 1.0)
        self.done, step, last = 1, 1.0, np.zeros(0)
        mean, sd = self.total.moments()
        remaining = np.inf if len(shards) > 1 else 0.0
        while remaining >= tolerance and self.done < max_rounds:
            self.done += 1
            if not (taken := self._visit(shards, step)):
                break
            new_mean, new_sd = self.total.moments()
            change = np.r_[(new_mean - mean) / new_sd, np.log(new_sd / sd)] / taken
            mean, sd, remaining = new_mean, new_sd, abs(change).max(initial=0)
            if last.any() and remaining:
                echo = change @ last / (last @ last)
                if echo < -0.4:  # the total swings to and fro
                    step = max(taken / (1 - max(echo, -1.5)) * 1.2, SHORTEST_STEP)
                elif echo > 0.7:
                    step = min(1.0, 1.1 * step)
                # At a steady rate, the changes still to come are a geometric series.
                rate = min(remaining / abs(last).max(), 0.95)
                remaining *= max(taken * rate / (1 - rate), 0.25)
            last = change
        found = self.total.as_prior()
        found.converged = bool(remaining < tolerance and all(self.sound))
        return found

    def _visit(self, shards: Iterable[int], step: float) -> float:
        """Move some messages by the longest step that keeps the total proper, and return it.

        A shard whose cavity is improper keeps its message until the others have moved.
        """
        total, cavities = self.total.natural, {}
        for shard in shards:
            self.sound[shard] = False
            cavity = Normalised(total.plus(self.messages[shard], -1), self.prior)
            if cavity.proper:
                cavities[shard] = cavity.as_prior()
        results = dict(zip(cavities, self.tilt(cavities), strict=True))
        # The tilted distribution over the total is the new message over the old one.
        moves = {shard: tilted.plus(total, -1) for shard, (tilted, _) in results.items()}
        while moves and step >= SHORTEST_STEP:
            moved = total
            for move in moves.values():
                moved = moved.plus(move, step)
            if (candidate := Normalised(moved, self.prior)).proper:
                self.total = candidate
                for shard, move in moves.items():
                    self.messages[shard] = self.messages[shard].plus(move, step)
                    self.sound[shard] = results[shard][1]
                return step
            step /= 2
        return 0.0
