"""The `captune` command."""

import errno
import sys

import click

from sweeps.engine.commands.caption import caption
from sweeps.engine.commands.compare import compare
from sweeps.engine.commands.evaluate import evaluate
from sweeps.engine.commands.fetch import fetch
from sweeps.engine.commands.inspect import inspect
from sweeps.engine.commands.prepare_aws import prepare_aws
from sweeps.engine.commands.score import score
from sweeps.engine.commands.sweep import sweep_command
from sweeps.engine.commands.ui import ui
from sweeps.engine.sweep import Sweep
from trainables.errors import UserError


@click.group(
    commands=[
        sweep_command(Sweep()),
        inspect,
        caption,
        score,
        evaluate,
        compare,
        ui,
        fetch,
        prepare_aws,
    ]
)
@click.version_option(package_name="captune")
def captune() -> None:
    """Finds the best image captioner for a dataset in the least compute."""


def main() -> None:
    run_command(captune)


def run_command(command: click.Command) -> None:
    """Runs a command so that a user's mistake gives one message and no traceback."""
    try:
        command(help_option_names=["-h", "--help"])
    except (UserError, OSError) as error:
        # Ray wraps a worker's error in its traceback.
        cause = getattr(error, "cause", error)
        advice = ""
        if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            advice = "\nThe disk is full. Free some space, and run the same command again."
        sys.exit(f"Error: {cause}{advice}")
