"""`captune fetch`."""

from pathlib import Path

import click

from sweeps.engine.commands.options import cluster_option, storage_option
from trainables.errors import UserError


@click.command()
@click.argument("names", nargs=-1)
@cluster_option("The cluster whose storage to read. It needn't be up.")
@storage_option("The shared folder or s3:// URI to read instead.")
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    default="runs",
    show_default=True,
    help="The folder that gets a folder for each sweep.",
)
def fetch(names: tuple[str, ...], cluster: Path | None, storage: str | None, into: Path) -> None:
    """Brings sweeps from a cluster's storage, and records them in MLflow here."""
    from sweeps.engine import sweep_folder, tracking
    from sweeps.engine.cluster import copies
    from sweeps.engine.cluster.backup import Backup, backed_up_names
    from sweeps.engine.cluster.head import resolve

    storage = storage or (resolve(cluster).storage if cluster else None)
    if not storage:
        raise UserError("There is no storage to read. Name it with --cluster or --storage.")
    if not (kept := backed_up_names(storage)):
        raise UserError(
            f"{storage} holds no sweeps. A folder must be mounted on this computer too."
        )
    if unknown := [name for name in names if name not in kept]:
        raise UserError(f"{storage} has no sweep {unknown[0]}. It has {', '.join(kept)}.")
    # A sweep that was started from here already has a folder.
    folders = {file.read_text(): file.parent for file in into.glob(f"*/{copies.NAME_FILE}")}
    for name in names or kept:
        out = folders.get(name, into / name).resolve()
        with sweep_folder.claim(out):
            (out / copies.NAME_FILE).write_text(name)
            Backup(storage, out).restore()
        if lines := copies.read_journal(out).splitlines():
            tracking.record_folder(out, say=click.echo)
            click.echo(out if copies.is_finish(lines[-1]) else f"{out} (unfinished)")
    click.echo(f"Browse the trials: {tracking.how_to_browse()}")
