"""Inception-v3 and a Bi-LSTM, tuned by NMFO on COCO. Give its folder with --data."""

from pathlib import Path

from ray import tune

from sweeps.engine import Sweep

sweep = Sweep(
    out=Path("runs/coco_nmfo"),
    encoder="inception-v3",
    decoder="bilstm",
    searcher="nmfo",
    space={
        "epochs": tune.randint(5, 16),
        "lr": tune.loguniform(5e-4, 6e-3),
        "hidden_size": tune.qrandint(256, 1024, 128),
        "dropout": tune.uniform(0.0, 0.4),
        "batch_size": tune.choice([32, 64, 128, 256]),
    },
    minutes=240,
)

if __name__ == "__main__":
    sweep.main()
