import json
import shutil

import pytest
from click.testing import CliRunner

from sweeps.engine.commands.score import score
from trainables.errors import UserError

REFERENCES = "image,caption\nx/1.jpg,A dog runs.\nx/2.jpg,A cat sits.\nx/3.jpg,42\ny/3.jpg,A cow\n"


def run(*arguments):
    return CliRunner().invoke(score, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def scored(tmp_path):
    def scored(results, *options):
        (tmp_path / "references.csv").write_text(REFERENCES)
        (tmp_path / "results.json").write_text(json.dumps(results))
        references = ["--references", tmp_path / "references.csv"]
        return run(tmp_path / "results.json", *references, "--no-meteor", *options)

    return scored


def results(*ids):
    return [{"image_id": image_id, "caption": "a dog runs"} for image_id in ids]


@pytest.mark.parametrize("ids", [(1, 2), ("1.jpg", "2.JPG"), ("x/1.jpg", "/data/x/2.jpg")])
def test_ids_may_be_names_paths_or_numbers(scored, ids):
    outcome = scored(results(*ids), "--json")
    report = json.loads(outcome.stdout)
    assert report["Bleu_1"] == pytest.approx(4 / 6)
    assert (report["METEOR"], report["SPICE"], report["images"]) == (None, None, 2)
    assert "missing for 2 of the references' 4 images" in outcome.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (results(1, 2, "1.jpg"), "result 3: image '1.jpg' is repeated from result 1"),
        (results(1, 7, "z/2.jpg"), r"unknown image ids \(2 of 3\), such as 7, 'z/2.jpg'"),
        (results("3.jpg"), "could be x/3.jpg or y/3.jpg"),
        ([{"caption": "a dog"}], "result 1: the image_id is missing"),
        ([{"image_id": 1, "caption": None}], "caption of 1 is missing"),
        ([{"image_id": 1, "caption": "a" * 5001}], "limit of 5,000"),
        ([], "no list of results"),
    ],
)
def test_bad_results_say_what_is_wrong(scored, content, message):
    with pytest.raises(UserError, match=message):
        scored(content)


def test_one_image_has_no_cider(scored):
    assert "No CIDEr: needs at least two images" in scored(results(1)).stdout


def test_two_systems_are_compared(scored, tmp_path):
    other = tmp_path / "other.json"
    other.write_text(json.dumps([{"image_id": i, "caption": "a b c"} for i in ("2.jpg", "1.jpg")]))
    report = json.loads(scored(results(1, 2), "--against", other, "--json").stdout)
    assert report["differences"]["Bleu_1"]["value"] == pytest.approx(2 / 6)
    assert "+0.333" in scored(results(1, 2), "--against", other).stdout


@pytest.mark.parametrize(
    ("name", "meteor"), [("coco_results.json", True), ("flickr8k_lstm_results.json", False)]
)
def test_scores_equal_the_official_pipelines(real_data, name, meteor):
    folder = real_data / "scoring"
    official = json.loads((folder / "expected.json").read_text())[name]
    options = ["--references", folder / official["references"], "--json"]
    if not (meteor and shutil.which("java")):  # it takes seconds to start, so once will do
        options.append("--no-meteor")
        del official["scores"]["METEOR"]
    report = json.loads(run(folder / name, *options).stdout)
    assert {key: report[key] for key in official["scores"]} == pytest.approx(official["scores"])
