"""Packs `model/` as an MLflow pyfunc: weights and source code, with nothing pickled."""

import warnings
from importlib.metadata import version
from pathlib import Path

from mlflow import pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

import trainables

# The code of `trainables` travels with the model, so these are all that it needs to be served.
PACKAGES = (
    "efficientnet-pytorch",
    "mlflow",
    "numpy",
    "pillow",
    "safetensors",
    "timm",
    "torch",
    "torchvision",
)

# The signature below says as much, and an example would be captioned on every save.
warnings.filterwarnings("ignore", ".*An input example was not provided")


def save_pyfunc(model: Path, destination: Path) -> None:
    pyfunc.save_model(
        destination,
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts={"model": str(model)},
        code_paths=[str(Path(trainables.__file__).parent)],
        signature=ModelSignature(
            Schema([ColSpec("binary", "image")]), Schema([ColSpec("string", "caption")])
        ),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in PACKAGES],
    )
