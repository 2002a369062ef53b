"""Lists a dataset's folder, and finds the file that a name in a captions file means.

Names are only ever looked up in the list, never opened, so none can lead out of the folder.
"""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from trainables.data import limits
from trainables.data.captions_file import is_unicode
from trainables.data.images import IMAGE_SUFFIXES
from trainables.errors import UserError
from trainables.files import cache_folder

_NOT_DATA = {"__MACOSX", "__pycache__", "mlruns", "mlartifacts"}
_SWEEP_OUTPUT = {"journal.jsonl", "result.json", "test_captions.json"}
_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d+)(?:\.jpg)?")


class Folder:
    """Paths are relative to `root`, with forward slashes."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            state = "is a file" if root.exists() else "doesn't exist"
            raise UserError(f"{root} {state}. Name the folder that holds the images and captions.")
        self.root = Path(os.path.abspath(root))  # noqa: PTH100 - `resolve` would follow links
        self.problems: list[str] = []
        self.files = sorted(self._walk())
        self.images = [path for path in self.files if suffix_of(path) in IMAGE_SUFFIXES]

    def find(self, name: str, near: str = "") -> list[str]:
        """The files that `name` may mean, in a captions file in the subfolder `near`."""
        name = name.replace("\\", "/")
        parents, _, last = fold(name).rpartition("/")
        same = self._by_name.get(last) or self._by_stem.get(last) or self._by_coco_id(last)
        if not parents and len(same) < 2:
            return same
        for start in (near, ""):
            exact = posixpath.normpath(posixpath.join(self.root.as_posix(), start, name))
            inside = exact.removeprefix(f"{self.root.as_posix()}/")
            if inside in same:
                return [inside]
        if ".." in parents.split("/"):
            return []
        same = [path for path in same if self._could_be_in(path, parents)]
        same = [path for path in same if path.startswith(f"{near}/")] or same
        return [path for path in same if f"/{path}".endswith(f"/{name}")] or same

    def _could_be_in(self, path: str, parents: str) -> bool:
        """A name may leave out upper folders, or keep those of the machine that it came from."""
        own, named = f"/{fold(posixpath.dirname(path))}", f"/{posixpath.normpath(parents)}"
        if own == "/":
            own += fold(self.root.name)
        return named == "/." or own.endswith(named) or named.endswith(own)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return _grouped(self.files, [fold(path.rpartition("/")[2]) for path in self.files])

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return _grouped(self.images, [fold(stem_of(path)) for path in self.images])

    def _by_coco_id(self, name: str) -> list[str]:
        """COCO named the same image 42, 000000000042.jpg and COCO_val2014_000000000042.jpg."""
        match = _COCO_NAME.fullmatch(name)
        if match is None:
            return []
        starts = ("", "coco_train2014_", "coco_val2014_")
        names = (f"{start}{match[1].zfill(12)}.jpg" for start in starts)
        return [path for known in names for path in self._by_name.get(known, ())]

    def _walk(self) -> list[str]:
        files: list[str] = []
        real_root = self.root.resolve()
        pending = [("", {cache_folder(), real_root, *real_root.parents})]
        seen = 0
        while pending:
            prefix, above = pending.pop()
            for entry in self._listing(prefix):
                if (seen := seen + 1) > limits.FILES:
                    raise UserError(
                        f"{self.root} holds more than the limit of {limits.FILES:,} files. "
                        "Name the dataset's own folder."
                    )
                path = prefix + entry.name
                try:
                    if not is_unicode(path):
                        self.problems.append(f"{path!a} is left out, as its name is not UTF-8.")
                    elif entry.is_file():
                        files.append(path)
                    elif entry.is_dir() and (real := Path(entry).resolve()) not in above:
                        pending.append((f"{path}/", above | {real}))
                except OSError as error:
                    self.problems.append(f"{path} can't be read ({error.strerror}).")
        return files

    def _listing(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / prefix) as listing:
                entries = [e for e in listing if e.name[0] != "." and e.name not in _NOT_DATA]
        except OSError as error:
            self.problems.append(f"{prefix or self.root} can't be listed ({error.strerror}).")
            return []
        is_sweep = prefix and sum(entry.name in _SWEEP_OUTPUT for entry in entries) > 1
        return [] if is_sweep else entries


def suffix_of(path: str) -> str:
    return path[path.rfind(".") :].lower()


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def fold(name: str) -> str:
    """macOS and Windows ignore letter case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFKC", name).casefold()


def _grouped(paths: list[str], keys: list[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for path, key in zip(paths, keys, strict=True):
        groups[key].append(path)
    return groups
