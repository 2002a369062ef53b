"""The code that MLflow saves with a model, and runs to serve it."""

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
            return self._captioner.caption([bytes(image) for image in model_input["image"]])
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


set_model(CaptionModel())
