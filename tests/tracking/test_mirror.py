import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sqlalchemy
from mlflow import MlflowClient

from sweeps.engine import tracking
from sweeps.engine.journal import Journal
from sweeps.engine.redaction import without_logins, without_secrets
from sweeps.engine.tracking.mirror import Mirror
from sweeps.engine.tracking.runs import Runs
from tests.running import ROOT
from tests.tracking.journals import assert_mirrored, complete, runs_of, start, step
from trainables.errors import UserError


def record(journal, uri):
    return tracking.record_folder(journal.path.parent, uri, say=pytest.fail)


def sweep_process(out, uri, trials, pause):
    """It starts to record when it is sent a line."""
    process = subprocess.Popen(
        [sys.executable, "-m", "tests.tracking.journals", out, uri, str(trials), str(pause)],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_events_and_interruptions_gives_the_same_records(tmp_path, store, seed):
    rng = random.Random(seed)
    for _ in range(4):
        journal = start(tmp_path)
        with pytest.raises(KeyboardInterrupt), tracking.recording(journal, pytest.fail, store):
            for _ in range(rng.randrange(12)):
                step(journal, rng.randrange(5))
                time.sleep(rng.choice([0, 0.02]))
            raise KeyboardInterrupt
        parent, children = assert_mirrored(store, journal)
        assert parent.info.status == "KILLED"
        for run in children:
            ended = journal.trials[int(run.data.tags["captune.trial"])].status == "completed"
            assert run.info.status == ("FINISHED" if ended else "KILLED")

    complete(journal, range(5))
    record(journal, store)
    parent, children = assert_mirrored(store, journal)
    assert {run.data.tags["reason"] for run in children} == {"it ran all its epochs"}
    best = journal.ranking()[0]
    assert parent.data.tags["best.lr"] == str(best.config["lr"])
    assert parent.data.metrics["best_val_cider_by_training_second"] == best.score


def test_a_failed_trial_and_a_failed_sweep_say_so(tmp_path, store):
    journal = start(tmp_path)
    with pytest.raises(UserError), tracking.recording(journal, pytest.fail, store):
        step(journal, 0)
        journal.append("ended", number=0, status="failed", reason="the loss became nan")
        raise UserError("All 1 trials failed")
    parent, [child] = runs_of(store, journal)
    assert (parent.info.status, child.info.status) == ("FAILED", "FAILED")
    assert child.data.tags["reason"] == "the loss became nan"


def test_the_run_after_a_kill_leaves_nothing_running_and_nothing_twice(tmp_path, store):
    client = MlflowClient(store)
    with sweep_process(tmp_path, store, 1000, 0.05) as process:
        process.stdin.write("\n")
        ours = f"tags.`captune.sweep` = '{Journal(tmp_path / 'journal.jsonl').id}'"
        while len(client.search_runs(["1"], ours)) < 3:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert client.search_runs(["1"], f"{ours} and status = 'RUNNING'")
    journal = start(tmp_path)
    with tracking.recording(journal, pytest.fail, store):
        complete(journal, list(journal.trials))
    _, children = assert_mirrored(store, journal)
    assert {run.info.status for run in children} == {"FINISHED"}


def test_two_sweeps_make_and_share_one_store_at_once(tmp_path):
    uri = f"sqlite:///{tmp_path / 'new' / 'mlflow.db'}"
    processes = [sweep_process(tmp_path / name, uri, 20, 0.001) for name in "ab"]
    for process in processes:
        process.stdin.write("\n")
    assert [(process.communicate()[0], process.returncode) for process in processes] == [
        ("", 0)
    ] * 2
    for name in "ab":
        assert len(assert_mirrored(uri, Journal(tmp_path / name / "journal.jsonl"))[1]) == 20
    assert {e.name for e in MlflowClient(uri).search_experiments()} == {"Default", "captune"}


def test_whatever_is_deleted_is_recorded_again(tmp_path, monkeypatch):
    folder = tmp_path / "a 100% odd? #name é"
    folder.mkdir()
    monkeypatch.chdir(folder)
    journal, uri = start(tmp_path / "out"), tracking.tracking_uri()
    complete(journal, range(2))
    ids = [record(journal, None), record(journal, "sqlite:///mlflow.db")]
    assert ids[0] == ids[1]
    client = MlflowClient(uri)
    for delete in (
        lambda: client.delete_run(ids[-1]),
        lambda: client.delete_experiment("1"),
        Path("mlflow.db").unlink,
    ):
        delete()
        ids.append(record(journal, None))
        assert assert_mirrored(uri, journal)[0].info.run_id == ids[-1]
    assert len(set(ids)) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == [folder.name, "out"]


def test_a_run_that_a_timed_out_request_made_is_removed(tmp_path, store):
    journal = start(tmp_path)
    complete(journal, [0])
    record(journal, store)
    _, [child] = runs_of(store, journal)
    tags = {key: child.data.tags[key] for key in ("captune.sweep", "captune.trial")}
    MlflowClient(store).create_run(child.info.experiment_id, child.info.start_time, tags)
    record(journal, store)
    assert assert_mirrored(store, journal)[1][0].info.run_id == child.info.run_id


def test_the_last_trials_take_no_more_queries_than_the_first(tmp_path, store):
    journal, runs, queries = start(tmp_path), Runs("sweep"), []
    mirror, read = Mirror(store, journal), 0

    def count(*_):
        queries[-1] += 1

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", count)
    try:
        for number in range(60):
            queries.append(0)
            complete(journal, [number])
            for event in journal.events[read:]:
                runs.apply(event)
            for key in runs.changed:
                mirror.write(key, runs.all[key])
            read, runs.changed = len(journal.events), {}
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", count)
    assert 0 < sum(queries[-10:]) <= sum(queries[1:11])


def test_a_folder_without_a_sweep_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no sweep"):
        tracking.record_folder(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://ann:hunter2@host:5000/a", "https://host:5000/a"),
        ("postgresql://ann:hun/t?e@r2@host/db?password=hunter2", "postgresql://host/db"),
        ("postgresql://host:5432/db?password=hun@ter2", "postgresql://host:5432/db"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dhunter2", "mssql+pyodbc:///"),
        ("sqlite:////home/ann@work/mlflow.db", "sqlite:////home/ann@work/mlflow.db"),
    ],
)
def test_credentials_are_taken_out(uri, public):
    assert without_secrets(f"at {uri} now") == f"at {public} now"


def test_a_command_keeps_the_options_of_its_uris():
    assert without_logins("--storage gs://a:b@bucket?x=1 --out a@b") == (
        "--storage gs://bucket?x=1 --out a@b"
    )


def test_the_closing_line_names_the_store_if_it_must(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert tracking.how_to_browse() == "captune ui"
    for uri, expected in {
        "sqlite:///other.db": f"MLFLOW_TRACKING_URI=sqlite:///{tmp_path}/other.db captune ui",
        "http://ann:hunter2@127.0.0.1:1": "http://127.0.0.1:1",
        "postgresql://ann:hunter2@127.0.0.1:1/db": "captune ui",
    }.items():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert tracking.how_to_browse() == expected
