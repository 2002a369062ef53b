"""Downloads Flickr8k into the cache, once."""

import hashlib
import shutil
import urllib.request
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from trainables.data.progress import progress_bar
from trainables.errors import UserError
from trainables.files import cache_folder


class Archive(NamedTuple):
    url: str
    md5: str


_RELEASE = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
FLICKR8K = (
    Archive(f"{_RELEASE}/Flickr8k_text.zip", "bf6c1abcb8e4a833b7f922104de18627"),
    Archive(f"{_RELEASE}/Flickr8k_Dataset.zip", "f18a1e2920de5bd84dae7cf08ec78978"),
)
_SILENCE_SECONDS = 30
_INSTEAD = "or get the dataset another way and pass its folder to --data."


def fetch_flickr8k() -> Path:
    return fetch("flickr8k", FLICKR8K)


def fetch(name: str, archives: Sequence[Archive]) -> Path:
    """Gives a folder with the archives unpacked. It appears whole or not at all."""
    folder = cache_folder() / "datasets" / name
    if folder.is_dir():
        return folder
    work = folder.with_name(f".{name}.part")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{name}.lock")):
            if not folder.is_dir():  # another sweep may have fetched it meanwhile
                work.mkdir(exist_ok=True)
                for path in [_download(archive, work) for archive in archives]:
                    _unpack(path, work / "unpacked")
                (work / "unpacked").rename(folder)
                shutil.rmtree(work)
    except OSError as error:
        shutil.rmtree(work / "unpacked", ignore_errors=True)
        raise UserError(
            f"{name} can't be saved in {folder.parent} ({error.strerror}). Make room there, set "
            f"CAPTUNE_CACHE to another folder, {_INSTEAD}"
        ) from None
    return folder


def _download(archive: Archive, work: Path) -> Path:
    path = work / archive.url.rpartition("/")[2]
    path.touch()
    if _md5(path) != archive.md5:
        _append_the_rest(archive.url, path)
        if _md5(path) != archive.md5:
            path.unlink()
            raise UserError(
                f"{archive.url} arrived with the wrong checksum, and was deleted. Try again, "
                + _INSTEAD
            )
    return path


def _append_the_rest(url: str, path: Path) -> None:
    """Goes on where an earlier attempt stopped."""
    # One byte is fetched again, so that the range is never empty.
    start = max(0, path.stat().st_size - 1)
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"})
    with _network(url):
        response = urllib.request.urlopen(request, timeout=_SILENCE_SECONDS)
    with response, path.open("r+b") as file:
        file.truncate(file.seek(start if response.status == 206 else 0))
        with progress_bar(f"Downloading {path.name}", response.length) as advance:
            while True:
                with _network(url):
                    chunk = response.read1(1 << 20)
                    if not chunk and response.length:
                        raise IncompleteRead(b"", response.length)
                if not chunk:
                    return
                advance(file.write(chunk))


@contextmanager
def _network(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        cause = "the connection broke" if isinstance(error, IncompleteRead) else error
        raise UserError(
            f"{url} can't be downloaded ({cause}). Check the network and run the command again, "
            f"which goes on where it stopped, {_INSTEAD}"
        ) from None


def _unpack(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
        with progress_bar(f"Unpacking {path.name}", len(members)) as advance:
            for member in members:
                archive.extract(member, folder)
                advance(1)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
