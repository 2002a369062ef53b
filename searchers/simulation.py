"""Replays a search on known learning curves, with simulated workers in place of Ray.

Any Tune searcher and scheduler can be driven: they get the calls that Tune's controller makes, in
its order. Every step takes the same time, and starting or pausing a trial takes none.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

Config = dict[str, Any]
Curve = Callable[[Config], Sequence[float] | np.ndarray]

METRIC = "score"


@dataclass(eq=False)
class SimulatedTrial:
    trial_id: str
    config: Config
    curve: Sequence[float] | np.ndarray
    steps_run: int = 0
    status: str = Trial.PENDING
    last_result: dict[str, Any] = field(default_factory=dict)

    def get_trainable_cls(self) -> None:
        return None

    def is_finished(self) -> bool:
        return self.status == Trial.TERMINATED


@dataclass
class Replay:
    mode: str
    trials: list[SimulatedTrial] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # one for each step, in the order run

    def best_so_far(self, steps: int | None = None) -> np.ndarray:
        """The best score after each step. A search that ended before `steps` keeps its last."""
        better = np.fmin if self.mode == "min" else np.fmax
        best = better.accumulate(self.scores)
        return best if steps is None else best[np.arange(steps).clip(max=len(best) - 1)]


def simulate(
    searcher: Searcher,
    scheduler: TrialScheduler | None,
    space: Config,
    curve: Curve,
    *,
    mode: str = "min",
    workers: int = 1,
    steps: int | None = None,
    num_samples: int | None = None,
    time_attr: str = "training_iteration",
) -> Replay:
    """Runs a search until it has trained `steps` steps in all, or `num_samples` trials.

    `curve(config)` gives a trial's score after each of its steps, and the trial ends at the last.
    Make the searcher and the scheduler without a space, a metric or a mode. A searcher that has a
    `clock` is given a simulated one, which counts training alone: idle workers cost nothing.
    """
    if steps is None and num_samples is None:
        raise ValueError("A simulation needs a budget: give steps, num_samples or both.")
    controller = _Controller(searcher, scheduler or FIFOScheduler(), curve, mode, time_attr)
    replay = controller.replay
    if hasattr(searcher, "clock"):
        searcher.clock = lambda: len(replay.scores) / workers
    budget = {"num_samples": num_samples or -1, "time_budget_s": steps and steps / workers}
    searcher.set_search_properties(METRIC, mode, space, **budget)
    controller.scheduler.set_search_properties(METRIC, mode, **budget)
    while len(replay.scores) != steps:
        while len(controller.running) < workers and controller.start_next(num_samples):
            pass
        if not controller.running:
            break
        controller.train_one_step()
    return replay


class _Controller:
    """The part of Tune's controller that searchers and schedulers meet."""

    def __init__(
        self, searcher: Searcher, scheduler: TrialScheduler, curve: Curve, mode: str, time_attr: str
    ) -> None:
        self.search_alg = SimpleNamespace(searcher=searcher)
        self.searcher = searcher
        self.scheduler: Any = scheduler  # it takes these stand-ins for Tune's own classes
        self.curve = curve
        self.time_attr = time_attr
        self.replay = Replay(mode)
        self.running: deque[SimulatedTrial] = deque()
        self.live: list[SimulatedTrial] = []
        self.search_finished = False

    def get_trials(self) -> list[SimulatedTrial]:
        return self.replay.trials

    def get_live_trials(self) -> list[SimulatedTrial]:
        return self.live

    def start_next(self, num_samples: int | None) -> bool:
        if not self.search_finished and len(self.replay.trials) != num_samples:
            self._ask_for_trial()
        trial = self.scheduler.choose_trial_to_run(self)
        if trial is None:
            return False
        trial.status = Trial.RUNNING
        self.running.append(trial)
        return True

    def _ask_for_trial(self) -> None:
        trial_id = str(len(self.replay.trials))
        config = self.searcher.suggest(trial_id)
        if config == Searcher.FINISHED:
            self.search_finished = True
        elif config is not None:
            trial = SimulatedTrial(trial_id, config, self.curve(config))
            self.replay.trials.append(trial)
            self.live.append(trial)
            self.scheduler.on_trial_add(self, trial)

    def train_one_step(self) -> None:
        trial = self.running.popleft()
        score = float(trial.curve[trial.steps_run])
        self.replay.scores.append(score)
        trial.steps_run += 1
        result = trial.last_result = {
            METRIC: score,
            "training_iteration": trial.steps_run,
            self.time_attr: trial.steps_run,
            "time_this_iter_s": 1.0,
            "done": trial.steps_run == len(trial.curve),
        }
        if result["done"]:
            decision = TrialScheduler.STOP
        else:
            decision = self.scheduler.on_trial_result(self, trial, result)
        if decision == TrialScheduler.STOP:
            result["done"] = True
            self.stop_trial(trial)
            return
        self.searcher.on_trial_result(trial.trial_id, result)
        if decision == TrialScheduler.PAUSE:
            trial.status = Trial.PAUSED
        else:
            self.running.append(trial)

    def stop_trial(self, trial: SimulatedTrial) -> None:
        if trial.status == Trial.RUNNING:
            self.scheduler.on_trial_complete(self, trial, trial.last_result)
            self.searcher.on_trial_complete(trial.trial_id, trial.last_result)
        else:
            self.scheduler.on_trial_remove(self, trial)
            self.searcher.on_trial_complete(trial.trial_id)
        trial.status = Trial.TERMINATED
        self.live.remove(trial)
