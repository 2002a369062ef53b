import socket
import urllib.request

import pytest
from click.testing import CliRunner

from sweeps.engine import tracking
from sweeps.engine.commands.ui import ui
from tests.report.browser import open_page
from tests.running import Run
from tests.tracking.journals import complete, start
from trainables.errors import UserError


def run(*options):
    return CliRunner().invoke(ui, ["--no-browser", *options], catch_exceptions=False)


def test_the_ui_opens_on_the_latest_sweeps_trials_until_it_is_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, trials in (("earlier", 7), ("latest", 3)):
        complete(journal := start(tmp_path / name), range(trials))
        tracking.record_folder(tmp_path / name, tracking.tracking_uri(), pytest.fail)
    command = Run(tmp_path, "ui", "--no-browser")
    try:
        command.until("http://127.0.0.1:")
        address = command.stdout.split()[-1]
        with open_page(address) as page:
            page.get_by_text("Parallel Coordinates").wait_for()
            names = page.get_by_role("link", name="trial ")
            names.first.wait_for()
            assert names.all_inner_texts() == [f"trial {t.number}" for t in journal.ranking()]
    finally:
        command.process.terminate()
    assert command.process.wait(60) == 0
    with pytest.raises(OSError):
        urllib.request.urlopen(address)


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
