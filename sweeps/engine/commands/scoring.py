"""What `captune score` and `captune evaluate` share."""

from collections.abc import Callable

import click

_MOST_NOTES = 10
_OPTIONS = (
    click.option("--json", "as_json", is_flag=True, help="Print JSON alone."),
    click.option("--spice", is_flag=True, help="Add SPICE, which needs its models and Java 8-13."),
    click.option("--meteor/--no-meteor", default=True, help="METEOR needs Java, and about 8 s."),
)


def scoring_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in _OPTIONS:
        command = option(command)
    return command


def show_notes(notes: list[str]) -> None:
    """Shows the last few, on standard error so that the JSON stays alone."""
    if len(notes) > _MOST_NOTES:
        click.echo(f"The last {_MOST_NOTES} of {len(notes):,} notes (--json has all):", err=True)
    for note in notes[-_MOST_NOTES:]:
        click.secho(note, fg="yellow", err=True)
