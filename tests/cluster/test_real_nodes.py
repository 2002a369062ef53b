"""Both cluster files, through a real `ray up` over SSH. `make test-cluster` runs these, as root."""

import json
import os
import shutil
import signal
import sqlite3
from collections import Counter
from pathlib import Path

import pytest
import safetensors.torch
import timm
import yaml

from sweeps.engine.journal import Journal
from tests.cluster.aws_account import copy_checkout
from tests.cluster.machines import HOME, SHARED, Cloud, private_network, wait_for
from trainables.data.shapes import draw_shapes

NEEDED = ("sshd", "ssh", "rsync", "ip", "unshare", "nsenter", "curl")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(
        os.geteuid() or not all(map(shutil.which, NEEDED)),
        reason=f"needs root, and {', '.join(NEEDED)}",
    ),
]

SCRIPT = """
from pathlib import Path
from sweeps.engine import Sweep
from my_space import SPACE

Sweep(
    data=Path("my photos"), encoder="test_resnet.safetensors", out=Path("runs/mine"),
    space=SPACE, trials=4,
).main()
"""
SPACE = """
from ray import tune
SPACE = {"epochs": 4, "lr": tune.loguniform(2e-3, 6e-3), "hidden_size": 32, "batch_size": 8}
"""
# Added to the checkout. It notes where each epoch trains, and can hold trials before their third.
SPY = f"""
import os, pathlib, socket, ray

def _spied(self, trainer, deadline, train=Trial._train_to_report):
    shared, node = pathlib.Path("{SHARED}"), socket.gethostname()
    while trainer.epoch == 2 and (shared / "hold").exists():
        (shared / f"held {{node}}").write_text(str(self.number))
        time.sleep(0.2)
    train(self, trainer, deadline)
    gpus, threads = len(ray.get_gpu_ids()), os.environ["OMP_NUM_THREADS"]
    with (shared / "epochs").open("a") as file:
        print(self.number, round(trainer.epoch), node, gpus, threads, file=file)

Trial._train_to_report = _spied
"""
# Notes where each shard is encoded. None ends before a second node has one.
ENCODER_SPY = f"""
import pathlib, socket, time

def _spied(self, *arguments, encode=Encoder.encode):
    notes = pathlib.Path("{SHARED}/encoded")
    with notes.open("a") as file:
        print(socket.gethostname(), file=file)
    while len(set(notes.read_text().split())) < 2:
        time.sleep(0.2)
    return encode(self, *arguments)

Encoder.encode = _spied
"""
FETCH_SPY = f"""
import socket

def replacing(path, replacing=replacing):
    with open("{SHARED}/fetched", "a") as file:
        print(socket.gethostname(), file=file)
    return replacing(path)
"""


@pytest.fixture
def network(tmp_path):
    with private_network(tmp_path) as network:
        yield network


@pytest.fixture
def laptop(network):
    laptop = network.add("laptop", "172.31.255.1")
    copy_checkout(laptop.home / "captune")
    write_project(laptop.home / "project")
    return laptop


def write_project(folder):
    draw_shapes(folder / "my photos", count=80)
    weights = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(weights, folder / "test_resnet.safetensors")
    (folder / "my_sweep.py").write_text(SCRIPT)
    (folder / "my_space.py").write_text(SPACE)


def edit(file, change):
    """Nodes here share this environment, so they install nothing."""
    config = yaml.safe_load(file.read_text()) | {"setup_commands": [], "head_setup_commands": []}
    change(config)
    file.write_text(yaml.safe_dump(config))


def add_spy(machine, spy=SPY, module="training/trial.py"):
    with (machine.home / "captune/trainables" / module).open("a") as file:
        file.write(spy)


def epochs_trained(network):
    return [line.split() for line in (network.shared / "epochs").read_text().splitlines()]


def held_trials(network, count, command, log):
    """Waits for trials to be held on that many nodes, and returns each node's."""

    def held():
        assert command.poll() is None, log.read_text()
        files = {file.name.split()[1]: file.read_text() for file in network.shared.glob("held *")}
        return len(files) >= count and all(files.values()) and files

    return wait_for(held, "trials to start")


def run_statuses(folder):
    with sqlite3.connect(folder / "mlflow.db") as store:
        return Counter(status for (status,) in store.execute("select status from runs"))


def small_aws(config):
    config |= {"max_workers": 2, "idle_timeout_minutes": 1}
    config["provider"]["use_internal_ips"] = True
    worker = config["available_node_types"]["gpu-worker"]
    worker["resources"]["CPU"] = 1
    del worker["initialization_commands"]  # they need systemd


def test_aws_from_a_laptop(network, laptop):
    edit(laptop.home / "captune/cluster.yaml", small_aws)
    project, out = laptop.home / "project", laptop.home / "project/runs/mine"
    here = f"export CAPTUNE_CLUSTER={HOME}/captune/cluster.yaml; cd project;"
    sweep = f"{here} python my_sweep.py"
    with Cloud(network, laptop) as cloud:
        laptop.run("cd captune && captune prepare-aws && ray up --yes cluster.yaml")
        [head] = cloud.running("head")
        assert not cloud.running("worker")
        assert [place for place in head.listening() if ":8265" in place] == ["127.0.0.1:8265"]

        # Workers start from none, with GPUs, and run code that was edited after `ray up`.
        add_spy(laptop)
        (network.shared / "hold").touch()
        command, log = laptop.start(sweep)
        held = held_trials(network, 2, command, log)
        assert log.read_text().startswith("Running on the cluster captune")
        assert "Trial 0, epoch 1" in log.read_text()

        # The laptop is closed, and a spot worker is taken away in the middle of a trial.
        os.killpg(command.pid, signal.SIGKILL)
        lost, stranded = min(held.items())
        cloud.ec2.terminate_instances(InstanceIds=[lost])
        wait_for(lambda: network.machines[lost].is_off, "the worker to go")
        (network.shared / "hold").unlink()
        assert "already running" in laptop.run(sweep)

        result = json.loads((out / "result.json").read_text())
        assert len(result["trials"]) == 4
        assert all(trial["status"] != "failed" for trial in result["trials"])
        assert (out / "report.html").exists()
        assert run_statuses(project) == {"FINISHED": 5}
        epochs = epochs_trained(network)
        nodes = {epoch: node for trial, epoch, node, *_ in epochs if trial == stranded}
        assert nodes["2"] == lost != nodes["3"]
        assert max(Counter((trial, epoch) for trial, epoch, *_ in epochs).values()) == 1
        assert {gpus for *_, gpus, _ in epochs} == {"1"}
        for worker in (network.machines[name] for name in held):
            assert list(worker.home.rglob("*.arrow")) and not list(worker.home.rglob("*.png"))

        check_the_tunnel(laptop, head, here)

        # A driver that is killed while it trains leaves no worker running.
        for file in network.shared.glob("held *"):
            file.unlink()
        (network.shared / "hold").touch()
        command, log = laptop.start(f"{sweep} --trials 8")
        held_trials(network, 1, command, log)
        head.run("kill -KILL -- -$(cat captune/runs/mine-*/.job/pid)")
        assert command.wait(600) == 1
        assert "killed on the head" in log.read_text()
        wait_for(lambda: not cloud.running("worker"), "idle workers to end")

        # Results and records come back from the bucket, with neither the head nor the first folder.
        laptop.run("cd captune && ray down --yes cluster.yaml")
        assert not cloud.running("head")
        shutil.move(project, laptop.home / "old project")
        project.mkdir()
        laptop.run(f"{here} captune fetch")
        [fetched] = project.glob("runs/mine-*")
        assert json.loads((fetched / "result.json").read_text())["scores"] == result["scores"]
        assert run_statuses(project).total() == 1 + len(Journal(fetched / "journal.jsonl").trials)
        captions = laptop.run(
            f"captune caption project/runs/{fetched.name}/model 'old project/my photos' --json"
        )
        assert len(json.loads(captions)) == 80


def check_the_tunnel(laptop, head, here):
    before = set(head.listening())
    command, log = laptop.start(f"{here} captune ui --no-browser")
    wait_for(lambda: command.poll() is not None or "http" in log.read_text(), "MLflow")
    assert "http://127.0.0.1:5000/#/experiments/1/runs?" in log.read_text()
    assert laptop.listening() == ["127.0.0.1:5000"]
    [server] = [p for p in set(head.listening()) - before if 20000 <= int(p.split(":")[-1]) < 30000]
    assert server.startswith("127.0.0.1:")
    search = "http://127.0.0.1:5000/api/2.0/mlflow/runs/search"
    runs = laptop.run(f"""curl -sS {search} --json '{{"experiment_ids": ["1"]}}'""")
    assert len(json.loads(runs)["runs"]) == 5
    os.killpg(command.pid, signal.SIGKILL)
    wait_for(lambda: server not in head.listening(), "the head's MLflow to end with its tunnel")


def test_own_machines_from_the_head(network, laptop):
    key = laptop.run("ssh-keygen -q -t ed25519 -N '' -f .ssh/captune && cat .ssh/captune.pub")
    head, worker = network.add("head", "172.31.0.1", key), network.add("worker", "172.31.0.2", key)

    def fill_in(config):
        config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address]}
        config["auth"]["ssh_user"] = "ubuntu"
        for role in ("head", "worker"):
            config[f"{role}_start_ray_commands"][-1] += " --num-cpus=2"

    file, up = laptop.home / "captune/cluster-own.yaml", "cd captune; ray up --yes cluster-own.yaml"
    edit(file, fill_in)
    assert "\nFill in metadata.storage" in laptop.run(up, status=1)
    edit(file, lambda config: config["metadata"].update(storage=f"{SHARED}/captune"))
    laptop.run(up)

    # A folder that only the head has is refused, even while the worker is still being set up.
    refusal = laptop.run(
        "cd project && captune sweep --cluster ../captune/cluster-own.yaml "
        f"--data 'my photos' --out runs/refused --storage {HOME}/unshared",
        status=1,
    )
    assert f"node worker doesn't share {HOME}/unshared" in refusal
    assert "Traceback" not in refusal and "Dataset" not in refusal

    write_project(head.home / "project")
    add_spy(head)
    add_spy(head, ENCODER_SPY, "encoders/encoder.py")
    add_spy(head, FETCH_SPY, "encoders/distributed.py")
    output = head.run("cd project && python my_sweep.py --trials 2 --searcher tpe")
    assert output.startswith("Running on the cluster captune-own, which has 2 nodes with 4 CPU")
    epochs = epochs_trained(network)
    assert {node for _, _, node, *_ in epochs} == {"head", "worker"}
    assert {threads for *_, threads in epochs} == {"2"}
    shards = (network.shared / "encoded").read_text().split()
    assert set(shards) == {"head", "worker"}
    assert (network.shared / "fetched").read_text().split() == len(shards) * ["worker"]

    laptop.run("cd captune && ray down --yes cluster-own.yaml")
    for machine in (head, worker):
        machine.switch_off()
    laptop.run("cd project && captune fetch --cluster ../captune/cluster-own.yaml")
    [fetched] = Path(laptop.home / "project/runs").glob("mine-*")
    assert (fetched / "model").is_dir()
    assert run_statuses(laptop.home / "project") == {"FINISHED": 3}
