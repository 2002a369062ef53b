"""Times the loading of a dataset as large as COCO 2014, and the check of full-size photos.

    python benchmarks/loading.py [--photos DIR]

The captions are COCO's own, from the SPICE jar. The images are small generated JPEGs.
"""

import io
import json
import os
import resource
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import click
from PIL import Image

from trainables.data.checks import check_images
from trainables.data.dataset import load_dataset
from trainables.metrics.java import scorer_folder


def write_coco(folder: Path, share: float) -> None:
    buffer = io.BytesIO()
    Image.effect_noise((32, 32), 40).save(buffer, "JPEG")
    jpeg = buffer.getvalue()
    (folder / "annotations").mkdir(parents=True)
    for part in ("train2014", "val2014"):
        name = f"annotations/captions_{part}.json"
        with zipfile.ZipFile(scorer_folder("spice") / "spice-1.0.jar") as jar:
            content = json.loads(jar.read(f"coco/{name}"))
        del content["images"][round(share * len(content["images"])) :]
        ids = {image["id"] for image in content["images"]}
        content["annotations"] = [a for a in content["annotations"] if a["image_id"] in ids]
        (folder / name).write_text(json.dumps(content))
        (folder / part).mkdir()
        for image in content["images"]:
            distinct = jpeg[:-14] + b"%012d" % image["id"] + jpeg[-2:]
            (folder / part / image["file_name"]).write_bytes(distinct)


def load(folder: Path) -> str:
    start, busy = time.perf_counter(), time.process_time()
    captions = sum(map(len, load_dataset(folder).captions))
    seconds, busy = time.perf_counter() - start, time.process_time() - busy
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return f"{captions:,} captions in {seconds:.1f} s ({busy:.1f} s of CPU) and {megabytes} MB"


def alone(work: Callable[[], object]) -> object:
    """Runs in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work).result()


def time_photos(photos: Path, folder: Path, count: int = 1_000) -> None:
    originals = [path.read_bytes() for path in sorted(photos.glob("*.jpg"))]
    folder.mkdir()
    paths = [str(folder / f"{number}.jpg") for number in range(count)]
    for number, path in enumerate(paths):
        # A comment of its own keeps each copy from sharing another's check.
        jpeg = originals[number % len(originals)]
        Path(path).write_bytes(jpeg[:2] + b"\xff\xfe\0\x08%06d" % number + jpeg[2:])

    def decode_all() -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda path: Image.open(path).convert("RGB").size, paths))

    def check() -> None:
        check_images(folder, paths)

    for name, work in {"Pillow decoding": decode_all, "first check": check, "again": check}.items():
        start = time.process_time()
        work()
        print(f"Photos, {name}: {1000 * (time.process_time() - start) / count:.3f} ms of CPU each")


@click.command()
@click.option("--photos", type=click.Path(exists=True, path_type=Path), help="Full-size JPEGs.")
def main(photos: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CAPTUNE_CACHE"] = str(Path(scratch, "cache"))
        for name, share in {"A tenth of COCO": 0.1, "COCO": 1.0}.items():
            folder = Path(scratch, name)
            alone(partial(write_coco, folder, share))
            print(f"{name}, first load: {alone(partial(load, folder))}")
            print(f"{name}, again: {alone(partial(load, folder))}")
        if photos:
            time_photos(photos, Path(scratch, "photos"))


if __name__ == "__main__":
    main()
