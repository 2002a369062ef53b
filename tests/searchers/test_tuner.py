"""The searchers and the scheduler in a real Tuner.fit()."""

import itertools
import json
import math
import os
import re
import signal
from pathlib import Path

import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from searchers import HHOSearch, MFOSearch, NMFOSearch, OHHOSearch, SwarmScheduler

pytestmark = pytest.mark.usefixtures("local_ray")

SPACE = {"x": tune.uniform(0, 1), "net": {"kind": tune.choice(["a", "b"]), "depth": 2}}


def make_trainable():
    """Made in a function, so that Ray sends the class to its workers whole."""

    class Bowl(tune.Trainable):
        def step(self):
            step = self.iteration + 1
            loss = (self.config["x"] - 0.3) ** 2 + 1 / step
            if self.config["x"] > 0.95:
                raise MemoryError
            return {
                "loss": math.nan if self.config["x"] < 0.05 else loss,
                "done": step == self.config.get("epochs"),
            }

        def save_checkpoint(self, folder):
            (Path(folder) / "state.json").write_text(json.dumps(self.config["x"]))

        def load_checkpoint(self, folder):
            assert json.loads((Path(folder) / "state.json").read_text()) == self.config["x"]

        def reset_config(self, config):
            return True

    return Bowl


def fit(folder, searcher, scheduler, **options):
    config = {"metric": "loss", "mode": "min", "reuse_actors": True, "num_samples": -1, **options}
    return tune.Tuner(
        make_trainable(),
        param_space={**SPACE, "epochs": tune.randint(4, 7)},
        tune_config=tune.TuneConfig(search_alg=searcher, scheduler=scheduler, **config),
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
    ).fit()


def count_swarm(searcher, results):
    ids = [result.metrics["trial_id"] for result in results if not result.error]
    return [searcher.origin(trial_id) for trial_id in ids].count("swarm")


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.setattr("ray.train.constants.DEFAULT_STORAGE_PATH", str(tmp_path))
    page = (Path(__file__).parents[2] / "docs" / "searchers.md").read_text()
    names = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    results = names["results"]
    assert results.experiment_path.startswith(str(tmp_path))
    assert (results.num_terminated, results.num_errors) == (10, 0)
    best = results.get_best_result().metrics
    assert (best["training_iteration"], best["loss"] < 0.01) == (9, True)
    assert min(result.metrics["training_iteration"] for result in results) == 1
    assert names["replay"].best_so_far()[-1] < 0.021


def test_a_crash_and_a_nan_under_a_concurrency_limit(tmp_path):
    given = [{"x": 0.01}, {"x": 0.99}]
    searcher = OHHOSearch(seed=0, length_key="epochs", num_samples=8, points_to_evaluate=given)
    results = fit(tmp_path, searcher, SwarmScheduler(max_t=6), max_concurrent_trials=1)
    assert (len(results), results.num_terminated + results.num_errors) == (8, 8)
    assert results[0].metrics["training_iteration"] == 1
    assert results[1].error
    best = results.get_best_result()
    assert best.metrics["training_iteration"] == best.config["epochs"]
    assert count_swarm(searcher, results) >= 3


@pytest.mark.parametrize(
    ("search", "guided"),
    [(MFOSearch, False), (HHOSearch, False)]
    + [
        pytest.param(search, guided, marks=pytest.mark.slow)
        for search, guided in itertools.product([NMFOSearch, OHHOSearch], [True, False])
    ]
    + [pytest.param(search, True, marks=pytest.mark.slow) for search in (MFOSearch, HHOSearch)],
)
def test_under_asha(tmp_path, search, guided):
    searcher = search(seed=2, guided=guided, num_samples=6)
    results = fit(tmp_path, searcher, ASHAScheduler(max_t=6), max_concurrent_trials=1)
    assert (len(results), results.num_terminated + results.num_errors) == (6, 6)
    assert count_swarm(searcher, results) >= 2


@pytest.mark.slow
def test_a_function_without_checkpoints_under_a_time_budget(tmp_path):
    def train(config):
        for step in range(1, 10):
            tune.report({"loss": (config["x"] - 0.3) ** 2 + 1 / step})

    config = tune.TuneConfig(
        search_alg=NMFOSearch(SPACE, "loss", "min", seed=0),
        scheduler=SwarmScheduler(max_t=9),
        num_samples=-1,
        time_budget_s=25,
        reuse_actors=True,
    )
    run = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    results = tune.Tuner(train, tune_config=config, run_config=run).fit()
    assert results.num_errors == 0
    assert results.get_best_result("loss", "min").metrics["training_iteration"] == 9


@pytest.mark.slow
def test_an_interrupted_search_is_restored(tmp_path):
    class Interrupt(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result):
            if len(trials) >= 6 and not (tmp_path / "interrupted").exists():
                (tmp_path / "interrupted").touch()
                os.kill(os.getpid(), signal.SIGUSR1)  # Tune saves its state and returns

    trainable = make_trainable()
    config = tune.TuneConfig(
        search_alg=NMFOSearch(seed=0),
        scheduler=SwarmScheduler(max_t=9),
        metric="loss",
        mode="min",
        num_samples=12,
        reuse_actors=True,
    )
    run = tune.RunConfig(storage_path=str(tmp_path), verbose=0, callbacks=[Interrupt()])
    first = tune.Tuner(trainable, param_space=SPACE, tune_config=config, run_config=run).fit()
    assert len(first) < 12
    results = tune.Tuner.restore(first.experiment_path, trainable).fit()
    assert (len(results), results.num_terminated + results.num_errors) == (12, 12)
    assert results.get_best_result().metrics["training_iteration"] == 9


def test_a_class_that_cannot_be_saved_is_refused(tmp_path):
    class Forgetful(tune.Trainable):
        pass

    config = tune.TuneConfig(
        search_alg=NMFOSearch(SPACE, "loss", "min"), scheduler=SwarmScheduler()
    )
    run = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    with pytest.raises(ValueError, match="Forgetful can't be saved"):
        tune.Tuner(Forgetful, tune_config=config, run_config=run).fit()
