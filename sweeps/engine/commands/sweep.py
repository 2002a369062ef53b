"""`captune sweep`, which is also what a sweep script runs."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sweeps.engine.commands.options import cluster_option, storage_option
from sweeps.engine.sweep import BASELINES, DEFAULT_TRIALS, SWARMS, Sweep
from trainables.models.decoders import DECODERS

INTERRUPTED = 130  # the shell's code for Ctrl-C


def sweep_command(defaults: Sweep) -> click.Command:
    def option(name: str, kind: Any, help: str, **more: Any) -> Any:
        default = getattr(defaults, name.removeprefix("--").replace("-", "_"))
        return click.option(name, type=kind, default=default, show_default=True, help=help, **more)

    path, count = click.Path(path_type=Path), click.IntRange(min=1)
    searchers = click.Choice([*SWARMS, *BASELINES], case_sensitive=False)

    @click.command("sweep")
    @option("--data", path, "The dataset's folder.", metavar="DIR")
    @option("--captions", path, "Which captions file to read, if the folder holds several.")
    @option("--out", path, "The folder for results. Reuse it to resume or extend.", metavar="DIR")
    @option("--searcher", searchers, "What proposes the hyperparameters.")
    @option("--as-published", bool, "Use the paper's rules alone, under ASHA.", is_flag=True)
    @option("--encoder", str, "inception-v3, efficientnet-b0, clip-vit-b32 or a timm name.")
    @option("--encoder-weights", path, "A local weights file for the encoder.")
    @option(
        "--decoder", click.Choice(list(DECODERS), case_sensitive=False), "What writes the words."
    )
    @option("--trials", count, f"The most trials to run. {DEFAULT_TRIALS} if there is no budget.")
    @option("--minutes", click.FloatRange(0, min_open=True), "The most time to train for.")
    @option("--max-epochs", count, "The most epochs for one trial.")
    @option("--seed", click.IntRange(0, 2**31), "Seeds the search and the trials.")
    @storage_option("A shared folder or s3:// URI for checkpoints.", defaults.storage)
    @cluster_option("Run on the cluster that `ray up FILE` started.")
    @click.pass_context
    def sweep(context: click.Context, /, cluster: Path | None, **options: Any) -> None:
        """Searches for the best captioner of a dataset, and saves it."""
        if not math.isfinite(options["minutes"] or 0):
            raise click.BadParameter("it must be a finite number.", param_hint="--minutes")
        limits = ("trials", "minutes")
        given = [n for n in limits if context.get_parameter_source(n).name != "DEFAULT"]  # type: ignore[union-attr]
        if given:  # a budget on the command line replaces the script's, rather than adding to it
            options |= {limit: None for limit in limits if limit not in given}
        chosen = replace(defaults, **options)
        try:
            if cluster:
                from sweeps.engine.cluster.remote import run_on_cluster

                script = None if context.parent else Path(sys.argv[0]).resolve()
                context.exit(run_on_cluster(cluster, chosen, options, script))
            chosen.check()  # before the seconds that importing torch takes
            from sweeps.engine.run import run_sweep

            run_sweep(chosen)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command goes on from here.", err=True)
            context.exit(INTERRUPTED)

    return sweep
