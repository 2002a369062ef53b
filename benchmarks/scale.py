"""Checks that costs stay flat as a sweep or a dataset grows. docs/benchmarks.md has the method.

python benchmarks/scale.py trials [--count 1000]
python benchmarks/scale.py features [--images 6000 --images 113000]
python benchmarks/scale.py captions MODEL PHOTOS... [--count 10000]
"""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import psutil
import ray
import torch
from ray import tune

from sweeps.engine import Sweep, tracking, tuning
from sweeps.engine.journal import Journal
from sweeps.engine.placement import connect
from sweeps.engine.space import plan_search
from trainables.encoders.cache import FeatureCache
from trainables.encoders.distributed import IMAGES_PER_SHARD
from trainables.hardware import best_device
from trainables.training.checkpoints import CheckpointStore
from trainables.training.examples import Examples, Text, in_batches
from trainables.training.settings import METRIC, Settings
from trainables.training.trainer import Trainer, new_network

WORDS = 2_534  # Flickr8k's vocabulary, at every size, so that only the data's size varies


@click.group(help=__doc__)
def scale():
    pass


def own_megabytes(pid=None):
    """Without mapped files, which the system takes back when it needs the room."""
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - memory.shared) / 1e6


@scale.command()
@click.option("--count", default=1_000)
def trials(count):
    """Runs trials that do no work through the searcher, Tune, the journal and MLflow."""

    class Trivial(tune.Trainable):
        def setup(self, config, **shared):
            pass

        def save_checkpoint(self, checkpoint_dir):
            pass

        def reset_config(self, new_config):
            return True

        def step(self):
            settings = self.config["settings"]
            score = 1 - math.log10(settings["lr"] / 4e-3) ** 2 - (settings["dropout"] - 0.35) ** 2
            return {"epoch": 1, METRIC: score, "train_seconds": 0, "done": True}

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sweep, journal = Sweep(trials=count, max_epochs=1), Journal(Path(folder, "journal.jsonl"))
        space, first = plan_search(sweep, 6_000, tunable_encoder=False)
        journal.begin({**vars(sweep), "dataset": {"digest": "none"}, "space": {}, "first": first})
        marks = []

        def mark(event):
            if event["event"] == "proposed" and (event["number"] + 1) % (count // 10) == 0:
                marks.append((time.perf_counter(), time.process_time()))
                if len(marks) > 1:  # the first tenth includes starting the workers
                    wall, cpu = (np.subtract(*marks[:-3:-1]) * 1e3 / (count // 10)).round()
                    print(
                        f"{event['number'] + 1:6} {wall:8.0f} {cpu:14.0f} {own_megabytes():10.0f}"
                    )

        print("trials  ms each  driver CPU ms  driver MB")
        journal.listeners.append(mark)
        job = SimpleNamespace(store=CheckpointStore(folder), reports_per_epoch=1)
        with tracking.recording(journal, print):
            tuning.search(sweep, space, first, job, journal, connect(count), None, Trivial)
        ray.shutdown()


@scale.command()
@click.option("--images", "sizes", multiple=True, default=[6_000, 113_000])
@click.option("--steps", default=60)
def features(sizes, steps):
    """Trains on caches of generated features. Limit its memory to see a cache that doesn't fit."""
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    values = random.standard_normal((IMAGES_PER_SHARD, 17, 1472)).astype(np.float16)
    print("images  cache GB  µs a caption  of CPU time  own MB")
    for images in sizes:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CAPTUNE_CACHE"] = folder
            cache, names = FeatureCache("generated", 0), np.arange(images).astype(str)
            for shard in in_batches(names, IMAGES_PER_SHARD):
                cache.add(shard.tolist(), values[: len(shard)])
            starts = np.cumsum([0, *random.gamma(8, 1.35, 5 * images).clip(2, 36).astype(int)])
            tokens = random.integers(4, WORDS, starts[-1], dtype=np.int32)
            text = Text(tokens, starts, np.arange(images + 1) * 5)
            examples = Examples(cache.features(names.tolist()), text, best_device())
            settings = Settings()
            network = new_network(settings, "bilstm", WORDS, examples, torch.nn.Identity(), seed=0)
            trainer = Trainer(network, examples, settings, seed=0)
            trainer.train(islice(trainer.batches(), 20))
            start = np.array([time.perf_counter(), time.process_time()])
            trainer.train(islice(trainer.batches(), steps))
            spent = np.array([time.perf_counter(), time.process_time()]) - start
            wall, cpu = spent * 1e6 / (5 * settings.batch_size * steps)
            size = images * values[0].nbytes / 1e9
            print(f"{images:6} {size:9.1f} {wall:13.0f} {cpu:12.0f} {own_megabytes():7.0f}")


@scale.command()
@click.argument("model")
@click.argument("photos", nargs=-1, required=True)
@click.option("--count", default=10_000)
def captions(model, photos, count):
    """Watches `captune caption` work through its first images."""
    command = [Path(sys.executable).with_name("captune"), "caption", model, *photos]
    print("images  ms each  own MB")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        tenth, start = count // 10, time.perf_counter()
        for number, _ in enumerate(islice(process.stdout, count), start=1):
            if number % tenth == 0:
                before, start = start, time.perf_counter()
                each = (start - before) * 1e3 / tenth
                print(f"{number:6} {each:8.0f} {own_megabytes(process.pid):7.0f}", flush=True)
        process.terminate()


if __name__ == "__main__":
    scale()
