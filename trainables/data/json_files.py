"""Reads captions from JSON: COCO's, Karpathy's, lists of records, and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trainables.data.captions_file import (
    CaptionsFile,
    Entry,
    NotCaptions,
    check_size,
    is_unicode,
    not_utf8,
    read_lines,
)
from trainables.data.columns import (
    Columns,
    add_record,
    as_id,
    find_columns,
    no_columns,
    note_choice,
)
from trainables.errors import UserError

_EXAMPLE = '{"image": "dog.jpg", "caption": "A dog runs."}'


def read_json(file: CaptionsFile) -> None:
    content = load_json(file.path, file.label)
    if not isinstance(content, dict):
        _read_records(file, _numbered(content if isinstance(content, list) else []))
    elif isinstance(content.get("images"), list) and isinstance(content.get("annotations"), list):
        _read_coco(file, content["images"], content["annotations"])
    elif lists := [v for k, v in content.items() if k in ("images", "annotations", "data")]:
        _read_records(file, _numbered(lists[0] if isinstance(lists[0], list) else []))
    elif _maps_images_to_captions(content):
        for image, captions in content.items():
            add_record(file, (image, captions), Columns(0, (1,)), f"key {image!r}")
    else:
        raise NotCaptions(f"{file.label} holds no list of images with captions.")


def read_json_lines(file: CaptionsFile) -> None:
    def records() -> Iterator[tuple[str, object]]:
        for number, line in enumerate(read_lines(file.path, file.label), 1):
            if line.strip():
                try:
                    yield f"line {number}", json.loads(line)
                except (ValueError, RecursionError):
                    file.lose_row(f"line {number}", "the line is not valid JSON")

    _read_records(file, records())


def load_json(path: Path, label: str) -> Any:
    check_size(path, label)
    try:
        return json.loads(path.read_bytes(), object_hook=_without_tokens)
    except UnicodeDecodeError as error:
        raise not_utf8(label, error) from None
    except json.JSONDecodeError as error:
        fix = "Repair it, or copy it again."
        if error.msg == "Extra data":
            fix = "If it holds a record on each line, end its name with .jsonl."
        raise UserError(
            f"{label}, line {error.lineno}, column {error.colno}: not valid JSON "
            f"({error.msg}). {fix}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{label} is not usable JSON ({error}).") from None


def _without_tokens(record: dict[str, Any]) -> dict[str, Any]:
    """Karpathy's files repeat each caption word by word, which would triple the memory."""
    if "raw" in record:
        record.pop("tokens", None)
    return record


def _maps_images_to_captions(content: dict[str, Any]) -> bool:
    """Unlike a file of settings, whose keys have no suffixes or numbers."""
    has_text = all(isinstance(value, str | list) for value in content.values())
    return has_text and any(re.search(r"[.\d]", key) for key in content)


def _numbered(records: list[object]) -> Iterator[tuple[str, object]]:
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def _read_records(file: CaptionsFile, records: Iterable[tuple[str, object]]) -> None:
    first_keys: tuple[str, ...] = ()
    for place, record in records:
        keys = tuple(record) if isinstance(record, dict) else ()
        first_keys = first_keys or keys
        if isinstance(record, dict) and (columns := find_columns(keys)):
            note_choice(file, keys, columns)
            add_record(file, list(record.values()), columns, place)
        else:
            file.lose_row(place, "the record lacks an image or a caption")
    if not file.entries:
        reason = f"{file.label} holds no records like {_EXAMPLE}."
        raise NotCaptions(no_columns(file.label, first_keys) if first_keys else reason)


def _read_coco(file: CaptionsFile, images: list[Any], annotations: list[Any]) -> None:
    if not any(isinstance(record, dict) and "caption" in record for record in annotations):
        raise NotCaptions(f"{file.label} has no 'caption' in its annotations.")
    by_id: dict[str, Entry] = {}
    for number, image in enumerate(images, 1):
        place = f"image {number}"
        coco_id = as_id(image.get("id")) if isinstance(image, dict) else None
        if coco_id is None:
            file.lose_row(place, "the image has no id")
            continue
        name = str(image.get("file_name") or image.get("filename") or coco_id).strip()
        if not is_unicode(f"{name}{coco_id}"):
            file.lose_row(place, "the image's name holds half of a Unicode character")
            continue
        entry = file.entry(name, place, str(image.get("split") or ""))
        if by_id.setdefault(str(coco_id), entry) is not entry:
            raise UserError(
                f"{file.label}, {place}: {name} and {by_id[str(coco_id)].image} share the id "
                f"{coco_id!r}, so their captions can't be told apart. Give each its own id."
            )
        entry.coco_id = coco_id
    for number, record in enumerate(annotations, 1):
        place = f"annotation {number}"
        image_id = as_id(record.get("image_id")) if isinstance(record, dict) else None
        if owner := by_id.get(str(image_id)):
            file.add(owner, [record.get("caption")], place)
        else:
            file.lose_row(place, f"the caption is of image {image_id!r}, which isn't listed")
