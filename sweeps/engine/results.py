"""Scores the final model and writes what a sweep leaves in its folder."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray

from sweeps.engine.finalists import Choice, Member
from sweeps.engine.journal import Journal
from sweeps.engine.placement import Placement
from trainables.data.dataset import Dataset
from trainables.data.split_record import write_split_record
from trainables.decoding.ensemble import Ensemble, in_elections
from trainables.encoders.cache import CachedFeatures, FeatureCache
from trainables.encoders.distributed import fetch_features
from trainables.encoders.encoder import Encoder
from trainables.files import replacing
from trainables.metrics.scores import Scores, score_captions
from trainables.model_folder import write_model
from trainables.training.examples import in_batches

FORMAT_VERSION = 1
IMAGES_PER_TASK = 500


@dataclass(frozen=True)
class Outcome:
    ensemble: Ensemble
    members: list[Member]
    test_captions: dict[Any, str]  # by image id
    val_scores: Scores
    test_scores: Scores


def _caption(
    ensemble: Ensemble, features: Mapping[int, CachedFeatures], home_node: str
) -> list[str]:
    for activations in features.values():
        fetch_features(activations, home_node)
    return [
        " ".join(words) for batch in in_elections(features) for words in ensemble.caption(batch)
    ]


def evaluate(
    choice: Choice, dataset: Dataset, caches: Mapping[int, FeatureCache], placement: Placement
) -> Outcome:
    """The only place where the test split is captioned."""
    ensemble, members, val_texts = choice
    task, shared = placement.remote(_caption), ray.put(ensemble)

    def caption(split: Dataset) -> list[str]:
        features = {depth: caches[depth].features(split.digests) for depth in ensemble.depths}
        tasks = [
            task.remote(
                shared, {d: f.select(rows) for d, f in features.items()}, placement.home_node
            )
            for rows in in_batches(np.arange(len(split)), IMAGES_PER_TASK)
        ]
        return [text for piece in ray.get(tasks) for text in piece]

    def score(split: Dataset, texts: list[str], meteor: bool) -> Scores:
        captions = dict(zip(split.ids, texts, strict=True))
        references = dict(zip(split.ids, split.captions, strict=True))
        return score_captions(captions, references, meteor=meteor)

    val, test = dataset.split("val"), dataset.split("test")
    if len(val_texts) < len(val):
        val_texts = caption(val)
    test_texts = caption(test)
    return Outcome(
        ensemble,
        members,
        dict(zip(test.ids, test_texts, strict=True)),
        score(val, val_texts, meteor=False),  # its start-up alone takes seconds
        score(test, test_texts, meteor=True),
    )


def write_results(
    out: Path, outcome: Outcome, encoder: Encoder, dataset: Dataset, journal: Journal
) -> None:
    """The model is written aside and moved into place, so `model/` is never partly there."""
    new, old = out / ".model-new", out / ".model-old"
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        write_model(new, encoder, outcome.ensemble)
        write_split_record(new, dataset)
        captions = [{"image_id": i, "caption": text} for i, text in outcome.test_captions.items()]
        with (
            replacing(out / "test_captions.json") as captions_file,
            replacing(out / "result.json") as result_file,
        ):
            captions_file.write_text(json.dumps(captions, indent=1))
            result_file.write_text(json.dumps(_result(outcome, dataset, journal), indent=2))
            if (out / "model").exists():
                (out / "model").rename(old)
            new.rename(out / "model")
    finally:
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def read_result(out: Path) -> dict[str, Any]:
    return json.loads((out / "result.json").read_bytes())


def _result(outcome: Outcome, dataset: Dataset, journal: Journal) -> dict[str, Any]:
    best = journal.ranking()[0]
    return {
        "format": FORMAT_VERSION,
        "best": {"number": best.number, "config": best.config, "score": best.score},
        "model": [member._asdict() for member in outcome.members],
        "scores": {"val": outcome.val_scores.values, "test": outcome.test_scores.values},
        "intervals": {"val": outcome.val_scores.intervals, "test": outcome.test_scores.intervals},
        "missing_scores": outcome.test_scores.reasons,
        "dataset": {"name": dataset.name, "digest": dataset.digest, "notes": dataset.notes},
        "settings": journal.settings,
        "training_seconds": round(journal.spent, 1),
        "trials": [
            {
                "number": trial.number,
                "config": trial.config,
                "origin": trial.origin,
                "status": "stopped" if trial.status == "unfinished" else trial.status,
                "reason": trial.reason or "the time ran out",
                "epochs_run": int(epochs) if (epochs := trial.epochs_run) % 1 == 0 else epochs,
                "score": trial.score,
            }
            for trial in journal.trials.values()
        ],
    }
