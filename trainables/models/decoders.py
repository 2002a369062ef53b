"""The choices for `--decoder`. Free of torch, so that the command line can list them quickly."""

from typing import NamedTuple


class Decoder(NamedTuple):
    directions: int = 1
    characters: bool = False
    convolutional: bool = False


DECODERS = {
    "bilstm": Decoder(directions=2),
    "lstm": Decoder(),
    "char": Decoder(characters=True),
    "cnn": Decoder(convolutional=True),
}
