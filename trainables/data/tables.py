"""Reads captions from delimited text: CSV, TSV, and Flickr's token files."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trainables.data.captions_file import CaptionsFile, NotCaptions, read_lines, unreadable
from trainables.data.columns import (
    Columns,
    add_record,
    find_columns,
    is_image_column,
    no_columns,
    note_choice,
)
from trainables.data.images import IMAGE_SUFFIXES
from trainables.data.splits import split_named

_DELIMITERS = "\t,;|"
_HEAD_CHARACTERS = 1 << 16
_SUFFIX = rf"(?i:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
_IMAGE_NAME = re.compile(rf".+{_SUFFIX}(#\d+)?")
_ROW_START = re.compile(rf"[^{_DELIMITERS}]+{_SUFFIX}[#\"{_DELIMITERS}]")
_CAPTION_NUMBER = re.compile(r"#\d+$")  # as in Flickr's photo.jpg#0
_NUMBER_THEN_TEXT = re.compile(r"(\d+)\s+(.+)")


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    columns: Columns
    start: int  # the index of the first line of data


def read_table(file: CaptionsFile) -> None:
    head = _head(file.path)
    layout = _with_header(head) or _without_header(head, file.label)
    _read_rows(file, read_lines(file.path, file.label), layout)


def split_column(path: Path, label: str) -> Iterator[tuple[str, str, str]]:
    """Each row's place, image and split, if the table has such columns. It needs no captions."""
    try:
        layout = _with_header(_head(path), assumed=("caption",))
    except OSError as error:
        raise unreadable(label, error) from None
    if layout and (split := layout.columns.split) is not None:
        image = layout.columns.image
        for number, fields in _records(read_lines(path, label), layout.start, layout.delimiter):
            if len(fields) > max(image, split) and fields[image]:
                yield f"line {number + 1}", fields[image], fields[split]


def _head(path: Path) -> list[str]:
    """Most text files in a dataset are something else, so the top decides before all is read."""
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(_HEAD_CHARACTERS).split("\n")[:100]


def _with_header(head: list[str], assumed: tuple[str, ...] = ()) -> _Layout | None:
    """Of the header-like lines above the data, the last: a title can look like one too."""
    layout = None
    for number, line in enumerate(head):
        if _ROW_START.match(line):
            break
        for delimiter in _DELIMITERS:
            names = _without_empty_end(_fields(line, delimiter))
            if columns := find_columns((*names, *assumed)):
                layout = _Layout(delimiter, names, columns, number + 1)
                break
        else:
            if layout and line.strip(f' "{_DELIMITERS}'):
                break
    return layout


def _without_header(head: list[str], label: str) -> _Layout:
    """Takes rows of an image and a caption, with or without the caption's number between."""
    for delimiter in _DELIMITERS:
        rows = {
            number: _without_empty_end(fields)
            for number, fields in _records(head, 0, delimiter)
            if len(fields) > 1 and _IMAGE_NAME.fullmatch(fields[0])
        }
        filled = [fields for fields in rows.values() if len(fields) > 1]
        if all(_IMAGE_NAME.fullmatch(row[1]) or split_named(row[1]) for row in filled):
            continue
        above = _fields(head[min(rows) - 1], delimiter) if min(rows) else []
        if len(above) > 1 and all(above) and is_image_column(above[0]):
            raise NotCaptions(no_columns(label, above))  # a table of something else
        numbered = all(fields[1].isdecimal() for fields in filled)
        names = ["image", "number", "caption"] if numbered else ["image", "caption"]
        if min(map(len, filled)) == len(names):
            return _Layout(delimiter, names, Columns(0, (len(names) - 1,)), min(rows))
    top = next((line for line in head if line.strip()), "")
    if "\0" in top:
        raise NotCaptions(f"{label} is not UTF-8 text. Save it as UTF-8.")
    widest = max((_fields(top, delimiter) for delimiter in _DELIMITERS), key=len)
    raise NotCaptions(no_columns(label, widest) if top else f"{label} is empty.")


def _read_rows(file: CaptionsFile, lines: list[str], layout: _Layout) -> None:
    note_choice(file, layout.names, layout.columns)
    for number, fields in _records(lines, layout.start, layout.delimiter):
        if not any(fields) or _without_empty_end(fields) == layout.names:
            continue
        place = f"line {number + 1}"
        if row := _fitted(fields, layout):
            row[layout.columns.image] = _CAPTION_NUMBER.sub("", row[layout.columns.image])
            add_record(file, row, layout.columns, place)
        else:
            widths = f"{len(fields)} fields where {len(layout.names)} are expected"
            file.lose_row(place, f"the row has {widths} (put captions in double quotes)")


def _fitted(fields: list[str], layout: _Layout) -> list[str] | None:
    """The row with one field per column, unless it is unclear which field is which."""
    width = len(layout.names)
    if len(fields) == width:
        return fields
    fields = _without_empty_end(fields)
    caption_is_last = layout.columns.captions == (width - 1,)
    if len(fields) > width:
        rest = f"{layout.delimiter} ".join(fields[width - 1 :])
        return [*fields[: width - 1], rest] if caption_is_last else None
    # A row of Flickr30k lacks the separator after the caption's number.
    joined = _NUMBER_THEN_TEXT.fullmatch(fields[-1])
    if joined and caption_is_last and len(fields) == width - 1:
        return [*fields[:-1], *joined.groups()]
    return fields + [""] * (width - len(fields))


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each record with the index of its first line.

    A caption may open with a quote that is its own. Plain CSV reading would then swallow the
    rows below, so a record spans lines only if it parses strictly and holds no other row.
    """
    cut = re.escape(delimiter)
    another_row = re.compile(rf'{_SUFFIX}(#\d+)?"? *{cut}|{cut} *"?[^\s{cut}]+{_SUFFIX}"? *$')

    def continued(first: int) -> Iterator[str]:
        for number in range(first, min(first + 200, len(lines))):
            yield lines[number] + "\n"
            following = lines[number + 1] if number + 1 < len(lines) else ""
            closes = re.match(rf'([^"]|"")*"{cut}', following) and following.count('"') % 2
            if another_row.search(following) and not closes:
                return

    number = start
    while number < len(lines):
        fields, length = lines[number].split(delimiter), 1
        if '"' in lines[number]:
            reader = csv.reader(
                continued(number), delimiter=delimiter, skipinitialspace=True, strict=True
            )
            try:
                fields, length = next(reader), reader.line_num
            except csv.Error:
                fields = _fields(lines[number], delimiter)
        yield number, [field.strip() for field in fields]
        number += length


def _fields(line: str, delimiter: str) -> list[str]:
    """Splits one line, keeping any quote that doesn't enclose a whole field."""
    cut = re.escape(delimiter)
    field = rf'{cut} *(?:"((?:[^"]|"")*+)" *(?={cut}|$)|([^{cut}]*))'
    matches = re.finditer(field, delimiter + line)
    return [(m[2] if m[1] is None else m[1].replace('""', '"')).strip() for m in matches]


def _without_empty_end(fields: list[str]) -> list[str]:
    end = len(fields)
    while end and not fields[end - 1]:
        end -= 1
    return fields[:end]
