"""The hyperparameters of a trial, and the score that they are judged by."""

from dataclasses import dataclass

METRIC = "val_cider"


@dataclass(frozen=True)
class Settings:
    """A search space may name any of these."""

    epochs: int = 12
    lr: float = 3e-3
    hidden_size: int = 256
    dropout: float = 0.3
    batch_size: int = 32  # images, each with all its captions
    weight_decay: float = 0.1
    label_smoothing: float = 0.1
    sampled_softmax: bool = True  # on a CPU; a GPU has time for the whole vocabulary
    cell: str = "standard"
    pooling: str = "mean"
    tuned_blocks: int = 0
    encoder_lr: float = 1e-4
