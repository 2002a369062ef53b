"""`captune prepare-aws`."""

import ipaddress
from pathlib import Path

import click

from trainables.errors import UserError


@click.command("prepare-aws")
@click.argument("file", type=click.Path(path_type=Path), default="cluster.yaml")
@click.option(
    "--ssh-from",
    type=ipaddress.IPv4Network,
    metavar="CIDR",
    help="The addresses that may reach the head's SSH. At first, any that has its key.",
)
def prepare_aws(file: Path, ssh_from: ipaddress.IPv4Network | None) -> None:
    """Makes the bucket, roles and firewall that `ray up` needs on AWS."""
    from botocore.exceptions import BotoCoreError, ClientError

    from sweeps.engine.cluster.aws import Account

    try:
        account = Account(file)
        account.check_node_types()
        if note := account.check_spot_quota():
            click.echo(note)
        click.echo("Deploying the CloudFormation stack...")
        storage = account.deploy(str(ssh_from) if ssh_from else None)
    except (BotoCoreError, ClientError) as error:
        raise UserError(
            f"AWS: {error}\nThis needs credentials, as from `aws configure` or AWS_PROFILE, "
            "that may create roles, buckets, security groups and launch templates."
        ) from None
    click.echo(f"Checkpoints and results will be kept in {storage}.\nNext: ray up {file}")
