"""Generated data of any size, so that nothing is downloaded."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

ROLES = ("train", "train", "val", "test")


def _write_tables(folder: Path, attributes: np.ndarray, labels: np.ndarray, domains: int) -> None:
    with (folder / "classes.csv").open("w", newline="") as file:
        header = ["class", "role", *(f"a{i}" for i in range(attributes.shape[1]))]
        csv.writer(file).writerows(
            [header, *([f"c{c:04}", ROLES[c % 4], *row] for c, row in enumerate(attributes))]
        )
    with (folder / "samples.csv").open("w", newline="") as file:
        copies = np.arange(len(labels)) // len(attributes)
        rows = [[f"{i}.jpg", f"c{c:04}", f"d{copies[i] % domains}"] for i, c in enumerate(labels)]
        csv.writer(file).writerows([["path", "class", "domain"], *rows])


def write_features(
    folder: Path, rows: int, classes: int, attributes: int, width: int, domains: int = 1
) -> None:
    """Rectified noisy features of a few hidden factors, which the attributes describe."""
    random, labels = np.random.default_rng(0), np.arange(rows) % classes
    factors = random.normal(size=(classes, 16))
    clean = (factors[labels] + random.normal(size=(rows, 16))).astype(np.float32)
    features = clean @ random.standard_normal((16, width), np.float32) / 4
    np.save(
        folder / "features.npy", np.maximum(features + random.standard_normal(features.shape, np.float32), 0)
    )
    _write_tables(folder, factors @ random.normal(size=(16, attributes)), labels, domains)


def write_images(folder: Path, rows: int, domains: int = 1) -> None:
    """JPEGs of 500 x 375 with the detail of photographs, whose colour tells the class."""
    random, labels = np.random.default_rng(0), np.arange(rows) % 40
    colours = random.uniform(-1, 1, (40, 3))
    for row, label in enumerate(labels):
        coarse = 128 + 60 * colours[label] + random.normal(0, 8, 3) + random.normal(0, 30, (94, 125, 3))
        image = Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((500, 375))
        image.save(folder / f"{row}.jpg", quality=90)
    _write_tables(folder, colours, labels, domains)


def write_domains(folder: Path, rows: int, classes: int, attributes: int, domains: int) -> None:
    """DomainNet's layout. The files of a class and domain are links to one small JPEG."""
    random, names = np.random.default_rng(0), [f"c{label:04}" for label in range(classes)]
    np.savez(folder / "class_vectors.npz", **{name: random.normal(size=attributes) for name in names})
    for role in set(ROLES):
        np.save(
            folder / f"{role}_classes.npy", [name for c, name in enumerate(names) if ROLES[c % 4] == role]
        )
    for domain in range(domains):
        lines = []
        for label, name in enumerate(names):
            (home := folder / f"d{domain}" / name).mkdir(parents=True)
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(home / "0.jpg")
            for copy in range(len(range(domain * classes + label, rows, domains * classes))):
                if copy:
                    (home / f"{copy}.jpg").hardlink_to(home / "0.jpg")
                lines.append(f"d{domain}/{name}/{copy}.jpg {label}\n")
        (folder / f"d{domain}_test.txt").write_text("".join(lines[::3]))
        (folder / f"d{domain}_train.txt").write_text("".join(lines[1::3] + lines[2::3]))
