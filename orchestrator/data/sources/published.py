"""What the five benchmarks' authors published about them, to check a copy against."""

from typing import NamedTuple

from orchestrator.data.dataset import Dataset
from orchestrator.data.roles import Role


class Counts(NamedTuple):
    attributes: int
    train_classes: int
    validation_classes: int
    unseen_classes: int
    training_samples: int
    test_samples: int


COUNTS = {
    "cub": Counts(312, 100, 50, 50, 7_057, 1_764 + 2_967),
    "sun": Counts(102, 580, 65, 72, 10_320, 2_580 + 1_440),
    "awa2": Counts(85, 27, 13, 10, 23_527, 5_882 + 7_913),
    "awa1": Counts(85, 27, 13, 10, 19_832, 4_958 + 5_685),
    "apy": Counts(64, 15, 5, 12, 5_932, 1_483 + 7_924),
    "domainnet": Counts(300, 245, 55, 45, 409_832, 176_743),
}

# The digest of `allclasses_names`, which is the same in every release of xlsa17.
BY_CLASS_NAMES = {
    "a44bd437fee9ba5f": "cub",
    "95113ba8fb13c727": "sun",
    "f0f124e3c7994521": "awa2",
    "cc76ef8b1aad4d01": "apy",
}

AWA1_ROWS = 30_475  # it has AWA2's classes, and other images

# The 1-based labels of the classes in valclasses1.txt, for copies that lack that file.
VALIDATION_LABELS = {
    "cub": (
        3, 4, 12, 32, 37, 40, 42, 44, 45, 49, 52, 53, 55, 58, 64, 71, 77, 82, 83, 84, 92, 101, 102, 105, 110,
        111, 113, 115, 117, 121, 130, 133, 135, 137, 138, 140, 143, 145, 146, 148, 155, 158, 161, 163, 168,
        170, 173, 175, 184, 186,
    ),
    "sun": (
        13, 31, 34, 40, 51, 59, 60, 68, 101, 121, 149, 150, 163, 167, 174, 187, 201, 202, 204, 218, 231, 248,
        249, 251, 290, 292, 295, 306, 334, 349, 350, 366, 373, 389, 397, 404, 420, 422, 459, 464, 468, 487,
        496, 498, 517, 546, 563, 565, 573, 580, 583, 597, 600, 608, 617, 633, 656, 658, 666, 668, 677, 684,
        692, 698, 705,
    ),
    "awa2": (4, 5, 12, 15, 16, 20, 21, 25, 26, 29, 39, 40, 48),
    "apy": (1, 18, 24, 31, 32),
}  # fmt: skip


def differences(dataset: Dataset, benchmark: str) -> list[str]:
    """Each count in which the data set departs from the published benchmark."""
    found = Counts(
        attributes=dataset.vectors.shape[1],
        train_classes=int((dataset.roles == Role.TRAIN).sum()),
        validation_classes=int((dataset.roles == Role.VAL).sum()),
        unseen_classes=int((dataset.roles == Role.TEST).sum()),
        training_samples=int((~dataset.is_test).sum()),
        test_samples=int(dataset.is_test.sum()),
    )
    return [
        f"{have:,} {what.replace('_', ' ')} where the published {benchmark} has {want:,}"
        for what, have, want in zip(Counts._fields, found, COUNTS[benchmark], strict=True)
        if have != want
    ]
