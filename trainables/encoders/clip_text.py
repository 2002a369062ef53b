"""The half of CLIP ViT-B/32 that reads text."""

from collections.abc import Sequence
from pathlib import Path

import torch
from open_clip.tokenizer import SimpleTokenizer
from open_clip.transformer import QuickGELU, TextTransformer
from safetensors.torch import load_file
from torch import Tensor

from trainables.decoding.glossary import Glossary
from trainables.vocabulary import Sentence

TEXTS_AT_ONCE = 128


def clip_glossary(weights: Path, captions: Sequence[Sentence]) -> Glossary:
    """`weights` holds both halves, in OpenCLIP's layout."""
    tensors, tokenise = load_file(weights), SimpleTokenizer()
    reader = TextTransformer(act_layer=QuickGELU).eval()
    reader.load_state_dict({name: tensors[name] for name in reader.state_dict()})

    @torch.no_grad()
    def embed(texts: list[str]) -> Tensor:
        tokens = tokenise(texts)
        ends = tokens.argmax(1)  # the end token has the highest number
        order = ends.argsort()
        # Without its padding to 77 tokens, a short text takes a tenth of the time.
        parts = [
            reader(tokens[rows, : ends[rows].max() + 1]) for rows in order.split(TEXTS_AT_ONCE)
        ]
        return torch.cat(parts)[order.argsort()]

    return Glossary.build(captions, embed, tensors["visual.proj"].float())
