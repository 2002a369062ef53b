"""Times captune beside plain PyTorch, pycocoevalcap and timm. docs/benchmarks.md has the method.

python benchmarks/speed.py --data FLICKR8K [--json] [--long]
python benchmarks/speed.py --generated      # train and decode alone, with only torch and NumPy
"""

import argparse
import copy
import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that it runs uninstalled

from benchmarks.plain import PlainNetwork, PlainTrainer
from trainables.decoding.beams import BEAMS, beam_captions
from trainables.hardware import best_device, fast_dtype
from trainables.metrics.cider import Cider
from trainables.training.examples import Examples, Text
from trainables.training.settings import Settings
from trainables.training.trainer import Trainer, new_network, validation_loss
from trainables.vocabulary import Vocabulary

ROUNDS = 3
TRAIN_IMAGES = 2_000
VAL_IMAGES = 512
DEVICE = best_device()


class Material(NamedTuple):
    vocabulary: Vocabulary
    features: np.ndarray  # training images, then validation images
    sentences: list


def say(text):
    print(text, file=sys.stderr, flush=True)


def side_by_side(name, unit, theirs, ours):
    """Each function does some work and returns how much. They take turns, after a warm-up."""
    rates = [], []
    for _ in range(1 + ROUNDS):
        for work, its_rates in zip((theirs, ours), rates, strict=True):
            start = time.perf_counter()
            amount = work()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            its_rates.append(amount / (time.perf_counter() - start))
    baseline, captune = (statistics.median(its_rates[1:]) for its_rates in rates)
    say(f"{name:9}{captune / baseline:5.1f}×  {captune:,.0f} against {baseline:,.0f} {unit}/s")
    return round(captune / baseline, 2)


def flickr8k(dataset):
    from trainables.data.images import read_image
    from trainables.data.text import words
    from trainables.encoders.cache import FeatureCache
    from trainables.encoders.catalogue import load_encoder

    train, val = dataset.split("train"), dataset.split("val")
    vocabulary = Vocabulary.build([words(caption) for caption in chain(*train.captions)])
    encoder = load_encoder("efficientnet-b0")
    cache = FeatureCache(encoder.fingerprint, 0)
    features, sentences = [], []
    for split, count in ((train, TRAIN_IMAGES), (val, VAL_IMAGES)):
        digests = split.digests[:count]
        if missing := [row for row, digest in enumerate(digests) if digest not in cache]:
            say(f"Encoding {len(missing)} images...")
            batches = encoder.encode(read_image(split.image_bytes(row)) for row in missing)
            cache.add([digests[row] for row in missing], torch.cat([b[0] for b in batches]).numpy())
        features.append(cache.features(digests)[np.arange(len(digests))])
        sentences += [[words(caption) for caption in group] for group in split.captions[:count]]
    return Material(vocabulary, np.concatenate(features), sentences)


def generated():
    """Noise of Flickr8k's shapes. Each word hints at the next, and at how soon a caption ends."""
    random = np.random.default_rng(0)
    count = TRAIN_IMAGES + VAL_IMAGES

    def sentence():
        length = int(np.clip(random.gamma(8, 1.35), 2, 36))
        return [f"w{length - place}-{random.zipf(1.3) % 120}" for place in range(length)]

    sentences = [[sentence() for _ in range(5)] for _ in range(count)]
    features = random.standard_normal((count, 17, 1472), dtype=np.float32).astype(np.float16)
    return Material(Vocabulary.build(list(chain(*sentences)) * 3), features, sentences)


def train_and_decode(material):
    vocabulary, features, sentences = material
    train, val = (
        Examples(features[part], Text.encode(sentences[part], vocabulary), DEVICE)
        for part in (slice(-VAL_IMAGES), slice(-VAL_IMAGES, None))
    )
    settings = Settings(hidden_size=256)
    network = new_network(settings, "bilstm", len(vocabulary), train, torch.nn.Identity(), seed=0)
    in_float32 = torch.from_numpy(features).float()
    plain = PlainTrainer(network, in_float32, train.text, settings)
    plain_batches = chain.from_iterable(cycle([plain.loader]))
    steps = 8 if DEVICE.type == "cpu" else 64

    def compare_training(name, trainer):
        def ours():
            trainer.train(trainer.batches())
            return len(train.text.caption_starts) - 1

        ratios[name] = side_by_side(
            name, "captions", lambda: plain.train(islice(plain_batches, steps)), ours
        )
        say(f"{'':16}validation loss {validation_loss(trainer.average, val)['val_loss']:.3f}")

    ratios = {}
    if DEVICE.type == "cpu":
        compare_training("sampled", Trainer(copy.deepcopy(network), train, settings, seed=0))
    # `train` computes the baseline's very gradients.
    trainer = Trainer(network, train, replace(settings, sampled_softmax=False), seed=0)
    compare_training("train", trainer)

    longest, theirs, ours = train.text.longest_draft, [], []
    plain_network = PlainNetwork(trainer.average).eval()

    def decode_theirs():
        theirs[:] = [
            vocabulary.decode(plain_network.caption(image.to(DEVICE), longest, BEAMS))
            for image in in_float32[-VAL_IMAGES:]
        ]
        return len(theirs)

    def decode_ours():
        ours[:] = beam_captions(trainer.average, val.activations, len(val), vocabulary, longest)
        return len(ours)

    ratios["decode"] = side_by_side("decode", "images", decode_theirs, decode_ours)
    cider = Cider(sentences[-VAL_IMAGES:])
    same = np.mean([a == b for a, b in zip(ours, theirs, strict=True)])
    our_cider, their_cider = (cider.score(captions).mean() for captions in (ours, theirs))
    say(f"{'':16}{same:.0%} the same; CIDEr {our_cider:.3f} against {their_cider:.3f}")
    return ratios


def score(dataset):
    from pycocoevalcap.cider.cider import Cider as Official

    from trainables.metrics.tokenizer import tokenize

    # Each validation image's own five references, and a caption of itself or of the one before.
    references = [[tokenize(text) for text in group] for group in dataset.split("val").captions]
    captions = [" ".join(references[row - row % 2][0]) for row in range(len(references))]
    joined = {row: [" ".join(words) for words in group] for row, group in enumerate(references)}
    prepared, scores = Cider(references), {}

    def theirs():
        scores["theirs"] = Official().compute_score(
            joined, {i: [c] for i, c in enumerate(captions)}
        )[1]
        return len(captions)

    def ours():
        scores["ours"] = prepared.score([caption.split() for caption in captions])
        return len(captions)

    ratio = side_by_side("score", "images", theirs, ours)
    gap = np.abs(scores["ours"] - scores["theirs"]).max()
    say(f"{'':16}the largest difference is {gap:.0e}")
    assert gap < 1e-6
    return ratio


def features(dataset, count=64):
    import timm
    from torch.utils.data import DataLoader
    from torchvision import transforms
    from torchvision.datasets import ImageFolder

    from trainables.data.images import read_image
    from trainables.encoders.catalogue import load_encoder

    encoder = load_encoder("efficientnet-b0")
    spec, pooled = encoder.spec, {}
    network = timm.create_model(spec.architecture, pretrained=True, num_classes=0).eval().to(DEVICE)
    resize = transforms.Resize((spec.size,) * 2, transforms.InterpolationMode.BICUBIC)
    steps = [resize, transforms.ToTensor(), transforms.Normalize(spec.mean, spec.std)]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "photos", f"{row:04}.jpg") for row in range(count)]
        paths[0].parent.mkdir()
        for row, path in enumerate(paths):
            read_image(dataset.image_bytes(row)).resize((500, 375)).save(path, quality=90)
        # Small batches suit the baseline too: on a CPU, 8 is quicker than the usual 32.
        loader = DataLoader(
            ImageFolder(folder, transforms.Compose(steps)), 8 if DEVICE.type == "cpu" else 64
        )

        @torch.no_grad()
        def theirs():
            pooled["theirs"] = torch.cat([network(pixels.to(DEVICE)).cpu() for pixels, _ in loader])
            return count

        def ours():
            pooled["ours"] = torch.cat([b[0][:, 0] for b in encoder.encode(map(read_image, paths))])
            return count

        ratio = side_by_side("features", "images", theirs, ours)
    shared = pooled["ours"][:, : network.num_features].float()
    similarity = torch.cosine_similarity(shared, pooled["theirs"]).mean()
    say(f"{'':16}mean cosine similarity {similarity:.4f}")
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path, help="Flickr8k's folder")
    source.add_argument("--generated", action="store_true", help="use noise of the same shapes")
    parser.add_argument("--threads", type=int, default=1, help="for each side; a trial has one")
    parser.add_argument("--long", action="store_true", help="also time whole sweeps")
    parser.add_argument("--minutes", type=float, default=15, help="for each baseline sweep")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    say(f"{DEVICE}, {options.threads} thread(s), {fast_dtype(DEVICE)}")
    if options.generated:
        ratios = train_and_decode(generated())
    else:
        from trainables.data.dataset import load_dataset

        dataset = load_dataset(options.data)
        ratios = train_and_decode(flickr8k(dataset))
        ratios |= {"score": score(dataset), "features": features(dataset)}
        if options.long:
            from benchmarks.whole_sweep import compare_sweeps

            ratios |= compare_sweeps(dataset, options.minutes, say)
    if options.json:
        print(json.dumps(ratios))


if __name__ == "__main__":
    main()
