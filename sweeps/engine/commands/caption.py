"""`captune caption`."""

import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import click

from trainables.errors import UserError


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--attention",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also draw where the model looked for each word, into this folder.",
)
def caption(model: Path, paths: tuple[Path, ...], as_json: bool, attention: Path | None) -> None:
    """Captions image files, and folders of them, with a sweep's MODEL.

    A file that can't be read is reported, the rest are captioned, and the exit code is 1.
    """
    from PIL import Image
    from rich.console import Console
    from rich.progress import Progress

    from trainables.attention_picture import draw_attention
    from trainables.captioner import Captioner, list_images
    from trainables.data.images import read_image

    files = [file for file in list_images(paths) if isinstance(file, Path)]
    if not files:
        raise UserError(f"There are no images in {', '.join(map(str, paths))}.")
    captioner = Captioner.load(model)
    errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    in_flight: deque[Path] = deque()
    captioned = []

    def readable(progress: Progress) -> Iterator[Image.Image]:
        for file in progress.track(files, description="Captioning"):
            try:
                image = read_image(file)
            except UserError as error:
                errors.print(f"Skipped: {error}")
            else:
                in_flight.append(file)
                yield image

    # On a screen the bar takes over printing, to keep below it; a pipe must get the captions.
    on_screen = Console().is_terminal
    with Progress(
        console=errors, transient=True, redirect_stdout=on_screen, disable=not errors.is_terminal
    ) as progress:
        for number, text in enumerate(captioner.stream(readable(progress)), start=1):
            file = in_flight.popleft()
            captioned.append({"image": str(file), "caption": text})
            if not as_json:
                print(f"{click.format_filename(file)}: {text}", flush=True)
            if attention:
                attention.mkdir(parents=True, exist_ok=True)
                picture = draw_attention(read_image(file), text, captioner.attention(file, text))
                picture.savefig(attention / f"{number}-{file.stem}.png")
    if as_json:
        click.echo(json.dumps(captioned, indent=1))
    if len(captioned) < len(files):
        raise UserError(f"{len(files) - len(captioned)} of {len(files)} files couldn't be read.")
