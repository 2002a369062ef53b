import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.running import ROOT
from trainables.training.self_critical import SelfCritic
from trainables.training.settings import Settings
from trainables.training.trainer import Trainer, new_network
from trainables.training.validation import Validator
from trainables.vocabulary import END, PAD

SMALL = Settings(hidden_size=48, batch_size=8, lr=1e-2, dropout=0.1)


def make_trainer(toy, decoder="bilstm", settings=SMALL, seed=0):
    vocabulary, examples, sentences = toy(decoder == "char")
    network = new_network(settings, decoder, len(vocabulary), examples, torch.nn.Identity(), seed)
    validator = Validator(sentences, vocabulary, examples.text.longest_draft)
    return Trainer(network, examples, settings, seed), validator


def run(trainer, epochs):
    for _ in range(epochs):
        trainer.train(trainer.batches())
    return trainer


@pytest.mark.parametrize(
    ("decoder", "cell"),
    [
        ("bilstm", "standard"),
        ("bilstm", "peephole"),
        ("lstm", "standard"),
        ("char", "standard"),
        ("cnn", "standard"),
    ],
)
def test_every_decoder_learns_to_name_what_it_sees(toy, decoder, cell):
    trainer, validate = make_trainer(toy, decoder, replace(SMALL, cell=cell))
    before = validate(trainer.average, trainer.examples)
    after = validate(run(trainer, 12).average, trainer.examples)
    assert before["val_bleu4"] < 0.1 < 0.9 < after["val_bleu4"]
    assert after["val_accuracy"] > 0.8
    assert after["val_loss"] < before["val_loss"] / 3


def test_a_new_network_expects_tokens_as_often_as_they_occur(toy):
    vocabulary, _, _ = toy()
    bias = make_trainer(toy)[0].network.token_bias
    always, never, sometimes = bias[END], bias[PAD], bias[vocabulary.encode(["red"])]
    assert bias[vocabulary.encode(["sits"])] == always > sometimes > never


def test_pausing_changes_nothing_and_the_seed_changes_everything(toy):
    straight = run(make_trainer(toy)[0], 3).state()
    resumed = make_trainer(toy)[0]
    resumed.restore(run(make_trainer(toy)[0], 1).state())
    torch.testing.assert_close(run(resumed, 2).state(), straight, atol=0, rtol=0)
    other = run(make_trainer(toy, seed=1)[0], 3).state()
    assert not torch.equal(other["average/embedding"], straight["average/embedding"])


def test_parts_of_an_epoch_cover_each_image_once_even_after_a_deadline(toy):
    trainer, seen = make_trainer(toy)[0], []
    for deadline in (0, *[float("inf")] * 5):
        batches = list(trainer.batches(parts=5, deadline=deadline))
        trainer.steps += len(batches)
        seen += [image for batch in batches for image in batch]
    assert sorted(seen) == list(range(96))
    assert trainer.epoch == 1


def test_self_critical_training_raises_the_reward(toy):
    vocabulary, examples, sentences = toy()
    network = run(make_trainer(toy)[0], 2).average
    critic = SelfCritic(network, examples, sentences, vocabulary, seed=0)
    rewards = [critic.train(critic.trainer.batches()) for _ in range(20)]
    assert sum(rewards[-4:]) > 1.1 * sum(rewards[:4])


def test_training_decoding_and_their_benchmark_need_only_torch_and_numpy():
    absent = "ray timm pyarrow PIL safetensors pycocoevalcap mlflow scipy torchvision click rich"
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import benchmarks.speed"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
