"""`captune inspect`: what a sweep would find in a dataset's folder."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from trainables.data.dataset import Dataset


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--captions",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The captions file, where DIR holds several or none.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON alone.")
def inspect(folder: Path, captions: Path | None, as_json: bool) -> None:
    """Check a dataset, and show its splits, vocabulary and problems."""
    from trainables.data.dataset import garbage_collector_paused, load_dataset

    with garbage_collector_paused():
        summary = _summarise(load_dataset(folder, captions, needs=()))
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        _show(summary)


def _summarise(dataset: Dataset) -> dict[str, Any]:
    from trainables.data.splits import SPLITS
    from trainables.data.text import words
    from trainables.vocabulary import SPECIAL_TOKENS, Vocabulary

    parts = {split: dataset.split(split) for split in SPLITS}
    sentences = {
        split: [words(caption) for group in part.captions for caption in group]
        for split, part in parts.items()
    }
    counts = Counter(word for sentence in sentences["train"] for word in sentence)
    kept = Vocabulary.build(sentences["train"]).tokens[len(SPECIAL_TOKENS) :]
    lengths = sorted(len(sentence) for split in SPLITS for sentence in sentences[split])
    shares = {"shortest": 0, "median": 0.5, "p95": 0.95, "longest": 1}
    return {
        "name": dataset.name,
        "source": dataset.source,
        "digest": dataset.digest,
        "images": {split: len(part) for split, part in parts.items()},
        "captions": len(lengths),
        "captions_by_split": {split: len(sentences[split]) for split in SPLITS},
        "vocabulary": {
            "words": len(kept),
            "distinct": len(counts),
            "coverage": sum(counts[word] for word in kept) / max(1, counts.total()),
        },
        "caption_words": {
            name: lengths[round(share * (len(lengths) - 1))] for name, share in shares.items()
        },
        "notes": dataset.notes,
        "problems": [*dataset.problems, *filter(None, [dataset.shortfall()])],
    }


def _show(summary: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    numbers = (Column(heading, justify="right") for heading in ("Images", "Captions"))
    table = Table("Split", *numbers, box=box.SIMPLE_HEAD)
    for split, images in summary["images"].items():
        table.add_row(split, f"{images:,}", f"{summary['captions_by_split'][split]:,}")
    vocabulary, lengths = summary["vocabulary"], summary["caption_words"]
    problems = summary["problems"]

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(f"{summary['name']}, captioned by {summary['source']}", style="bold")
    console.print(table)
    console.print(
        f"Vocabulary: {vocabulary['words']:,} of {vocabulary['distinct']:,} distinct words, "
        f"covering {vocabulary['coverage']:.1%} of the training text"
    )
    console.print(
        f"Caption length: {lengths['shortest']} to {lengths['longest']} words, "
        f"median {lengths['median']}, 95% within {lengths['p95']}"
    )
    for note in summary["notes"]:
        console.print(note, style="yellow")
    console.print(f"\nProblems: {len(problems) or 'none'}", style="bold")
    for problem in problems:
        click.echo(f"  {problem}")
