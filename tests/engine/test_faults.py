"""Real sweeps, in real processes, with things going wrong."""

import contextlib
import random
import subprocess
import time
from collections import Counter
from ipaddress import ip_address

import psutil
import pytest
from mlflow import MlflowClient

from sweeps.engine import Sweep
from tests.running import BIN, Run, events, result_of
from trainables import Captioner
from trainables.encoders.catalogue import load_encoder

SCRIPT = """
from ray import tune
from sweeps.engine import Sweep

Sweep(space={space}, first={first}).main()
"""


def arguments(shapes, trials=6, epochs=4, out="out"):
    return ["--data", shapes, "--out", out, "--trials", trials, "--max-epochs", epochs]


def assert_nothing_lost_or_repeated(folder, trials):
    out = folder / "out"
    result = result_of(out)
    assert [trial["number"] for trial in result["trials"]] == list(range(trials))
    assert Counter(event["number"] for event in events(out, "ended")) == Counter(range(trials))
    for trial in result["trials"]:
        reports = [e["metrics"] for e in events(out, "reported") if e["number"] == trial["number"]]
        assert [report["epoch"] for report in reports] == list(range(1, trial["epochs_run"] + 1))
        assert trial["status"] in ("completed", "stopped")
    client = MlflowClient(result["mlflow"]["tracking_uri"])
    runs = client.search_runs([client.get_run(result["mlflow"]["run_id"]).info.experiment_id])
    assert len(runs) == 1 + trials
    assert "RUNNING" not in {run.info.status for run in runs}
    assert Captioner.load(out / "model").ensemble.networks


@pytest.mark.parametrize("stop", [Run.kill, pytest.param(Run.interrupt, marks=pytest.mark.slow)])
def test_the_same_command_finishes_a_sweep_stopped_at_each_stage(tmp_path, shapes, stop):
    def start():
        return Run(
            tmp_path, "sweep", *arguments(shapes), env={"CAPTUNE_CACHE": str(tmp_path / "c")}
        )

    stop(start().until("Encoding images: 60 of 120"))
    run = start().until(lambda: len(events(tmp_path / "out", "proposed")) >= 5)
    stop(run)
    assert "of 120" not in run.stdout
    stop(start().until("Captioning and scoring"))
    start().finish()
    assert_nothing_lost_or_repeated(tmp_path, 6)


def test_a_trial_survives_its_worker_and_gives_the_same_captions(tmp_path, shapes):
    load_encoder(Sweep.encoder)  # downloading it is a sweep's only call to the outside
    one_trial = {"trials": 1, "epochs": 12}
    calm = Run(tmp_path, "sweep", *arguments(shapes, **one_trial, out="calm"))
    run = Run(tmp_path, "sweep", *arguments(shapes, **one_trial)).until("Trial 0, epoch 2:")
    killed, addresses = 0, set()
    for process in run.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
            if "Trainable" in "".join(process.cmdline()):
                process.kill()
                killed += 1
    run.finish()
    calm.finish()

    assert killed == 1
    assert addresses
    outside = [a for a in addresses if not ip_address(a.removeprefix("::ffff:")).is_loopback]
    assert outside == []
    ours, theirs = (tmp_path / out for out in ("out", "calm"))
    for name in ("test_captions.json", "model/network-0.safetensors"):
        assert (ours / name).read_bytes() == (theirs / name).read_bytes()
    # They ran at once, on one cache and one store.
    assert result_of(ours)["mlflow"]["run_id"] != result_of(theirs)["mlflow"]["run_id"]


def test_a_sweep_whose_trials_all_fail_says_why(tmp_path, shapes):
    space = '{"lr": tune.loguniform(1e30, 1e31)}'
    (tmp_path / "mine.py").write_text(SCRIPT.format(space=space, first=None))
    run = Run(tmp_path, "mine.py", *arguments(shapes, trials=2)).finish(code=1)
    assert run.stderr.startswith("Error: All 2 trials failed")
    assert "diverged" in run.stderr


@pytest.mark.slow
def test_the_search_goes_on_past_trials_that_diverge_or_run_out_of_memory(tmp_path, shapes):
    space = '{"lr": tune.choice([3e-3, 1e30]), "hidden_size": tune.choice([64, 2**30])}'
    (tmp_path / "mine.py").write_text(SCRIPT.format(space=space, first={"lr": 1e30}))
    Run(tmp_path, "mine.py", *arguments(shapes)).finish()
    result = result_of(tmp_path / "out")
    reasons = sorted(trial["reason"].partition(":")[0] for trial in result["trials"])
    assert reasons == ["diverged", "it ran all its epochs", "out of memory", "out of memory"]
    assert result["best"]["config"].items() >= {"lr": 3e-3, "hidden_size": 64}.items()


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [10, 51])  # full at the first checkpoint, and at the model
def test_a_full_disk_gives_a_message_and_loses_nothing(tmp_path, shapes, megabytes):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    sweep = " ".join(map(str, [BIN / "captune", "sweep", *arguments(shapes, 1, 2, "disk/out")]))
    script = f"""mkdir disk && mount -t tmpfs -o size={megabytes}m small disk
        {sweep} 2> complaint && exit 1
        test -e disk/out/model && exit 2
        mount -o remount,size=1g disk && {sweep} && cp -r disk/out out"""
    subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=tmp_path, check=True)
    complaint = (tmp_path / "complaint").read_text()
    assert "No space left on device" in complaint
    assert "Traceback" not in complaint
    assert_nothing_lost_or_repeated(tmp_path, 1)


@pytest.mark.slow
def test_soak_of_twenty_kills(tmp_path, shapes):
    chance, journal, trials = random.Random(0), tmp_path / "out" / "journal.jsonl", 40

    def lines():
        return journal.read_bytes().count(b"\n") if journal.exists() else 0

    def start():
        cache = {"CAPTUNE_CACHE": str(tmp_path / "cache")}
        return Run(tmp_path, "sweep", *arguments(shapes, trials), env=cache)

    for _ in range(20):
        goal, run = lines() + chance.randrange(12), start()
        run.until(lambda goal=goal, run=run: lines() > goal or "Choosing" in run.stdout)
        time.sleep(chance.uniform(0, 1.5))
        assert run.process.poll() is None
        run.kill()
        print("Killed after:", run.stdout.splitlines()[-1])
    start().finish()
    assert_nothing_lost_or_repeated(tmp_path, trials)
