"""A real MLflow server, behind a gate that can refuse connections or leave them waiting."""

import contextlib
import json
import shutil
import socket
import threading
import time

import pytest
from mlflow import MlflowClient

from sweeps.engine import tracking
from sweeps.engine.journal import Journal
from sweeps.engine.tracking import recorder
from tests.running import result_of
from tests.tracking.journals import assert_mirrored, complete, start


@pytest.fixture(scope="module")
def server(tmp_path_factory, serving):
    with serving(tmp_path_factory.mktemp("server"), "server") as address:
        yield address


class Gate:
    """Refuses connections until `listen`, and leaves them waiting until `open`."""

    def __init__(self, server):
        self._server = ("127.0.0.1", int(server.rpartition(":")[2]))
        self.socket = socket.socket()
        self.socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"

    def listen(self):
        self.socket.listen()

    def open(self):
        self.listen()
        self._spawn(self._accept)

    def _accept(self):
        while True:
            near, far = self.socket.accept()[0], socket.create_connection(self._server)
            self._spawn(self._pump, near, far)
            self._spawn(self._pump, far, near)

    def _pump(self, source, sink):
        with source:
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def _spawn(self, function, *arguments):
        def quietly():
            with contextlib.suppress(OSError):
                function(*arguments)

        threading.Thread(target=quietly, daemon=True).start()


@pytest.fixture
def gate(server):
    gate = Gate(server)
    with gate.socket:
        yield gate


def test_records_arrive_when_the_server_is_back(tmp_path, server, gate):
    journal, said = start(tmp_path), []
    with tracking.recording(journal, said.append, f"http://{gate.address}") as recording:
        complete(journal, range(3))
        while not said:
            time.sleep(0.02)
        gate.open()
        while not recording.run_id:
            time.sleep(0.02)
        complete(journal, range(3, 5))
    assert len(assert_mirrored(server, journal)[1]) == 5
    [message] = said
    assert "Connection refused" in message


def test_nothing_waits_for_a_silent_server(tmp_path, server, gate, monkeypatch):
    gate.listen()
    journal, said = start(tmp_path), []
    with monkeypatch.context() as patch:
        patch.setattr(recorder, "PATIENCE", 0.3)
        with tracking.recording(journal, said.append, f"http://{gate.address}") as recording:
            complete(journal, range(3))
    assert recording.run_id is None
    assert "doesn't answer" in said[-1] and "same command" in said[-1]
    gate.open()
    tracking.record_folder(tmp_path, f"http://{gate.address}", pytest.fail)
    assert len(assert_mirrored(server, journal)[1]) == 3


def test_a_finished_sweep_reaches_a_server_that_was_down(finished_sweep, tmp_path, server, gate):
    out, said = shutil.copytree(finished_sweep.out, tmp_path / "out"), []
    uri = f"http://ann:hunter2@{gate.address}"
    assert tracking.record_folder(out, uri, said.append) is None
    assert result_of(out)["mlflow"] == {"tracking_uri": f"http://{gate.address}", "run_id": None}
    gate.open()
    run_id = tracking.record_folder(out, uri, pytest.fail)
    assert result_of(out)["mlflow"]["run_id"] == run_id
    assert said and "hunter2" not in json.dumps([said, result_of(out)])
    parent, _ = assert_mirrored(server, Journal(out / "journal.jsonl"))
    assert parent.info.status == "FINISHED"
    assert "model" in [file.path for file in MlflowClient(server).list_artifacts(run_id)]
