"""`captune compare`: the papers' tables, at equal budgets and over several seeds."""

from pathlib import Path
from typing import Any

import click

from sweeps.engine.commands.sweep import INTERRUPTED
from sweeps.engine.compare.study import Study

_PATH = click.Path(path_type=Path)


def _option(name: str, kind: Any, help: str) -> Any:
    default = getattr(Study, name.removeprefix("--").replace("-", "_"))
    return click.option(name, type=kind, default=default, show_default=True, help=help)


@click.command()
@click.option("--data", metavar="DIR", required=True, type=_PATH, help="The dataset's folder.")
@click.option(
    "--out",
    metavar="DIR",
    required=True,
    type=_PATH,
    help="The folder for the tables. Reuse it to resume.",
)
@_option("--captions", _PATH, "Which captions file to read, if the folder holds several.")
@_option("--encoder", str, "inception-v3, efficientnet-b0, clip-vit-b32 or a timm name.")
@_option("--encoder-weights", _PATH, "A local weights file for the encoder.")
@_option("--seeds", click.IntRange(2, 1000), "How often each untuned row is trained.")
@_option("--max-epochs", click.IntRange(1), "The most epochs for a decoder, on the whole dataset.")
@_option("--configurations", click.IntRange(2, 65_536), "How many learning curves to record.")
@_option("--slice-images", click.IntRange(8), "The training images that they are recorded on.")
@_option("--slice-epochs", click.IntRange(1), "The length of each.")
@_option("--trials", click.IntRange(1), "Each search's budget, in full-length trials.")
@_option("--replays", click.IntRange(2), "How many seeds each search is replayed with.")
@_option("--workers", click.IntRange(1), "Processes to train in. By default, one for each core.")
@click.pass_context
def compare(context: click.Context, /, **options: Any) -> None:
    """Compare searchers and decoders, as the two papers do."""
    try:
        from sweeps.engine.compare.run import run_comparison

        run_comparison(Study(**options))
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command goes on from here.", err=True)
        context.exit(INTERRUPTED)
