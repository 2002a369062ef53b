"""Runs searchers on recorded learning curves, so that many seeds cost little."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from scipy.stats import qmc

import searchers
from searchers.simulation import simulate
from searchers.space import Space
from sweeps.engine.compare.training import best_epoch
from sweeps.engine.space import Config, default_settings, default_space, plan_search
from sweeps.engine.sweep import BASELINES, SWARMS, Sweep

SIMULATED_WORKERS = 4


class Method(NamedTuple):
    searcher: str
    guided: bool = False

    @property
    def label(self) -> str:
        if self.searcher in BASELINES:
            return "TPE" if self.searcher == "tpe" else f"{self.searcher.capitalize()} search"
        return f"{self.searcher.upper()}, {'guided' if self.guided else 'as published'}"


METHODS = [
    *(Method(name, guided) for guided in (False, True) for name in SWARMS),
    *map(Method, BASELINES),
]


class Table:
    """Configurations that cover the space evenly. A proposal gets the curve of the nearest."""

    def __init__(self, images: int, epochs: int, count: int) -> None:
        centre = default_settings(images)
        # A sweep's space, moved towards the small, quick learners that suit short runs.
        space = default_space(centre) | {
            "lr": tune.loguniform(centre.lr / 2, centre.lr * 10),
            "batch_size": tune.choice([centre.batch_size, 2 * centre.batch_size]),
            "epochs": tune.randint(-(-epochs // 2), epochs + 1),
            "hidden_size": tune.qrandint(64, centre.hidden_size + 64, 32),
        }
        self.space, first = plan_search(Sweep(space=space), images, tunable_encoder=False)
        self.first: Config = first | {"epochs": epochs}
        self.epochs = epochs
        # A shorter run is the start of a longer one, so each is recorded at the greatest length.
        self._codec = Space(self.space | {"epochs": epochs})
        # The same seed makes a larger table begin with a smaller one.
        sobol = qmc.Sobol(self._codec.dimensions, rng=0).random_base2((count - 1).bit_length())
        self.configs: list[Config] = [self.first, *map(self._codec.decode, sobol[: count - 1])]
        self._points = np.array([self._codec.encode(config) for config in self.configs])

    def nearest(self, config: Config) -> int:
        return int(np.square(self._points - self._codec.encode(config)).sum(1).argmin())


def replay(
    method: Method, table: Table, curves: Sequence[Sequence[float]], epochs: int, seeds: int
) -> dict[str, Any]:
    """For each seed, the table's row and the epoch that score best in `epochs` of training."""
    picks, trials = [], []
    for seed in range(seeds):
        search = simulate(
            *_searcher_and_scheduler(method, table, seed),
            table.space,
            lambda config: curves[table.nearest(config)][: config["epochs"]],
            mode="max",
            workers=SIMULATED_WORKERS,
            steps=epochs,
            time_attr="epoch",
        )
        seen = [(t.config, list(t.curve[: t.steps_run])) for t in search.trials if t.steps_run]
        config, curve = max(seen, key=lambda trial: max(trial[1]))
        picks.append((table.nearest(config), best_epoch(curve)))
        trials.append((len(seen), len(search.scores)))
    return {"picks": picks, "trials_and_epochs": trials}


def _searcher_and_scheduler(method: Method, table: Table, seed: int) -> tuple[Any, Any]:
    """The pair that a sweep uses, but starting cold, as in the papers.

    Given the untuned configuration, which is a good one, every method would have little to find.
    """
    asha = ASHAScheduler(
        "epoch", max_t=table.epochs, grace_period=min(2, table.epochs), reduction_factor=3
    )
    if method.searcher in BASELINES:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = getattr(optuna.samplers, BASELINES[method.searcher])(seed=seed)
        return OptunaSearch(sampler=sampler), asha
    searcher = getattr(searchers, SWARMS[method.searcher])(
        seed=seed,
        guided=method.guided,
        length_key="epochs",
        time_attr="epoch",
    )
    return searcher, searchers.SwarmScheduler(table.epochs, "epoch") if method.guided else asha
