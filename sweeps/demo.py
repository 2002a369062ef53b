"""A whole sweep in a couple of minutes, on coloured shapes that it draws itself."""

from pathlib import Path

from sweeps.engine import Sweep
from trainables.data.shapes import draw_shapes
from trainables.files import cache_folder


def shapes() -> Path:
    folder = cache_folder() / "shapes"
    if not (folder / "captions.csv").exists():
        draw_shapes(folder, count=400)
    return folder


sweep = Sweep(download=shapes, out=Path("runs/demo"), trials=6, max_epochs=8)

if __name__ == "__main__":
    sweep.main()
