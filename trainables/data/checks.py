"""Hashes image files and checks that they decode, once for as long as they don't change."""

import hashlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from trainables.data.images import BrokenImage, check_image, read_file
from trainables.data.progress import progress_bar
from trainables.files import cache_folder, replacing

_VERSION = 1
_BATCH = 256
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")


def check_images(root: Path, paths: list[str]) -> dict[str, str | BrokenImage]:
    """Gives each file's SHA-256, or what is wrong with it."""
    key = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:32]
    memory = cache_folder() / "checks" / f"v{_VERSION}-{key}.json"
    known: dict[str, list[str]] = {}  # path -> [stamp, digest]
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())

    stamps = {path: _stamp(path) for path in paths}
    results: dict[str, str | BrokenImage] = {
        path: known[path][1] for path in paths if path in known and known[path][0] == stamps[path]
    }
    fresh = [path for path in paths if path not in results]
    if not fresh:
        return results

    good: set[bytes] = set()
    batches = [fresh[start : start + _BATCH] for start in range(0, len(fresh), _BATCH)]
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        with progress_bar("Checking images", len(fresh)) as advance:
            for checked in pool.map(lambda batch: {p: _check(p, good) for p in batch}, batches):
                results |= checked
                known |= {p: [stamps[p], d] for p, d in checked.items() if isinstance(d, str)}
                advance(len(checked))
    finally:
        pool.shutdown(cancel_futures=True)
        with suppress(OSError), replacing(memory) as scratch:  # only a saving: the check stands
            scratch.write_text(json.dumps(known))
    return results


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path costs more than the call
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _check(path: str, good: set[bytes]) -> str | BrokenImage:
    try:
        data = read_file(path)
        sample = _without_clean_scan(data)
        if (key := hashlib.sha256(sample).digest()) not in good:
            check_image(sample)
            good.add(key)
    except BrokenImage as error:
        return error.with_traceback(None)
    return hashlib.sha256(data).hexdigest()


def _without_clean_scan(data: bytes) -> bytes:
    """A far smaller file that decodes only if this one does, where there is one.

    JPEG decoders fail on bad headers, stray markers and early ends, but never on the bits of a
    scan. So a last scan that runs cleanly to the end marker needn't be decoded.
    """
    scan = data.rfind(_START_OF_SCAN) if data.startswith(b"\xff\xd8") else -1
    if scan < 0:
        return data
    body = scan + 2 + int.from_bytes(data[scan + 2 : scan + 4])
    marker = _MARKER.search(data, body)
    is_clean = marker and marker[0] == _END_OF_IMAGE and marker.end() == len(data)
    return data[:body] + _END_OF_IMAGE if is_clean else data
