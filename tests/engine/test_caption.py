import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.running import Run
from trainables import Captioner
from trainables.errors import UserError


@pytest.fixture(scope="module")
def scored(finished_sweep):
    listed = json.loads((finished_sweep.out / "test_captions.json").read_text())
    return {finished_sweep.data / "images" / e["image_id"]: e["caption"] for e in listed}


@pytest.fixture(scope="module")
def captioner(finished_sweep):
    return Captioner.load(finished_sweep.out / "model")


def test_a_copied_model_gives_the_scored_captions_and_reports_broken_files(
    finished_sweep, scored, tmp_path
):
    shutil.copytree(finished_sweep.out / "model", tmp_path / "copy")
    (tmp_path / "my photos").mkdir()
    expected = {}
    for number, (path, caption) in enumerate(list(scored.items())[:3]):
        name = f"my photos/{9 - number} é.PNG"
        shutil.copy(path, tmp_path / name)
        expected[name] = caption
    (tmp_path / "my photos" / "8.jpg").write_text("not a picture")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    arguments = ["copy", "my photos", "--json", "--attention", "looks"]
    run = Run(tmp_path, "caption", *arguments, env=offline).finish(code=1)
    assert {entry["image"]: entry["caption"] for entry in json.loads(run.stdout)} == expected
    assert "8.jpg" in run.stderr
    assert len(list((tmp_path / "looks").glob("*.png"))) == 3


def test_the_same_pixels_get_the_same_caption_however_they_come(captioner, scored):
    paths = list(scored)
    assert captioner.caption(paths[::-1]) == list(scored.values())[::-1]
    forms = [str(paths[0]), paths[0].read_bytes(), Image.open(paths[0])]
    assert captioner.caption(forms) == [scored[paths[0]]] * 3
    assert captioner.caption(paths[1]) == [scored[paths[1]]]
    assert captioner.caption([]) == []


def test_streaming_reads_only_a_little_ahead(captioner, scored):
    remaining = iter(list(scored)[:1] * 10_000)
    next(captioner.stream(remaining))
    assert len(list(remaining)) > 9_900


def test_attention_is_a_distribution_for_each_word(captioner, scored):
    path, caption = next(iter(scored.items()))
    weights = captioner.attention(path, caption)
    assert weights.shape == (len(caption.split()), 4, 4)
    np.testing.assert_allclose(weights.sum((1, 2)), 1, atol=0.02)


@pytest.mark.parametrize("name", ["network-0.safetensors", "vocabulary.json", "model.json"])
def test_a_damaged_model_is_refused(finished_sweep, tmp_path, name):
    file = shutil.copytree(finished_sweep.out / "model", tmp_path / "model") / name
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        Captioner.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("sweeps.engine.cli", "numpy torch ray mlflow pyarrow"),
        ("trainables.captioner", "ray mlflow"),
    ],
)
def test_commands_import_only_what_they_need(module, absent):
    code = f"import sys, {module}; sys.exit(any(name in sys.modules for name in {absent.split()}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
