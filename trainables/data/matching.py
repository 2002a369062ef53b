"""Joins captions to checked image files and to the splits that the dataset gives."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field

from trainables.data.captions_file import CaptionsFile, Entry
from trainables.data.checks import check_images
from trainables.data.folder import Folder
from trainables.data.images import BrokenImage
from trainables.data.layouts import Source
from trainables.data.split_files import read_splits
from trainables.data.splits import Photo, split_in_path, split_named, split_of_folder


@dataclass
class Matches:
    photos: list[Photo] = field(default_factory=list)
    losses: list[tuple[str | None, str]] = field(default_factory=list)  # (split, why)
    problems: list[str] = field(default_factory=list)  # those that lose no captioned image


@dataclass(slots=True)
class _Mention:
    entry: Entry
    paths: list[str]  # the files that it may mean, in the folder
    split: str | None

    @property
    def is_bare(self) -> bool:
        return "/" not in self.entry.image and "\\" not in self.entry.image


def match_images(folder: Folder, source: Source) -> Matches:
    mentions = [
        mention
        for file in source.files
        for mention in _mentions(
            folder, file, None if source.side_by_side else _split_in_name(file)
        )
    ]
    _drop_namesakes(mentions)
    matches = Matches()
    if not any(mention.split or mention.entry.split for mention in mentions):
        mentions = _split_by_lists(folder, source, mentions, matches) or _split_by_folder(mentions)

    root = f"{folder.root}/"
    files = [
        [m.entry.unpacked] if m.entry.unpacked else [root + p for p in m.paths] for m in mentions
    ]
    checked = check_images(folder.root, list({path: None for paths in files for path in paths}))
    photos: dict[tuple[str, str, str | None], Photo] = {}
    for mention, paths in zip(mentions, files, strict=True):
        entry, results = mention.entry, [checked[path] for path in paths]
        if fault := _fault(mention, results):
            matches.losses.append((mention.split, f"{entry.where}: {entry.image} {fault}."))
            continue
        label = entry.image if entry.unpacked else mention.paths[0]
        name, digest = posixpath.basename(label), str(results[0])
        new = Photo(name, label, paths[0], digest, [], mention.split, entry.where, entry.coco_id)
        photos.setdefault((label, digest, mention.split), new).captions += entry.captions
    matches.photos = list(photos.values())
    matches.problems += _uncaptioned(folder, mentions)
    return matches


def _mentions(folder: Folder, file: CaptionsFile, named_split: str | None) -> list[_Mention]:
    near = posixpath.dirname(file.label)
    mentions = []
    for entry in file.entries.values():
        split = split_named(entry.split) if entry.split else named_split
        paths = [] if entry.unpacked else folder.find(entry.image, near)
        if len(paths) > 1 and split:  # train/1.jpg or test/1.jpg
            paths = [path for path in paths if _folder_split(path) == split] or paths
        mentions.append(_Mention(entry, paths, split))
    # If a file's images are beside it, one that is missing mustn't be filled in by a namesake.
    strays = [m for m in mentions if m.paths and not m.paths[0].startswith(f"{near}/")]
    if 2 * len(strays) < sum(bool(mention.paths) for mention in mentions):
        for mention in strays:
            if mention.is_bare:
                mention.paths = []
    return mentions


def _drop_namesakes(mentions: list[_Mention]) -> None:
    """Nor may train/1.jpg, which has captions of its own, stand in for a missing test/1.jpg."""
    at_home = {m.paths[0] for m in mentions if m.paths and m.split == _folder_split(m.paths[0])}
    for mention in mentions:
        if mention.is_bare and mention.paths and mention.paths[0] in at_home:
            home = _folder_split(mention.paths[0])
            if home and home != mention.split:
                mention.paths = []


def _split_in_name(file: CaptionsFile) -> str | None:
    is_outside = file.label.startswith("..")
    return split_in_path(file.path.name if is_outside else file.label)


def _fault(mention: _Mention, results: list[str | BrokenImage]) -> str | None:
    if not results:
        return "is not in the dataset's folder"
    if len(set(map(str, results))) > 1:
        return f"could be {' or '.join(mention.paths[:3])}; give its path in the folder"
    if isinstance(results[0], BrokenImage):
        return str(results[0])
    if not mention.entry.captions:
        return "has no usable caption"
    if mention.entry.split and not mention.split:
        return f"has the split {mention.entry.split!r}; use train, val or test"
    return None


def _split_by_lists(
    folder: Folder, source: Source, mentions: list[_Mention], matches: Matches
) -> list[_Mention]:
    """Applies the files that list splits. An image in two splits is mentioned twice."""
    captioned = {path for mention in mentions for path in mention.paths}
    captioned |= {mention.entry.image for mention in mentions}
    splits_of: dict[str, set[str | None]] = defaultdict(set)
    for path in sorted(set(folder.files) - set(source.paths)):
        near, rows = posixpath.dirname(path), read_splits(folder.root, path)
        listed = [(row, folder.find(row.image, near) or [row.image]) for row in rows]
        unknown = [row for row, found in listed if captioned.isdisjoint(found)]
        if len(unknown) == len(listed):
            continue  # some other kind of file
        matches.losses += [
            (row.split, f"{path}, {row.place}: {row.image} has no caption.") for row in unknown
        ]
        for row, found in listed:
            for image in found:
                splits_of[image].add(row.split)
    if not splits_of:
        return []
    return [
        _Mention(mention.entry, mention.paths, split)
        for mention in mentions
        for split in sorted(
            splits_of[(mention.paths or [mention.entry.image])[0]] or {None}, key=str
        )
    ]


def _split_by_folder(mentions: list[_Mention]) -> list[_Mention]:
    """Only if every image is in such a folder: `train/` beside `bus/` is about vehicles."""
    splits = [_folder_split(m.paths[0]) if m.paths else None for m in mentions]
    if all(split or not mention.paths for mention, split in zip(mentions, splits, strict=True)):
        for mention, split in zip(mentions, splits, strict=True):
            mention.split = split
    return mentions


def _folder_split(path: str) -> str | None:
    return split_of_folder(path.rpartition("/")[0])


def _uncaptioned(folder: Folder, mentions: list[_Mention]) -> list[str]:
    named = {path for mention in mentions for path in mention.paths}
    by_folder = defaultdict(list)
    for path in folder.images:
        if path not in named:
            by_folder[posixpath.dirname(path)].append(path)
    problems = []
    for parent, paths in by_folder.items():
        if len(paths) <= 100:
            problems += [f"{path} has no caption, and is left out." for path in paths]
        else:
            problems.append(
                f"{len(paths):,} images in {parent or '.'}/ have no caption, and are left out "
                f"({paths[0]} to {paths[-1]})."
            )
    return problems
