"""The description of a sweep. It imports nothing heavy, so `captune --help` is quick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_TRIALS = 16

# Each name with its class in `searchers`, or for the baselines its sampler in Optuna.
SWARMS = {"nmfo": "NMFOSearch", "ohho": "OHHOSearch", "mfo": "MFOSearch", "hho": "HHOSearch"}
BASELINES = {"tpe": "TPESampler", "random": "RandomSampler"}


@dataclass(frozen=True)
class Sweep:
    """Each field but `download`, `space` and `first` is also an option of `captune sweep`."""

    data: Path | None = None
    download: Callable[[], Path] | None = None  # fetches the dataset when `data` isn't given
    captions: Path | None = None
    out: Path | None = None
    encoder: str = "efficientnet-b0"
    encoder_weights: Path | None = None
    decoder: str = "bilstm"
    searcher: str = "nmfo"
    as_published: bool = False
    space: Mapping[str, Any] | None = None  # `tune.*` domains and constants; None suits the data
    first: Mapping[str, Any] | None = None  # changes to the first configuration tried
    trials: int | None = None
    minutes: float | None = None
    max_epochs: int | None = None
    seed: int = 0
    storage: str | None = None  # where checkpoints go, if not under `out`

    @property
    def budget(self) -> dict[str, Any]:
        """Whichever limit comes first ends the search."""
        unlimited = self.trials is None and self.minutes is None
        return {"trials": DEFAULT_TRIALS if unlimited else self.trials, "minutes": self.minutes}

    def main(self) -> None:
        """Runs as `captune sweep` does, with this sweep's settings as the defaults."""
        from sweeps.engine.cli import run_command
        from sweeps.engine.commands.sweep import sweep_command

        run_command(sweep_command(self))
