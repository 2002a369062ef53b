"""The searchers and the scheduler in a real Tuner.fit()."""

import json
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
            return {"loss": loss, "done": step == self.config.get("epochs")}

        def save_checkpoint(self, folder):
            (Path(folder) / "state.json").write_text(json.dumps(self.config["x"]))

        def load_checkpoint(self, folder):
            assert json.loads((Path(folder) / "state.json").read_text()) == self.config["x"]

        def reset_config(self, config):
            return True

    return Bowl


def fit(folder, trainable, space, **options):
    return tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(metric="loss", mode="min", reuse_actors=True, **options),
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
    ).fit()


def steps_run(results):
    return [result.metrics["training_iteration"] for result in results]


@pytest.mark.parametrize(("search", "limit"), [(NMFOSearch, None), (OHHOSearch, 2)])
def test_a_trial_budget_ends_with_the_best_trained_to_its_length(tmp_path, search, limit):
    searcher = search(seed=0, length_key="epochs")
    results = fit(
        tmp_path,
        make_trainable(),
        {**SPACE, "epochs": tune.randint(5, 10)},
        search_alg=searcher,
        scheduler=SwarmScheduler(max_t=9),
        num_samples=10,
        max_concurrent_trials=limit,
    )
    best = results.get_best_result()
    assert (len(results), results.num_errors, results.num_terminated) == (10, 0, 10)
    assert best.metrics["training_iteration"] == best.config["epochs"]
    assert min(steps_run(results)) == 1
    assert [searcher.origin(r.metrics["trial_id"]) for r in results].count("swarm") >= 4
