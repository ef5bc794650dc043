"""What a user hands to `predict`: images, folders, features, and a table of new classes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from orchestrator.core.errors import UserError
from orchestrator.data.own.classes import read_classes, unit_rows
from orchestrator.data.own.names import embed_names
from orchestrator.data.own.sheet import column_key
from orchestrator.data.sources.folders import image_files
from orchestrator.serving.model import Model

NAMES_CHECKED = 32


def read_inputs(model: Model, paths: Sequence[Path]) -> tuple[list[str], np.ndarray]:
    """A title and a row of features for each sample. A .npy file gives its rows, titled file:row."""
    arrays = [path for path in paths if path.suffix.lower() == ".npy"]
    if not arrays:
        images = [str(image) for path in paths for image in _images(path)]
        return images, model.embed(images)
    if len(paths) > 1:
        raise UserError("Give either images, or one .npy file of features.")
    try:
        features = np.atleast_2d(np.load(arrays[0], mmap_mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{arrays[0]} is not a NumPy array of numbers: {error}") from None
    return [f"{arrays[0]}:{row}" for row in range(len(features))], features


def _images(path: Path) -> Iterator[Path]:
    found = image_files(path) if path.is_dir() else [path]
    if not found:
        raise UserError(f"There are no images in {path}")
    yield from found


def read_new_classes(model: Model, path: Path) -> tuple[list[str], np.ndarray]:
    """Names and unit vectors, from a table like classes.csv. Named attributes are matched by name."""
    table, card = read_classes(path), model.card
    if card.text_model and table.attributes is None:
        return list(table.names), _embed_like(model, table.names, card.text_model)
    if card.text_model:
        raise UserError(f"{path}: this model knows classes by their names, so give a class column alone.")
    wanted = [column_key(name) for name in card.attribute_names]
    given = [column_key(name) for name in table.attribute_names]
    if wanted and sorted(wanted) != sorted(given):
        missing = [name for name in card.attribute_names if column_key(name) not in given]
        spare = [name for name in table.attribute_names if column_key(name) not in wanted]
        raise UserError(
            f"{path} must have the model's attributes. Missing: {_few(missing)}. Unknown: {_few(spare)}."
        )
    if table.attributes is None or len(given) != model.n_attributes:
        raise UserError(
            f"{path} has {len(given)} attributes a class, and this model takes {model.n_attributes}, "
            "in the order of its data set's class vectors."
        )
    columns = [given.index(name) for name in wanted] if wanted != given and wanted else slice(None)
    return list(table.names), unit_rows(table.attributes[:, columns])


def _embed_like(model: Model, names: Sequence[str], text_model: str) -> np.ndarray:
    """A text model's name does not pin its weights, so it must first repeat vectors that the model has."""
    known = model.card.seen[:NAMES_CHECKED]
    vectors, expected = embed_names([*known, *names], text_model), model.seen_vectors[: len(known)]
    again = vectors[: len(known)]
    if again.shape != expected.shape or not np.allclose(again, expected, atol=1e-3):
        raise UserError(
            f"The text model {text_model} is not the one that this model was trained with: it gives other "
            "vectors for the classes that the model has. Put the original back, or train again with this one."
        )
    return vectors[len(known) :]


def _few(names: list[str]) -> str:
    listed = ", ".join(names[:8]) or "none"
    return f"{listed} and {len(names) - 8} more" if len(names) > 8 else listed
