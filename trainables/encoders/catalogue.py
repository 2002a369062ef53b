"""Finds an encoder's pretrained weights by name."""

import json
from pathlib import Path

import huggingface_hub
import timm
from safetensors import safe_open

from trainables.encoders.encoder import Encoder, EncoderSpec
from trainables.errors import UserError

# Any other name goes to timm as it is.
TIMM_NAMES = {
    "inception-v3": "inception_v3.tv_in1k",
    "efficientnet-b0": "efficientnet_b0.ra_in1k",
    "clip-vit-b32": "vit_base_patch32_clip_quickgelu_224.openai",
}
# It was trained on close crops at 224, so it sees the subjects of a whole photo better enlarged.
IMAGE_SIZES = {"efficientnet_b0.ra_in1k": 320}
# Its repository lacks the file that timm asks for.
CLIP_WEIGHTS = ("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")


def load_encoder(name: str, weights: Path | None = None) -> Encoder:
    """The encoder with its published weights, or with those in a local file. Never random ones.

    `name` may itself be a weights file, if it is named after its architecture or has timm's
    `config.json` beside it.
    """
    if Path(name).is_file():
        name, weights = _architecture_of(Path(name)), Path(name)
    timm_name = TIMM_NAMES.get(name, name)
    if not timm.is_model(timm_name):
        raise UserError(
            f"There is no encoder called {name!r}. Use {', '.join(TIMM_NAMES)} or a timm name, "
            "and give a local file with --encoder-weights."
        )
    if weights and not weights.is_file():
        raise UserError(f"The encoder's weights, {weights}, don't exist.")
    try:
        file = weights or _published_weights(timm_name)
        network = timm.create_model(
            timm_name,
            pretrained=True,
            num_classes=0,
            pretrained_cfg_overlay={"file": str(file), "custom_load": False} if file else None,
        )
    except Exception as error:  # the hub, the network and each file format raise their own kinds
        reason = str(error).strip().partition("\n")[0]
        fix = (
            f"Check that {weights} holds weights for that architecture."
            if weights
            else "Check the connection to huggingface.co, or give a file with --encoder-weights."
        )
        raise UserError(f"Couldn't load the weights of {name}: {reason}\n{fix}") from error
    settings = timm.data.resolve_model_data_config(network)
    size = IMAGE_SIZES.get(timm_name, settings["input_size"][-1])
    spec = EncoderSpec(timm_name, size, settings["mean"], settings["std"])
    reads_text = timm_name == TIMM_NAMES["clip-vit-b32"] and _has_text_half(file)
    return Encoder(spec, dict(network.state_dict()), file if reads_text else None)


def _has_text_half(weights: Path | None) -> bool:
    if not weights or weights.suffix != ".safetensors":
        return False
    with safe_open(weights, "pt") as file:
        return {"text_projection", "visual.proj"} <= set(file.keys())


def _published_weights(timm_name: str) -> Path | None:
    """A file in Hugging Face's cache, or None for timm to fetch one.

    Given no file, timm calls the hub on every run, and takes new weights if they have changed.
    """
    if timm_name == TIMM_NAMES["clip-vit-b32"]:
        return _cached(*CLIP_WEIGHTS) or Path(huggingface_hub.hf_hub_download(*CLIP_WEIGHTS))
    source = timm.get_pretrained_cfg(timm_name)
    if source and source.hf_hub_id and not source.hf_hub_filename:
        return _cached(source.hf_hub_id, "model.safetensors")
    return None


def _cached(repository: str, name: str) -> Path | None:
    found = huggingface_hub.try_to_load_from_cache(repository, name)
    return Path(found) if isinstance(found, str) else None


def _architecture_of(weights: Path) -> str:
    if weights.stem in TIMM_NAMES or timm.is_model(weights.stem):
        return weights.stem
    try:
        return json.loads(weights.with_name("config.json").read_bytes())["architecture"]
    except (OSError, ValueError, KeyError):
        raise UserError(
            f"Nothing says which network {weights} is for. "
            f"Name it: --encoder NAME --encoder-weights {weights}"
        ) from None
