"""A captune sweep beside what a user would build: Tune, Optuna's TPE, ASHA and the plain loop."""

import contextlib
import csv
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import ray
import torch
from pycocoevalcap.cider.cider import Cider
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.plain import PlainTrainer
from sweeps.engine import Sweep
from sweeps.engine.journal import Journal
from sweeps.engine.local_ray import start_local_ray
from sweeps.engine.run import run_sweep
from sweeps.engine.space import plan_search, possible_values
from trainables.data.dataset import load_dataset
from trainables.encoders.catalogue import load_encoder
from trainables.encoders.distributed import encode_dataset
from trainables.hardware import best_device
from trainables.training.checkpoints import CheckpointStore
from trainables.training.examples import Examples
from trainables.training.job import prepare_job
from trainables.training.settings import METRIC, Settings
from trainables.training.trainer import new_network
from trainables.training.validation import BEAMS

IMAGES = 1_500
SEEDS = 3


def compare_sweeps(dataset, minutes, say):
    """The median over seeds of the baseline's time to its final score, over captune's time to it.

    Both clocks start with the search, when the features are cached and Ray is up.
    """
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = _slice(dataset, Path(scratch, "data"))
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # so that workers find this file
        for seed in range(SEEDS):
            sweep = Sweep(data=folder, out=Path(scratch, f"{seed}"), seed=seed, minutes=minutes / 2)
            with contextlib.chdir(scratch), contextlib.redirect_stdout(sys.stderr):
                theirs = _baseline(sweep, minutes, scratch)
                run_sweep(sweep)
            events = Journal(sweep.out / "journal.jsonl").events
            ours = [(e["spent"], e["metrics"][METRIC]) for e in events if "metrics" in e]
            goal = max(score for _, score in theirs)
            slow, quick = (
                min((t for t, s in c if s >= goal), default=math.inf) for c in (theirs, ours)
            )
            say(f"sweep    seed {seed}: CIDEr {goal:.3f} after {quick:.0f} s against {slow:.0f} s")
            ratios.append(slow / quick)
    return round(statistics.median(ratios), 2)


def _slice(dataset, folder):
    folder.mkdir()
    train = dataset.split("train")
    with (folder / "captions.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption"])
        for row, name in enumerate(train.ids[:IMAGES]):
            (folder / name).write_bytes(train.image_bytes(row))
            rows.writerows([name, caption] for caption in train.captions[row])
    return folder


def _baseline(sweep, minutes, scratch):
    """Every validation score, with the seconds at which it came."""
    start_local_ray()
    dataset, encoder = load_dataset(sweep.data), load_encoder(sweep.encoder)
    caches = encode_dataset(dataset, encoder, [0])
    store = CheckpointStore(scratch)
    job, _ = prepare_job(dataset, encoder, caches, decoder="bilstm", seed=sweep.seed, store=store)
    space, first = plan_search(sweep, len(job.train.text), encoder.tunable)
    start = time.time()
    results = tune.Tuner(
        tune.with_resources(
            tune.with_parameters(_plain_trial, job=job),
            {"cpu": 1, "gpu": int(best_device().type == "cuda")},
        ),
        param_space=space,
        tune_config=tune.TuneConfig(
            metric=METRIC,
            mode="max",
            search_alg=OptunaSearch(points_to_evaluate=[first], seed=sweep.seed),
            scheduler=ASHAScheduler(max_t=max(possible_values(space["epochs"]))),
            num_samples=-1,
            time_budget_s=60 * minutes,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=scratch,
            callbacks=[MLflowLoggerCallback(experiment_name="plain")],
            verbose=0,
        ),
    ).fit()
    ray.shutdown()
    frames = [result.metrics_dataframe for result in results if METRIC in (result.metrics or {})]
    return [(row["timestamp"] - start, row[METRIC]) for f in frames for _, row in f.iterrows()]


def _plain_trial(config, job):
    settings, device = Settings(**config), best_device()
    train, val = (
        torch.from_numpy(part.activations[0][np.arange(len(part.text))]).float()
        for part in (job.train, job.val)
    )
    examples = Examples(job.train.activations[0], job.train.text, device)
    network = new_network(settings, "bilstm", len(job.vocabulary), examples, job.tops[0], job.seed)
    trainer = PlainTrainer(network, train, job.train.text, settings)
    references = {row: list(map(" ".join, group)) for row, group in enumerate(job.val_references)}
    longest = job.train.text.longest_draft
    for _ in range(settings.epochs):
        trainer.train(trainer.loader)
        average = trainer.average.module.eval()
        captions = [
            job.vocabulary.decode(average.caption(x.to(device), longest, BEAMS)) for x in val
        ]
        texts = {row: [" ".join(words)] for row, words in enumerate(captions)}
        tune.report({METRIC: Cider().compute_score(references, texts)[0]})
