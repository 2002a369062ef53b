"""Adds a finished sweep's scores, files and model to its parent run."""

import base64
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Metric

from sweeps.engine.journal import Journal
from sweeps.engine.tracking.mirror import Mirror
from sweeps.engine.tracking.model import save_pyfunc
from sweeps.engine.tracking.runs import BEST
from trainables.files import replacing

WRITTEN = "mlflow.captune.outputsOf"
FILES = ("report.html", "test_captions.json")
TABLE = "examples.json"


def write_outputs(mirror: Mirror, journal: Journal) -> None:
    out, finished, parent = journal.path.parent, journal.events[-1], mirror.parent
    assert parent
    time = round(1000 * finished["time"])
    if parent.tags.get(WRITTEN) == str(time):
        return
    result = _read(out / "result.json")
    values = {f"test_{_key(metric)}": value for metric, value in result["scores"]["test"].items()}
    values |= {BEST: result["best"]["score"], "model_val_cider": result["scores"]["val"]["CIDEr"]}
    # The UI draws a metric as a bar if it is at step 0, and the latest of them counts.
    scores = [Metric(key, value, time, 0) for key, value in values.items() if value is not None]
    mirror.client.log_batch(parent.id, scores, synchronous=True)
    name, digest = result["dataset"]["name"], result["dataset"]["digest"][:12]
    dataset = Dataset(name, digest, "code", json.dumps({"tags": {}}))
    mirror.client.log_inputs(parent.id, [DatasetInput(dataset)])

    tags = {"mlflow.note.content": _summary(result, parent.id, mirror.view_link)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for file in FILES:
            if (out / file).exists():
                shutil.copy(out / file, folder)
        if (out / "report.json").exists():
            _save_table(_read(out / "report.json")["gallery"], folder)
            tags["mlflow.loggedArtifacts"] = json.dumps([{"path": TABLE, "type": "table"}])
        save_pyfunc(out / "model", folder / "model")
        mirror.client.log_artifacts(parent.id, scratch)
    mirror.tag(parent, tags | {WRITTEN: str(time)})


def note_run(out: Path, tracking_uri: str, run_id: str | None) -> None:
    """Tells `result.json`, if there is one yet, where the sweep is recorded."""
    if (file := out / "result.json").exists():
        result = _read(file)
        if run_id is None and result.get("mlflow", {}).get("tracking_uri") == tracking_uri:
            return  # the store is down, and still has the run that is named
        result["mlflow"] = {"tracking_uri": tracking_uri, "run_id": run_id}
        with replacing(file) as scratch:
            scratch.write_text(json.dumps(result, indent=2))


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes())


def _key(metric: str) -> str:
    """`Bleu_4` as `bleu4`, like the trials' metrics."""
    return metric.lower().replace("bleu_", "bleu")


def _summary(result: dict[str, Any], run_id: str, view_link: str) -> str:
    """Markdown, so it holds none of the user's text."""
    cider, best = result["scores"]["test"]["CIDEr"], result["best"]
    return (
        ("" if cider is None else f"**Test CIDEr {cider:.3f}.** ")
        + f"Trial {best['number']} was the best of {len(result['trials'])}, with a validation "
        f"CIDEr of {best['score']:.3f}. Its settings are the `best.*` tags. "
        f"[Compare the trials]({view_link}). "
        "The report, example captions and the model are under Artifacts.\n\n"
        f"Serve the model: `mlflow models serve --env-manager local -m runs:/{run_id}/model`"
    )


def _save_table(gallery: list[dict[str, Any]], folder: Path) -> None:
    """In the format of `log_table`, which itself would add its rows again on every rerun."""
    (folder / "example_images").mkdir()
    rows = []
    for index, example in enumerate(gallery):
        path = f"example_images/{index}.jpg"
        (folder / path).write_bytes(base64.b64decode(example["jpeg"]))
        image = {"type": "image", "filepath": path, "compressed_filepath": path}
        references = " | ".join(example["references"])
        rows.append([image, example["caption"], references, example["group"], example["image_id"]])
    columns = ["image", "caption", "references", "group", "image_id"]
    (folder / TABLE).write_text(json.dumps({"columns": columns, "data": rows}))
