"""The roles of classes."""

from enum import IntEnum


class Role(IntEnum):
    """What a class is for. Final runs train on TRAIN and VAL classes; TEST classes are the unseen ones."""

    TRAIN = 0
    VAL = 1
    TEST = 2
