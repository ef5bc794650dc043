"""What the arrays beside the features and the unread columns say about order, roles and the split."""

import numpy as np
import pytest

from orchestrator.core.errors import DataError
from orchestrator.data.sources import open_dataset

ROWS = np.arange(60)
LABELS = ROWS // 5
CLASSES = np.arange(12)
NAMES = np.array([f"c{label}" for label in LABELS])
PATHS = np.array([f"c{row // 5}/{row}.png" for row in ROWS])
FEATURES = np.random.default_rng(0).random((60, 4))
LEXICAL = np.argsort(NAMES, kind="stable")
SPLIT = np.where(ROWS % 5, "train", "test")
ROLES = np.repeat(["train", "val", "test"], 4)


def save_table(file, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    file.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write(root, samples=(), classes=(), **arrays):
    save_table(root / "samples.csv", {"class": NAMES, **dict(samples)})
    vectors = {"class": NAMES[::5], "a": CLASSES / 4, "b": 1 + CLASSES % 3 / 2}
    save_table(root / "classes.csv", vectors | dict(classes))
    np.savez(root / "features.npz", features=FEATURES, **arrays)
    return root


@pytest.mark.parametrize(
    ("samples", "name", "array"),
    [
        ({}, "labels", NAMES[LEXICAL]),
        ({}, "labels", NAMES[LEXICAL].astype("S")[:, None]),
        ({}, "species", np.char.upper(NAMES[LEXICAL])),
        ({}, "paths", PATHS[LEXICAL]),
        ({"path": PATHS}, "paths", PATHS[LEXICAL]),
        ({"filename": PATHS}, "files", np.char.add("/data/", PATHS[LEXICAL])),
    ],
)
def test_features_in_another_order_are_refused(tmp_path, samples, name, array):
    with pytest.raises(DataError, match=f"features.npz:{name} has .* where samples.csv row 12 has"):
        open_dataset(write(tmp_path, samples, **{name: array}))


def test_lists_in_a_torch_file_are_checked(tmp_path):
    import torch

    (write(tmp_path, {"path": PATHS}) / "features.npz").unlink()
    torch.save({"features": torch.tensor(FEATURES), "paths": PATHS[::-1].tolist()}, tmp_path / "features.pt")
    with pytest.raises(DataError, match=r"features\.pt:paths has 'c11/59.png' where samples.csv row 2"):
        open_dataset(tmp_path)


def test_labels_beside_the_features_must_agree_unless_ignored(tmp_path):
    clean = open_dataset(write(tmp_path)).fingerprint
    np.save(tmp_path / "labels.npy", NAMES)
    assert open_dataset(tmp_path).fingerprint == clean
    np.save(tmp_path / "labels.npy", NAMES[LEXICAL])
    (tmp_path / "labels.txt").write_text("\n".join(map(str, ROWS % 12)))
    with pytest.raises(DataError, match=r"(?s)labels\.npy has 'c10' where.*labels\.txt groups the samples"):
        open_dataset(tmp_path)
    (tmp_path / "zsl.toml").write_text('ignore = ["labels.*"]')
    assert open_dataset(tmp_path).fingerprint == clean


def test_numbered_classes_may_be_counted_from_zero_but_not_swapped(tmp_path):
    numbered = {"class": LABELS + 1}, {"class": CLASSES + 1}
    clean = open_dataset(write(tmp_path, *numbered)).fingerprint
    assert open_dataset(write(tmp_path, *numbered, labels=LABELS)).fingerprint == clean
    with pytest.raises(DataError, match="labels has '11' where"):
        open_dataset(write(tmp_path, *numbered, labels=LABELS[LEXICAL] + 1))


def test_arrays_that_agree_or_are_harmless_change_nothing(tmp_path):
    clean = open_dataset(write(tmp_path, {"path": PATHS})).fingerprint
    arrays = {"labels": NAMES, "y": LABELS, "paths": np.char.add("/data/", PATHS), "names": NAMES[::5]}
    others = {"logits": np.ones((60, 12)), "predictions": NAMES[::-1], "backbone": "resnet", "ids": ROWS}
    data = open_dataset(write(tmp_path, {"path": PATHS}, **arrays, **others))
    assert data.fingerprint == clean
    assert any("features.npz:logits" in note for note in data.notes)


@pytest.mark.parametrize(
    ("name", "array", "held"),
    [
        ("split", SPLIT, "a split"),
        ("is_test", ROWS % 5 == 0, "a split"),
        ("test_idx", ROWS[::5], "a split"),
        ("unseen_classes", CLASSES[8:], "the roles"),
        ("is_novel", LABELS >= 8, "the roles"),
    ],
)
def test_arrays_that_state_what_would_be_drawn_are_refused(tmp_path, name, array, held):
    clean = open_dataset(write(tmp_path)).fingerprint
    with pytest.raises(DataError, match=f"features.npz:{name} seems to hold {held}"):
        open_dataset(write(tmp_path, **{name: array}))
    stated = open_dataset(write(tmp_path, {"split": SPLIT}, {"role": ROLES}, **{name: array}))
    assert np.array_equal(stated.is_test, SPLIT == "test")
    (tmp_path / "zsl.toml").write_text(f'ignore = ["features.npz:{name}"]')
    assert open_dataset(write(tmp_path, **{name: array})).fingerprint == clean


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("split", CLASSES // 4),
        ("fold", CLASSES % 5),
        ("zero_shot", CLASSES >= 8),
        *((title, CLASSES // 8) for title in ("test", "train", "is_novel", "is_unseen_class", "Held-Out")),
    ],
)
def test_roles_do_not_become_an_attribute(tmp_path, title, cells):
    with pytest.raises(DataError, match=f"the column '{title}' seems to give roles"):
        open_dataset(write(tmp_path, classes={title: cells}))
    for classes in ({f"attribute:{title}": cells}, {title: cells, "role": ROLES}):
        assert open_dataset(write(tmp_path, classes=classes)).attribute_names == ("a", "b", title)


def test_attributes_with_such_words_are_kept(tmp_path):
    flags = dict.fromkeys(["wing_fold", "seen_at_night", "has_train", "sunset", "set in stone"], CLASSES % 2)
    columns = flags | {"train": CLASSES / 12}
    assert open_dataset(write(tmp_path, classes=columns)).attribute_names == ("a", "b", *columns)


@pytest.mark.parametrize(
    ("title", "cells", "more", "held"),
    [
        ("role", np.where(LABELS >= 8, "unseen", "seen"), {}, "the roles"),
        ("seen", 1 - LABELS // 8, {"split": SPLIT}, "the roles"),
        *((title, ROWS % 2, {}, "a split") for title in ("holdout", "subset", "set", "fold")),
    ],
)
def test_columns_of_samples_that_state_what_would_be_drawn_are_refused(tmp_path, title, cells, more, held):
    with pytest.raises(DataError, match=f"the column '{title}' seems to give {held}.*'ignore:{title}'"):
        open_dataset(write(tmp_path, {title: cells, **more}))
    stated = open_dataset(write(tmp_path, {title: cells, "split": SPLIT}, {"role": ROLES}))
    assert f"Unused columns of samples.csv: {title}." in stated.notes


def test_other_columns_of_samples_change_nothing(tmp_path):
    clean = open_dataset(write(tmp_path)).fingerprint
    columns = {"subset": np.where(ROWS % 2, "day", "night"), "role": np.where(LABELS % 2, "hunter", "prey")}
    assert open_dataset(write(tmp_path, columns | {"blurred": ROWS % 2})).fingerprint == clean
