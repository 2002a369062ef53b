import json
import shutil

import pytest
from pycocoevalcap.cider.cider import Cider

from tests.running import Run, events, result_of
from trainables import Captioner
from trainables.data.dataset import load_dataset
from trainables.metrics.tokenizer import tokenize


def test_result_holds_what_is_promised(finished_sweep):
    result = result_of(finished_sweep.out)
    trials = result["trials"]
    assert [trial["number"] for trial in trials] == list(range(6))
    assert trials[0]["origin"] == "given"
    assert sum(trial["origin"] == "swarm" for trial in trials) >= 2
    assert all(1 <= t["epochs_run"] <= t["config"]["epochs"] <= 4 for t in trials)
    assert {"epochs", "lr", "hidden_size", "dropout", "batch_size"} <= set(trials[0]["config"])
    assert result["best"]["config"] == max(trials, key=lambda trial: trial["score"])["config"]
    assert result["scores"]["val"]["CIDEr"] > 0
    assert result["scores"]["test"]["METEOR"] is None  # there is no Java on its PATH
    assert result["mlflow"]["tracking_uri"] == finished_sweep.tracking_uri
    assert {path.suffix for path in (finished_sweep.out / "model").iterdir()} == {
        ".json",
        ".safetensors",
    }


def test_the_captions_are_right_and_score_as_reported(finished_sweep):
    test = load_dataset(finished_sweep.data).split("test")
    listed = json.loads((finished_sweep.out / "test_captions.json").read_text())
    captions = {entry["image_id"]: [entry["caption"]] for entry in listed}
    references = {
        image: [" ".join(tokenize(text)) for text in texts]
        for image, texts in zip(test.ids, test.captions, strict=True)
    }
    cider, _ = Cider().compute_score(references, captions)
    assert result_of(finished_sweep.out)["scores"]["test"]["CIDEr"] == pytest.approx(cider)
    assert cider > 4


def test_the_terminal_shows_the_sweep_not_ray(finished_sweep):
    lines = finished_sweep.stdout.splitlines()
    assert lines[0].startswith("Running locally")
    assert "captune ui" in lines[-1]
    assert finished_sweep.stderr == ""


@pytest.fixture
def copied(finished_sweep, tmp_path):
    shutil.copytree(finished_sweep.out, tmp_path / "out")
    return tmp_path


def test_other_settings_are_refused_and_nothing_changes(finished_sweep, copied):
    before = (copied / "out" / "journal.jsonl").read_bytes()
    refused = Run(copied, *finished_sweep.arguments, "--searcher", "ohho").finish(code=1)
    assert 'searcher is "nmfo", not "ohho"' in refused.stderr
    assert (copied / "out" / "journal.jsonl").read_bytes() == before


def test_a_larger_budget_goes_on_from_what_is_known(finished_sweep, copied):
    earlier = result_of(copied / "out")["trials"]
    reports = len(events(copied / "out", "reported"))
    run = Run(copied, *finished_sweep.arguments, "--trials", 8).until("Dataset")
    assert (
        "Another sweep is running" in Run(copied, *finished_sweep.arguments).finish(code=1).stderr
    )
    run.finish()
    trials = result_of(copied / "out")["trials"]
    assert trials[:6] == earlier
    assert [trial["origin"] for trial in trials[6:]] == ["swarm", "swarm"]
    assert {event["number"] for event in events(copied / "out", "reported")[reports:]} == {6, 7}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere", "--out", "out"], "nowhere isn't a folder"),
        (["--out", "out"], "--data"),
        (["--data", ".", "--out", "out"], "never writes to"),
        (["--data", ".", "--searcher", "moth"], "'moth' is not one of"),
        (["--data", ".", "--minutes", "nan"], "--minutes"),
        (["--data", ".", "--trials", "0"], "--trials"),
        (["--data", ".", "--epochs", "3"], "No such option"),
    ],
)
def test_a_mistake_gives_one_message(tmp_path, monkeypatch, capsys, arguments, message):
    from sweeps.engine.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["captune", "sweep", *arguments])
    with pytest.raises(SystemExit) as exit:
        main()
    assert exit.value.code
    assert message in f"{exit.value.code}{capsys.readouterr().err}"
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--searcher tpe --decoder cnn",
        "--searcher random --decoder char",
        "--searcher ohho --as-published --decoder lstm",
    ],
)
def test_other_choices_run_and_extend(tmp_path, shapes, options):
    for trials in (3, 6):
        arguments = ["--data", shapes, "--out", "out", "--trials", trials, "--max-epochs", 5]
        Run(tmp_path, "sweep", *arguments, *options.split()).finish()
    result = result_of(tmp_path / "out")
    configs = [json.dumps(trial["config"]) for trial in result["trials"]]
    # As published, the best hawk's hard besiege lands where it already is.
    assert len(configs if "--as-published" in options else set(configs)) == 6
    assert result["scores"]["test"]["CIDEr"] > 1


@pytest.mark.slow
def test_a_clip_model_writes_the_captions_that_its_sweep_scored(tmp_path, shapes):
    arguments = ["--data", shapes, "--out", "out", "--trials", 1, "--max-epochs", 2]
    Run(tmp_path, "sweep", *arguments, "--encoder", "clip-vit-b32").finish()
    captioner, test = Captioner.load(tmp_path / "out"), load_dataset(shapes).split("test")
    scored = json.loads((tmp_path / "out/test_captions.json").read_text())
    written = captioner.caption(map(test.image_bytes, range(len(test))))
    assert written == [row["caption"] for row in scored]


def test_a_program_has_tune_as_it_was_after_a_sweep(tmp_path, shapes):
    (tmp_path / "both.py").write_text(
        f"""
import logging, os
from pathlib import Path
from ray import tune
from sweeps.engine import Sweep
from sweeps.engine.local_ray import start_local_ray
from sweeps.engine.run import run_sweep

run_sweep(Sweep(data=Path({str(shapes)!r}), out=Path("out"), trials=1, max_epochs=1))
start_local_ray()
[result] = tune.Tuner(
    lambda _: tune.report({{"score": 7}}), run_config=tune.RunConfig(storage_path=os.getcwd())
).fit()
assert list(result.metrics_dataframe["score"]) == [7]
assert logging.getLogger("ray.tune").isEnabledFor(logging.ERROR)
assert os.environ["TUNE_GLOBAL_CHECKPOINT_S"] == "60"
"""
    )
    Run(tmp_path, "both.py", env={"TUNE_GLOBAL_CHECKPOINT_S": "60"}).finish()
