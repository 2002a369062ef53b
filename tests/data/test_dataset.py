"""The checks, the splits and `captune inspect`."""

import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from sweeps.engine.commands.inspect import inspect
from trainables.data import checks, limits
from trainables.data.dataset import load_dataset
from trainables.data.images import read_image
from trainables.data.shapes import draw_shapes
from trainables.data.splits import SPLITS
from trainables.errors import UserError


def sizes(dataset):
    return [len(dataset.split(split)) for split in SPLITS]


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        (["train"] * 30, [24, 3, 3]),
        (["val"] * 30, [24, 3, 3]),
        (["train"] * 20 + ["Validation"] * 10, [20, 5, 5]),
        (["train"] * 20 + ["val"] * 3, [18, 3, 2]),
        (["train"] * 20 + ["TEST"] * 10, [18, 2, 10]),
        ([""] * 20 + ["test"] * 10, [18, 2, 10]),
    ],
)
def test_missing_splits_are_made(files, splits, expected):
    files.captioned(len(splits), splits)
    dataset = load_dataset(files.root)
    assert sizes(dataset) == expected
    assert "aren't comparable" in dataset.notes[0]


def test_a_folder_of_trains_is_no_split(files):
    names = [f"{kind}/{n}.jpg" for kind in ("train", "bus") for n in range(10)]
    files.images(".", names)
    files.write("captions.csv", "".join(f"{name},a vehicle\n" for name in names))
    dataset = load_dataset(files.root)
    assert (sizes(dataset), sorted(dataset.ids)) == ([16, 2, 2], sorted(names))


def test_the_digest_follows_content_and_not_place_or_row_order(files, tmp_path):
    files.captioned(10)
    digest = load_dataset(files.root).digest
    moved = shutil.copytree(files.root, tmp_path / "elsewhere")
    header, *rows = (moved / "captions.csv").read_text().splitlines()
    (moved / "captions.csv").write_text("\n".join([header, *reversed(rows)]))
    (moved / "images").rename(moved / "photos")
    assert load_dataset(moved).digest == digest
    (moved / "photos/003.jpg").write_bytes(files.picture("another"))
    assert load_dataset(moved).digest != digest


@pytest.mark.parametrize("seed", range(6))
def test_identical_files_never_straddle_splits(files, seed):
    rng = random.Random(seed)
    splits = [rng.choice(SPLITS[: 1 + seed % 3]) for _ in range(60)] if seed else None
    for name in files.captioned(60, splits):
        files.write(f"images/{name}", files.picture(rng.randrange(40)))
    dataset = load_dataset(files.root)
    parts = [set(dataset.split(split).digests) for split in SPLITS]
    assert sum(map(len, parts)) == len(set(dataset.digests))
    assert len(dataset) + len(dataset.problems) == 60


def test_a_copy_of_a_test_image_leaves_training(files):
    files.captioned(8, ["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    files.write("images/000.jpg", files.picture("007.jpg"))
    dataset = load_dataset(files.root)
    assert sizes(dataset) == [3, 2, 2]
    assert (
        "line 2: images/000.jpg is the same file as images/007.jpg in test" in dataset.problems[0]
    )


@pytest.mark.parametrize("captions", ["{}/metadata.csv", "{}.csv"])
def test_a_missing_image_is_not_replaced_by_a_namesake(files, captions):
    for split in SPLITS:
        names = [f"{n}.jpg" for n in range(4)] + [f"{split}{n}.jpg" for n in range(2)]
        names = names if split != "val" else names[4:]
        files.images(".", [f"{split}/{name}" for name in names])
        files.write(captions.format(split), "".join(f"{name},in {split}\n" for name in names))
    (files.root / "test/0.jpg").unlink()
    dataset = load_dataset(files.root)
    assert sizes(dataset) == [6, 2, 5]
    assert "0.jpg is not in the dataset's folder" in dataset.problems[0]


def test_a_few_bad_images_are_left_out_and_listed(files):
    files.captioned(20)
    (files.root / "images/000.jpg").unlink()
    files.write("images/001.jpg", files.picture("001.jpg")[:-4])
    files.write("images/002.jpg", "version https://git-lfs.github.com/spec/v1\n")
    files.write("images/003.jpg", "")
    files.write("images/004.jpg", "<html>404</html>")
    os.truncate(files.root / "images/005.jpg", limits.IMAGE_BYTES + 1)
    files.images("images", ["stray.jpg"])
    dataset = load_dataset(files.root)
    assert len(dataset) == 14
    causes = ["not in the", "truncated", "git lfs pull", "empty", "not an image", "limit of 256 MB"]
    for number, cause in enumerate(causes):
        assert dataset.problems[number].startswith(f"captions.csv, line {number + 2}: 00{number}")
        assert cause in dataset.problems[number]
    assert dataset.problems[6:] == ["images/stray.jpg has no caption, and is left out."]


def test_many_missing_images_stop_it(files):
    for name in files.captioned(40)[:11]:
        (files.root / "images" / name).unlink()
    with pytest.raises(UserError, match=r"(?s)11 of the 40 images.*wrong folder.*line 2: 000"):
        load_dataset(files.root)


def test_a_missing_split_stops_a_sweep_but_not_scoring_another(files):
    for name in files.captioned(20, ["train"] * 14 + ["val"] * 3 + ["test"] * 3)[14:17]:
        (files.root / "images" / name).unlink()
    with pytest.raises(UserError, match="3 of the 3 val images"):
        load_dataset(files.root)
    assert len(load_dataset(files.root, needs=(), mainly="test").split("test")) == 3


def test_names_cannot_lead_out_of_the_folder(files, tmp_path, monkeypatch):
    names = files.captioned(10)
    for name in ("secret.jpg", "000.jpg"):
        (tmp_path / name).write_bytes(files.picture("secret"))
    escapes = ["../secret.jpg", "images/../../000.jpg", "..\\000.jpg", f"{tmp_path}/000.jpg"]
    files.write("captions.csv", "".join(f"{name},a thing\n" for name in names + escapes))
    (files.root / "images/up").symlink_to(tmp_path)
    opened, read_file = [], checks.read_file
    monkeypatch.setattr(checks, "read_file", lambda path: opened.append(path) or read_file(path))
    dataset = load_dataset(files.root)
    assert sorted(opened) == [f"{files.root}/images/{name}" for name in names]
    assert ["not in the dataset's folder" in problem for problem in dataset.problems] == [True] * 4


def test_a_name_that_fits_two_different_files_is_not_guessed(files):
    files.captioned(10)
    files.write("thumbnails/000.jpg", files.picture("small"))
    assert "could be images/000.jpg or thumbnails/000.jpg" in load_dataset(files.root).problems[0]


def test_accents_match_however_the_disk_stores_them(files):
    files.images(".", ["cafe\u0301.JPG"])
    files.write("captions.csv", "caf\u00e9.jpg,a cup\n")
    assert len(load_dataset(files.root, needs=())) == 1


def test_only_changed_files_are_checked_again(files, monkeypatch):
    files.captioned(10)
    first = load_dataset(files.root)
    opened, read_file = [], checks.read_file
    monkeypatch.setattr(checks, "read_file", lambda path: opened.append(path) or read_file(path))
    changed = files.write("images/004.jpg", files.picture("004.jpg")[:300])
    assert len(load_dataset(files.root)) == 9
    assert opened == [str(changed)]
    with pytest.raises(UserError, match="changed after it was checked"):
        first.image_bytes(first.ids.index("004.jpg"))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_the_check_passes_exactly_the_jpegs_that_decode(files, options):
    rng = random.Random(0)
    whole = files.root / "whole.jpg"
    Image.frombytes("RGB", (48, 48), rng.randbytes(48 * 48 * 3)).save(whole, **options)
    paths = [whole]
    for number in range(600):
        data = bytearray(whole.read_bytes())
        at, length = rng.randrange(len(data)), rng.choice([1, 2, 40])
        data[at : at + length] = rng.choice([rng.randbytes(length), b"\xff", b""])
        paths.append(files.write(f"{number}.jpg", bytes(data)))

    def decodes(path):
        try:
            return bool(read_image(path))
        except UserError:
            return False

    results = checks.check_images(files.root, list(map(str, paths)))
    passed = [isinstance(results[str(path)], str) for path in paths]
    assert passed == list(map(decodes, paths))
    assert 50 < sum(passed) < 550


def test_a_huge_captions_file_is_refused_unread(files):
    files.captioned(5)
    os.truncate(files.root / "captions.csv", limits.CAPTIONS_FILE_BYTES + 1)
    with pytest.raises(UserError, match="limit of 1,024 MB"):
        load_dataset(files.root)


def test_captions_without_spaces_get_a_note(files):
    names = files.captioned(6)
    files.write("captions.csv", "".join(f"{name},一只狗在草地上跑\n" for name in names))
    assert "Put spaces between" in load_dataset(files.root).notes[-1]


@pytest.mark.parametrize(("splits", "test"), [(["train"] * 4, 0), (["test"] * 6, 6)])
def test_too_little_for_a_sweep_can_still_be_inspected(files, splits, test):
    files.captioned(len(splits), splits)
    with pytest.raises(UserError, match="too few distinct images"):
        load_dataset(files.root)
    summary = json.loads(CliRunner().invoke(inspect, [str(files.root), "--json"]).stdout)
    assert summary["images"]["test"] == test
    assert "too few" in summary["problems"][-1]


def test_inspect_counts_what_a_sweep_would_use(tmp_path):
    draw_shapes(tmp_path, 41)
    with (tmp_path / "captions.csv").open("a") as file:
        file.write("[bold]:dog:.png,a dog\n")
    (tmp_path / "images/00040.png").unlink()
    summary = json.loads(CliRunner().invoke(inspect, [str(tmp_path), "--json"]).stdout)
    assert summary["images"] == {"train": 32, "val": 4, "test": 4}
    assert summary["captions"] == 120
    assert summary["vocabulary"]["coverage"] == 1
    assert summary["caption_words"]["shortest"] == 7
    shown = CliRunner().invoke(inspect, [str(tmp_path)]).stdout
    assert "captions.csv, line 125: [bold]:dog:.png is not in" in shown


def test_shapes_are_distinct_and_repeatable(tmp_path):
    for name in "ab":
        draw_shapes(tmp_path / name, 40, seed=3)
    first, second = load_dataset(tmp_path / "a"), load_dataset(tmp_path / "b")
    assert first.digest == second.digest
    assert len(set(first.digests)) == 40


def test_reading_and_scoring_import_neither_torch_nor_ray():
    code = (
        "import sys, trainables.data.dataset, trainables.metrics.scores;"
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
