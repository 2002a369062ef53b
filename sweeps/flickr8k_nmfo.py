"""Ravulapalli (2023) on Flickr8k: Inception-v3 and a Bi-LSTM, tuned by NMFO."""

from pathlib import Path

from ray import tune

from sweeps.engine import Sweep
from trainables.data.download import fetch_flickr8k

sweep = Sweep(
    download=fetch_flickr8k,
    out=Path("runs/flickr8k_nmfo"),
    encoder="inception-v3",
    decoder="bilstm",
    searcher="nmfo",
    space={
        "epochs": tune.randint(6, 19),
        "lr": tune.loguniform(1e-3, 1e-2),
        "hidden_size": tune.qrandint(128, 512, 64),
        "dropout": tune.uniform(0.1, 0.5),
        "batch_size": tune.choice([16, 32, 64]),
    },
    minutes=60,
)

if __name__ == "__main__":
    sweep.main()
