"""The code that MLflow saves with a model, and runs to serve it."""

import base64
import binascii
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from trainables.captioner import Captioner
from trainables.errors import UserError


class CaptionModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self._captioner = Captioner.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> list[str]:
        """Captions the column `image`, which holds files' bytes: never paths on the server."""
        try:
            return self._captioner.caption(map(_file, model_input["image"]))
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _file(value: bytes) -> bytes:
    """MLflow decodes the base64 in a request's `dataframe_records`, but not in its `inputs`."""
    try:
        return base64.b64decode(value, validate=True)
    except binascii.Error:
        return bytes(value)


set_model(CaptionModel())
