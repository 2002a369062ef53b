"""The Tune scheduler that shares out training by the searcher's model."""

import math
from typing import TYPE_CHECKING, Any

from ray.tune import Trainable
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from searchers.history import Record
from searchers.searcher import SwarmSearch

if TYPE_CHECKING:
    from ray.tune.execution.tune_controller import TuneController

_AT_WORK = (Trial.PENDING, Trial.RUNNING)


class SwarmScheduler(FIFOScheduler):
    """Pauses, resumes and stops the trials of a swarm searcher, whose metric and mode it uses.

    Tune doesn't save schedulers, so all that this one knows is kept in the searcher's history.

    Args:
        max_t: No trial trains beyond this step.
        time_attr: The reported value that counts steps. By default, the searcher's.
    """

    _supports_buffered_results = False

    def __init__(self, max_t: float = 100, time_attr: str | None = None) -> None:
        super().__init__()
        if not max_t > 0:
            raise ValueError(f"max_t must be positive, not {max_t!r}.")
        self._max_t = max_t
        self._time_attr = time_attr
        self._spec: dict[str, Any] = {}
        self._catching_up: dict[str, float] = {}  # the step at which each trial was last resumed

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        self._spec = spec
        return True

    def on_trial_add(self, tune_controller: TuneController, trial: Trial) -> None:
        self._searcher(tune_controller)
        trainable = trial.get_trainable_cls()
        if trainable is not None and trainable.save_checkpoint is Trainable.save_checkpoint:
            raise ValueError(
                f"SwarmScheduler pauses trials, but {trainable.__name__} can't be saved. Give it "
                "save_checkpoint and load_checkpoint, or use ASHAScheduler."
            )

    def on_trial_result(
        self, tune_controller: TuneController, trial: Trial, result: dict[str, Any]
    ) -> str:
        searcher = self._searcher(tune_controller)
        if searcher.time_attr not in result:
            return self.CONTINUE
        step = result[searcher.time_attr]
        record = searcher.history.records.get(trial.trial_id)
        if record is None or not record.live:  # Tune's snapshot was newer than the searcher's
            return self.STOP if step >= self._max_t else self.CONTINUE

        repeated = bool(record.steps) and step <= record.step
        searcher.on_trial_result(trial.trial_id, result)  # Tune tells the searcher only afterwards
        record.status = "running"
        if step >= min(record.length, self._max_t):
            searcher.history.end(record, "completed")
        elif searcher.history.seconds_left <= 0:
            searcher.history.end(record, "stopped")
        elif step != record.step or step <= self._catching_up.get(trial.trial_id, -1):
            pass  # it has no score for this step, or no checkpoint from its pause
        elif repeated or searcher.planner.allocator.at_rung(record):
            searcher.planner.review(record)
        return _decision(record)

    def choose_trial_to_run(self, tune_controller: TuneController) -> Trial | None:
        searcher = self._searcher(tune_controller)
        trials = {t.trial_id: t for t in tune_controller.get_live_trials() if not t.is_finished()}
        _reconcile(searcher, trials)
        pending = next((trial for trial in trials.values() if trial.status == Trial.PENDING), None)
        paused = {name: trial for name, trial in trials.items() if trial.status == Trial.PAUSED}
        planner = searcher.planner
        for surplus in planner.allocator.surplus():
            if surplus.trial_id in paused:
                tune_controller.stop_trial(paused.pop(surplus.trial_id))

        # As Tune does for new trials: keep one queued, or as many as the concurrency limit allows.
        slots = searcher.free_slots()
        if not paused or slots <= 0 or (pending and slots == math.inf):
            return pending
        for name, trial in paused.items():
            if name not in searcher.history.records:  # it can't be judged, so let it finish
                return trial

        record = planner.next_to_resume()
        if record is None and not any(t.status in _AT_WORK for t in trials.values()):
            # Tune has just asked for a new trial in vain, so either resume one or end the search.
            record = planner.last_resort()
            if record is None:
                for trial in paused.values():
                    tune_controller.stop_trial(trial)
        if record is None or record.trial_id not in paused:  # its checkpoint may still be saving
            return pending
        record.status = "running"
        self._catching_up[record.trial_id] = record.step
        return paused[record.trial_id]

    def debug_string(self) -> str:
        return f"Using SwarmScheduler, up to step {self._max_t}."

    def _searcher(self, tune_controller: TuneController) -> SwarmSearch:
        searcher: Any = tune_controller.search_alg
        while not isinstance(searcher, SwarmSearch):
            if not hasattr(searcher, "searcher"):
                raise ValueError(
                    "SwarmScheduler needs a swarm searcher: pass search_alg=NMFOSearch() or "
                    "OHHOSearch() too, or use another scheduler."
                )
            searcher = searcher.searcher
        searcher.attach_scheduler(self._max_t, self._spec, len(tune_controller.get_trials()))
        searcher.time_attr = self._time_attr or searcher.time_attr
        searcher.tick()
        return searcher


def _decision(record: Record) -> str:
    decisions = {"running": SwarmScheduler.CONTINUE, "paused": SwarmScheduler.PAUSE}
    return decisions.get(record.status, SwarmScheduler.STOP)


def _reconcile(searcher: SwarmSearch, trials: dict[str, Trial]) -> None:
    """Tune and the searcher are saved apart, so after a restore Tune's view is the true one."""
    for record in searcher.history.live():
        trial = trials.get(record.trial_id)
        if trial is not None and trial.status == Trial.PAUSED:
            record.status = "paused"
        elif record.lost:
            record.status = "stopped" if trial is None else "running"
        record.lost = False
