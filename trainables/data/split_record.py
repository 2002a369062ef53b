"""Remembers which images a model has met, so that it is never tested on its training images."""

import json
from pathlib import Path

from trainables.data.dataset import Dataset
from trainables.data.splits import SPLITS
from trainables.errors import UserError

FORMAT_VERSION = 1
_FILE = "splits.json"
_DIGITS = 16


def write_split_record(model: Path, dataset: Dataset) -> None:
    """Stores the start of each image's hash: no names, and nothing of the pictures."""
    splits = {split: [d[:_DIGITS] for d in dataset.split(split).digests] for split in SPLITS}
    (model / _FILE).write_text(json.dumps({"format": FORMAT_VERSION, **splits}))


def images_to_score(model: Path, dataset: Dataset, split: str) -> tuple[Dataset, list[str]]:
    """The images of a split, or of "all", that fairly test the model, with notes for the user."""
    chosen = dataset if split == "all" else dataset.split(split)
    record = _read(model)
    if record is None:
        return chosen, [f"The model has no {_FILE}, so these may be images that it trained on."]
    notes = []
    # A split that captune made shifts when images are added or removed. A given one doesn't.
    if split in dataset.made_splits:
        own = dataset.where([digest[:_DIGITS] in record[split] for digest in dataset.digests])
        if len(own) and set(own.digests) != set(chosen.digests):
            chosen = own
            notes.append(
                f"The dataset has changed since the sweep, so this scores the {len(own):,} images "
                f"of the sweep's {split} split that it still holds."
            )
    if split != "train":
        unseen = chosen.where([d[:_DIGITS] not in record["train"] for d in chosen.digests])
        if len(chosen) and not len(unseen):
            raise UserError(
                f"The model trained on every one of these {len(chosen):,} images. Give --data the "
                "sweep's own dataset, or images that the model hasn't seen."
            )
        if seen := len(chosen) - len(unseen):
            chosen = unseen
            notes.append(f"{seen:,} images are left out, as the model trained on them.")
    return chosen, notes


def _read(model: Path) -> dict[str, set[str]] | None:
    path = next((p for p in (model / _FILE, model / "model" / _FILE) if p.is_file()), None)
    if path is None:
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer captune. Upgrade captune to use it.")
        return {split: set(record[split]) for split in SPLITS}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Copy the model again.") from None
