"""`captune evaluate`: a model's scores on a split of a dataset."""

import json
from pathlib import Path

import click

from sweeps.engine.commands.scoring import scoring_options, show_notes
from trainables.data.splits import SPLITS
from trainables.errors import UserError

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("model", type=_PATH)
@click.option("--data", metavar="DIR", required=True, type=_PATH, help="The dataset's folder.")
@click.option(
    "--captions",
    metavar="FILE",
    type=_PATH,
    help="The captions file, where DIR holds several or none.",
)
@click.option(
    "--split",
    type=click.Choice([*SPLITS, "all"]),
    default="test",
    show_default=True,
    help="'all' takes every image that the model didn't train on.",
)
@click.option("--save", metavar="FILE", type=_PATH, help="Write the captions, as COCO results.")
@scoring_options
def evaluate(
    model: Path,
    data: Path,
    captions: Path | None,
    split: str,
    save: Path | None,
    meteor: bool,
    spice: bool,
    as_json: bool,
) -> None:
    """Caption a split of a dataset, and score the captions."""
    from rich.console import Console

    from sweeps.engine.score_table import score_table
    from trainables import Captioner
    from trainables.data.dataset import load_dataset
    from trainables.data.progress import progress_bar
    from trainables.data.split_record import images_to_score
    from trainables.metrics.scores import score_captions

    if save and (save.exists() or not save.absolute().parent.is_dir()):
        raise UserError(f"--save needs a new file in a folder that exists, and {save} isn't one.")
    captioner = Captioner.load(model)
    dataset = load_dataset(data, captions, needs=(), mainly=split)
    chosen, notes = images_to_score(model, dataset, split)
    if not len(chosen):
        raise UserError(f"{data} has no {split} images. Use --split all, or another split.")
    notes = dataset.notes * (split != "all") + notes
    if dataset.problems:
        count = len(dataset.problems)
        notes.append(f"Problems in the dataset: {count:,}. `captune inspect` lists them.")
    show_notes(notes)

    written = {}
    with progress_bar("Captioning", len(chosen)) as advance:
        images = map(chosen.image_bytes, range(len(chosen)))
        for image_id, caption in zip(chosen.ids, captioner.stream(images), strict=True):
            written[image_id] = caption
            advance(1)
    if save:
        _save(save, [{"image_id": i, "caption": caption} for i, caption in written.items()])
    references = dict(zip(chosen.ids, chosen.captions, strict=True))
    scores = score_captions(written, references, meteor=meteor, spice=spice)

    if as_json:
        click.echo(json.dumps(scores.as_json() | {"split": split, "notes": notes}, indent=2))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{model}, on {len(chosen):,} images of {dataset.name} ({split})", style="bold")
    console.print(score_table(scores))


def _save(path: Path, results: list[dict[str, object]]) -> None:
    from trainables.files import replacing

    try:
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(results, indent=1))
    except OSError as error:
        raise UserError(f"{path} can't be written ({error.strerror}). Check --save.") from None
