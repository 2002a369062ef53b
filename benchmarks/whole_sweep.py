"""A captune sweep beside what a user would build: Tune, Optuna's TPE, ASHA and the plain loop."""

import contextlib
import csv
import math
import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import ray
import torch
from pycocoevalcap.cider.cider import Cider
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.plain import PlainTrainer
from sweeps.engine import Sweep, results
from sweeps.engine.journal import Journal
from sweeps.engine.local_ray import start_local_ray
from sweeps.engine.run import run_sweep
from sweeps.engine.space import plan_search, possible_values
from trainables.data.dataset import load_dataset
from trainables.decoding.beams import BEAMS
from trainables.encoders.catalogue import load_encoder
from trainables.encoders.distributed import encode_dataset
from trainables.hardware import best_device
from trainables.metrics.tokenizer import tokenize
from trainables.training.checkpoints import CheckpointStore
from trainables.training.examples import Examples
from trainables.training.job import prepare_job
from trainables.training.settings import METRIC, Settings
from trainables.training.trainer import new_network

IMAGES = 1_500
SEEDS = 3
BUDGETS = (1 / 8, 1 / 4, 1 / 2)  # captune's, as shares of the baseline's


def compare_sweeps(dataset, minutes, say):
    """Medians over seeds of the baseline's time to its final score, over captune's time to it.

    `sweep` counts only trials' scores, which both sides get by beam search. `model` waits for
    captune's finished model. Clocks start with the search, when features are cached and Ray is up.
    """
    ratios = {"sweep": [], "model": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = _slice(dataset, Path(scratch, "data"))
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # so that workers find this file
        for seed in range(SEEDS):
            sweep = Sweep(data=folder, seed=seed)
            theirs = _baseline(sweep, minutes, scratch)
            goal = max(score for _, score in theirs)
            slow = _time_to(goal, theirs)
            say(f"sweep    seed {seed}: the baseline reaches CIDEr {goal:.3f} after {slow:.0f} s")
            for key, quick in _race(sweep, goal, minutes, scratch, say).items():
                say(f"{key:9}{slow / quick:5.1f}×  {quick:.0f} against {slow:.0f} s")
                ratios[key].append(slow / quick)
    return {key: round(statistics.median(values), 2) for key, values in ratios.items()}


def _time_to(goal, scores):
    return min((seconds for seconds, score in scores if score >= goal), default=math.inf)


def _race(sweep, goal, minutes, scratch, say):
    """A sweep plans by its budget, so ever longer ones start afresh until one reaches the goal."""
    trials, models = [], []
    for budget in (share * minutes for share in BUDGETS):
        out = Path(scratch, f"{sweep.seed}-{budget}")
        scores, (seconds, final) = _captune(replace(sweep, out=out, minutes=budget))
        best = max(score for _, score in scores)
        say(f"{'':16}--minutes {budget:g}: trials {best:.3f}; model {final:.3f} at {seconds:.0f} s")
        trials += scores
        models.append((seconds, final))
        times = {"sweep": _time_to(goal, trials), "model": _time_to(goal, models)}
        if max(times.values()) < math.inf:
            break
    return times


class _Chosen(Exception):
    """Ends a sweep before it captions the test images, which the baseline never does."""


def _captune(sweep):
    """The seconds and validation score of every report, and those of the final model."""

    def stop(choice, dataset, *_):
        raise _Chosen(time.time(), choice.val_captions, dataset.split("val").captions)

    try:
        with patch.object(results, "evaluate", stop), contextlib.redirect_stdout(sys.stderr):
            run_sweep(sweep)
    except _Chosen as chosen:
        end, captions, references = chosen.args
    reports = [e for e in Journal(sweep.out / "journal.jsonl").events if "metrics" in e]
    start = reports[0]["time"] - reports[0]["spent"]
    final = _cider(map(str.split, captions), [map(tokenize, group) for group in references])
    return [(e["spent"], e["metrics"][METRIC]) for e in reports], (end - start, final)


def _cider(captions, references):
    return Cider().compute_score(
        {row: list(map(" ".join, group)) for row, group in enumerate(references)},
        {row: [" ".join(words)] for row, words in enumerate(captions)},
    )[0]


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
    tuner = tune.Tuner(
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
    )
    with contextlib.chdir(scratch), contextlib.redirect_stdout(sys.stderr):
        trials = tuner.fit()
    ray.shutdown()
    frames = [trial.metrics_dataframe for trial in trials if METRIC in (trial.metrics or {})]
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
    longest = job.train.text.longest_draft
    for _ in range(settings.epochs):
        trainer.train(trainer.loader)
        average = trainer.average.module.eval()
        captions = [
            job.vocabulary.decode(average.caption(x.to(device), longest, BEAMS)) for x in val
        ]
        tune.report({METRIC: _cider(captions, job.val_references)})
