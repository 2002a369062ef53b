from dataclasses import replace

import pytest
import torch

from trainables.data.dataset import load_dataset
from trainables.data.images import read_image
from trainables.decoding.consensus import Decoding, Memory
from trainables.decoding.ensemble import Ensemble
from trainables.encoders.cache import FeatureCache
from trainables.encoders.catalogue import load_encoder
from trainables.model_folder import read_model, write_model
from trainables.training.checkpoints import CheckpointStore
from trainables.training.job import prepare_job
from trainables.training.settings import Settings
from trainables.training.trial import Diverged, Trial, Workbench

SMALL = Settings(hidden_size=64, batch_size=16)


@pytest.fixture(scope="module")
def encoded(shapes):
    dataset, encoder = load_dataset(shapes), load_encoder("efficientnet-b0")
    images = (read_image(dataset.image_bytes(row)) for row in range(len(dataset)))
    batches = list(encoder.encode(images, (0, 1)))
    caches = {depth: FeatureCache("trial tests", depth) for depth in (0, 1)}
    for depth, cache in caches.items():
        cache.add(dataset.digests, torch.cat([batch[depth] for batch in batches]).numpy())
    return dataset, encoder, caches


@pytest.fixture
def prepared(encoded, tmp_path):
    return prepare_job(*encoded, decoder="bilstm", seed=0, store=CheckpointStore(str(tmp_path)))


@pytest.fixture
def trial(prepared):
    return lambda settings=SMALL: Trial(Workbench(prepared[0]), 0, settings)


def scores(report):
    return {name: value for name, value in report.items() if name != "train_seconds"}


def test_a_report_that_was_saved_but_not_heard_is_given_again(trial):
    assert trial().advance_past(1) == trial().advance_past(1)  # down to how long it took


@pytest.mark.parametrize("keep", [0, 5, 100_000])
def test_a_cut_off_checkpoint_is_made_again_exactly(trial, tmp_path, keep):
    report = trial().advance_past(1)
    epoch = trial().job.store.load(0, "best").facts["epoch"]
    best = trial().best_network(epoch).state_dict()
    for checkpoint in tmp_path.glob("*.safetensors"):
        checkpoint.write_bytes(checkpoint.read_bytes()[:keep])
    torch.testing.assert_close(trial().best_network(epoch).state_dict(), best, atol=0, rtol=0)
    assert scores(trial().advance_past(1)) == scores(report)


def test_divergence_is_noticed(trial):
    with pytest.raises(Diverged, match="epoch 1"):
        trial(Settings(hidden_size=64, batch_size=8, lr=1e30)).advance_past(0)


def test_polishing_goes_on_from_its_last_round(trial, prepared):
    trial().advance_past(0)
    assert trial().polished_network(1) is None
    rounds = [trial().polish(1, prepared[1], deadline=float("inf"))["epoch"] for _ in range(2)]
    assert rounds == [1, 2]
    assert trial().polished_network(1).architecture.self_critical


def test_the_saved_model_carries_the_tuned_encoder_blocks(trial, encoded, tmp_path):
    tuned = trial(Settings(hidden_size=64, batch_size=32, tuned_blocks=1, encoder_lr=1e-2))
    tuned.advance_past(0)
    network, encoder = tuned.best_network(1), encoded[1]
    memory = Memory(torch.zeros(1, 1472), [[["a"]]])
    write_model(
        tmp_path / "model", encoder, Ensemble([network], tuned.job.vocabulary, memory, Decoding(9))
    )
    [loaded] = read_model(tmp_path / "model")[1].networks
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)
    for ours, pretrained in zip(loaded.top.parameters(), encoder.top(1).parameters(), strict=True):
        assert not torch.equal(ours, pretrained)


def test_the_vocabulary_comes_from_the_training_split_alone(encoded, tmp_path):
    dataset, encoder, caches = encoded
    splits = dataset.table["split"].to_pylist()
    column = dataset.table.schema.get_field_index("captions")
    marked = replace(
        dataset, table=dataset.table.set_column(column, "captions", [[[s] for s in splits]])
    )
    job, _ = prepare_job(marked, encoder, caches, decoder="lstm", seed=0, store=None)
    assert job.vocabulary.tokens[4:] == ("train",)
