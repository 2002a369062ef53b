"""One simulated search on one task, and many of them side by side."""

import hashlib
import os
import zlib
from collections.abc import Callable
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

from searchers import SwarmScheduler
from searchers.simulation import simulate
from tuning.peers import ASHA_OPTIONS, PEERS, asha, peer
from tuning.swarms import SWARMS
from tuning.tasks import STEPS, Task


@dataclass(frozen=True)
class Setting:
    workers: int
    reports: int = STEPS  # in a full trial
    steps: int = 1000
    trials: int | None = None


SETTINGS = {
    "four_workers": Setting(workers=4),
    "one_worker": Setting(workers=1, steps=500),
    "ten_reports": Setting(workers=4, reports=10),
    "searcher_alone": Setting(workers=1, steps=50 * STEPS, trials=50),
}


@dataclass(frozen=True)
class Run:
    searcher: str
    scheduler: str  # "swarm", "none" or a key of ASHA_OPTIONS
    setting: Setting
    task: Task
    seed: int

    def regret(self) -> np.ndarray:
        """The regret after each step of the budget."""
        losses = (
            self._cached(self._lowest_losses) if self.searcher in PEERS else self._lowest_losses()
        )
        return self.task.regret(losses)

    def _lowest_losses(self) -> np.ndarray:
        setting, space, curves = self.setting, self.task.space(), self.task.curves()
        stride = STEPS // setting.reports

        def curve(config: dict[str, float]) -> np.ndarray:
            return curves(np.array([config[name] for name in space]))[stride - 1 :: stride]

        reports = setting.steps // stride
        replay = simulate(
            self._searcher(),
            self._scheduler(),
            space,
            curve,
            workers=setting.workers,
            steps=None if setting.trials else reports,
            num_samples=setting.trials,
        )
        unreported = np.full(stride - 1, np.inf)
        return np.r_[unreported, replay.best_so_far(reports).repeat(stride)][: setting.steps]

    def _searcher(self) -> Searcher:
        # One seed for all tasks would give them the same first points, and so the same luck.
        seed = zlib.crc32(f"{self.task.id}/{self.seed}".encode())
        if self.searcher in PEERS:
            return peer(self.searcher, seed)
        name = self.searcher.removesuffix("-published")
        return SWARMS[name](seed=seed, guided=name == self.searcher)

    def _scheduler(self) -> TrialScheduler | None:
        if self.scheduler in ASHA_OPTIONS:
            return asha(self.scheduler, self.setting.reports)
        return SwarmScheduler(max_t=self.setting.reports) if self.scheduler == "swarm" else None

    def _cached(self, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Peers take most of the time, and change only with their libraries."""
        libraries = [version(name) for name in ("optuna", "cmaes", "ray")]
        task = (self.task.kind, self.task.id, self.task.best, self.task.median)
        key = (self.searcher, self.scheduler, astuple(self.setting), task, self.seed, libraries)
        folder = Path(os.environ.get("CAPTUNE_CACHE") or user_cache_path("captune"))
        path = (
            folder / "search-benchmark-v1" / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.npy"
        )
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial, compute())
            partial.replace(path)
        return np.load(path)
