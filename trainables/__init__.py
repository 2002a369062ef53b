"""The captioner: data, encoders, models, training and scores."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainables.captioner import Captioner

__all__ = ["Captioner"]


def __getattr__(name: str) -> Any:
    # On demand, because importing torch takes seconds and most commands don't need it.
    if name == "Captioner":
        from trainables.captioner import Captioner

        return Captioner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
