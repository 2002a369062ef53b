import json
import socket
import subprocess
import sys
import urllib.request

import pytest
from click.testing import CliRunner

from sweeps.engine.commands.ui import ui
from sweeps.engine.tracking.store import open_experiment, tracking_uri
from trainables.errors import UserError


def run(*options):
    return CliRunner().invoke(ui, ["--no-browser", *options], catch_exceptions=False)


@pytest.mark.slow
def test_the_ui_serves_the_working_folders_store_until_it_is_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_experiment(tracking_uri())
    program = "from sweeps.engine.cli import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", program, "ui", "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as command:
        try:
            address = next(line.strip() for line in command.stdout if line.startswith("http"))
            query = f"{address}/api/2.0/mlflow/experiments/get-by-name?experiment_name=captune"
            assert json.load(urllib.request.urlopen(query))["experiment"]["name"] == "captune"
        finally:
            command.terminate()
    assert address.startswith("http://127.0.0.1:") and command.returncode == 0
    with pytest.raises(OSError):
        urllib.request.urlopen(query)


def test_a_folder_without_records_gets_a_message_and_no_empty_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="no records"):
        run()
    assert not list(tmp_path.iterdir())


def test_a_tracking_server_is_its_own_ui(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:secret@127.0.0.1:1234")
    assert run().output == "http://127.0.0.1:1234\n"


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="--port"):
        run("--port", str(taken.getsockname()[1]))
