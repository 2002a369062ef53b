"""Draws where the model looked as it wrote each word."""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

COLUMNS = 5
PANEL = 220  # pixels


def draw_attention(image: Image.Image, caption: str, weights: np.ndarray) -> Figure:
    """The image, then a panel for each word in which the cells that it ignored are dimmed."""
    small = ImageOps.contain(image, (PANEL, PANEL))
    panels = [("", np.asarray(small))]
    for word, grid in zip(caption.split(), weights, strict=True):
        light = Image.fromarray(grid / grid.max()).resize(small.size, Image.Resampling.BICUBIC)
        brightness = 0.12 + 0.88 * np.asarray(light).clip(0, 1)[..., None]
        panels.append((word, (np.asarray(small) * brightness).astype(np.uint8)))
    rows = -(-len(panels) // COLUMNS)
    figure = Figure(
        figsize=(2.2 * COLUMNS, (2.2 * small.height / PANEL + 0.35) * rows), layout="constrained"
    )
    for position, (word, pixels) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, COLUMNS, position)
        axes.imshow(pixels)
        axes.set_title(word, parse_math=False)
        axes.set_axis_off()
    return figure
