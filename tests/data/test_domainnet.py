import zipfile
from pathlib import Path

import numpy as np
import pytest

from orchestrator.core.errors import DataError
from orchestrator.data.folds import fold_names, make_folds
from orchestrator.data.sources import open_dataset
from tests.data.benchmark_files import write_domainnet


@pytest.fixture
def folder(tmp_path):
    return write_domainnet(tmp_path / "mine")


def append(file, text):
    file.write_text(file.read_text() + text)


def test_classes_come_from_paths_and_real_is_never_a_target(folder):
    dataset = open_dataset(folder)
    assert (dataset.name, dataset.domains) == ("mine", ("clipart", "real", "sketch"))
    assert fold_names(dataset) == ["clipart", "sketch"]
    assert dataset.vectors[1] == pytest.approx([0.6, 0.8])
    for row, path in enumerate(dataset.images.paths):
        assert path.startswith(
            f"{dataset.domains[dataset.domain_ids[row]]}/{dataset.classes[dataset.labels[row]]}/"
        )
        assert dataset.is_test[row] == path.endswith("3.png")


def test_a_domain_without_enough_unseen_classes_is_a_source_only(folder):
    for file in folder.glob("sketch_*.txt"):
        file.write_text("".join(f"{line}\n" for line in file.read_text().splitlines() if line[7] < "e"))
    dataset = open_dataset(folder)
    assert dataset.source_only == ("real", "sketch")
    assert "only 0 of the 2 unseen classes" in dataset.notes[1]


def test_lists_saved_on_windows_read_the_same(folder):
    before = open_dataset(folder)
    file = folder / "real_train.txt"
    file.write_text(
        "\ufeff" + file.read_text().replace("/", "\\").replace("\n", " \r\n\r\n"), encoding="utf-8"
    )
    after = open_dataset(folder)
    assert (after.fingerprint, after.images.paths) == (before.fingerprint, before.images.paths)


def test_overlap_is_only_noted(folder):
    append(folder / "real_test.txt", "real/ant/1.png 0\n")
    dataset = open_dataset(folder)
    assert any("repeat an earlier line" in note for note in dataset.notes)
    assert dataset.images.fingerprint()


def test_bad_lines_are_reported_together(folder):
    append(folder / "real_test.txt", "real/../x.png 0\nreal/ant/1.png\n")
    append(folder / "sketch_train.txt", "sketch/yak/1.png 9\n")
    with pytest.raises(DataError, match=r"(?s)real_test.txt, line 7.*line 8.*sketch_train.txt: class 'yak'"):
        open_dataset(folder)


def test_missing_files_and_vectors_are_named(folder):
    np.savez(folder / "class_vectors.npz", ant=[1.0])
    with pytest.raises(DataError, match="'fox' has no vector"):
        open_dataset(folder)
    (folder / "real_test.txt").unlink()
    with pytest.raises(DataError, match=r"real_test\.txt is missing"):
        open_dataset(folder)


class Tripwire:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["w2v_domainnet.npy", "val_classes.npy", "class_vectors.npz"])
def test_unknown_pickles_are_never_opened(folder, name):
    (folder / "class_vectors.npz").rename(folder / "w2v_domainnet.npy")
    save = np.savez if name.endswith("npz") else np.save
    save(folder / name, np.array([Tripwire(folder / "opened")], dtype=object))
    with pytest.raises(DataError, match=name):
        open_dataset(folder)
    assert not (folder / "opened").exists()


def extract(archive, folder, wanted):
    with zipfile.ZipFile(archive) as opened:
        for name in filter(wanted, opened.namelist()):
            (folder / Path(name).name).write_bytes(opened.read(name))


def test_styles_has_four_targets(real_data, tmp_path):
    extract(real_data / "styles.zip", tmp_path, lambda name: name.endswith((".npy", ".txt")))
    dataset = open_dataset(tmp_path)
    assert fold_names(dataset) == ["clipart", "glyph", "outline", "quickdraw"]
    assert np.linalg.norm(dataset.vectors, axis=1) == pytest.approx(np.ones(345), abs=1e-6)
    assert "photo.zip" in dataset.no_images_because


def test_the_real_lists_give_the_published_test_counts(real_data, tmp_path):
    extract(real_data / "styles.zip", tmp_path, lambda name: name.endswith(".npy"))
    extract(
        real_data / "official-metadata.zip",
        tmp_path,
        lambda name: name.startswith("domainnet/") and name.endswith(("_train.txt", "_test.txt")),
    )
    # These two lists are not among the real data, so they are made up at their published lengths.
    kinds = ("ambulance", *np.load(tmp_path / "val_classes.npy")[:2])  # one to train on, two to validate on
    for domain, length in {"quickdraw": 120_750, "real": 120_906}.items():
        lines = (f"{domain}/{kinds[number % 3]}/{number}.png 0\n" for number in range(length))
        (tmp_path / f"{domain}_train.txt").write_text("".join(lines))
    for file in tmp_path.glob("*_test.txt"):
        (tmp_path / file.name.removesuffix("_test.txt")).mkdir()

    dataset = open_dataset(tmp_path)
    assert (dataset.name, len(dataset.labels), dataset.source_only) == ("domainnet", 586_575, ("real",))
    expected = {"clipart": 6317, "infograph": 6195, "painting": 10418, "sketch": 9626}
    folds = make_folds(dataset, list(expected))
    assert {fold.name: (fold.final.eval_labels >= 300).sum() for fold in folds} == expected
    assert {(fold.search.n_seen, fold.final.n_seen) for fold in folds} == {(245, 300)}
