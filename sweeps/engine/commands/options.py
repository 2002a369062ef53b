"""Options that several commands share."""

from pathlib import Path
from typing import Any

import click


def cluster_option(help: str) -> Any:
    """An empty value overrides CAPTUNE_CLUSTER, and means this computer."""
    return click.option(
        "--cluster",
        envvar="CAPTUNE_CLUSTER",
        show_envvar=True,
        metavar="FILE",
        callback=lambda context, option, file: Path(file).expanduser() if file else None,
        help=help,
    )


def storage_option(help: str, default: str | None = None) -> Any:
    return click.option(
        "--storage", default=default, metavar="URI", callback=_without_keys, help=help
    )


def _without_keys(context: click.Context, option: click.Parameter, uri: str | None) -> str | None:
    scheme, _, rest = (uri or "").partition("://")
    if scheme == "s3" and "@" in rest:
        raise click.BadParameter(
            "keys in it would reach the journal and logs. Put them in ~/.aws/credentials."
        )
    return uri
