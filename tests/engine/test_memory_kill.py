import math
import time
from types import SimpleNamespace

import psutil
import pytest
import ray
from ray import tune

from sweeps.engine import Sweep, tuning
from sweeps.engine.journal import Journal
from sweeps.engine.local_ray import start_local_ray
from sweeps.engine.placement import Placement
from sweeps.engine.space import plan_search
from trainables.training.checkpoints import CheckpointStore

HEADROOM = 2e9  # bytes


@pytest.mark.slow
def test_the_search_goes_on_when_ray_kills_a_trial_for_its_memory(tmp_path, monkeypatch):
    class Hog(tune.Trainable):
        def setup(self, config, **shared):
            pass

        def save_checkpoint(self, checkpoint_dir):
            pass

        def reset_config(self, new_config):
            return True

        def step(self):
            hoard = []
            while self.config["number"] == 0 and len(hoard) < 2 * HEADROOM / 1e8:
                hoard.append(b"x" * 10**8)
                time.sleep(0.1)
            return {"epoch": 1, "val_cider": math.pi, "train_seconds": 0, "done": True}

    memory = psutil.virtual_memory()
    threshold = 1 - (memory.available - HEADROOM) / memory.total
    monkeypatch.setenv("RAY_memory_usage_threshold", str(threshold))
    sweep, journal = Sweep(trials=2, max_epochs=1), Journal(tmp_path / "journal.jsonl")
    journal.begin({})
    job = SimpleNamespace(store=CheckpointStore(str(tmp_path)), reports_per_epoch=1)
    start_local_ray(num_cpus=1)
    try:
        space, first = plan_search(sweep, 100, tunable_encoder=False)
        tuning.search(sweep, space, first, job, journal, Placement("", ""), None, Hog)
    finally:
        ray.shutdown()
    assert [trial.status for trial in journal.trials.values()] == ["failed", "completed"]
    assert "out of memory" in journal.trials[0].reason
