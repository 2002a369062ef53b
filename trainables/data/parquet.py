"""Reads captions from Parquet, and unpacks any images in it into the cache."""

import hashlib
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.captions_file import CaptionsFile, NotCaptions
from trainables.data.columns import add_record, find_columns, name_in, no_columns, note_choice
from trainables.errors import UserError
from trainables.files import cache_folder, replacing


def read_parquet(file: CaptionsFile) -> None:
    try:
        with pq.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet:
            _read_rows(file, parquet)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{file.label} can't be read as Parquet ({error}). Copy it again."
        ) from None


def _read_rows(file: CaptionsFile, parquet: pq.ParquetFile) -> None:
    schema = parquet.schema_arrow
    embedded = next((at for at, field in enumerate(schema) if _holds_bytes(field.type)), None)
    names = list(schema.names)
    if embedded is not None:
        names[embedded] = "image"
    columns = find_columns(tuple(names))
    if columns is None:
        raise NotCaptions(no_columns(file.label, schema.names))
    note_choice(file, names, columns)
    # A row's name is appended to it, since the image's column may not hold one.
    named = replace(columns, image=len(names))
    batches = parquet.iter_batches(batch_size=4096 if embedded is None else 32, use_threads=False)
    rows = (row for b in batches for row in zip(*(c.to_pylist() for c in b.columns), strict=True))
    for number, row in enumerate(rows, 1):
        name, unpacked = name_in(row[columns.image]), ""
        if embedded is not None and (data := _bytes_in(row[embedded])):
            digest = hashlib.sha256(data).hexdigest()
            name = name or name_in(row[embedded]) or digest[:16]
            unpacked = _unpack(data, digest) if file.for_training else ""
        add_record(file, (*row, name), named, f"row {number}", unpacked)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _bytes_in(cell: object) -> bytes:
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    return data if isinstance(data, bytes) else b""


def _unpack(data: bytes, digest: str) -> str:
    """Named by its content, so nothing that the file says decides where it goes."""
    path = cache_folder() / "unpacked" / digest[:2] / digest
    try:
        if not path.exists() or path.stat().st_size != len(data):
            with replacing(path) as scratch:
                scratch.write_bytes(data)
    except OSError as error:
        raise UserError(
            f"Images can't be unpacked into {cache_folder()} ({error.strerror}). Make room there, "
            "or set CAPTUNE_CACHE to another folder."
        ) from None
    return str(path)
