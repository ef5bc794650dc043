"""Small files in the benchmarks' formats."""

import io
import tarfile
import zipfile

import numpy as np
import scipy.io
from PIL import Image

CLASSES = ["ant", "bee", "cat", "dog", "eel", "fox"]  # the last two are unseen


def cells(strings):
    return np.array(strings, dtype=object).reshape(-1, 1)


def column(numbers):
    return np.array(numbers, dtype=np.uint16).reshape(-1, 1)


def picture(path, colour=(200, 0, 0)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), colour).save(path)


def write_xlsa17(folder, width=5, splits=None, samples=None, validation="cat\ndog\n"):
    """Five rows a class; the fifth of each seen class is a test row. A change of None drops a variable."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    labels, rows = np.repeat(np.arange(1, 7), 5), np.arange(1, 31)
    files = [f"/home/author//{CLASSES[label - 1]}/{row}.png" for row, label in enumerate(labels, 1)]
    contents = {
        "att_splits.mat": {
            "att": random.random((3, 6)),
            "allclasses_names": cells(CLASSES),
            "trainval_loc": column(rows[(labels <= 4) & (rows % 5 > 0)]),
            "test_seen_loc": column([5, 10, 15, 20]),
            "test_unseen_loc": column(rows[labels > 4]),
        }
        | (splits or {}),
        "res101.mat": {
            "features": np.tile(rows.astype(float), (width, 1)),
            "labels": column(labels),
            "image_files": cells(files),
        }
        | (samples or {}),
    }
    for name, variables in contents.items():
        scipy.io.savemat(folder / name, {key: value for key, value in variables.items() if value is not None})
    if validation:
        (folder / "valclasses1.txt").write_text(validation)
    return folder


def write_domainnet(folder, domains=("sketch", "real", "clipart")):
    """Three images a class and domain; the third is in the test list."""
    folder.mkdir(parents=True, exist_ok=True)
    for part, names in {"train": CLASSES[:2], "val": CLASSES[2:4], "test": CLASSES[4:]}.items():
        np.save(folder / f"{part}_classes.npy", np.array(names))
    np.savez(folder / "class_vectors.npz", **{name: [3.0 * index, 4.0] for index, name in enumerate(CLASSES)})
    for domain in domains:
        for part, numbers in {"train": (1, 2), "test": (3,)}.items():
            files = [f"{domain}/{name}/{number}.png" for name in CLASSES for number in numbers]
            (folder / f"{domain}_{part}.txt").write_text("".join(f"{file} 0\n" for file in files))
            for file in files:
                picture(folder / file)
    return folder


def contents_of(folder):
    return {
        f.relative_to(folder).as_posix(): f.read_bytes() for f in sorted(folder.rglob("*")) if f.is_file()
    }


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    """A member whose content is a string is a link to that path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
