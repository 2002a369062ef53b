"""Finds and opens MLflow's store."""

import itertools
import logging
import os
import shlex
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import URL, make_url

from sweeps.engine.redaction import without_secrets
from trainables.files import replacing

DEFAULT_FILE = "mlflow.db"  # in the working folder, where a bare `mlflow ui` looks
DEFAULT_EXPERIMENT = "captune"


def tracking_uri(uri: str | None = None) -> str:
    """`uri`, else MLFLOW_TRACKING_URI, else the default, in a form that works from any folder."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(Path(DEFAULT_FILE))
    file = _sqlite_file(uri)
    return _sqlite_uri(file) if file and not file.is_absolute() else uri


def how_to_browse() -> str:
    """The server's address, or the command that opens the UI on the store."""
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        return without_secrets(uri)
    if uri == _sqlite_uri(Path(DEFAULT_FILE)) or uri != without_secrets(uri):
        return "captune ui"  # it reads the same variable
    return f"MLFLOW_TRACKING_URI={shlex.quote(uri)} captune ui"


def open_experiment(uri: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that sweeps go in. Makes whatever is missing."""
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)
    file = _sqlite_file(uri)
    if file is None:
        client = MlflowClient(uri)
        return client, _experiment(client, None)
    file.parent.mkdir(parents=True, exist_ok=True)
    artifacts = file.parent / "mlruns"
    with FileLock(file.with_name(f"{file.name}.lock")):
        if not (file.exists() and file.stat().st_size):
            # MLflow can't open a store whose creation was cut short, so make it aside.
            with replacing(file) as scratch:
                SqlAlchemyStore(_sqlite_uri(scratch), artifacts.as_uri()).engine.dispose()
        client = MlflowClient(uri)
        SqlAlchemyStore._get_or_create_engine(uri).dispose()  # its file may have been deleted
        return client, _experiment(client, (artifacts / DEFAULT_EXPERIMENT).as_uri())


def _experiment(client: MlflowClient, artifacts: str | None) -> str:
    wanted = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
    # A deleted experiment keeps its name, and restoring it would bring back its runs.
    for name in itertools.chain([wanted], (f"{wanted} {n}" for n in itertools.count(2))):
        experiment = client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage == "active":
            break
    if experiment:
        return experiment.experiment_id
    kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on LLM traces
    return client.create_experiment(name, artifacts, kind)


def _sqlite_uri(file: Path) -> str:
    return URL.create("sqlite", database=str(file.resolve())).render_as_string()


def _sqlite_file(uri: str) -> Path | None:
    database = make_url(uri).database if uri.startswith("sqlite:///") else None
    return Path(database) if database else None
