"""The laptop's side of `--cluster`, with real bash, rsync and signals.

`ssh` is a script that runs its command in another folder, and the head's `captune` only takes
notes. test_real_nodes.py has the real ones.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner

from sweeps.engine.cli import captune
from sweeps.engine.cluster import detached, remote
from sweeps.engine.cluster.code import copy_script
from sweeps.engine.cluster.detached import Detached
from sweeps.engine.cluster.head import find_head, resolve
from tests.cluster.aws_account import ROOT
from trainables.errors import UserError

SSH = """#!/bin/bash
while [[ $1 == -* ]]; do [[ $1 == -[il] ]] && shift; shift; done
cd "$HEAD" && export HOME=$HEAD
[[ -e down ]] && { echo "Connection refused" >&2; exit 255; }
[[ -e flaky && $* == *tail* ]] && { rm flaky; sh -c "${*:2}" | head -n 1; exit 255; }
exec sh -c "${*:2}"
"""
CAPTUNE = f"""#!{sys.executable}
import json, pathlib, sys, time
options = dict(a.partition("=")[::2] for a in sys.argv[2:])
out, home = pathlib.Path(options["--out"]), pathlib.Path.home()
(home / "options").write_text(json.dumps(options))
with (out / "journal.jsonl").open("a") as journal:
    print(json.dumps({{"event": "started", "format": 1, "spent": 0}}), file=journal)
try:
    print("training")
    while (home / "hold").exists():
        (home / "held").touch()
        time.sleep(0.05)
except KeyboardInterrupt:
    print("Interrupted.")
    sys.exit(130)
(out / "result.json").write_text("{{}}")
print("Results:", out)
"""


@pytest.fixture
def head(tmp_path, monkeypatch):
    """The head's home. The working folder is the laptop's, with a cluster file in it."""
    head, laptop = tmp_path / "head's home", tmp_path / "laptop"
    for file, text in {laptop / "bin/ssh": SSH, head / "bin/captune": CAPTUNE}.items():
        file.parent.mkdir(parents=True)
        file.write_text(text)
        file.chmod(0o755)
    (head / ".bashrc").write_text('PATH="$HOME/bin:$PATH"')
    config = yaml.safe_load((ROOT / "cluster-own.yaml").read_text())
    config["provider"] |= {"head_ip": "head", "worker_ips": []}
    config["auth"]["ssh_user"] = "me"
    (laptop / "cluster.yaml").write_text(yaml.safe_dump(config))
    (laptop / "data").mkdir()
    monkeypatch.chdir(laptop)
    monkeypatch.setenv("HEAD", str(head))
    monkeypatch.setenv("PATH", f"{laptop / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CAPTUNE_CLUSTER", "cluster.yaml")
    monkeypatch.setattr(remote, "_record", lambda out: None)
    monkeypatch.setattr(detached, "PAUSE", 0)
    yield head
    (head / "hold").unlink(missing_ok=True)


def sweep(*options):
    arguments = ["sweep", "--data", "data", "--out", "out", *options]
    return CliRunner().invoke(captune, arguments, catch_exceptions=False)


def test_files_reach_the_head_and_their_names_stay_text(head):
    data = Path("-my $(touch oops) 'photos'; é")
    (data / "labels").mkdir(parents=True)
    (data / "labels/all.csv").write_text("captions")
    Path("elsewhere.jpg").write_text("pixels")
    (data / "linked.jpg").symlink_to(Path("elsewhere.jpg").resolve())
    (data / "labels/.env").write_text("secret")
    (data / "dangling.jpg").symlink_to("nowhere")
    result = sweep(f"--data={data}", f"--captions={data}/labels/all.csv", "--as-published")

    assert result.exit_code == 0
    assert result.stdout.startswith("Running on the cluster captune-own")
    assert f"Results: {Path('out').resolve()}\n" in result.stdout
    assert Path("out/result.json").exists()
    options = json.loads((head / "options").read_text())
    there = Path(options["--data"])
    assert there.is_relative_to(head) and there.name == data.name
    assert (there / "linked.jpg").read_text() == "pixels"
    assert options["--captions"] == f"{there}/labels/all.csv"
    assert "--as-published" in options and "--cluster" not in options
    assert not list(head.parent.rglob("oops")) and not list(head.rglob(".env"))


def test_a_new_head_goes_on_from_the_laptops_copy(head):
    sweep("--data", "head:/mnt/coco")
    assert json.loads((head / "options").read_text())["--data"] == "/mnt/coco"
    (head / "captune").rename(head / "lost")
    Path("out/my notes.txt").touch()
    sweep()
    assert not list(head.rglob("my notes.txt"))
    assert len(Path("out/journal.jsonl").read_text().splitlines()) == 2


def test_ctrl_c_stops_the_sweep_on_the_head_and_brings_its_journal(head):
    def press():
        while not (head / "held").exists():
            time.sleep(0.05)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGINT)

    (head / "hold").touch()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    try:
        result = sweep()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.exit_code == 130
    assert "Interrupted." in result.stdout
    assert Path("out/journal.jsonl").exists() and not Path("out/result.json").exists()


def test_a_dropped_connection_loses_and_repeats_no_line(head):
    job, lines = Detached(find_head(resolve(Path("cluster.yaml"))), "job"), []
    job.start(["sh", "-c", "seq 3; exit 7"], ".", "counting")
    (head / "flaky").touch()
    assert job.follow(lines.append) == 7
    assert lines == ["1", "2", "3"]
    assert job.running() is None and not (head / "flaky").exists()


def test_a_cluster_that_is_down_is_never_swapped_for_the_laptop(head):
    (head / "down").touch()
    with pytest.raises(UserError, match=r"(?s)Connection refused.*ray up cluster\.yaml"):
        sweep()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cluster", "missing.yaml"], "no cluster file missing.yaml"),
        (["--cluster", str(ROOT / "cluster-own.yaml")], "Fill in"),
        (["--cluster", str(ROOT / "cluster/aws-stack.yaml")], "isn't valid YAML"),
        (["--data", "missing"], "--data head:missing"),
        (["--out", "data/out"], "never writes to"),
    ],
)
def test_mistakes_are_named_before_anything_is_sent(head, options, message):
    with pytest.raises(UserError, match=message):
        sweep(*options)
    assert not (head / "captune").exists()


def test_keys_in_a_storage_uri_are_refused_and_not_repeated(head):
    result = sweep("--storage", "s3://key:hunter2@bucket")
    assert result.exit_code == click.UsageError.exit_code
    assert "credentials" in result.output and "hunter2" not in result.output


def test_a_script_travels_with_what_it_imported_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "mine/my_spaces").mkdir(parents=True)
    for name in ("run.py", "my_data.py", "my_spaces/wide.py", "private.py"):
        (tmp_path / "mine" / name).touch()
    monkeypatch.syspath_prepend(tmp_path / "mine")
    exec("import my_data, my_spaces.wide")
    copy_script(tmp_path / "mine/run.py", sent := tmp_path / "sent")
    names = {file.relative_to(sent).as_posix() for file in sent.rglob("*.py")}
    assert names == {"run.py", "my_data.py", "my_spaces/wide.py"}
