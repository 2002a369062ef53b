"""Finds the image, the captions and the split among the columns or keys of a record."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from trainables.data.captions_file import CaptionsFile, is_unicode

# Names are compared in lower case, without spaces and punctuation. The first one present wins.
_IMAGE = """filename imagefilename imagefile imagepath imgpath imagename imgname image img filepath
    file path photo picture images imageid imgid photoid name id""".split()  # noqa: SIM905
_CAPTION = """caption text sentence raw comment description alttext alt annotation reference
    captiontext imagecaption txt prompt""".split()  # noqa: SIM905
_SPLIT = ("split", "subset", "set", "partition")
_COCO_ID = ("cocoid",)
_COCO_NUMBER = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class Columns:
    """Positions in a record."""

    image: int
    captions: tuple[int, ...]
    split: int | None = None
    coco_id: int | None = None
    passed_over: tuple[int, ...] = ()  # other columns that might hold captions


@lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...]) -> Columns | None:
    plain = [re.sub(r"[\W_]", "", name.casefold()) for name in names]

    def first(usual: Sequence[str]) -> int | None:
        return next((plain.index(name) for name in usual if name in plain), None)

    def matching(pattern: str) -> tuple[int, ...]:
        return tuple(at for at, name in enumerate(plain) if re.fullmatch(pattern, name))

    image = first(_IMAGE)
    groups = [group for usual in _CAPTION if (group := matching(rf"{usual}s?\d*"))]
    if not groups and len(only := matching(r".*caption(?!id|n[ou]|count|len|index).*")) == 1:
        groups = [only]
    if image is None or not groups:
        return None
    passed_over = tuple(at for group in groups[1:] for at in group)
    return Columns(image, groups[0], first(_SPLIT), first(_COCO_ID), passed_over)


def is_image_column(name: str) -> bool:
    return find_columns((name, "caption")) is not None


def no_columns(label: str, names: Sequence[str]) -> str:
    found = ", ".join(repr(name[:30]) for name in names[:8]) or "none"
    return f"{label} needs columns named 'image' and 'caption' (it has {found})."


def note_choice(file: CaptionsFile, names: Sequence[str], columns: Columns) -> None:
    if columns.passed_over:
        used, unused = names[columns.captions[0]], names[columns.passed_over[0]]
        note = f"The captions of {file.label} come from {used!r}, not from {unused!r}."
        if note not in file.notes:
            file.notes.append(note)


def add_record(
    file: CaptionsFile, values: Sequence[Any], columns: Columns, place: str, unpacked: str = ""
) -> None:
    name = name_in(values[columns.image])
    if not name or not is_unicode(name):
        file.lose_row(place, "the row names no image")
        return
    split = values[columns.split] if columns.split is not None else None
    entry = file.entry(name, place, "" if split is None else str(split).strip(), unpacked)
    if columns.coco_id is not None and _COCO_NUMBER.fullmatch(
        number := name_in(values[columns.coco_id])
    ):
        entry.coco_id = int(number)
    cells = [values[at] for at in columns.captions]
    if len(cells) > 1:  # with a column per caption, some images have fewer
        cells = [cell for cell in cells if cell not in (None, "")]
    file.add(entry, [caption for cell in cells for caption in _captions_in(cell)], place)


def name_in(cell: object) -> str:
    name = cell.get("path") if isinstance(cell, dict) else cell  # Hugging Face's image type
    image_id = as_id(name)
    return "" if image_id is None else str(image_id).strip()


def as_id(value: object) -> int | str | None:
    if isinstance(value, float) and value.is_integer():  # as pandas writes ids beside a gap
        return int(value)
    return value if isinstance(value, int | str) and not isinstance(value, bool) else None


def _captions_in(cell: object) -> Iterator[object]:
    if isinstance(cell, str) and cell.startswith(("['", '["')):
        cell = _as_list(cell)
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, dict):
            item = next((item[key] for key in _CAPTION if key in item), item)
        yield from item if isinstance(item, list) else [item]


def _as_list(cell: str) -> object:
    """pandas writes a list of captions into one cell, as JSON or as Python."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            return parse(cell)
    return cell
