import itertools
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from orchestrator.core.errors import DataError, UserError
from orchestrator.data.dataset import Role
from orchestrator.data.folds import make_folds
from orchestrator.data.own import assemble
from orchestrator.data.sources import folders

NAMES = ("bus", "car", "ship", "train", "van", "vélo")


def build(root, *levels, each=5):
    for group, parts in enumerate(itertools.product(*levels)):
        folder = root.joinpath(*parts)
        folder.mkdir(parents=True)
        for number in range(each):
            Image.new("RGB", (4, 4), (group, number, 0)).save(folder / f"{number}.png")
    rows = [f"{name},{number},1" for number, name in enumerate(NAMES)]
    (root / "classes.csv").write_text("\n".join(["class,a,b", *rows]), encoding="utf-8")
    return root


def test_class_folders(tmp_path):
    assert not folders.recognises(tmp_path)
    assert folders.recognises(build(tmp_path, NAMES))
    data = folders.read(tmp_path)
    assert (data.classes, data.domains) == (NAMES, ())
    assert [data.images.open(row).getpixel((0, 0))[0] for row in range(30)] == data.labels.tolist()
    (fold,) = make_folds(data)
    assert (len(fold.final.train_rows), len(fold.final.eval_rows)) == (16, 14)


def test_domain_folders(tmp_path):
    build(tmp_path, ["art", "photo", "sketch"], NAMES)
    data = folders.read(tmp_path)
    assert [fold.name for fold in make_folds(data)] == ["art", "photo", "sketch"]
    unseen = [data.classes[label] for label in np.flatnonzero(data.roles == Role.TEST)]
    rows = [f"{name},{'test' if name in unseen else 'train'},{n},1" for n, name in enumerate(NAMES)]
    (tmp_path / "classes.csv").write_text("\n".join(["class,role,a,b", *rows]), encoding="utf-8")
    for name in unseen:
        shutil.rmtree(tmp_path / "photo" / name)
    assert folders.read(tmp_path).source_only == ("photo",)


@pytest.mark.parametrize(
    ("levels", "domains"),
    [
        ([["Train", "test"], NAMES], ()),
        ([["images"], ["train", "val", "test"], NAMES], ()),
        ([NAMES, ["train", "test"]], ()),
        ([["train", "test"], ["art", "photo"], NAMES], ("art", "photo")),
        ([["art", "photo"], ["train", "test"], NAMES], ("art", "photo")),
    ],
)
def test_train_and_test_folders_are_splits(tmp_path, levels, domains):
    data = folders.read(build(tmp_path, *levels, each=1))
    assert (data.classes, data.domains) == (NAMES, domains)
    assert data.is_test.tolist() == ["test" in path.split("/") for path in data.images.paths]


def test_splits_among_domains_are_refused(tmp_path):
    with pytest.raises(DataError, match="extra, test, train mix splits"):
        folders.read(build(tmp_path, ["train", "test", "extra"], NAMES, each=1))


def test_what_systems_leave_behind_changes_nothing(tmp_path):
    clean = folders.read(build(tmp_path, NAMES))
    images = clean.images.fingerprint()
    for junk in (".DS_Store", "bus/Thumbs.db", "bus/._0.png", "__MACOSX/bus/0.png", "car/notes.txt"):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("junk")
    (tmp_path / "vélo").rename(tmp_path / unicodedata.normalize("NFD", "vélo"))
    for path in list(tmp_path.glob("[!_]*/[0-9].png")):
        path.rename(path.with_suffix(".PNG"))
    data = folders.read(tmp_path)
    assert (data.fingerprint, data.images.fingerprint()) == (clean.fingerprint, images)
    assert set(data.notes) - set(clean.notes) == {"Left out, being no images (1): car/notes.txt"}


def test_copies_are_drawn_onto_one_side(tmp_path):
    build(tmp_path, NAMES)
    for path in list(tmp_path.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    for name in NAMES[1:]:
        shutil.copy(tmp_path / "bus/0.png", tmp_path / name / "stray.png")
    data = folders.read(tmp_path)
    content = np.array([(tmp_path / path).read_bytes().hex() for path in data.images.paths])
    assert set(content[data.is_test]).isdisjoint(content[~data.is_test])
    assert len(set(content[~data.is_test])) >= 12


def test_problems_come_together(tmp_path):
    build(tmp_path, [*NAMES, "tram"])
    shutil.copy(tmp_path / "bus/0.png", tmp_path / "loose.png")
    (tmp_path / "car/phone.HEIC").write_text("not readable")
    (tmp_path / "van/link.png").symlink_to("nowhere.png")
    with pytest.raises(DataError) as caught:
        folders.read(tmp_path)
    expected = ["van/link.png", "loose.png: it is 0 folders deep", "'tram'", "car/phone.HEIC"]
    assert all(part in problem for part, problem in zip(expected, caught.value.problems, strict=True))


def test_too_few_classes(tmp_path):
    with pytest.raises(DataError, match="at least three classes"):
        folders.read(build(tmp_path, NAMES[:2]))


def test_names_stand_in_for_attributes(tmp_path, monkeypatch):
    monkeypatch.setattr(assemble, "embed_names", lambda names: np.eye(6)[[NAMES.index(n) for n in names]])
    monkeypatch.setenv("ZSL_TEXT_MODEL", "my-model")
    (build(tmp_path / "words", NAMES) / "classes.csv").unlink()
    data = folders.read(tmp_path / "words")
    assert np.array_equal(data.vectors, np.eye(6))
    assert data.notes[-1].endswith("embedded by my-model.")
    (build(tmp_path / "numbers", "0123") / "classes.csv").unlink()
    with pytest.raises(UserError, match="names are numbers"):
        folders.read(tmp_path / "numbers")
