"""A data set of the user's own, written out as tables that state its roles and its split."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from orchestrator.core.errors import UserError
from orchestrator.core.store import writing
from orchestrator.data.dataset import Dataset, OwnFiles
from orchestrator.data.own.boxes import BOX
from orchestrator.data.own.sheet import tables_named
from orchestrator.data.roles import Role


def write_tables(dataset: Dataset, folder: Path) -> list[Path]:
    """Makes `folder` a data set with the same split, and gives the new files. It overwrites none.

    The data's own folder gets only the tables that something was drawn for. Any other gets both,
    and links to the features and the settings.
    """
    origin, folder = dataset.origin, folder.expanduser().resolve()
    if origin is None:
        raise UserError(f"Only tables and folders of images can be written out, not {dataset.layout} data.")
    in_place = folder == origin.root
    if origin.root in folder.parents:
        raise UserError(
            f"Tables in {folder} would become part of the data. Give the data's folder, or one outside it."
        )
    tables = {}
    if origin.drew_test_list or not in_place:
        tables["samples"] = _samples(dataset, origin, in_place)
    if origin.drew_roles or not in_place:
        tables["classes"] = _classes(dataset, origin)
    links = {} if in_place else {folder / file.name: file for file in origin.companions}
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        taken = [file for stem in tables for file in tables_named(folder, stem)]
        if taken := taken + [link for link in links if link.is_symlink() or link.exists()]:
            raise UserError(
                f"{folder} already has {' and '.join(file.name for file in taken)}, and no file is "
                "overwritten. Give --write-split a new folder."
            )
        for link, target in links.items():
            link.symlink_to(target)
        for stem, content in tables.items():
            with (folder / f"{stem}.csv").open("xb") as file:
                file.write(content)
    return [*(folder / f"{stem}.csv" for stem in tables), *links]


def _samples(dataset: Dataset, origin: OwnFiles, in_place: bool) -> bytes:
    columns: dict[str, Sequence[object]] = {}
    if origin.paths is not None:
        columns["path"] = origin.paths if in_place else [origin.root / path for path in origin.paths]
    columns["class"] = [dataset.classes[label] for label in dataset.labels]
    if dataset.domains:
        columns["domain"] = [dataset.domains[domain] for domain in dataset.domain_ids]
    columns["split"] = ["test" if is_test else "train" for is_test in dataset.is_test]
    if origin.boxes is not None:
        for title, edges in zip(BOX, origin.boxes.T.tolist(), strict=True):
            columns[title] = ["" if np.isnan(edge) else edge for edge in edges]
    return _as_csv([list(columns), *zip(*columns.values(), strict=True)])


def _classes(dataset: Dataset, origin: OwnFiles) -> bytes:
    values = [[]] * len(dataset.classes) if origin.attributes is None else origin.attributes.tolist()
    rows = (
        [name, Role(role).name.lower(), *attributes]
        for name, role, attributes in zip(dataset.classes, dataset.roles, values, strict=True)
    )
    return _as_csv([["class", "role", *origin.attribute_titles], *rows])


def _as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    try:
        return text.getvalue().encode()
    except UnicodeEncodeError as error:
        place = error.object[max(error.start - 40, 0) : error.end + 20]
        raise UserError(f"A file's name is not UTF-8, near {place!a}. Rename it.") from None
