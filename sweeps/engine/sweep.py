"""The description of a sweep. It imports nothing heavy, so `captune --help` is quick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.errors import UserError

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

    def check(self, dataset_is_here: bool = True) -> Path:
        """Refuses what can be refused at once, and returns the folder for results."""
        if dataset_is_here and (self.data or not self.download):
            self.dataset_folder()
        if not self.out:
            raise UserError("There is nowhere to put the results. Give a folder with --out.")
        out = self.out.resolve()
        if self.data and out.is_relative_to(self.data.resolve()):
            raise UserError(
                f"{out} is in the dataset, which captune never writes to. Use another --out."
            )
        if self.as_published and self.searcher not in SWARMS:
            raise UserError(f"--as-published is for {', '.join(SWARMS)}, not for {self.searcher}.")
        return out

    def dataset_folder(self) -> Path:
        if not self.data:
            if self.download:
                return self.download()
            raise UserError("There is no dataset. Give its folder with --data.")
        if not self.data.is_dir():
            raise UserError(f"The dataset {self.data} isn't a folder. Give its folder with --data.")
        return self.data

    def main(self) -> None:
        """Runs as `captune sweep` does, with this sweep's settings as the defaults."""
        from sweeps.engine.cli import run_command
        from sweeps.engine.commands.sweep import sweep_command

        run_command(sweep_command(self))
