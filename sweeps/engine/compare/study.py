"""The description of a comparison. It imports nothing heavy, so `captune --help` is quick."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Study:
    """Each field is also an option of `captune compare`."""

    data: Path
    out: Path
    captions: Path | None = None
    encoder: str = "inception-v3"
    encoder_weights: Path | None = None
    seeds: int = 3
    max_epochs: int | None = None
    configurations: int = 128
    slice_images: int = 256
    slice_epochs: int = 8
    trials: int = 16
    replays: int = 100
    workers: int | None = None
