"""The same dataset, as each source ships it."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trainables.data.dataset import load_dataset
from trainables.data.splits import SPLITS
from trainables.errors import UserError

NAMES = [f"{number:012}.jpg" for number in range(100, 112)]
CAPTIONS = {name: [f'A "dog", number {name[9:12]} .', "Un café près d'ici"] for name in NAMES}
GIVEN = {"train": NAMES[:6], "val": NAMES[6:9], "test": NAMES[9:]}
ROWS = [(name, n, text) for name in NAMES for n, text in enumerate(CAPTIONS[name])]
TOKENS = "".join(f"{name}#{n}\t{text}\n" for name, n, text in ROWS)


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def table(names, prefix=""):
    rows = [f"{prefix}{name},{quoted(text)}\n" for name, _, text in ROWS if name in names]
    return "image,caption\n" + "".join(rows)


def coco(names):
    return {
        "images": [{"id": int(name[:-4]), "file_name": name} for name in names],
        "annotations": [
            {"image_id": int(name[:-4]), "caption": text} for name, _, text in ROWS if name in names
        ],
    }


def karpathy(**extra):
    def image(name, split):
        sentences = [{"raw": text, "tokens": text.split()} for text in CAPTIONS[name]]
        fields = {key: value(name) for key, value in extra.items()}
        return {"imgid": 0, "filename": name, "split": split, "sentences": sentences} | fields

    images = [image(name, split) for split, names in GIVEN.items() for name in names]
    images[0]["split"] = "restval"
    return {"images": images, "dataset": "any"}


def flickr8k_original(files):
    files.images("Flickr8k_Dataset/Flicker8k_Dataset", NAMES)
    files.write("Flickr8k_text/Flickr8k.token.txt", TOKENS)
    files.write("Flickr8k_text/Flickr8k.lemma.token.txt", TOKENS.replace("dog", "lemma"))
    files.write("Flickr8k_text/ExpertAnnotations.txt", f"{NAMES[0]}\t{NAMES[1]}#2\t1\t1\t2\n")
    files.write("Flickr8k_text/readme.txt", "Please cite our paper.")
    files.write("__MACOSX/Flickr8k_text/._Flickr8k.token.txt", b"\0\5\x16\7")
    for word, names in zip(("train", "dev", "test"), GIVEN.values(), strict=True):
        files.write(f"Flickr8k_text/Flickr_8k.{word}Images.txt", "\n".join(names))


def flickr30k_with_lists(files):
    files.images("flickr30k-images", NAMES)
    files.write("results_20130124.token", TOKENS)
    for split, names in GIVEN.items():
        files.write(f"{split}.txt", "\r\n".join(name[:-4] for name in names))


def table_of_splits(files):
    flickr8k_kaggle(files)
    rows = [f"{split.title()};{name};3" for split, names in GIVEN.items() for name in names]
    files.write("photos.csv", "\r\n".join(["Our photos", "", "Split;File name;Stars", *rows]))


def json_of_splits(files):
    flickr8k_kaggle(files)
    files.write("splits.json", {f"{split}_images": names for split, names in GIVEN.items()})


def karpathy_flickr(files):
    files.images("images", NAMES)
    files.write("dataset_flickr8k.json", karpathy())
    files.write("dataset_flickr30k.json", karpathy(filename=lambda name: f"other{name}"))


def file_per_split(files):
    files.images("photos", NAMES)
    for word, names in zip(("Training", "Validation", "Test"), GIVEN.values(), strict=True):
        files.write(f"labels/{word}.csv", table(names, "..\\photos\\"))


def folder_per_split(files):
    rows = []
    for split, names in GIVEN.items():
        files.images(split, names)
        rows += [{"file_name": f"{split}/{name}", "text": CAPTIONS[name]} for name in names]
    files.write("metadata.jsonl", "\n".join(map(json.dumps, rows)))


def metadata_per_split(files):
    for split, names in GIVEN.items():
        files.images(split, names)
        files.write(
            f"{split}/metadata.csv", table(names).replace("image,caption", "file_name,text")
        )


def parquet_shards(files):
    (files.root / "data").mkdir()
    for split, names in GIVEN.items():
        for shard, part in enumerate((names[:2], names[2:])):
            columns = {
                "image": [{"bytes": files.picture(name), "path": name} for name in part],
                **{f"caption_{n}": [CAPTIONS[name][n] for name in part] for n in (0, 1)},
            }
            name = f"data/{split}-0000{shard}-of-00002-{shard}f8f6bfa852eac4b.parquet"
            pq.write_table(pa.table(columns), files.root / name)


def flickr8k_kaggle(files):
    files.images("Images", NAMES)
    files.write("captions.txt", table(NAMES))


def flickr30k_kaggle(files):
    text = "image_name| comment_number| comment\n" + "".join(f"{a}| {n}| {b}\n" for a, n, b in ROWS)
    text = text.replace("| 1| ", "| 1   ", 1)
    for parent in ("flickr30k_images", "flickr30k_images/flickr30k_images"):
        files.images(f"{parent}/flickr30k_images", NAMES)
        files.write(f"{parent}/results.csv", text)


def side_by_side(files):
    files.images("photos", NAMES)
    for name in NAMES:
        files.write(f"photos/{name[:-4]}.txt", "\ufeff" + "\r\n\r\n".join(CAPTIONS[name]))


def parallel_folders(files):
    files.images("images", NAMES)
    for name in NAMES:
        files.write(f"texts/{name}.txt", "\n".join(CAPTIONS[name]))


def mapping(files):
    files.images(".", NAMES)
    files.write("captions.json", CAPTIONS)
    files.write("settings.json", {"name": "dogs"})


def lists_in_cells(files):
    files.images(".", NAMES)
    rows = [f"{quoted(repr(CAPTIONS[name]))},{name.upper()}" for name in NAMES]
    files.write("notes.csv", "\n".join(["raw,filename", *rows]))


def paths_from_another_machine(files):
    files.images("images", NAMES)
    files.write("captions.csv", table(NAMES, "C:\\Users\\me\\dogs\\images\\"))


@pytest.mark.parametrize(
    "layout",
    [
        flickr8k_original,
        flickr30k_with_lists,
        table_of_splits,
        json_of_splits,
        karpathy_flickr,
        file_per_split,
        folder_per_split,
        metadata_per_split,
        parquet_shards,
    ],
)
def test_given_splits_are_kept(files, layout):
    layout(files)
    dataset = load_dataset(files.root)
    assert {split: dataset.split(split).ids for split in SPLITS} == GIVEN
    assert dict(zip(dataset.ids, dataset.captions, strict=True)) == CAPTIONS
    assert [dataset.image_bytes(row) for row in range(12)] == list(map(files.picture, NAMES))
    assert (dataset.problems, dataset.notes) == ([], [])


@pytest.mark.parametrize(
    "layout",
    [
        flickr8k_kaggle,
        flickr30k_kaggle,
        side_by_side,
        parallel_folders,
        mapping,
        lists_in_cells,
        paths_from_another_machine,
    ],
)
def test_every_layout_without_splits_is_split_alike(files, layout):
    layout(files)
    before = sorted(files.root.rglob("*"))
    dataset = load_dataset(files.root)
    assert dataset.split("val").ids == ["000000000101.jpg", "000000000106.jpg"]
    assert dataset.split("test").ids == ["000000000102.jpg", "000000000107.jpg"]
    assert dict(zip(dataset.ids, dataset.captions, strict=True)) == CAPTIONS
    assert dataset.problems == []
    assert "aren't comparable" in dataset.notes[0]
    assert sorted(files.root.rglob("*")) == before


def write_coco(files, year=2017):
    for split, names in (("train", NAMES[:6]), ("val", NAMES[6:])):
        files.images(f"{split}{year}", names)
        files.write(f"annotations/captions_{split}{year}.json", coco(names))
        files.write(f"annotations/instances_{split}{year}.json", "too large to be worth opening")


def test_coco_halves_its_validation_images(files):
    write_coco(files)
    dataset = load_dataset(files.root)
    assert dataset.split("train").ids == list(range(100, 106))
    assert len(dataset.split("val")) == len(dataset.split("test")) == 3
    assert "aren't comparable" in dataset.notes[0]


def test_coco_takes_karpathys_split_although_it_has_the_names_of_2014(files):
    write_coco(files)
    fields = {"filename": lambda name: f"COCO_val2014_{name}", "cocoid": lambda n: int(n[:-4])}
    files.write("dataset_coco.json", karpathy(filepath=lambda _: "val2014", **fields))
    dataset = load_dataset(files.root)
    assert dataset.split("test").ids == [109, 110, 111]
    assert (len(dataset), dataset.problems, dataset.notes) == (12, [], [])


def test_test_images_keep_coco_ids_that_start_again_in_each_file(files):
    for split, names in GIVEN.items():
        files.images(split, names)
        content = coco(names)
        for records, key in (("images", "id"), ("annotations", "image_id")):
            for record in content[records]:
                record[key] %= 6
        files.write(f"{split}/_annotations.json", content)
    dataset = load_dataset(files.root)
    assert dataset.split("test").ids == [1, 2, 3]
    assert len(set(dataset.ids)) == 12


def test_two_candidates_are_named_and_one_can_be_picked(files):
    write_coco(files, 2014)
    write_coco(files, 2017)
    with pytest.raises(UserError, match=r"(?s)--captions FILE.*train2014.*train2017"):
        load_dataset(files.root)
    dataset = load_dataset(files.root, files.root / "annotations/captions_val2014.json")
    assert len(dataset) == 12
    assert "train2014" in dataset.source


def test_text_files_beside_images_can_be_picked_over_a_table(files):
    side_by_side(files)
    files.write("old.csv", table(NAMES).replace("dog", "cat"))
    with pytest.raises(UserError, match=r"(?s)old\.csv.*a text file for each image"):
        load_dataset(files.root)
    dataset = load_dataset(files.root, files.root / f"photos/{NAMES[0][:-4]}.txt")
    assert dict(zip(dataset.ids, dataset.captions, strict=True)) == CAPTIONS


def test_captions_may_be_outside_the_folder(files):
    files.images("photos", NAMES)
    dataset = load_dataset(files.root / "photos", files.write("test area/all.csv", table(NAMES)))
    assert len(dataset.split("train")) == 8


def test_other_tables_and_a_sweeps_output_are_no_candidates(files):
    flickr8k_kaggle(files)
    files.write("classes.csv", f"image,label\n{NAMES[0]},dog\n")
    files.write("run/result.json", {})
    files.write("run/test_captions.json", [{"image_id": NAMES[0], "caption": "a dog"}])
    assert load_dataset(files.root).source == "captions.txt"


def test_a_damaged_file_of_one_split_is_not_passed_over(files):
    write_coco(files)
    files.write("annotations/captions_val2017.json", json.dumps(coco(NAMES[6:]))[:-20])
    with pytest.raises(UserError, match=r"captions_val2017.json, line 1, column \d+: not valid"):
        load_dataset(files.root)


def test_parquet_rows_without_names_are_joined_by_their_bytes(files):
    columns = {"jpg": [files.picture(n) for n, _, _ in ROWS], "txt": [t for _, _, t in ROWS]}
    pq.write_table(pa.table(columns), files.root / "all.parquet")
    assert sorted(load_dataset(files.root).captions) == sorted(CAPTIONS.values())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("flickr8k.zip", "PK", "Unpack its archives"),
        ("dog.jpg", "", "Add a CSV"),
        ("captions.csv", "bild,ort,satz\na.jpg,Bonn,ein Hund", "it has 'bild', 'ort'"),
        ("captions.csv", "image,caption\na.jpg,café".encode("cp1252"), "line 2: .* not UTF-8"),
        ("captions.csv", "image,caption\na.jpg,café".encode("utf-16"), "not UTF-8"),
        ("captions.json", '{"image": "a.jpg"}\n{"image": "b.jpg"}', r"\.jsonl"),
        ("captions.json", "[" * 100_000, "not usable JSON"),
        ("train.parquet", "version https://git-lfs", "can't be read as Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_folder_without_readable_captions_says_why(files, name, content, message):
    files.write(name, content)
    with pytest.raises(UserError, match=message):
        load_dataset(files.root)


def test_real_flickr8k(real_data):
    dataset = load_dataset(real_data / "flickr8k")
    assert [len(dataset.split(split)) for split in SPLITS] == [6000, 1000, 1000]
    assert sum(map(len, dataset.captions)) == 40_000
    assert "line 6731: 2258277193_586949ec62.jpg.1" in dataset.problems[0]
    assert sum("in no split" in problem for problem in dataset.problems) == 91


def test_real_coco(real_data):
    dataset = load_dataset(real_data / "coco_sample")
    assert [len(dataset.split(split)) for split in SPLITS] == [50, 25, 25]
    assert 397133 in dataset.ids
    assert dataset.problems == []


def test_real_kaggle_flickr8k(real_data, files):
    (files.root / "Images").symlink_to(real_data / "flickr8k/Flicker8k_Dataset")
    shutil.copy(real_data / "formats/kaggle_flickr8k_captions.txt", files.root / "captions.txt")
    dataset = load_dataset(files.root)
    assert [len(dataset.split(split)) for split in SPLITS] == [320, 40, 40]
    assert {len(captions) for captions in dataset.captions} == {5}
