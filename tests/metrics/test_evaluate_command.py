import json

import pytest
from click.testing import CliRunner

from sweeps.engine.commands.evaluate import evaluate
from sweeps.engine.commands.score import score


def report(command, *arguments):
    arguments = [*map(str, arguments), "--json", "--no-meteor"]
    return json.loads(CliRunner().invoke(command, arguments, catch_exceptions=False).stdout)


def test_evaluate_score_and_the_sweep_agree(finished_sweep, tmp_path):
    out, data, saved = finished_sweep.out, finished_sweep.data, tmp_path / "captions.json"
    swept = json.loads((out / "result.json").read_text())["scores"]["test"] | {"METEOR": None}
    evaluated = report(evaluate, out / "model", "--data", data, "--save", saved)
    scored = report(score, out / "test_captions.json", "--references", data / "captions.csv")
    for scores in (evaluated, scored):
        assert {metric: scores[metric] for metric in swept} == pytest.approx(swept)
    assert json.loads(saved.read_text()) == json.loads((out / "test_captions.json").read_text())


def test_the_sweeps_validation_scores_are_its_saved_models(finished_sweep):
    out, data = finished_sweep.out, finished_sweep.data
    swept = json.loads((out / "result.json").read_text())["scores"]["val"]
    evaluated = report(evaluate, out / "model", "--data", data, "--split", "val")
    assert {metric: evaluated[metric] for metric in swept} == pytest.approx(swept)
