"""Reads and writes `model/`: safetensors and JSON, with nothing pickled or left outside."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from trainables.decoding.consensus import Decoding, Memory
from trainables.decoding.ensemble import Ensemble
from trainables.decoding.glossary import Glossary
from trainables.encoders.encoder import Encoder, EncoderSpec
from trainables.errors import UserError
from trainables.models.network import Architecture, CaptionNetwork
from trainables.vocabulary import Vocabulary

FORMAT_VERSION = 4


def write_model(folder: Path, encoder: Encoder, ensemble: Ensemble) -> None:
    def write_json(name: str, content: object, indent: int | None = None) -> None:
        (folder / name).write_text(json.dumps(content, ensure_ascii=False, indent=indent), "utf-8")

    def write_tensors(name: str, tensors: dict[str, Tensor]) -> None:
        (folder / name).write_bytes(save({k: t.cpu().contiguous() for k, t in tensors.items()}))

    folder.mkdir(parents=True)
    write_tensors("encoder.safetensors", encoder.weights)
    for index, network in enumerate(ensemble.networks):
        write_tensors(f"network-{index}.safetensors", network.state_dict())
    write_tensors("memory.safetensors", {"features": ensemble.memory.features})
    write_json("memory.json", [list(map(" ".join, group)) for group in ensemble.memory.captions])
    write_json("vocabulary.json", asdict(ensemble.vocabulary))
    if glossary := ensemble.glossary:
        write_json("glossary.json", glossary.words)
        write_tensors(
            "glossary.safetensors", {"vectors": glossary.vectors, "projection": glossary.projection}
        )
    description = {
        "format": FORMAT_VERSION,
        "encoder": asdict(encoder.spec),
        "networks": [asdict(network.architecture) for network in ensemble.networks],
        "decoding": asdict(ensemble.decoding),
        "glossary": bool(glossary),
    }
    write_json("model.json", description, indent=2)


def read_model(folder: Path) -> tuple[Encoder, Ensemble]:
    if not (folder / "model.json").is_file():
        if (folder / "model" / "model.json").is_file():
            return read_model(folder / "model")
        raise UserError(f"{folder} isn't a captune model. Give the model/ folder of a sweep.")
    try:
        return _read(folder)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise UserError(f"The model in {folder} is damaged ({error}). Copy it again.") from error


def _read(folder: Path) -> tuple[Encoder, Ensemble]:
    description = json.loads((folder / "model.json").read_bytes())
    if description["format"] > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a newer captune. Upgrade captune to use it.")
    if description["format"] < 4:
        description["decoding"]["fluent_only"] = False
    if description["format"] < 3:
        description["decoding"]["casting_vote"] = 0
    if description["format"] < 2:
        description["glossary"] = description["decoding"]["finished_only"] = False
    spec = EncoderSpec(**description["encoder"])
    encoder = Encoder(spec, load_file(folder / "encoder.safetensors"))
    networks = []
    for index, fields in enumerate(description["networks"]):
        architecture = Architecture(**fields)
        network = CaptionNetwork(architecture, encoder.top(architecture.tuned_blocks))
        network.load_state_dict(load_file(folder / f"network-{index}.safetensors"))
        networks.append(network.eval())
    vocabulary = json.loads((folder / "vocabulary.json").read_bytes())
    remembered = json.loads((folder / "memory.json").read_bytes())
    glossary = None
    if description["glossary"]:
        words = json.loads((folder / "glossary.json").read_bytes())
        glossary = Glossary(words, **load_file(folder / "glossary.safetensors"))
    return encoder, Ensemble(
        networks,
        Vocabulary(tuple(vocabulary["tokens"]), vocabulary["characters"]),
        Memory(
            load_file(folder / "memory.safetensors")["features"],
            [[caption.split() for caption in group] for group in remembered],
        ),
        Decoding(**description["decoding"]),
        glossary,
    )
