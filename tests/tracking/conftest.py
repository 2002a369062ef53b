import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import pytest

from sweeps.engine.tracking import recorder


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(recorder, "PAUSE", 0.02)
    monkeypatch.setattr(recorder, "LONGEST_PAUSE", 0.1)
    monkeypatch.setattr(recorder, "QUIET_WAIT", math.inf)  # a busy machine is no complaint


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Shared, since making one takes a second or two."""
    return f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"


@contextmanager
def _serving(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    variables = {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.defpath]),  # noqa: PTH120
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *arguments, f"--port={port}", "--workers=1"],
        cwd=folder,
        env=os.environ | variables,
        start_new_session=True,
    )
    try:
        while True:
            assert process.poll() is None
            with contextlib.suppress(OSError), urllib.request.urlopen(f"{address}/health"):
                break
            time.sleep(0.2)
        yield address
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="session")
def serving():
    """Runs one of MLflow's servers on loopback, and gives its address."""
    return _serving
