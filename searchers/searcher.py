"""The swarms as Ray Tune searchers."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from ray import cloudpickle
from ray.tune.result import DEFAULT_METRIC, TIME_THIS_ITER_S
from ray.tune.search import UNDEFINED_METRIC_MODE, UNDEFINED_SEARCH_SPACE, Searcher
from ray.tune.search.variant_generator import parse_spec_vars

from searchers.hawks import HHO, OHHO
from searchers.history import History, Origin, Record
from searchers.moths import MFO, NMFO
from searchers.planner import Planner
from searchers.space import Config, Space
from searchers.swarm import Swarm

STATE_VERSION = 1
_UNSAVED = ("clock", "_max_concurrent")  # these belong to the run that restores


class SwarmSearch(Searcher):
    """A Tune searcher that moves a swarm. A subclass names the swarm's `rules`.

    Args:
        space: A dict of `tune.*` domains and constants. By default, Tune's `param_space`.
        metric: The reported value to optimise. By default, the one in `TuneConfig`.
        mode: "min" or "max". By default, the one in `TuneConfig`.
        seed: With the same seed and results, the proposals are the same.
        points_to_evaluate: Configurations to try first; they may be partial. Guided search trusts
            the first as a good default.
        guided: Whether a model picks among the swarm's moves. False gives the published algorithm.
        length_key: The hyperparameter, if any, that says how long a trial trains.
        time_attr: The reported value that counts a trial's steps, in the unit of `length_key`.
        num_samples: The budget in trials. By default, the one in `TuneConfig`.
        time_budget_s: The budget in seconds. By default, the one in `TuneConfig`.
        clock: Tells the time in seconds. It is read only under a time budget.
    """

    rules: ClassVar[type[Swarm]]

    def __init__(
        self,
        space: Config | None = None,
        metric: str | None = None,
        mode: str | None = None,
        *,
        seed: int | None = None,
        points_to_evaluate: Sequence[Config] | None = None,
        guided: bool = True,
        length_key: str | None = None,
        time_attr: str = "training_iteration",
        num_samples: int | None = None,
        time_budget_s: float | timedelta | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__()
        self._own_budget = _read_budget(num_samples, time_budget_s)
        for name, budget in zip(("num_samples", "time_budget_s"), self._own_budget, strict=True):
            if budget is not None and not budget > 0:
                raise ValueError(f"{name} must be positive. Leave it out to use Tune's own.")
        self.guided = guided
        self.time_attr = time_attr
        self.clock = clock
        self.history = History()
        self._seed = seed
        self._given = list(points_to_evaluate or [])
        self._length_key = length_key
        self._planner: Planner | None = None
        self._last_tick: float | None = None
        self._max_concurrent = math.inf
        self._knows_tunes_budget = False
        self.set_search_properties(metric, mode, space or {})

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: Config, **spec: Any
    ) -> bool:
        if mode not in (None, "min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', not {mode!r}.")
        self._mode = self._mode or mode
        if self._metric in (None, DEFAULT_METRIC):
            self._metric = metric or (DEFAULT_METRIC if self._mode else None)
        self._take_tunes_budget(spec)
        if self._planner is not None:
            return not any(parse_spec_vars(config)[1:])  # a second space is Tune's to refuse
        if config:
            space = Space(config, self._length_key)
            rng = np.random.default_rng(self._seed)
            self._planner = Planner(self.rules, space, self.history, self._given, self.guided, rng)
        return True

    def attach_scheduler(self, max_t: float, spec: dict[str, Any], trials_started: int) -> None:
        """Tune always tells a scheduler its budget, but a searcher only along with a space."""
        if self.history.max_step is None and not self._knows_tunes_budget:
            self._take_tunes_budget(spec, trials_started)
        self.history.max_step = max_t

    def set_max_concurrency(self, max_concurrent: int) -> bool:
        """Takes the count over from ConcurrencyLimiter, which would include paused trials."""
        self._max_concurrent = max_concurrent
        return True

    def suggest(self, trial_id: str) -> Config | str | None:  # type: ignore[override]
        planner = self.planner
        if not self._metric or not self._mode:
            raise RuntimeError(
                UNDEFINED_METRIC_MODE.format(
                    cls=type(self).__name__, metric=self._metric, mode=self._mode
                )
            )
        self.tick()
        if not planner.may_start():
            # Tune stops reusing actors once a search is finished, and paused trials need them.
            resuming = self.history.max_step is not None and self.history.live()
            return None if resuming else Searcher.FINISHED
        if self.free_slots() <= 0 or planner.next_to_resume() is not None:
            return None
        return planner.start(trial_id)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        record = self.history.records.get(trial_id)
        if record is not None and record.live:
            record.lost = False
            self._note(record, result, result.get(self.time_attr, record.step + 1))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        record = self.history.records.get(trial_id)
        if record is None or not record.live:
            return
        if result:
            self._note(record, result, result.get(self.time_attr, math.inf))
        # A trial that another scheduler stops looks the same as one that ended by itself.
        ended_by_itself = result and self.history.max_step is not None
        self.history.end(
            record, "failed" if error else "completed" if ended_by_itself else "stopped"
        )

    def add_evaluated_point(
        self,
        parameters: Config,
        value: float,
        error: bool = False,
        pruned: bool = False,
        intermediate_values: list[float] | None = None,
    ) -> None:
        """Learns from a trial that ran elsewhere. It takes nothing from the budget."""
        name = f"evaluated point {len(self.history.records)}"
        record = self.planner.adopt(name, parameters, "given", counted=False)
        for step, score in enumerate(intermediate_values or [], start=1):
            self._note(record, {self._metric: score}, step)
        if not error:
            self._note(record, {self._metric: value}, record.step + 1 if pruned else math.inf)
        self.history.end(record, "failed" if error else "stopped" if pruned else "completed")

    def add_trial(
        self,
        trial_id: str,
        config: Config,
        *,
        origin: Origin,
        results: Sequence[dict[str, Any]],
        status: Literal["completed", "stopped", "failed", "unfinished"],
    ) -> None:
        """Takes back a trial from an earlier run of this search. It counts against the budget.

        An unfinished trial is expected to start again at once, under `trial_id`.
        """
        record = self.planner.adopt(trial_id, config, origin, counted=True)
        for result in results:
            self.on_trial_result(trial_id, result)
        if status != "unfinished":
            self.history.end(record, status)

    def spend(self, seconds: float) -> None:
        """Counts time that an earlier run of this search took from `time_budget_s`."""
        self.history.seconds_spent += seconds

    def origin(self, trial_id: str) -> Origin:
        """Where a trial came from: "given", "initial" or "swarm"."""
        return self.history.records[trial_id].origin

    def save(self, checkpoint_path: str) -> None:
        state = {name: value for name, value in vars(self).items() if name not in _UNSAVED}
        Path(checkpoint_path).write_bytes(cloudpickle.dumps((STATE_VERSION, state)))

    def restore(self, checkpoint_path: str) -> None:
        version, state = cloudpickle.loads(Path(checkpoint_path).read_bytes())
        if version != STATE_VERSION:
            raise ValueError(f"{checkpoint_path} has format {version}; expected {STATE_VERSION}.")
        vars(self).update(state, _last_tick=None)
        for record in self.history.live():
            record.lost = True

    @property
    def planner(self) -> Planner:
        if self._planner is None:
            raise RuntimeError(
                UNDEFINED_SEARCH_SPACE.format(cls=type(self).__name__, space="space")
            )
        return self._planner

    def free_slots(self) -> float:
        return self._max_concurrent - sum(record.busy for record in self.history.live())

    def tick(self) -> None:
        """Brings the time spent up to date."""
        if self.history.max_seconds is not None:
            now = self.clock()
            if self._last_tick is not None:
                self.spend(now - self._last_tick)
            self._last_tick = now

    def _take_tunes_budget(self, spec: dict[str, Any], trials_started: int = 0) -> None:
        """Tune's budget is for this run, and the searcher's own for the whole search."""
        history = self.history
        history.max_trials, history.max_seconds = self._own_budget
        trials, seconds = _read_budget(spec.get("num_samples"), spec.get("time_budget_s"))
        if trials:
            trials += history.trial_count - trials_started
            history.max_trials = min(trials, history.max_trials or trials)
        if seconds:
            seconds += history.seconds_spent
            history.max_seconds = min(seconds, history.max_seconds or seconds)
        self._knows_tunes_budget = bool(spec)

    def _note(self, record: Record, result: dict[Any, Any], step: float) -> None:
        score = result.get(self._metric)
        if score is not None:
            loss = float(score) if self._mode == "min" else -float(score)
            self.history.report(record, float(step), loss, result.get(TIME_THIS_ITER_S, 0))


def _read_budget(
    num_samples: int | None, time_budget_s: float | timedelta | None
) -> tuple[int | None, float | None]:
    if num_samples in (-1, sys.maxsize):  # Tune's ways to say "no limit"
        num_samples = None
    if isinstance(time_budget_s, timedelta):
        time_budget_s = time_budget_s.total_seconds()
    return num_samples, time_budget_s


class NMFOSearch(SwarmSearch):
    """Moths whose spirals are scaled by their correlation with their flames."""

    rules = NMFO


class OHHOSearch(SwarmSearch):
    """Harris hawks that keep only gains, and also try the opposites of their best points."""

    rules = OHHO


class MFOSearch(SwarmSearch):
    """Moth-flame optimisation, the baseline of NMFO."""

    rules = MFO


class HHOSearch(SwarmSearch):
    """Harris hawks optimisation, the baseline of OHHO."""

    rules = HHO
