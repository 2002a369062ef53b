"""`captune evaluate` never scores a model on images that it trained on."""

import pytest

from trainables.data.dataset import load_dataset
from trainables.data.split_record import images_to_score, write_split_record
from trainables.errors import UserError


def test_a_made_split_is_the_sweeps_after_the_dataset_has_grown(files, tmp_path):
    files.captioned(30)
    original = load_dataset(files.root)
    write_split_record(tmp_path, original)
    assert images_to_score(tmp_path, original, "test")[1] == []
    files.captioned(90)
    chosen, notes = images_to_score(tmp_path, load_dataset(files.root), "test")
    assert sorted(chosen.ids) == original.split("test").ids
    assert "has changed since the sweep" in notes[0]
    assert len(images_to_score(tmp_path, load_dataset(files.root), "all")[0]) == 90 - 24


def test_a_given_split_is_kept_without_the_models_training_images(files, tmp_path):
    files.captioned(8, ["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    write_split_record(tmp_path, load_dataset(files.root))
    files.captioned(8, ["train"] * 2 + ["test"] * 6)
    chosen, notes = images_to_score(tmp_path, load_dataset(files.root, needs=()), "test")
    assert chosen.ids == ["004.jpg", "005.jpg", "006.jpg", "007.jpg"]
    assert notes == ["2 images are left out, as the model trained on them."]
    files.captioned(4, ["test"] * 4)
    with pytest.raises(UserError, match="trained on every one"):
        images_to_score(tmp_path, load_dataset(files.root, needs=()), "test")
