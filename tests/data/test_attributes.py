import numpy as np
import pytest

from orchestrator.core.errors import DataError
from orchestrator.data.sources import open_dataset
from orchestrator.data.sources.table import read_classes, unit_rows

CLASSES = np.arange(12)
RANDOM = np.random.default_rng(0)
FRACTIONS = RANDOM.random((12, 6)).round(3)
PERCENTAGES = (100 * RANDOM.random((12, 40)) ** np.arange(1, 41)).round(2)
BINARY = np.column_stack([np.ones(12), RANDOM.integers(0, 2, (12, 9))])


def write(folder, values, **more):
    np.save(folder / "features.npy", np.arange(120.0).reshape(60, 2))
    (folder / "samples.csv").write_text("class\n" + "".join(f"c{row // 5:02}\n" for row in range(60)))
    rows = [["class", *more, *(f"a{column}" for column in range(values.shape[1]))]]
    rows += [[f"c{c:02}", *(cells[c] for cells in more.values()), *values[c]] for c in CLASSES]
    (folder / "classes.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return folder


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("species_id", 1000 + 37 * CLASSES),
        ("genusID", CLASSES // 3),
        ("Index", CLASSES * 1.0),
        ("Unnamed: 0.1", CLASSES),
        ("wnid", [f"n0{c}" for c in CLASSES]),
        ("n_images", [5] * 12),
        ("ignore:year", 1990 + CLASSES),
    ],
)
def test_bookkeeping_columns_are_no_attributes(tmp_path, title, cells):
    write(tmp_path, FRACTIONS, **{title: cells})
    assert np.array_equal(open_dataset(tmp_path).vectors, unit_rows(FRACTIONS))
    assert np.array_equal(read_classes(tmp_path / "classes.csv").attributes, FRACTIONS)


@pytest.mark.parametrize(
    ("values", "title", "cells"),
    [
        (PERCENTAGES, "species", 1 + CLASSES * 5 % 12),
        (PERCENTAGES, "year", 1990 + CLASSES // 2),
        (PERCENTAGES, "sightings", 100 * (CLASSES // 2)),
        (BINARY, "taxon", 90_000 + CLASSES // 2),
        (FRACTIONS, "grams", 10.5 * CLASSES),
        (BINARY, "is_unseen", CLASSES % 2),
    ],
)
def test_a_column_unlike_the_others_is_refused_until_it_is_declared(tmp_path, values, title, cells):
    with pytest.raises(DataError, match=f"the column '{title}' .*'attribute:{title}'"):
        open_dataset(write(tmp_path, values, **{title: cells}))
    declared = open_dataset(write(tmp_path, values, **{f"attribute:{title}": cells}))
    assert declared.attribute_names[0] == title
    assert np.array_equal(declared.vectors, unit_rows(np.column_stack([cells, values])))


@pytest.mark.parametrize(
    ("values", "more"),
    [
        (PERCENTAGES, {}),
        (PERCENTAGES.round(), {}),
        (BINARY, {"num_legs": 2 * (CLASSES % 5), "has_id": CLASSES % 2}),
        (FRACTIONS, {"refractive_index": 1 + CLASSES / 10}),
        (RANDOM.normal(size=(12, 64)) * [50, *[1] * 63], {}),
        (np.argsort(FRACTIONS, axis=0) + 1.0, {}),
    ],
    ids=["percentages", "whole percentages", "binary", "an index", "an embedding", "ranks"],
)
def test_real_attributes_are_kept(tmp_path, values, more):
    vectors = open_dataset(write(tmp_path, values, **more)).vectors
    assert np.array_equal(vectors, unit_rows(np.column_stack([*more.values(), values])))
