import numpy as np
import pytest
import torch

from benchmarks.plain import PlainNetwork, collate
from trainables.decoding.prefixes import Prefixes, Tiles
from trainables.models.batches import Captions, make_batch, reverse
from trainables.models.dropout import dropout
from trainables.models.loss import Shortlist, cross_entropy
from trainables.vocabulary import END, PAD, START, Vocabulary

CPU = torch.device("cpu")
KINDS = [{}, {"cell": "peephole"}, {"decoder": "lstm", "pooling": "max"}, {"decoder": "cnn"}]


def states_of(network, features, tokens):
    captions = Captions(np.array([tokens]), np.zeros(1, int), np.ones(1))
    batch = make_batch([captions, captions.reversed()][: len(network.cores)], 1, CPU)
    return (
        network(network.look(features), batch)
        .detach()
        .view(len(network.cores), len(tokens) + 1, -1)
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("changed", range(6))
def test_no_prediction_sees_the_word_that_it_predicts(untrained, kind, changed):
    network, features = untrained(30, **kind), torch.randn(1, 17, 24)
    tokens = [5, 6, 7, 8, 9, 10]
    other = [20 if place == changed else token for place, token in enumerate(tokens)]
    before, after = states_of(network, features, tokens), states_of(network, features, other)
    for direction, step in enumerate([changed, 5 - changed][: len(network.cores)]):
        assert torch.equal(before[direction, : step + 1], after[direction, : step + 1])
        assert not torch.allclose(before[direction, step + 1], after[direction, step + 1])


@pytest.mark.parametrize("kind", KINDS)
def test_writing_step_by_step_matches_training(untrained, kind):
    network, features, tokens = untrained(30, **kind), torch.randn(1, 17, 24), [5, 9, 7, 12, 6]
    expected = states_of(network, features, tokens) @ network.embedding.T + network.token_bias
    for direction in range(len(network.cores)):
        tree = Prefixes(network, network.look(features), direction, Tiles(4, 4))
        for step, token in enumerate([START, *tokens[:: -1 if direction else 1]]):
            _, [logits] = tree.extend(torch.tensor([0]), torch.tensor([token]), lambda x: (x,))
            torch.testing.assert_close(logits[0], expected[direction, step], atol=1e-4, rtol=0)


@pytest.mark.parametrize("images", [3, 24, 96])  # one, two and three buckets
def test_loss_and_gradients_equal_plain_pytorch(toy, untrained, float32, images):
    vocabulary, examples, sentences = toy()
    network, rows = untrained(len(vocabulary)), np.arange(images)
    plain, features = PlainNetwork(network).eval(), examples.activations(rows)
    padded = collate([(features[i], vocabulary.encode(s)) for i in rows for s in sentences[i]])
    plain.loss(*padded, smoothing=0.1).backward()

    batch = examples.batch(rows, directions=2)
    batch = batch._replace(weights=batch.weights / len(batch.weights))
    loss, _, words = cross_entropy(network, network(network.look(features), batch), batch, 0.1)

    assert loss / words == pytest.approx(plain.loss(*padded, smoothing=0).item(), rel=1e-4)
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-3)


def test_a_sampled_softmax_gives_the_exact_gradient_on_average(untrained, float32):
    network, features = untrained(1_500), torch.randn(4, 17, 24)
    network.embedding.data /= 4
    captions = Captions(
        np.random.default_rng(0).integers(4, 1_500, (4, 9)), np.arange(4), np.ones(4)
    )
    batch = make_batch([captions], 4, CPU)

    def mean_loss_and_gradients(sampled, repeats):
        network.zero_grad()
        loss = sum(
            cross_entropy(network, network(network.look(features), batch), batch, 0.1, sampled)[0]
            for _ in range(repeats)
        )
        gradients = (network.embedding, network.token_bias, network.mix.weight)
        return [value / repeats for value in (loss, *(p.grad for p in gradients))]

    exact = mean_loss_and_gradients(False, 1)
    for estimate, value in zip(mean_loss_and_gradients(True, 200), exact, strict=True):
        assert 0 < (estimate - value).norm() < 0.05 * value.norm()


@pytest.mark.parametrize("seed", range(20))
def test_a_shortlist_holds_every_target_and_stands_for_the_whole_vocabulary(seed):
    torch.manual_seed(seed)
    outputs = 64 * int(torch.randint(1, 60, ()))
    targets = torch.randint(outputs, (4 ** (seed % 9),))  # up to every token
    tokens, stands_for = Shortlist.of(outputs, targets, sampled=True)
    assert stands_for[torch.isin(tokens, targets)].tolist() == [1] * len(targets.unique())
    assert stands_for.sum() == pytest.approx(outputs)
    assert len(tokens) % 64 == 0


def test_peephole_cell_follows_the_papers_equation(untrained):
    cell = untrained(30, cell="peephole").cores[0].requires_grad_(False)
    cell.peepholes.normal_()
    cell.projection.weight.normal_()
    x, h, c = torch.randn(3, 1, 32)
    i, f, g, o = (cell.from_input(x) + cell.from_hidden(h)).chunk(4, dim=1)
    u_i, u_f, u_o = cell.peepholes
    new_c = torch.sigmoid(f + u_f * c) * c + torch.sigmoid(i + u_i * c) * torch.tanh(g)
    new_h = (torch.sigmoid(o + u_o * new_c) * torch.tanh(new_c)) @ cell.projection.weight.T
    torch.testing.assert_close(cell.step(x, (h, c))[1], (new_h, new_c))


def test_a_caption_that_was_cut_short_is_not_taught_to_end():
    captions = Captions(np.array([[5, 6, 7], [5, PAD, PAD]]), np.arange(2), np.ones(2), cut_at=3)
    assert make_batch([captions], 2, CPU).targets.tolist() == [5, 6, 7, 5, END]


def test_reversing_keeps_padding_at_the_end():
    tokens = np.array([[5, 6, 7], [8, 9, PAD], [PAD, PAD, PAD]])
    assert reverse(tokens).tolist() == [[7, 6, 5], [9, 8, PAD], [PAD, PAD, PAD]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate, dtype):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(501, 499, dtype=dtype), rate).float()
    assert (dropped == 0).float().mean() == pytest.approx(rate, abs=0.006)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("characters", [False, True])
def test_vocabulary_round_trip_drops_what_it_never_saw(characters):
    vocabulary = Vocabulary.build([["собака", "runs"]], characters)
    numbers = [START, *vocabulary.encode(["runs", "собака", "犬"]), END, PAD]
    assert vocabulary.decode(numbers) == ("runs", "собака")


def test_rare_words_are_left_out_of_large_datasets_only():
    assert "rare" in Vocabulary.build([["a", "dog"]] * 100 + [["rare"]]).tokens
    assert "rare" not in Vocabulary.build([["a", "dog"]] * 100_000 + [["rare"]] * 4).tokens
