"""`captune score`: the scores of anyone's captions."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from sweeps.engine.commands.scoring import scoring_options, show_notes

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("results", type=_FILE)
@click.option(
    "--references",
    "references_path",
    metavar="FILE",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="A captions file, or a dataset's folder. Its images aren't needed.",
)
@click.option(
    "--against",
    metavar="RESULTS",
    type=_FILE,
    help="Another system's results on the same images, for a paired test.",
)
@scoring_options
def score(
    results: Path,
    references_path: Path,
    against: Path | None,
    meteor: bool,
    spice: bool,
    as_json: bool,
) -> None:
    """Score captions in COCO's results format."""
    from rich.console import Console

    from sweeps.engine.score_table import difference_table, score_table
    from trainables.data.references import read_references
    from trainables.metrics.results import read_results
    from trainables.metrics.scores import check_paired, paired_test, score_captions

    references = read_references(references_path)
    systems = [read_results(path, references) for path in (results, against) if path]
    if against:
        check_paired(*systems)
    notes = list(references.problems)
    if missing := [name for name in references.captions if name not in systems[0]]:
        notes.append(
            f"Results are missing for {len(missing):,} of the references' "
            f"{len(references.captions):,} images, such as {missing[0]}. "
            f"The scores cover the other {len(systems[0]):,}."
        )
    show_notes(notes)
    scores, *others = (
        score_captions(system, references.captions, meteor=meteor, spice=spice)
        for system in systems
    )
    differences = paired_test(scores, others[0]) if others else {}

    if as_json:
        report = scores.as_json() | {"notes": notes}
        if others:
            report["against"] = others[0].as_json()
            report["differences"] = {metric: asdict(gap) for metric, gap in differences.items()}
        click.echo(json.dumps(report, indent=2))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{results}, on {len(scores.ids):,} images", style="bold")
    console.print(score_table(scores))
    if others:
        console.print(f"\n{results} minus {against}", style="bold")
        console.print(difference_table(differences))
