"""Finds the captions in a dataset's folder."""

import filecmp
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from trainables.data.captions_file import CaptionsFile, NotCaptions, read_lines, unreadable
from trainables.data.folder import Folder, stem_of, suffix_of
from trainables.data.json_files import read_json, read_json_lines
from trainables.data.parquet import read_parquet
from trainables.data.splits import without_split
from trainables.data.tables import read_table
from trainables.errors import UserError

READERS: dict[str, Callable[[CaptionsFile], None]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
    ".token": read_table,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".parquet": read_parquet,
}
_SIDE_SUFFIXES = (".txt", ".caption")
_NEVER_CAPTIONS = re.compile(
    r"readme|licen[cs]e|.*\.lemma\.token"
    r"|(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|unlabeled)",
    re.IGNORECASE,
)
_KARPATHY_COCO = "dataset_coco"
_COCO = re.compile(r"captions_(train|val)\d{4}")


@dataclass
class Source:
    """Files that together caption one dataset, such as train.csv and test.csv."""

    paths: list[str]
    files: list[CaptionsFile] = field(default_factory=list)
    errors: list[UserError] = field(default_factory=list)
    others: list[NotCaptions] = field(default_factory=list)
    side_by_side: bool = False

    def __str__(self) -> str:
        if self.side_by_side:
            return f"a text file for each image, such as {self.paths[0]}"
        more = f" and {len(self.paths) - 3} more" if len(self.paths) > 3 else ""
        return " with ".join(self.paths[:3]) + more


def read_captions(path: Path, label: str, for_training: bool = True) -> CaptionsFile:
    file = CaptionsFile(path, label, for_training)
    try:
        READERS.get(path.suffix.lower(), read_table)(file)
    except OSError as error:
        raise unreadable(label, error) from None
    if not file.entries:
        raise NotCaptions(" ".join([f"{label} holds no captions.", *file.problems[:1]]))
    return file


def find_captions(folder: Folder, chosen: Path | None = None, for_training: bool = True) -> Source:
    texts = [path for path in folder.files if suffix_of(path) in (*READERS, *_SIDE_SUFFIXES)]
    beside = {
        path
        for path in texts
        if suffix_of(path) in (".json", *_SIDE_SUFFIXES) and _image_of(folder, path)
    }
    families = _families([path for path in texts if path not in beside and not _is_never(path)])
    sides = sorted(path for path in beside if suffix_of(path) != ".json")
    if chosen is None:
        source = _only_candidate(folder, families, sides, for_training)
    elif (picked := _locate(folder, chosen)) in sides:
        source = _read_sides(folder, sides, for_training)
    else:
        family = next((paths for paths in families if picked in paths), [picked])
        source = _read_family(folder, family, for_training)
    if source.errors or not source.files:
        raise (source.errors or source.others)[0]
    return source


def _only_candidate(
    folder: Folder, families: list[list[str]], sides: list[str], for_training: bool
) -> Source:
    if any(stem_of(paths[0]) == _KARPATHY_COCO for paths in families):
        families = [paths for paths in families if not _COCO.fullmatch(stem_of(paths[0]))]
    read = [
        _read_family(folder, paths, for_training) for paths in _without_copies(folder, families)
    ]
    found = [source for source in read if source.files or source.errors]
    here = [source for source in found if _names_images_here(folder, source)]
    # A stray note beside one photo doesn't rival a file that captions them all.
    if sides and (not here or 10 * len(sides) >= len(folder.images)):
        source = _read_sides(folder, sides, for_training)
        if not here or any(e.captions for file in source.files for e in file.entries.values()):
            here.append(source)
    # A damaged file may be the one that was meant, unless its name says nothing of the kind.
    damaged = [s for s in found if not s.files and (not here or _sounds_like_captions(s))]
    candidates = here + damaged or found
    if not candidates:
        reasons = [str(reason) for source in read for reason in source.others]
        raise UserError(" ".join([_no_captions(folder), *reasons[:3]]))
    if len(candidates) > 1:
        listed = "".join(f"\n  {source}" for source in candidates[:10])
        raise UserError(
            f"{folder.root} holds {len(candidates)} sets of captions. "
            f"Pick one with --captions FILE:{listed}"
        )
    return candidates[0]


def _no_captions(folder: Folder) -> str:
    if any(suffix_of(path) in (".zip", ".tar", ".gz", ".tgz") for path in folder.files):
        return f"{folder.root} holds no captions file. Unpack its archives first."
    return (
        f"{folder.root} holds no captions file. Add a CSV with the columns 'image' and "
        "'caption', or name a file elsewhere with --captions FILE."
    )


def _locate(folder: Folder, chosen: Path) -> str:
    for path in (chosen, folder.root / chosen):
        if path.is_file():
            return Path(os.path.relpath(path, folder.root)).as_posix()
    raise UserError(f"There is no file {chosen}, here or in {folder.root}. Check --captions.")


def _families(paths: list[str]) -> list[list[str]]:
    """Groups files whose paths differ only in the split or the shard."""
    families = defaultdict(list)
    for path in paths:
        pattern = without_split(path)
        if suffix_of(path) == ".parquet":
            pattern = re.sub(r"\d+(-of-\d+)?(-[0-9a-f-]{8,})?(?=[^/]*$)", "", pattern)
        if stem_of(path) == "metadata":  # Hugging Face allows one in every subfolder
            pattern = posixpath.basename(path)
        families[pattern].append(path)
    return list(families.values())


def _without_copies(folder: Folder, families: list[list[str]]) -> list[list[str]]:
    """Some archives hold everything twice, one folder down."""
    kept: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for paths in sorted(families, key=lambda paths: paths[0].count("/")):
        namesakes = kept[tuple(map(posixpath.basename, paths))]
        if not any(_same_content(folder, paths, others) for others in namesakes):
            namesakes.append(paths)
    return [paths for namesakes in kept.values() for paths in namesakes]


def _same_content(folder: Folder, paths: list[str], others: list[str]) -> bool:
    pairs = zip(paths, others, strict=True)
    return all(filecmp.cmp(folder.root / a, folder.root / b, shallow=False) for a, b in pairs)


def _read_family(folder: Folder, paths: list[str], for_training: bool) -> Source:
    source = Source(paths)
    for path in paths:
        try:
            source.files.append(read_captions(_lexical(folder, path), path, for_training))
        except NotCaptions as reason:
            source.others.append(reason)
        except UserError as error:
            source.errors.append(error)
    return source


def _lexical(folder: Folder, path: str) -> Path:
    """`..` must undo the root's last name, even if that is a link."""
    return Path(os.path.normpath(folder.root / path))


def _read_sides(folder: Folder, sides: list[str], for_training: bool) -> Source:
    """Each line of `photo.txt` is a caption of `photo.jpg`."""
    source = Source(sides, side_by_side=True)
    places = {(posixpath.dirname(path), suffix_of(path)) for path in sides}
    for path in folder.files:
        if (posixpath.dirname(path), suffix_of(path)) not in places:
            continue
        images = _image_of(folder, path)
        if not images and (_is_never(path) or without_split(stem_of(path)) == "*"):
            continue
        file = CaptionsFile(folder.root / path, path, for_training)
        source.files.append(file)
        entry = file.entry(images[0] if len(images) == 1 else stem_of(path), "line 1")
        try:
            lines = read_lines(file.path, path)
        except UserError as error:
            file.problems.append(str(error))
            continue
        for number, line in enumerate(lines, 1):
            if line.strip():
                file.add(entry, [line], f"line {number}")
    return source


def _image_of(folder: Folder, path: str) -> list[str]:
    """The image with a text file's name, in its own folder if there is one."""
    near = posixpath.dirname(path)
    same = [found for found in folder.find(stem_of(path), near) if suffix_of(found) not in READERS]
    return [found for found in same if posixpath.dirname(found) == near] or same


def _names_images_here(folder: Folder, source: Source) -> bool:
    for file in source.files:
        entries = file.entries.values()
        for entry in islice(entries, 0, None, 1 + len(entries) // 1000):
            if entry.unpacked or folder.find(entry.image, posixpath.dirname(file.label)):
                return True
    return False


def _is_never(path: str) -> bool:
    return bool(_NEVER_CAPTIONS.match(stem_of(path)))


def _sounds_like_captions(source: Source) -> bool:
    path = source.paths[0]
    return suffix_of(path) != ".json" or bool(re.search("caption|annot|data", path, re.IGNORECASE))
