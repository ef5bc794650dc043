import subprocess
import sys
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.ft2font import FT2Font

from orchestrator.core.errors import DataError
from orchestrator.data.folds import make_folds
from orchestrator.data.roles import Role
from orchestrator.data.sources import demo, lettering


@pytest.fixture(scope="module")
def data():
    return demo.read()


@pytest.fixture(scope="module")
def pixels(data):
    return np.stack([np.asarray(data.images.open(row)) for row in range(len(data.images))])


def test_it_is_a_labelled_demo_with_four_targets(data, pixels):
    assert data.name == "demo"
    assert data.notes[0].startswith("Demo data")
    assert np.bincount(data.roles).tolist() == [83, 20, 20]
    assert pixels.shape == (len(data.labels), 32, 32, 3)
    assert [fold.name for fold in make_folds(data)] == ["italic", "mono", "sans", "serif"]


def test_vectors_are_base_letter_case_and_mark(data):
    vector = dict(zip(data.classes, data.vectors, strict=True))
    shared = [3 * float(vector["é"] @ vector[other]) for other in "éÉèáÁÔ"]
    assert shared == pytest.approx([3, 2, 2, 2, 1, 0])
    assert len(np.unique(data.vectors, axis=0)) == len(data.classes)


def test_held_out_classes_are_new_combinations_of_trained_parts(data):
    parts = [unicodedata.normalize("NFD", letter) for letter in data.classes]
    trained = Counter("".join(own for own, role in zip(parts, data.roles, strict=True) if role == Role.TRAIN))
    assert min(trained[part] for part in "".join(parts)) >= 3


@pytest.mark.parametrize("typeface", lettering.TYPEFACES)
def test_each_font_has_each_glyph(data, typeface):
    font = FT2Font(str(lettering.font_file(typeface)))
    assert all(font.get_char_index(ord(letter)) for letter in data.classes)
    with pytest.raises(DataError, match="no glyph"):
        lettering.draw("鳥", typeface, seed=0)


def test_rows_differ_and_repeat_in_threads(data, pixels):
    assert len({image.tobytes() for image in pixels}) == len(pixels)
    rows = list(range(len(pixels)))[::-23]
    lettering._glyph.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(np.stack(list(pool.map(demo.read().images.open, rows))), pixels[rows])


def test_the_fingerprint_follows_fonts_and_drawing(data, monkeypatch):
    seen = {data.images.fingerprint(), demo.read().images.fingerprint()}
    monkeypatch.setattr(lettering, "DRAWING_VERSION", -1)
    seen.add(data.images.fingerprint())
    monkeypatch.setitem(lettering.TYPEFACES, "sans", "DejaVuSans-Bold.ttf")
    seen.add(data.images.fingerprint())
    assert len(seen) == 3


def test_raw_pixels_transfer_to_new_classes_in_a_new_domain(data, pixels):
    flat = pixels[..., 0].reshape(len(pixels), -1) / 255
    for fold in make_folds(data):
        split = fold.search
        inputs = flat - flat[split.train_rows].mean(axis=0)
        train, targets = inputs[split.train_rows], split.seen_vectors[split.train_labels]
        weights = np.linalg.solve(train.T @ train + 30 * np.eye(flat.shape[1]), train.T @ targets)
        new = split.eval_labels >= split.n_seen
        scores = (inputs[split.eval_rows[new]] @ weights + targets.mean(axis=0)) @ split.unseen_vectors.T
        assert 0.3 < np.mean(scores.argmax(axis=1) + split.n_seen == split.eval_labels[new]) < 0.9


def test_reading_data_does_not_import_torch():
    code = "from orchestrator.data.sources import demo, folders, table\n"
    code += "import sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
