"""Mirrors a sweep's journal in MLflow: one parent run, and a child run for each trial."""

import os

# MLflow reads its telemetry switch on import. Its own retries block for minutes, and can create
# a run twice, so the mirror does the retrying.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from sweeps.engine.tracking.recorder import record_folder, recording
from sweeps.engine.tracking.store import how_to_browse, tracking_uri
from sweeps.engine.tracking.view import landing_page

__all__ = ["how_to_browse", "landing_page", "record_folder", "recording", "tracking_uri"]
