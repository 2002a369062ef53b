import pickle
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from trainables.data.dataset import load_dataset
from trainables.encoders.cache import FeatureCache, shard_path
from trainables.encoders.catalogue import load_encoder
from trainables.encoders.distributed import encode_dataset
from trainables.encoders.encoder import Encoder
from trainables.errors import UserError
from trainables.training.examples import as_input


@pytest.fixture(scope="module")
def images(shapes):
    return [Image.open(path).convert("RGB") for path in sorted(shapes.rglob("*.png"))[:3]]


@pytest.fixture(scope="module")
def resnet():
    return load_encoder("resnet18")


def features_of(encoder, images):
    return torch.cat([batch[0] for batch in encoder.encode(images)])


@pytest.mark.parametrize(
    ("name", "size"), [("efficientnet-b0", 320), ("inception-v3", 299), ("clip-vit-b32", 224)]
)
def test_features_equal_timms(images, float32, name, size):
    encoder = load_encoder(name)
    reference = timm.create_model(encoder.spec.architecture, num_classes=0).eval()
    reference.load_state_dict(encoder.weights)
    pixels = np.stack([image.resize((size, size), Image.Resampling.BICUBIC) for image in images])
    pixels = (pixels / 255 - encoder.spec.mean) / encoder.spec.std
    with torch.no_grad():
        expected = reference(torch.from_numpy(pixels).float().permute(0, 3, 1, 2))
    features = features_of(encoder, images)
    assert features.shape[:2] == (3, 17)
    torch.testing.assert_close(
        features[:, 0, : expected.shape[1]].float(), expected, atol=2e-3, rtol=2e-3
    )


def test_the_tuned_blocks_finish_what_the_cache_holds(images, float32):
    encoder = load_encoder("efficientnet-b0")
    [activations] = encoder.encode(images[:2], range(5))
    for depth in range(5):
        finished = encoder.top(depth)(as_input(activations[depth]))
        torch.testing.assert_close(finished, activations[0].float(), atol=0.03, rtol=0.01)


@pytest.mark.parametrize("name", ["resnet18", "efficientnet-b0"])
def test_features_do_not_depend_on_the_batch(name, images):
    encoder = load_encoder(name)
    assert torch.equal(features_of(encoder, images * 4)[7], features_of(encoder, images[1:2])[0])


def test_a_local_file_gives_the_same_encoder(resnet, tmp_path):
    save_file(resnet.weights, tmp_path / "resnet18.safetensors")
    named = load_encoder(str(tmp_path / "resnet18.safetensors"))
    assert named.fingerprint == resnet.fingerprint
    mine = (tmp_path / "resnet18.safetensors").rename(tmp_path / "mine.safetensors")
    assert load_encoder("resnet18", mine).fingerprint == resnet.fingerprint
    with pytest.raises(UserError, match="--encoder NAME --encoder-weights"):
        load_encoder(str(mine))
    with pytest.raises(UserError, match="holds weights for that architecture"):
        load_encoder("efficientnet-b0", mine)


def test_a_failed_download_is_an_error_not_random_weights(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match="Couldn't load the weights of resnet18"):
        load_encoder("resnet18")
    with pytest.raises(UserError, match="no encoder called 'efficientnet-b99'"):
        load_encoder("efficientnet-b99")


@pytest.mark.parametrize("name", ["efficientnet-b0", "clip-vit-b32", "resnet18"])
def test_weights_that_are_cached_load_without_the_network(monkeypatch, name):
    first, requests = load_encoder(name), []

    def refuse(client, request, **options):
        requests.append(request.url)
        raise OSError

    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", refuse)
    assert load_encoder(name).fingerprint == first.fingerprint
    assert requests == []


def test_the_cache_key_follows_weights_and_preprocessing(resnet):
    nudged = resnet.weights | {"conv1.weight": resnet.weights["conv1.weight"] + 1e-3}
    others = [Encoder(resnet.spec, nudged), Encoder(replace(resnet.spec, size=128), resnet.weights)]
    assert len({encoder.fingerprint for encoder in (resnet, *others)}) == 3


def test_the_cache_is_mapped_not_copied():
    values = np.random.default_rng(0).standard_normal((50, 17, 64)).astype(np.float16)
    FeatureCache("mapped", 0).add([f"image {n}" for n in range(50)], values)
    features = FeatureCache("mapped", 0).features(["image 7", "image 3"])
    assert np.array_equal(features[np.arange(2)], values[[7, 3]])
    assert len(pickle.dumps(features)) < values[0].nbytes
    assert not features._arrays[0].flags.writeable


def test_encoding_redoes_only_what_is_missing_or_cut_off(local_ray, shapes, resnet):
    dataset, small = load_dataset(shapes), Encoder(replace(resnet.spec, size=64), resnet.weights)

    def encode():
        totals = set()
        [cache] = encode_dataset(
            dataset, small, [0], on_progress=lambda _, n: totals.add(n)
        ).values()
        return totals, cache.features(dataset.digests)

    totals, features = encode()
    first = features[np.arange(120)]
    assert totals == {120}
    assert encode()[0] == set()
    shard = shard_path(features.shards[0])
    shard.write_bytes(shard.read_bytes()[:-1000])
    totals, features = encode()
    assert totals == {60}
    assert np.array_equal(features[np.arange(120)], first)
