"""Makes a sweep's searcher and scheduler, and rebuilds them from the journal."""

from collections import deque
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import optuna
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch
from ray.tune.search.sample import Domain

import searchers
from sweeps.engine.journal import Journal, TrialRecord
from sweeps.engine.space import Config, possible_values
from sweeps.engine.sweep import BASELINES, SWARMS, Sweep
from trainables.training.settings import METRIC

Result = dict[str, Any]

TPE_RANDOM_TRIALS = 10  # Optuna's default


class Baseline(OptunaSearch):
    """An Optuna sampler, with the few extras that the engine uses of a swarm searcher."""

    def __init__(self, sampler: str, space: Config, first: Config | None, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._varied = [name for name, value in space.items() if isinstance(value, Domain)]
        self._constants = {name: space[name] for name in space if name not in self._varied}
        self._learns = sampler != "RandomSampler"
        super().__init__(
            metric=METRIC, mode="max", sampler=getattr(optuna.samplers, sampler)(seed=seed)
        )
        self.set_search_properties(METRIC, "max", space)
        if first:
            self._enqueue(first)

    def suggest(self, trial_id: str) -> Config:
        return self._constants | ((super().suggest(trial_id) or {}) if self._varied else {})

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        """Its samplers use final scores alone."""

    def on_trial_complete(
        self, trial_id: str, result: Result | None = None, error: bool = False
    ) -> None:
        if self._varied:
            super().on_trial_complete(trial_id, result, error)

    def origin(self, trial_id: str) -> str:
        number = self._ot_trials[trial_id].number if self._varied else 0
        if number == 0:
            return "given"
        return "swarm" if self._learns and number >= TPE_RANDOM_TRIALS else "initial"

    def add_trial(
        self, trial_id: str, config: Config, *, origin: str, results: Sequence[Result], status: str
    ) -> None:
        self._enqueue(config)
        self.suggest(trial_id)
        if status != "unfinished":
            self.on_trial_complete(trial_id, results[-1] if results else None, status == "failed")

    def _enqueue(self, config: Config) -> None:
        assert self._ot_study is not None
        self._ot_study.enqueue_trial({name: config[name] for name in self._varied})


class JournalledSearch(Searcher):
    """Numbers and journals a searcher's proposals, after handing back the unfinished trials."""

    def __init__(
        self, searcher: Any, journal: Journal, trials: int | None, is_over: Callable[[], bool]
    ) -> None:
        super().__init__(metric=METRIC, mode="max")
        self.searcher = searcher  # the name under which SwarmScheduler looks for it
        self._journal, self._trials, self._is_over = journal, trials, is_over
        self._unfinished: deque[TrialRecord] = deque()
        for trial in journal.trials.values():
            if trial.status == "unfinished":
                self._unfinished.append(trial)
            else:
                self._hand_back(f"trial {trial.number}", trial)

    def suggest(self, trial_id: str) -> Any:
        if self._is_over():
            return Searcher.FINISHED
        if self._unfinished:
            trial = self._unfinished.popleft()
            self._hand_back(trial_id, trial)
            latest = trial.reports[-1] if trial.reports else None
            return {"number": trial.number, "settings": trial.config, "latest": latest}
        number = len(self._journal.trials)
        if isinstance(self.searcher, Baseline) and self._trials and number >= self._trials:
            return Searcher.FINISHED  # the swarms keep their own count
        config = self.searcher.suggest(trial_id)
        if config is None or config == Searcher.FINISHED:
            return config
        origin = self.searcher.origin(trial_id)
        self._journal.append("proposed", number=number, config=config, origin=origin)
        return {"number": number, "settings": config}

    def on_trial_result(self, trial_id: str, result: Result) -> None:
        self.searcher.on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: Result | None = None, error: bool = False
    ) -> None:
        failed = error or "failure" in (result or {})
        self.searcher.on_trial_complete(trial_id, None if failed else result, failed)

    def get_state(self) -> dict[str, Any]:
        return {}  # the journal has it all

    def _hand_back(self, trial_id: str, trial: TrialRecord) -> None:
        results = [
            {**report, "time_this_iter_s": report["train_seconds"]} for report in trial.reports
        ]
        self.searcher.add_trial(
            trial_id, trial.config, origin=trial.origin, results=results, status=trial.status
        )


def make_searcher(
    sweep: Sweep, space: Config, first: Config, journal: Journal, seconds: float | None
) -> Any:
    """`seconds` is the time that the search may have spent in all, when it ends."""
    # With its first seed again, a resumed search would draw the points that it already has.
    seed = sweep.seed + 1_000_003 * len(journal.trials)
    if sweep.searcher in BASELINES:
        return Baseline(
            BASELINES[sweep.searcher], space, None if journal.trials else first, seed % 2**32
        )
    searcher = getattr(searchers, SWARMS[sweep.searcher])(
        space,
        METRIC,
        "max",
        seed=seed,
        points_to_evaluate=[first],
        guided=not sweep.as_published,
        length_key="epochs",
        time_attr="epoch",
        num_samples=sweep.budget["trials"],
        time_budget_s=seconds,
    )
    searcher.spend(journal.spent)
    return searcher


def make_scheduler(
    sweep: Sweep, space: Config, journal: Journal, first_report: float
) -> TrialScheduler:
    most_epochs = max(possible_values(space["epochs"]))
    if sweep.searcher in SWARMS and not sweep.as_published:
        return searchers.SwarmScheduler(max_t=most_epochs, time_attr="epoch")
    grace = min(most_epochs, 2 * first_report)
    asha = ASHAScheduler("epoch", METRIC, "max", most_epochs, grace, reduction_factor=3)  # type: ignore[arg-type]
    no_controller: Any = None
    for trial in journal.trials.values():
        if trial.status != "unfinished":
            earlier: Any = SimpleNamespace(trial_id=f"trial {trial.number}")
            asha.on_trial_add(no_controller, earlier)
            for report in trial.reports:
                asha.on_trial_result(no_controller, earlier, report)
    return asha
