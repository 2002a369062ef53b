"""A dataset as one checked table, with a row for each image."""

import csv
import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trainables.errors import UserError

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Dataset:
    name: str
    table: pa.Table
    problems: list[str]
    notes: list[str]

    def __len__(self) -> int:
        return self.table.num_rows

    def split(self, name: str) -> "Dataset":
        return replace(self, table=self.table.filter(pc.field("split") == name))

    @cached_property
    def ids(self) -> list[int | str]:
        return self.table["name"].to_pylist()

    @cached_property
    def digests(self) -> list[str]:
        return self.table["digest"].to_pylist()

    @cached_property
    def captions(self) -> list[list[str]]:
        return self.table["captions"].to_pylist()

    @cached_property
    def digest(self) -> str:
        content = [self.digests, self.captions, self.table["split"].to_pylist()]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def image_bytes(self, row: int) -> bytes:
        return Path(self.table["path"][row].as_py()).read_bytes()


def load_dataset(folder: Path, captions: Path | None = None) -> Dataset:
    found: dict[str, list[str]] = {}
    if (folder / "Flickr8k.token.txt").exists():
        images = folder / "Flicker8k_Dataset"
        for line in (folder / "Flickr8k.token.txt").read_text().splitlines():
            found.setdefault(line.split("#")[0], []).append(line.split("\t")[1])
        lists = [folder / f"Flickr_8k.{s}Images.txt" for s in ("train", "dev", "test")]
        parts = [sorted(path.read_text().split()) for path in lists]
    elif (folder / "captions.csv").exists():
        images = folder / "images"
        for name, text in list(csv.reader((folder / "captions.csv").read_text().splitlines()))[1:]:
            found.setdefault(name, []).append(text)
        names, held = sorted(found), max(2, len(found) // 10)
        parts = [names[2 * held :], names[held : 2 * held], names[:held]]
    else:
        raise UserError(f"{folder} holds no captions file. Pass the dataset's folder to --data.")
    rows = [
        {
            "name": name,
            "split": split,
            "path": str((images / name).absolute()),
            "digest": hashlib.sha256((images / name).read_bytes()).hexdigest(),
            "captions": found[name],
        }
        for split, part in zip(SPLITS, parts, strict=True)
        for name in part
    ]
    return Dataset(folder.resolve().name, pa.Table.from_pylist(rows), [], [])
