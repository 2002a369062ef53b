"""Reads the files that give splits apart from the captions: lists, tables and JSON."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trainables.data.captions_file import read_lines
from trainables.data.columns import is_image_column, name_in
from trainables.data.folder import stem_of, suffix_of
from trainables.data.json_files import load_json
from trainables.data.splits import split_in_path, split_named
from trainables.data.tables import split_column


class Listed(NamedTuple):
    place: str
    image: str
    split: str


def read_splits(root: Path, path: str) -> list[Listed]:
    """What this file says of splits, which for most files is nothing."""
    stem, suffix = stem_of(path), suffix_of(path)
    named_so = "split" in path.lower()
    if suffix == ".json":
        return list(_json(load_json(root / path, path))) if named_so else []
    if suffix in (".csv", ".tsv") or (suffix == ".txt" and named_so):
        listed = [
            Listed(place, image, split)
            for place, image, spelling in split_column(root / path, path)
            if (split := split_named(spelling))
        ]
        if listed:
            return listed
    if suffix in (".txt", ".csv", ".lst") and (split := split_in_path(stem)):
        return _names(read_lines(root / path, path), split)
    return []


def _names(lines: list[str], split: str) -> list[Listed]:
    """As in Flickr_8k.devImages.txt."""
    names = [(n, name) for n, line in enumerate(lines, 1) if (name := line.strip(' \t",;'))]
    has_header = bool(names) and is_image_column(names[0][1])
    return [Listed(f"line {n}", name, split) for n, name in names[has_header:]]


def _json(content: object) -> Iterator[Listed]:
    """{"train": ["a.jpg", …]} or {"a.jpg": "train"}."""
    for key, value in content.items() if isinstance(content, dict) else ():
        if isinstance(value, list) and (split := split_in_path(key)):
            yield from (Listed(f"key {key!r}", name_in(image), split) for image in value)
        elif isinstance(value, str) and (split := split_named(value)):
            yield Listed(f"key {key!r}", key, split)
