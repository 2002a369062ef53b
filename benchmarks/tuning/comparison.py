"""Regret curves of many runs, and the speed-ups that follow from them."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from tuning.peers import ASHA_OPTIONS, PEERS
from tuning.runs import SETTINGS, Run
from tuning.tasks import Task

OURS = ("nmfo", "ohho")
RESAMPLES = 400

Regrets = np.ndarray  # [task, seed, step]


@dataclass
class Bench:
    tasks: list[Task]
    seeds: int
    pool: Executor

    def __post_init__(self) -> None:
        self._measured: dict[tuple[str, str, str], Regrets] = {}

    def regrets(self, searcher: str, scheduler: str, setting: str) -> Regrets:
        key = (searcher, scheduler, setting)
        if key not in self._measured:
            runs = [
                Run(searcher, scheduler, SETTINGS[setting], task, seed)
                for task in self.tasks
                for seed in range(self.seeds)
            ]
            curves = np.array(list(self.pool.map(Run.regret, runs)))
            self._measured[key] = curves.reshape(len(self.tasks), self.seeds, -1)
        return self._measured[key]

    def contenders(self, setting: str, kind: str | None = None) -> dict[str, Regrets]:
        """Ours with SwarmScheduler and each peer with its better ASHA, on all tasks or one kind."""
        rows = [kind in (None, task.kind) for task in self.tasks]
        ours = {name: self.regrets(name, "swarm", setting)[rows] for name in OURS}
        return ours | {name: self.under_asha(name, setting, rows) for name in PEERS}

    def under_asha(self, searcher: str, setting: str, rows: list[bool] | None = None) -> Regrets:
        options = [
            self.regrets(searcher, asha, setting)[rows or slice(None)] for asha in ASHA_OPTIONS
        ]
        return min(options, key=final_regret)


def mean_curve(regrets: Regrets) -> np.ndarray:
    return regrets.mean(axis=(0, 1))


def final_regret(regrets: Regrets) -> float:
    return float(mean_curve(regrets)[-1])


def speed_up(ours: Regrets, peer: Regrets) -> float:
    """The steps that the peer needs to reach its final mean regret, over the steps that we need.

    If we never get there, the two are compared at our own final regret, which gives less than 1.
    """
    curves = mean_curve(peer), mean_curve(ours)
    goal = max(curve[-1] for curve in curves)
    peer_steps, our_steps = (int(np.argmax(curve <= goal)) + 1 for curve in curves)
    return peer_steps / our_steps


def interval(statistic: Callable[..., float], *samples: Regrets) -> tuple[float, float]:
    """A 90% bootstrap interval, which redraws the seeds within each task."""
    rng = np.random.default_rng(0)

    def redraw(regrets: Regrets) -> Regrets:
        tasks, seeds, _ = regrets.shape
        return regrets[np.arange(tasks)[:, None], rng.integers(seeds, size=(tasks, seeds))]

    values = [statistic(*map(redraw, samples)) for _ in range(RESAMPLES)]
    low, high = np.quantile(values, [0.05, 0.95])
    return float(low), float(high)
