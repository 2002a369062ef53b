"""What trials ask for. The GPUs here are logical: Ray counts them, and nothing runs on them."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import ray
import timm
import torch
import yaml
from ray import tune
from ray.autoscaler._private.util import prepare_config
from ray.util import placement_group, remove_placement_group

from sweeps.engine import gpu_share, placement
from sweeps.engine.cluster.config import ClusterConfig, running_cluster
from sweeps.engine.gpu_share import Usage, largest_settings
from sweeps.engine.local_ray import start_local_ray
from sweeps.engine.placement import Placement, plan_trial
from tests.cluster.aws_account import ROOT
from trainables.data.dataset import load_dataset
from trainables.data.shapes import draw_shapes
from trainables.encoders.catalogue import load_encoder
from trainables.encoders.distributed import encode_dataset
from trainables.errors import UserError
from trainables.training.checkpoints import CheckpointStore
from trainables.training.job import prepare_job

GIB = 2**30


@pytest.fixture(scope="module")
def two_cards():
    """Twenty cores, two GPUs and ample memory, as Ray counts them."""
    machine = {"num_cpus": 20, "num_gpus": 2, "_memory": 64 * GIB}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_enable_worker_prestart", "0")
        patch.setenv("RAY_prestart_worker_first_driver", "0")
        patch.setattr(placement, "start_local_ray", lambda: start_local_ray(**machine))
        yield placement.connect(trials=16)
    ray.shutdown()


def test_a_local_run_says_so_and_how_to_use_a_cluster(two_cards):
    assert two_cards.description.startswith("Running locally, on 20 CPU cores and 2 GPUs.")
    assert "--cluster cluster.yaml" in two_cards.description


def test_one_machine_starts_all_its_trials_at_once(two_cards):
    assert two_cards.pending_trials == 2 * 2 + 1
    assert replace(two_cards, gpus=0).pending_trials == 20 + 1


@pytest.mark.parametrize("fitting", [1, 3, 6, 7])
def test_ray_puts_as_many_trials_on_a_card_as_were_measured(two_cards, monkeypatch, fitting):
    monkeypatch.setattr("sweeps.engine.gpu_share.trials_per_gpu", lambda *_: fitting)
    wanted = two_cards.fitted(None, {}, print).trial_resources
    bundle = {name.upper(): amount for name, amount in wanted.items()}
    trials = [placement_group([bundle]) for _ in range(2 * fitting)]
    assert all(trial.wait(60) for trial in trials)
    trials.append(placement_group([bundle]))
    assert not trials[-1].wait(0.2)
    for trial in trials:
        remove_placement_group(trial)


def test_the_measure_runs_the_largest_trial_and_counts_its_peak(two_cards, tmp_path, monkeypatch):
    draw_shapes(tmp_path / "shapes", count=30)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "test_resnet.pt")
    dataset, encoder = (
        load_dataset(tmp_path / "shapes"),
        load_encoder(str(tmp_path / "test_resnet.pt")),
    )
    caches = encode_dataset(dataset, encoder, [0], workers=two_cards.encoders, gpus=two_cards.gpus)
    store = CheckpointStore(str(tmp_path / "checkpoints"))
    job, _ = prepare_job(dataset, encoder, caches, decoder="bilstm", seed=0, store=store)
    space = {"hidden_size": tune.qrandint(16, 48, 16), "batch_size": tune.choice([8, 4])}
    [largest] = largest_settings(space)
    assert (largest.hidden_size, largest.batch_size) == (48, 8)

    card = SimpleNamespace(
        is_available=lambda: True,
        mem_get_info=lambda: (21 * GIB, 24 * GIB),
        max_memory_reserved=lambda: 3 * GIB,
        memory_reserved=lambda: 2 * GIB,
    )
    monkeypatch.setattr(gpu_share, "torch", SimpleNamespace(cuda=card))
    assert gpu_share._measure(job, [largest], two_cards.home_node) == Usage(4 * GIB, 24 * GIB)
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(("trial", "fitting"), [(0.5, 8), (4, 4), (9.3, 1), (30, 1)])
def test_trials_leave_headroom_on_a_card(trial, fitting):
    assert Usage(trial * GIB, 24 * GIB).trials == fitting


def test_a_cluster_with_no_worker_up_asks_for_gpus_and_queues_enough_to_fill_it():
    config = ClusterConfig(prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text())))
    cpus, gpus = plan_trial(config.largest, trials=16)
    assert cpus == 1 and gpus > 0
    grown = Placement("", "", cpus, 0.3333, True, config.largest)
    assert grown.pending_trials == 4 * 3 + 1
    assert replace(grown, gpus=0.05).pending_trials == 4 * 8 + 1  # each needs a core too

    fields = copy.deepcopy(config.fields) | {"max_workers": 1}
    assert len(ClusterConfig(fields).largest) == 2


@pytest.mark.parametrize(
    ("cores", "trials", "each"), [([0, 4, 16], 2, 4), ([64], 2, 8), ([8], 100, 1), ([8], None, 1)]
)
def test_few_trials_get_several_cores_but_fit_every_node(cores, trials, each):
    assert plan_trial([{"CPU": count} for count in cores], trials) == (each, 0)


@pytest.mark.parametrize(("cores", "gigabytes", "at_once"), [(16, 9, 4), (8, 64, 8), (4, 1, 1)])
@pytest.mark.parametrize("gpus", [0, 1])
def test_no_more_trials_run_at_once_than_fit_in_memory(cores, gigabytes, at_once, gpus):
    cpus, _ = plan_trial([{"CPU": cores, "GPU": gpus, "memory": gigabytes * 1e9}], None)
    assert cores // cpus == at_once


def test_a_head_whose_ray_has_stopped_is_no_cluster(tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    for name in ("HOME", "RAY_TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    assert running_cluster() is None
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    with pytest.raises(UserError, match="No Ray cluster answers"):
        running_cluster()
