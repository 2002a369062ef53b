"""The parts of the report that need the dataset. `report.json` keeps them for MLflow."""

import base64
import io
from typing import Any

import numpy as np

from sweeps.engine.report import baselines
from sweeps.engine.results import Outcome
from trainables.data.dataset import Dataset
from trainables.data.images import read_image
from trainables.encoders.cache import FeatureCache
from trainables.errors import UserError
from trainables.metrics.scores import score_captions

FORMAT_VERSION = 1
EXAMPLES_PER_GROUP = 6
THUMBNAIL = 320  # pixels


def gather(outcome: Outcome, test: Dataset, cache: FeatureCache) -> dict[str, Any]:
    memory = outcome.ensemble.memory
    constant = baselines.constant_sentence(memory)
    borrowed = baselines.nearest_neighbour(memory, cache.features(test.digests))
    references = dict(zip(test.ids, test.captions, strict=True))

    def score(captions: list[str]) -> dict[str, Any]:
        # METEOR would start Java for each.
        scores = score_captions(
            dict(zip(test.ids, captions, strict=True)), references, meteor=False
        )
        return {"scores": scores.values, "intervals": scores.intervals}

    return {
        "format": FORMAT_VERSION,
        "test_images": len(test),
        "nearest_neighbour": score(borrowed),
        "constant": score([constant] * len(test)) | {"sentence": constant},
        "gallery": _gallery(outcome, test),
    }


def _gallery(outcome: Outcome, test: Dataset) -> list[dict[str, Any]]:
    """The best, middle and worst test images by their own score, with none shown twice."""
    per_image = outcome.test_scores.per_image
    metric = "CIDEr" if "CIDEr" in per_image else "ROUGE_L"
    score_of = dict(zip(outcome.test_scores.ids, per_image[metric], strict=True))
    ranked = np.argsort([-score_of[image] for image in test.ids], kind="stable").tolist()
    size = min(EXAMPLES_PER_GROUP, len(ranked) // 3)
    middle = max(size, 1)
    start = (len(ranked) - middle) // 2
    groups = {
        "best": ranked[:size],
        "typical": ranked[start : start + middle],
        "worst": ranked[::-1][:size],
    }
    return [
        {
            "group": group,
            "image_id": str(test.ids[row]),
            "caption": outcome.test_captions[test.ids[row]],
            "references": test.captions[row],
            "metric": metric,
            "score": score_of[test.ids[row]],
            "jpeg": jpeg,
        }
        for group, rows in groups.items()
        for row in rows
        if (jpeg := _thumbnail(test, row))
    ]


def _thumbnail(test: Dataset, row: int) -> str | None:
    try:
        image = read_image(test.image_bytes(row))
    except UserError:  # it has moved since it was encoded, which shouldn't cost the sweep
        return None
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
