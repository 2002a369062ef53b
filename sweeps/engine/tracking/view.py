"""A saved view of a sweep in MLflow's UI: its trials, best first, beside charts that compare them.

Left alone, the UI opens on its pages for language models, and shows a sweep as one closed row.
"""

import json
from typing import Any

from mlflow import MlflowClient

from sweeps.engine.journal import Journal
from sweeps.engine.tracking.runs import BEST, SWEEP
from trainables.training.settings import METRIC

TAG_PREFIX = "mlflow.sharedViewState."
CURVES = (METRIC, "val_loss", "train_loss", "val_accuracy")


def view_link(experiment_id: str, sweep_id: str) -> str:
    """What follows the UI's address."""
    query = f"workflowType=machine_learning&compareRunsMode=CHART&viewStateShareKey={sweep_id}"
    return f"#/experiments/{experiment_id}/runs?{query}"


def landing_page(address: str) -> str:
    """The latest sweep's view, on the server at `address`. With no sweep, its front page."""
    views = [
        (json.loads(text)["createdAt"], experiment.experiment_id, key.removeprefix(TAG_PREFIX))
        for experiment in MlflowClient(address).search_experiments()
        for key, text in experiment.tags.items()
        if key.startswith(TAG_PREFIX) and SWEEP in text
    ]
    return f"{address}/{view_link(*max(views)[1:])}" if views else address


def view_tag(journal: Journal) -> tuple[str, str]:
    """The experiment's tag that holds the view, as the UI itself would save it."""
    searched = [name for name, v in journal.settings["space"].items() if isinstance(v, dict)]

    def chart(key: str, section: str, kind: str, **fields: Any) -> dict[str, Any]:
        return {"uuid": key, "metricSectionId": section, "type": kind, "deleted": False, **fields}

    charts = [
        chart("settings", "Settings", "PARALLEL", selectedParams=searched, selectedMetrics=[BEST])
    ]
    by_epoch = {"xAxisKey": "metric", "selectedXAxisMetricKey": "epoch", "lineSmoothness": 0}
    charts += [
        chart(m, "Curves", "LINE", metricKey=m, scaleType="linear", **by_epoch) for m in CURVES
    ]
    state = {
        "searchFilter": f"tags.`{SWEEP}` = '{journal.id}'",
        "orderByKey": f"metrics.`{BEST}`",
        "orderByAsc": False,
        "selectedColumns": [
            f"metrics.`{BEST}`",
            "metrics.`epoch`",
            *(f"params.`{name}`" for name in searched),
            "tags.`origin`",
            "tags.`reason`",
        ],
        "runsHiddenMode": "FIRST_20_RUNS",
        "compareRunCharts": charts,
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "columns": columns, "cardHeight": 300}
            for name, columns in (("Settings", 1), ("Curves", 2))
        ],
        "isAccordionReordered": True,
    }
    saved = {
        "name": journal.path.parent.name,
        "createdAt": round(1000 * journal.events[0]["time"]),
        "state": json.dumps(state),
    }
    return TAG_PREFIX + journal.id, json.dumps(saved)
