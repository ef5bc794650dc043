"""The loader that `mlflow.pyfunc.load_model` finds through a model folder's MLmodel file."""

from typing import Any

import numpy as np
import pyarrow as pa

from orchestrator.serving.model import Model


class _PythonFunction:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """From image paths, or rows of features, to a data frame with a class, score and seen column."""
        values = np.asarray(model_input)
        are_paths = values.dtype.kind in "OUS"
        ranked = self._model.predict(values.ravel().tolist()) if are_paths else self._model.rank(values)
        rows = [{"class": best.name, "score": best.score, "seen": best.seen} for best, *_ in ranked]
        return pa.Table.from_pylist(rows).to_pandas()


def _load_pyfunc(path: str) -> _PythonFunction:
    return _PythonFunction(Model(path))
