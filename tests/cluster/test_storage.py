import json
import random
import shutil

import pytest
from ray.autoscaler._private.util import prepare_config

from sweeps.engine import Sweep
from sweeps.engine.cluster import backup, copies
from sweeps.engine.cluster.backup import Backup, in_storage
from sweeps.engine.cluster.config import ClusterConfig, RunningCluster
from sweeps.engine.cluster.storage import below, open_store
from sweeps.engine.journal import Journal
from trainables.errors import UserError


def begin(out):
    out.mkdir()
    journal = Journal(out / "journal.jsonl")
    journal.begin({})
    copies.cluster_name(out)
    return journal


def finish(out, mark):
    shutil.rmtree(out / "model", ignore_errors=True)
    (out / "model").mkdir()
    (out / "model" / f"weights-{mark}").write_text("")
    (out / "result.json").write_text(json.dumps(mark))
    Journal(out / "journal.jsonl").append("finished", budget=mark)


def twin(out, name):
    other = out.with_name(name)
    other.mkdir()
    shutil.copy(out / copies.NAME_FILE, other)
    return other


def on_cluster(monkeypatch, **fields):
    provider = {"type": "local", "head_ip": "head", "worker_ips": ["worker"]}
    config = ClusterConfig(prepare_config({"cluster_name": "lab", "provider": provider, **fields}))
    monkeypatch.setattr(backup, "running_cluster", lambda: RunningCluster("", 0, config))


@pytest.mark.parametrize("seed", range(5))
def test_a_sweep_that_moves_between_machines_always_has_its_latest_results(tmp_path, seed):
    rng, storage = random.Random(seed), str(tmp_path / "storage")
    begin(first := tmp_path / "a")
    Backup(storage, first).save()
    folders, latest, events = [first, twin(first, "b"), twin(first, "c")], None, 1
    for step in range(15):
        out = rng.choice(folders)
        copy = Backup(storage, out)
        copy.restore()
        assert len(Journal(out / "journal.jsonl").events) == events
        if latest is not None:
            assert json.loads((out / "result.json").read_text()) == latest
            assert [file.name for file in (out / "model").iterdir()] == [f"weights-{latest}"]
        if rng.random() < 0.5:
            finish(out, latest := step)
        else:
            Journal(out / "journal.jsonl").append("started")
        events += 1
        if rng.random() < 0.3:
            with (out / "journal.jsonl").open("a") as file:
                file.write('{"event": "cut o')
        copy.save()


def test_copies_that_went_separate_ways_are_both_kept(tmp_path):
    storage = str(tmp_path / "storage")
    begin(ours := tmp_path / "ours")
    shutil.copytree(ours, theirs := tmp_path / "theirs")
    finish(ours, "ours")
    finish(theirs, "theirs")
    Backup(storage, theirs).save()
    with pytest.raises(UserError, match="each gone on without the other"):
        Backup(storage, ours).restore()
    assert (ours / "model" / "weights-ours").exists()


def test_older_results_in_a_backup_never_replace_newer_ones(tmp_path):
    storage = str(tmp_path / "storage")
    begin(head := tmp_path / "head")
    finish(head, "old")
    Backup(storage, head).save()
    shutil.copytree(head, laptop := tmp_path / "laptop")
    finish(laptop, "new")
    shutil.copy(laptop / "journal.jsonl", head)
    Journal(head / "journal.jsonl").append("started")
    Backup(storage, head).save()
    Backup(storage, laptop).restore()
    assert copies.read_journal(laptop) == copies.read_journal(head)
    assert (laptop / "model" / "weights-new").exists()


def test_a_sweep_that_fails_is_backed_up_to_its_last_event(tmp_path, monkeypatch):
    on_cluster(monkeypatch, metadata={"storage": str(tmp_path / "storage")})
    journal = begin(out := tmp_path / "out")
    with pytest.raises(KeyboardInterrupt), in_storage(Sweep(), out, print) as sweep:
        journal.append("started")
        raise KeyboardInterrupt
    Backup(sweep.storage, other := twin(out, "other")).restore()
    assert copies.read_journal(other) == copies.read_journal(out)


def test_missing_or_unwritable_storage_is_refused_at_once(tmp_path, monkeypatch):
    on_cluster(monkeypatch)
    (tmp_path / "file").touch()
    for storage, message in [
        (None, "need shared storage"),
        (f"{tmp_path}/file/below", "Can't write"),
        ("nowhere://bucket", "Can't write"),
    ]:
        with (
            pytest.raises(UserError, match=f"(?s){message}.*--storage"),
            in_storage(Sweep(storage=storage), tmp_path / "out", print),
        ):
            pass
    assert not (tmp_path / "out").exists()


def test_checkpoints_of_trials_that_the_journal_missed_are_never_used(tmp_path):
    journal, storage = begin(tmp_path / "out"), str(tmp_path / "storage")
    journal.append("proposed", number=0, config={}, origin="given")
    store = open_store(storage, journal, on_cluster=True)
    for number in (0, 1):
        store.write(f"trial-{number}.state.safetensors", b"")
    kept = open_store(storage, journal, on_cluster=True).names()
    assert kept == ["shared", "trial-0.state.safetensors"]


def test_a_late_node_without_the_mount_trains_nothing(tmp_path):
    store = open_store(str(tmp_path / "storage"), begin(tmp_path / "out"), on_cluster=True)
    assert store.load(0, "state") is None
    shutil.rmtree(tmp_path / "storage")
    with pytest.raises(OSError, match="doesn't share"):
        store.load(0, "state")


def test_places_keep_a_uris_options_and_are_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert below("s3://bucket/runs/?region=x", "a", "b") == "s3://bucket/runs/a/b?region=x"
    assert below("s3://bucket?region=x", "a") == "s3://bucket/a?region=x"
    assert below("shared", "a") == str(tmp_path / "shared" / "a")
