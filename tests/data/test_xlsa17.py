import csv
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import scipy.io
from PIL import Image

from orchestrator.core.errors import DataError, UserError
from orchestrator.core.hashing import digest
from orchestrator.data.folds import make_folds
from orchestrator.data.roles import Role
from orchestrator.data.sources import open_dataset, published
from tests.data.benchmark_files import CLASSES, cells, column, picture, write_xlsa17


def test_rows_labels_and_roles_are_counted_from_zero(tmp_path):
    dataset = open_dataset(write_xlsa17(tmp_path / "mine"))
    assert (dataset.name, dataset.layout) == ("mine", "xlsa17")
    assert dataset.roles.tolist() == [0, 0, 1, 1, 2, 2]
    assert np.flatnonzero(dataset.is_test).tolist() == [4, 9, 14, *range(19, 30)]
    assert dataset.features.load()[:, 0].tolist() == list(range(1, 31))
    assert np.linalg.norm(dataset.vectors, axis=1) == pytest.approx(1)
    assert not dataset.features.official


def test_rows_in_no_split_are_left_out_with_a_note(tmp_path):
    dataset = open_dataset(write_xlsa17(tmp_path, splits={"test_seen_loc": column([10, 15, 20])}))
    assert dataset.features.load()[3:5, 0].tolist() == [4, 6]
    assert "in no split" in dataset.notes[0]


def test_validation_classes_come_from_val_loc_or_are_drawn(tmp_path):
    named = open_dataset(write_xlsa17(tmp_path / "a", splits={"val_loc": column([6, 10])}, validation=None))
    assert named.roles.tolist() == [0, 1, 0, 0, 2, 2]
    drawn = open_dataset(write_xlsa17(tmp_path / "b", validation=None))
    first, second = np.flatnonzero(drawn.roles == Role.VAL)
    assert f"{drawn.classes[first]}, {drawn.classes[second]}" in drawn.notes[0]


@pytest.mark.parametrize("width", [3, 6, 9])
@pytest.mark.parametrize("names", [{}, {"allclasses_names": None}])
def test_matrices_may_lie_either_way(tmp_path, width, names):
    vectors = np.random.default_rng(0).random((6, width))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    features = np.arange(60.0).reshape(30, 2)
    for att, stored in [(vectors, features), (vectors.T, features.T)]:
        write_xlsa17(tmp_path, splits={"att": att, **names}, samples={"features": stored}, validation=None)
        dataset = open_dataset(tmp_path)
        assert dataset.vectors == pytest.approx(vectors)
        assert (dataset.features.width, dataset.features.load().tolist()) == (2, features.tolist())


def test_train_loc_and_val_loc_stand_in_for_trainval_loc_without_their_test_rows(tmp_path):
    parts = {"trainval_loc": None, "train_loc": column(range(1, 11)), "val_loc": column(range(11, 21))}
    dataset = open_dataset(write_xlsa17(tmp_path / "parts", splits=parts, validation=None))
    assert dataset.fingerprint == open_dataset(write_xlsa17(tmp_path / "whole")).fingerprint


def test_awa1_is_not_taken_for_a_wrong_awa2(tmp_path, monkeypatch):
    monkeypatch.setitem(published.BY_CLASS_NAMES, digest(CLASSES), "awa2")
    monkeypatch.setitem(published.COUNTS, "awa1", published.Counts(3, 2, 2, 2, 16, 14))
    monkeypatch.setattr(published, "AWA1_ROWS", 30)
    dataset = open_dataset(write_xlsa17(tmp_path / "AWA1"))
    assert dataset.name == "AWA1"
    assert dataset.notes == ("This is AWA1, which has AWA2's classes and other images.",)
    assert "not the published AWA2" in open_dataset(write_xlsa17(tmp_path / "awa2")).notes[1]


def test_other_files_are_named(tmp_path):
    for name in ("sent_splits.mat", "testclasses.txt"):
        (write_xlsa17(tmp_path) / name).touch()
    (note,) = open_dataset(tmp_path).notes
    assert note.endswith("(1): sent_splits.mat.")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"splits": {"test_seen_loc": column([1, 5])}}, "row 1 is listed more than once"),
        ({"splits": {"test_unseen_loc": column([0])}}, "test_unseen_loc must hold whole numbers"),
        ({"splits": {"test_seen_loc": column([5]), "test_unseen_loc": column([10])}}, "unseen class 'bee'"),
        ({"splits": {"att": None}}, "lacks att"),
        ({"splits": {"att": np.zeros((3, 6))}}, "'ant' is all zeros"),
        ({"samples": {"features": np.ones((29, 5))}}, "a column for each of 30"),
        ({"samples": {"features": None}}, "no features, and no images"),
        ({"validation": "fox\n"}, "'fox' is not one of the seen classes"),
    ],
)
def test_faults_are_named(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        open_dataset(write_xlsa17(tmp_path, **changes))


@pytest.mark.parametrize("keep", [0, 60, 150, 700, -40])
def test_a_truncated_file_is_named(tmp_path, keep):
    file = write_xlsa17(tmp_path) / "res101.mat"
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(DataError, match=r"res101\.mat"):
        open_dataset(tmp_path)


def test_features_are_checked_only_when_loaded(tmp_path):
    features = np.ones((5, 30))
    features[2, 6] = np.nan
    dataset = open_dataset(write_xlsa17(tmp_path, samples={"features": features}))
    with pytest.raises(DataError, match="sample 7 has NaN"):
        dataset.features.load()


def test_images_are_found_where_the_message_says(tmp_path):
    folder = write_xlsa17(tmp_path / "mine")
    assert str(folder / "images/ant/1.png") in open_dataset(folder).no_images_because
    picture(folder / "images/ant/1.png", (1, 2, 3))
    assert open_dataset(folder).images.open(0).getpixel((0, 0)) == (1, 2, 3)


def test_a_whole_tree_needs_a_benchmark(tmp_path):
    for name in ("CUB", "SUN"):
        write_xlsa17(tmp_path / "xlsa17/data" / name)
    for path in (tmp_path, tmp_path / "xlsa17", tmp_path / "xlsa17/data"):
        assert open_dataset(path, "sun").name == "SUN"
    with pytest.raises(UserError, match="several data sets"):
        open_dataset(tmp_path)
    with pytest.raises(UserError, match="does not hold apy"):
        open_dataset(tmp_path, "apy")


def test_opening_data_does_not_import_torch():
    code = "import sys, orchestrator.data.locate; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


# trainval, seen test, unseen test; then train and val inside trainval
SIZES = {
    "CUB": (7057, 1764, 2967, 4702, 2355),
    "SUN": (10320, 2580, 1440, 9280, 1040),
    "AWA2": (23527, 5882, 7913, 16187, 7340),
    "APY": (5932, 1483, 7924, 4906, 1026),
}


@pytest.fixture(scope="module")
def metadata(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("metadata")
    with zipfile.ZipFile(real_data / "official-metadata.zip") as archive:
        archive.extractall(folder)
    return folder


def real_set(metadata, root, name, release=2020, with_files=False):
    """The real splits and row order, with one number for each row's features."""
    folder = shutil.copytree(metadata / f"xlsa17-{release}" / name, root / "xlsa17/data" / name)
    with (metadata / "res101-rows" / f"{name}.csv").open() as file:
        rows = list(csv.DictReader(file))
    variables = {"features": np.ones((1, len(rows))), "labels": column([int(row["label"]) for row in rows])}
    if with_files:
        variables["image_files"] = cells([f"/elsewhere/{name}/images//{row['image_file']}" for row in rows])
    scipy.io.savemat(folder / "res101.mat", variables)
    return folder, rows


@pytest.mark.parametrize("name", SIZES)
def test_every_release_gives_the_same_leak_free_folds(metadata, tmp_path, name):
    keys = set()
    for release in (2018, 2019, 2020):
        folder, rows = real_set(metadata, tmp_path / str(release), name, release)
        dataset = open_dataset(folder)
        assert not published.differences(dataset, name.lower())
        (fold,) = make_folds(dataset)
        keys.add((fold.search.key, fold.final.key))
    assert len(keys) == 1

    search, final = fold.search, fold.final
    seen_test, seen_val = (final.eval_labels < final.n_seen), (search.eval_labels < search.n_seen)
    train = len(search.train_rows) + seen_val.sum()
    assert (len(final.train_rows), seen_test.sum(), (~seen_test).sum(), train, (~seen_val).sum()) == SIZES[
        name
    ]
    assert {rows[row]["split"] for row in (*search.train_rows, *search.eval_rows)} == {"trainval"}
    assert {rows[row]["trainval_part"] for row in search.eval_rows[~seen_val]} == {"val"}


@pytest.mark.parametrize(
    ("name", "place"),
    [("CUB", "CUB_200_2011/images"), ("SUN", "SUN/images"), ("AWA2", "Animals_with_Attributes2/JPEGImages")],
)
def test_real_rows_are_matched_to_images(metadata, tmp_path, name, place):
    folder, rows = real_set(metadata, tmp_path, name, with_files=True)
    picture(tmp_path / place / rows[0]["image_file"])
    images = open_dataset(folder).images
    assert images.root == tmp_path / place
    assert list(images.paths) == [row["image_file"] for row in rows]


def test_apy_is_cropped_to_its_boxes(metadata, tmp_path):
    folder, rows = real_set(metadata, tmp_path, "APY", with_files=True)
    for row in (rows[0], rows[14220]):
        (tmp_path / row["image_file"]).parent.mkdir(parents=True)
        Image.new("RGB", (500, 450)).save(tmp_path / row["image_file"])
    assert "attribute_data" in open_dataset(folder).no_images_because
    shutil.copytree(metadata / "annotations/aPY/attribute_data", tmp_path / "attribute_data")

    dataset = open_dataset(folder)
    assert list(dataset.images.paths) == [row["image_file"] for row in rows]
    listed = np.array([[int(row[edge]) for edge in ("xmin", "ymin", "xmax", "ymax")] for row in rows])
    differs = (dataset.images.boxes != listed - [1, 1, 0, 0]).any(axis=1)
    assert np.flatnonzero(differs).tolist() == [14220, 14905]
    assert dataset.images.open(0).size == (418, 333)
    assert dataset.images.open(14220).size == (500, 450)
    assert "1,089 photos" in dataset.notes[0]
    assert "mug_308.jpg, bag_227.jpg" in dataset.notes[1]


def test_logits_do_not_pass_for_the_official_features(real_data):
    dataset = open_dataset(real_data / "cub-logits", "cub")
    assert (dataset.name, dataset.features.width, dataset.features.official) == ("cub-logits", 1000, False)
    assert "official" not in dataset.features.source
