"""Kavitha et al. (2023) on Flickr8k: OHHO tunes both EfficientNet-B0 and a Bi-LSTM."""

from pathlib import Path

from ray import tune

from sweeps.engine import Sweep
from trainables.data.download import fetch_flickr8k

sweep = Sweep(
    download=fetch_flickr8k,
    out=Path("runs/flickr8k_ohho"),
    encoder="efficientnet-b0",
    decoder="bilstm",
    searcher="ohho",
    space={
        "epochs": tune.randint(6, 19),
        "lr": tune.loguniform(1e-3, 1e-2),
        "hidden_size": tune.qrandint(128, 512, 64),
        "dropout": tune.uniform(0.1, 0.5),
        "batch_size": tune.choice([16, 32, 64]),
        "cell": tune.choice(["standard", "peephole"]),
        # The encoder: how many of its last blocks are trained, how fast, and how it pools.
        "tuned_blocks": tune.randint(0, 4),
        "encoder_lr": tune.loguniform(1e-5, 1e-3),
        "pooling": tune.choice(["mean", "max"]),
    },
    minutes=60,
)

if __name__ == "__main__":
    sweep.main()
