"""Puts each image in one split: the given one, or else one that every machine agrees on."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

SPLITS = ("train", "val", "test")
FEWEST = {"train": 1, "val": 2, "test": 2}  # CIDEr needs two images
_MOST_HELD_OUT = 5_000
_SPELLINGS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NOT_COMPARABLE = "Scores aren't comparable with published ones."


@dataclass(slots=True)
class Photo:
    """An image that passed its checks."""

    name: str  # its file name
    label: str  # its path in the dataset
    path: str
    digest: str
    captions: list[str]
    split: str | None
    where: str
    coco_id: int | str | None


def split_named(spelling: str) -> str | None:
    return _SPELLINGS.get(spelling.lower().rstrip("0123456789"))


def split_in_path(path: str) -> str | None:
    """The innermost split that a path names: `captions_val2017.json`, `test/metadata.csv`."""
    return next(filter(None, map(split_named, reversed(_WORD.findall(path)))), None)


@lru_cache(maxsize=1024)
def split_of_folder(folder: str) -> str | None:
    """Stricter, since `train_station/` is no split."""
    for name in reversed(folder.split("/")):
        kept = [
            w for w in _WORD.findall(name) if w.lower() not in ("images", "imgs", "data", "set")
        ]
        if len(kept) == 1 and (split := split_named(kept[0])):
            return split
    return None


def without_split(path: str) -> str:
    return _WORD.sub(lambda word: "*" if split_named(word[0]) else word[0], path)


@dataclass
class Settled:
    photos: list[Photo]  # those that stay, each with a split, test images first
    made: frozenset[str]  # the splits that weren't given as they now stand
    problems: list[str]
    notes: list[str]


def settle_splits(photos: list[Photo]) -> Settled:
    problems = []
    if any(photo.split == "train" for photo in photos):
        problems += [
            f"{photo.where}: {photo.label} is in no split, and is left out."
            for photo in photos
            if photo.split is None
        ]
        photos = [photo for photo in photos if photo.split]
    given = {photo.split for photo in photos}
    for photo in photos:
        if photo.split is None or given == {"val"}:
            photo.split = "train"
    photos = _without_leaks(photos, problems)
    before = [photo.split for photo in photos]
    note = _fill_missing_splits(photos, given)
    moves = [(was, p.split) for was, p in zip(before, photos, strict=True) if was != p.split]
    made = frozenset(str(split) for move in moves for split in move)
    return Settled(photos, made, problems, [f"{note} {_NOT_COMPARABLE}"] if note else [])


def _without_leaks(photos: list[Photo], problems: list[str]) -> list[Photo]:
    """An image in two splits stays in the later one, so that a published test set stays whole."""
    owners: dict[str, Photo] = {}
    kept = []
    for photo in sorted(photos, key=lambda photo: -SPLITS.index(str(photo.split))):
        owner = owners.setdefault(photo.digest, photo)
        if owner.split == photo.split:
            kept.append(photo)
        else:
            twin = "also" if owner.label == photo.label else f"the same file as {owner.label}"
            problems.append(
                f"{photo.where}: {photo.label} is {twin} in {owner.split}, "
                f"and is left out of {photo.split}."
            )
    return kept


def _fill_missing_splits(photos: list[Photo], given: set[str | None]) -> str | None:
    present = {photo.split for photo in photos}
    if "train" not in present or present == set(SPLITS):
        return None
    if "test" not in present and len(val := _shuffled(photos, "val")) >= 2 * FEWEST["val"]:
        _move(val[: len(val) // 2], "test")
        return "No test captions are given, so half of the validation images are the test split."
    missing = [split for split in ("test", "val") if split not in present]
    train = _shuffled(photos, "train")
    held = min(max(FEWEST["test"], round(len(train) / 10)), _MOST_HELD_OUT)
    if len(train) <= held * len(missing):
        return None
    for number, split in enumerate(missing):
        _move(train[number * held : (number + 1) * held], split)
    if len(missing) == 1:
        return f"No {missing[0]} split is given, so {held:,} training images are held out as one."
    state = "No splits are given" if given == {None} else "Only one split is given"
    return f"{state}, so {held:,} images each are held out for validation and test."


def _shuffled(photos: list[Photo], split: str) -> list[list[Photo]]:
    """Groups of identical files, in an order set by names alone, which resizing doesn't change."""
    copies = defaultdict(list)
    for photo in photos:
        if photo.split == split:
            copies[photo.digest].append(photo)

    def position(group: list[Photo]) -> tuple[bytes, str]:
        stem = min(photo.name.rsplit(".", 1)[0] for photo in group)
        return hashlib.sha256(stem.encode()).digest(), group[0].digest

    return sorted(copies.values(), key=position)


def _move(groups: list[list[Photo]], split: str) -> None:
    for group in groups:
        for photo in group:
            photo.split = split
