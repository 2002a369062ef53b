import base64
import json
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from mlflow import MlflowClient
from PIL import Image

from sweeps.engine.journal import Journal
from tests.running import result_of
from tests.tracking.journals import assert_mirrored


@pytest.fixture(scope="module")
def recorded(finished_sweep):
    journal = Journal(finished_sweep.out / "journal.jsonl")
    return assert_mirrored(finished_sweep.tracking_uri, journal)


@pytest.fixture(scope="module")
def artifacts(recorded):
    return Path(recorded[0].info.artifact_uri.removeprefix("file://"))


def test_the_parent_run_sums_the_sweep_up(finished_sweep, recorded):
    parent, result = recorded[0], result_of(finished_sweep.out)
    uri, run_id = finished_sweep.tracking_uri, parent.info.run_id
    assert result["mlflow"] == {"tracking_uri": uri, "run_id": run_id}
    assert parent.info.status == "FINISHED"
    assert parent.data.params["dataset_digest"] == result["dataset"]["digest"]
    assert parent.data.params["seed"] == "0"
    assert parent.data.tags["best.lr"] == str(result["best"]["config"]["lr"])
    assert parent.data.metrics["test_cider"] == result["scores"]["test"]["CIDEr"]
    history = MlflowClient(uri).get_metric_history(run_id, "best_val_cider_by_training_second")
    curve = [metric.value for metric in sorted(history, key=lambda m: (m.step, m.timestamp))]
    assert curve == sorted(curve) and curve[-1] == result["best"]["score"]
    assert "mlflow" not in finished_sweep.stderr.lower()


def test_trials_show_their_curves_and_why_they_ended(finished_sweep, recorded):
    for run, trial in zip(recorded[1], result_of(finished_sweep.out)["trials"], strict=True):
        assert run.data.tags["reason"] == trial["reason"]
        assert run.data.metrics["best_val_cider"] == trial["score"]
        assert {"train_loss", "val_loss", "train_accuracy", "val_accuracy"} <= {*run.data.metrics}
        ours = ("epoch", "train_", "val_", "best_", "self_critical/")
        assert all(key.startswith(ours) for key in run.data.metrics)


def test_the_artifacts_hold_the_report_and_captioned_images(finished_sweep, recorded, artifacts):
    out, info = finished_sweep.out, recorded[0].info
    assert (artifacts / "report.html").read_bytes() == (out / "report.html").read_bytes()
    captions = {
        c["image_id"]: c["caption"] for c in json.loads((out / "test_captions.json").read_text())
    }
    table = json.loads((artifacts / "examples.json").read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert rows and all(row["caption"] == captions[row["image_id"]] for row in rows)
    Image.open(artifacts / rows[0]["image"]["filepath"]).load()
    assert info.artifact_uri.startswith(finished_sweep.folder.as_uri())
    assert not [path for path in artifacts.rglob("*") if path.suffix in (".pkl", ".pt", ".pth")]


def test_the_served_model_gives_the_captions_that_were_scored(
    finished_sweep, artifacts, serving, tmp_path
):
    scored = json.loads((finished_sweep.out / "test_captions.json").read_text())[:3]
    files = [next(finished_sweep.data.rglob(entry["image_id"])) for entry in scored]
    serve = ("models", "serve", "--env-manager=local", "-m", str(artifacts / "model"))
    with serving(tmp_path, *serve) as address:

        def post(images, form="inputs"):
            body = {form: [{"image": base64.b64encode(image).decode()} for image in images]}
            request = urllib.request.Request(
                f"{address}/invocations",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as response:
                return json.load(response)["predictions"]

        for form in ("inputs", "dataframe_records"):
            assert post(map(Path.read_bytes, files), form) == [e["caption"] for e in scored]
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            post([str(files[0]).encode()])
        assert "is not an image" in json.load(refusal.value)["message"]
