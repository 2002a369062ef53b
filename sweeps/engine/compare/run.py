"""Runs a comparison. Each finished unit of work is kept, so the same command resumes it."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.engine import sweep_folder
from sweeps.engine.compare import tables
from sweeps.engine.compare.replay import METHODS, Table, replay
from sweeps.engine.compare.statistics import sizes
from sweeps.engine.compare.study import Study
from sweeps.engine.compare.training import Run, TestSplit, best_epoch, score_on_test, train
from sweeps.engine.compare.workers import Workers, local_workers
from sweeps.engine.journal import Journal
from sweeps.engine.progress import Terminal
from sweeps.engine.space import default_settings, describe
from trainables.data.dataset import Dataset, load_dataset
from trainables.encoders.catalogue import load_encoder
from trainables.errors import UserError
from trainables.files import replacing
from trainables.models.decoders import DECODERS
from trainables.training.checkpoints import CheckpointStore
from trainables.training.job import Job, prepare_job
from trainables.training.settings import Settings

SLICE_VALIDATION_IMAGES = 200


def run_comparison(study: Study) -> None:
    out, terminal = _check(study), Terminal()
    dataset = load_dataset(study.data, study.captions)
    encoder = load_encoder(study.encoder, study.encoder_weights)
    small = _slice(dataset, study.slice_images)
    images, slice_images = len(dataset.split("train")), len(small.split("train"))
    table = Table(slice_images, study.slice_epochs, study.configurations)
    untuned = default_settings(images)
    untuned = replace(untuned, epochs=min(untuned.epochs, study.max_epochs or untuned.epochs))
    settings = {
        "kind": "comparison",
        "dataset": {"digest": dataset.digest},
        "encoder": Path(study.encoder).name,
        "encoder_weights": encoder.fingerprint,
        "slice_images": slice_images,
        "slice_epochs": table.epochs,
        "space": {name: describe(domain) for name, domain in table.space.items()},
    }
    with sweep_folder.claim(out) as journal, local_workers(study.workers) as workers:
        sweep_folder.begin_or_resume(journal, settings)
        terminal.describe(dataset)
        with terminal.bar("Encoding images") as on_progress:
            cache = workers.encode(dataset, encoder, on_progress)
        store = CheckpointStore(str(out / sweep_folder.CHECKPOINTS))

        def job(part: Dataset, decoder: str) -> Job:
            return prepare_job(part, encoder, {0: cache}, decoder=decoder, seed=0, store=store)[0]

        test = dataset.split("test")
        whole = {decoder: job(dataset, decoder) for decoder in DECODERS}
        workers.share_gpus(whole["bilstm"], asdict(untuned), terminal.say)
        work = _Work(journal, workers, terminal)
        searches = _search(study, table, job(small, "bilstm"), work)
        decoders = _train_decoders(study, untuned, whole, work)
        # Every choice is made by now.
        split = TestSplit(cache.features(test.digests), test.captions)
        results = tables.Results(
            work.score(searches, split),
            work.score(decoders, split),
            sizes(len(test)),
            searching=f"The Bi-LSTM on {slice_images:,} training images. Each method has "
            f"{study.trials * table.epochs} epochs of training, and is replayed {study.replays} "
            f"times on {study.configurations} recorded curves of {table.epochs} epochs. "
            f"Untuned: {study.seeds} seeds.",
            decoding=f"Untuned decoders on all {images:,} training images, each at the best of "
            f"{untuned.epochs} epochs. {study.seeds} seeds.",
        )
        terminal.say(tables.write_tables(out, results))
        shutil.rmtree(store.location, ignore_errors=True)  # gigabytes, which can be trained again
    terminal.say(f"These tables are in {out}, as Markdown, LaTeX and CSV.")


class _Work:
    """Does whatever the folder doesn't hold yet."""

    def __init__(self, journal: Journal, workers: Workers, terminal: Terminal) -> None:
        self._journal, self._workers, self._terminal = journal, workers, terminal
        self._runs: dict[str, Run] = {}
        self._curves: dict[str, list[float]] = {}

    def journalled(
        self, title: str, function: Callable[..., Any], calls: Mapping[str, tuple[Any, ...]]
    ) -> dict[str, Any]:
        done = {event["name"]: event for event in self._journal.events if event["event"] == "done"}
        for name, result in self._missing(title, function, calls, done.__contains__):
            self._journal.append("done", name=name, **result)
            done[name] = self._journal.events[-1]
        return {name: done[name] for name in calls}

    def train(self, title: str, runs: dict[str, Run]) -> dict[str, list[float]]:
        calls = {name: (run, name) for name, run in runs.items()}
        curves = {name: e["curve"] for name, e in self.journalled(title, train, calls).items()}
        self._runs |= runs
        self._curves |= curves
        return curves

    def score(
        self, rows: dict[str, list[tuple[str, int]]], test: TestSplit
    ) -> dict[str, tables.Row]:
        """Scores each row's networks, which are given by their run and epoch."""

        def file(network: tuple[str, int]) -> Path:
            return self._journal.path.with_name("scores") / "{}-epoch-{}.npy".format(*network)

        calls = {n: (self._runs[n[0]], *n, test) for row in rows.values() for n in row}
        title = "Captioning the test images"
        for network, sample in self._missing(
            title, score_on_test, calls, lambda network: file(network).exists()
        ):
            with replacing(file(network)) as scratch, scratch.open("wb") as stream:
                np.save(stream, sample)
        return {
            label: tables.Row(
                np.array([self._curves[name][epoch - 1] for name, epoch in row]),
                np.array([np.load(file(network)) for network in row]),
            )
            for label, row in rows.items()
        }

    def _missing(
        self,
        title: str,
        function: Callable[..., Any],
        calls: Mapping[Any, tuple[Any, ...]],
        is_done: Callable[[Any], bool],
    ) -> Iterator[tuple[Any, Any]]:
        missing = {key: arguments for key, arguments in calls.items() if not is_done(key)}
        if not missing:
            return
        with self._terminal.bar(title) as on_progress:
            on_progress(done := len(calls) - len(missing), len(calls))
            for count, result in enumerate(self._workers.run(function, missing), done + 1):
                yield result
                on_progress(count, len(calls))


def _search(study: Study, table: Table, job: Job, work: _Work) -> dict[str, list[tuple[str, int]]]:
    recorded = {
        f"configuration-{index}": Run(job, Settings(**config), index, replayed=True)
        for index, config in enumerate(table.configs)
    }
    # Fresh seeds, so that this row doesn't share the luck of the table's first.
    untuned = {
        f"untuned-{seed}": Run(job, Settings(**table.first), 2**20 + seed)
        for seed in range(study.seeds)
    }
    curves = work.train("Recording learning curves", recorded | untuned)
    plan = (table, [curves[name] for name in recorded], study.trials * table.epochs, study.replays)
    size = f"{study.configurations} curves, {study.trials} trials, {study.replays} replays"
    calls = {f"{method.label}: {size}": (method, *plan) for method in METHODS}
    replays = work.journalled("Replaying searches", replay, calls).values()
    names = list(recorded)
    rows = {
        method.label: [(names[index], epoch) for index, epoch in r["picks"]]
        for method, r in zip(METHODS, replays, strict=True)
    }
    return rows | {tables.UNTUNED: [(name, best_epoch(curves[name])) for name in untuned]}


def _train_decoders(
    study: Study, settings: Settings, jobs: dict[str, Job], work: _Work
) -> dict[str, list[tuple[str, int]]]:
    def name(decoder: str, seed: int) -> str:
        return f"{decoder}-{settings.epochs}-epochs-seed-{seed}"

    seeds = range(study.seeds)
    runs = {name(d, seed): Run(job, settings, seed) for seed in seeds for d, job in jobs.items()}
    curves = work.train("Training decoders", runs)
    return {
        tables.decoder_label(d): [(name(d, s), best_epoch(curves[name(d, s)])) for s in seeds]
        for d in jobs
    }


def _slice(dataset: Dataset, images: int) -> Dataset:
    """The same random training and validation images every time."""
    splits, rng = np.array(dataset.table["split"].to_pylist()), np.random.default_rng(0)
    keep = np.zeros(len(dataset), bool)
    for split, count in (("train", images), ("val", SLICE_VALIDATION_IMAGES)):
        keep[rng.permutation(np.flatnonzero(splits == split))[:count]] = True
    return dataset.where(keep.tolist())


def _check(study: Study) -> Path:
    out = study.out.resolve()
    if out.is_relative_to(study.data.resolve()):
        raise UserError(
            f"{out} is in the dataset, which captune never writes to. Use another --out."
        )
    taken = [name for name in (*tables.FILES, "scores") if (out / name).exists()]
    if taken and not (out / "journal.jsonl").exists():
        raise UserError(f"{out} already holds {taken[0]}, but no comparison. Use another --out.")
    return out
