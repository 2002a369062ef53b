"""Draws a small captioned dataset of coloured shapes, for the demo and for tests."""

import csv
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw

from trainables.files import replacing

_SIZE = 128
_COLOURS = {
    "red": (220, 35, 35),
    "green": (30, 160, 55),
    "blue": (35, 75, 225),
    "yellow": (245, 205, 20),
}
# The distance of each corner from the centre, going round.
_OUTLINES = {
    "circle": [0.85] * 60,
    "square": [1.0] * 4,
    "triangle": [1.0] * 3,
    "star": [1.0, 0.42] * 5,
}
_ONE_SHAPE = (
    "A {0} on a white background.",
    "A large {0} on a white background.",
    "There is a {0} on a white background.",
    "A picture of a large {0}.",
)
_TWO_SHAPES = (
    "Two {0}s on a white background.",
    "Two small {0}s on a white background.",
    "There are two {0}s on a white background.",
    "A picture of two small {0}s.",
)


def draw_shapes(folder: Path, count: int, seed: int = 0) -> None:
    """Writes `images/` and `captions.csv`. The same count and seed give the same files."""
    rng = random.Random(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = [("image", "caption")]
    for number in range(count):
        colour, shape = rng.choice(list(_COLOURS)), rng.choice(list(_OUTLINES))
        pair = rng.random() < 0.4
        name = f"{number:05}.png"
        _draw(rng, colour, shape, pair).save(folder / "images" / name)
        sentences = rng.sample(_TWO_SHAPES if pair else _ONE_SHAPE, 3)
        rows += [(name, sentence.format(f"{colour} {shape}")) for sentence in sentences]
    with replacing(folder / "captions.csv") as scratch, scratch.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def _draw(rng: random.Random, colour: str, shape: str, pair: bool) -> Image.Image:
    side = 2 * _SIZE  # halved at the end, to smooth the edges
    image = Image.new("RGB", (side, side), _vary(rng, (245, 245, 245), 6))
    outline = _OUTLINES[shape]
    for x in (0.29, 0.71) if pair else (rng.uniform(0.45, 0.55),):
        y = rng.uniform(0.33, 0.67) if pair else rng.uniform(0.45, 0.55)
        radius = rng.uniform(0.18, 0.21) if pair else rng.uniform(0.32, 0.4)
        start = rng.uniform(-0.15, 0.15) - math.pi / (4 if shape == "square" else 2)
        corners = []
        for corner, reach in enumerate(outline):
            angle = start + math.tau * corner / len(outline)
            across, down = radius * reach * math.cos(angle), radius * reach * math.sin(angle)
            corners.append(((x + across) * side, (y + down) * side))
        ImageDraw.Draw(image).polygon(corners, fill=_vary(rng, _COLOURS[colour], 10))
    return image.reduce(2)


def _vary(rng: random.Random, colour: tuple[int, ...], by: int) -> tuple[int, ...]:
    return tuple(channel + rng.randint(-by, by) for channel in colour)
