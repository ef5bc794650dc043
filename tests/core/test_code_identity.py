"""Which edits change a stage's digest, wherever the code was typed."""

import os
import random
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest

import models.geometry
from models.best import KernelRidge
from orchestrator.core.code.identity import code_of
from orchestrator.core.stage import Stage
from orchestrator.core.study_file import load_study_file

CELL = '''
import dataclasses, enum, functools, logging, threading, types
import numpy as np
import pydantic
import torch
from orchestrator.core.stage import Stage

CONSTANT = 1
UNUSED = 1
TABLE = {"a": [1, 2], "b": {"x", "y", "z"}}
ARRAY = np.array([1.0, 2.0])
PRETRAINED = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
PRETRAINED.weight.fill_(0.5)
LOCK, LOG = threading.Lock(), logging.getLogger("mine")
CYCLE = [23]
CYCLE.append(CYCLE)

def plain(x, factor=2, *, shift=3):
    """A docstring."""
    try:
        x = x * factor
    except TypeError:
        x = None
    return [each + CONSTANT + shift for each in x]

@torch.no_grad()
def decorated(x):
    return x + 11

@functools.cache
def cached(x):
    return x + 12

def factory(amount):
    return lambda x: x + amount

made, bound, activation = factory(13), functools.partial(plain, factor=14), torch.relu

class Callable:
    def __call__(self):
        return 15

instance = Callable()
PROXY, COLUMN = types.MappingProxyType({"k": 24}), torch.full((3, 2), 26.0)[:1, 0]
batched = torch.vmap(decorated, chunk_size=27)

@functools.singledispatch
def overloaded(x):
    return x

@overloaded.register
def _(x: int):
    return 28

class Plugin:
    @classmethod
    def all(cls):
        return cls.__subclasses__()

class Found(Plugin):
    SIZE = 29

more = [PROXY, COLUMN, batched, overloaded, Plugin]

@dataclasses.dataclass
class Options:
    depth: int = 16

class Kind(enum.Enum):
    ONE = 17

class Nested(pydantic.BaseModel):
    def apply(self):
        return 18

class Base(torch.nn.Module):
    WIDTH = 19

    @property
    def size(self):
        return 20

    @staticmethod
    def tool():
        return 21

class Head(Base):
    def __init__(self):
        super().__init__()
        self.rate = 22

class Fit(Stage):
    lr: float = 0.25
    nested: Nested = Nested()

    def build(self):
        used = Head(), Options(), Kind.ONE, TABLE, ARRAY, PRETRAINED, LOCK, LOG, CYCLE
        return used, plain, decorated, cached, made, bound, activation, instance, more
'''

EDITS = [
    ("CONSTANT = 1", "CONSTANT = 1.0"),
    ("[1, 2]", "[2, 1]"),
    ('"z"}', '"w"}'),
    ("[1.0, 2.0]", "[1.0, 2.5]"),
    ("fill_(0.5)", "fill_(0.6)"),
    ("factor=2,", "factor=4,"),
    ("shift=3", "shift=4"),
    ("each + CONSTANT", "each - CONSTANT"),
    ("TypeError", "ValueError"),
    ("torch.relu", "torch.tanh"),
    ("Head(Base)", "Head(torch.nn.Module)"),
    *((str(number), "99") for number in [*range(11, 25), *range(26, 30)]),
]
NON_EDITS = [
    ("UNUSED = 1", "UNUSED = 2"),
    ("lr: float = 0.25", "lr: float = 0.5"),  # a setting, which makes another study
    ('"""A docstring."""', ""),
    ("    return x + 11", '    """New."""\n\n    # A comment.\n    return (\n        x + 11\n    )'),
]


@pytest.fixture
def typed(monkeypatch):
    """Runs text as a notebook's cell, in a `__main__` that has no file."""

    def run(text):
        monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
        exec(text, vars(notebook))
        return code_of(notebook.Fit).digest

    return run


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_to_anything_that_a_stage_reaches_is_a_change(typed, old, new):
    assert CELL.count(old) == 1
    assert typed(CELL.replace(old, new)) != typed(CELL)


@pytest.mark.parametrize(("old", "new"), NON_EDITS)
def test_other_edits_are_not(typed, old, new):
    assert CELL.count(old) == 1
    assert typed(CELL.replace(old, new)) == typed(CELL)


def test_a_function_that_is_looked_up_by_name_counts(typed):
    cell = CELL.replace("return used,", "return globals()[self.name],") + "def picked(): return 1"
    assert typed(cell) != typed(f"{cell} + 1")


def test_another_process_finds_the_same_digest(typed):
    script = f"{CELL}\nfrom orchestrator.core.code import identity\nprint(identity.code_of(Fit).digest)"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == [
        typed(CELL)
    ]


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import kit.tools", "return kit.tools.SIGN"),
        ("import kit.tools", "return getattr(kit, self.name).SIGN"),
        ("import importlib", "return importlib.import_module(f'kit.{self.name}').SIGN"),
        ("import importlib; NAME = 'kit.tools'", "return importlib.import_module(NAME).SIGN"),
        ("from kit import tools", "return getattr(tools, self.name)"),
        ("", "import kit.tools; return kit.tools.SIGN"),
        ("", "import kit.tools as tools; return vars(tools)"),
        ("", "from kit import tools; return tools.SIGN"),
        ("", "from kit.tools import SIGN; return SIGN"),
        ("", "from kit import sign; return sign()"),
        ("import importlib", "return importlib.import_module('kit.tools').SIGN"),
    ],
)
def test_a_helper_counts_however_it_is_imported(typed, tmp_path, monkeypatch, top, body):
    cell = f"{top}\nfrom orchestrator.core.stage import Stage\nclass Fit(Stage):\n def build(self):\n  {body}"
    digests = []
    for number, sign in enumerate([1, 1, -1]):
        (package := tmp_path / str(number) / "kit").mkdir(parents=True)
        (package / "__init__.py").write_text("def sign():\n from .tools import SIGN\n return SIGN")
        (package / "tools.py").write_text(f"SIGN = {sign}")
        monkeypatch.syspath_prepend(package.parent)
        monkeypatch.chdir(package.parent)
        digests.append(typed(cell))
        for name in ("kit", "kit.tools"):
            sys.modules.pop(name, None)
    assert digests[0] == digests[1] != digests[2]


def test_a_built_in_method_that_is_patched_in_memory_is_other_code(monkeypatch):
    shipped = code_of(KernelRidge)
    monkeypatch.setattr(models.geometry.Scorer, "forward", lambda self, x: None)
    patched = code_of(KernelRidge)
    assert patched.digest != shipped.digest
    assert (shipped.is_patched, patched.is_patched) == (False, True)
    monkeypatch.undo()
    assert patched.differs_here()  # as a worker would find, which imports the file
    assert not shipped.differs_here()


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import orchestrator", "return orchestrator.Standardise"),
        ("", "from orchestrator import Standardise; return Standardise"),
    ],
)
def test_a_methods_part_counts_when_it_comes_through_the_front_door(typed, monkeypatch, top, body):
    cell = f"{top}\nfrom orchestrator.core.stage import Stage\nclass Fit(Stage):\n def build(self):\n  {body}"
    before = typed(cell)
    monkeypatch.setattr("models.scaling.ROWS_AT_ONCE", 7)
    assert typed(cell) != before


FILE = """
import argparse, random, time
from pathlib import Path
from random import shuffle
import numpy as np
import torch
from rich.progress import Progress
from scipy.stats import norm
from orchestrator.core.stage import Stage

STARTED = time.time()
HERE = Path(__file__).parent
LOG = HERE / f"{STARTED}.log"
UNSEEDED, SEEDED, BAR = np.random.default_rng(), random.Random(31), Progress()
arguments = argparse.Namespace(trials=random.random(), scale=32)

@torch.autocast("cpu", enabled=False)
def tool():
    import sys
    sys.path.insert(0, str(HERE / "lib"))
    import hidden
    return torch.load(HERE / "weights.pt"), hidden

class Fit(Stage):
    def build(self):
        return STARTED, LOG, UNSEEDED, SEEDED, BAR, arguments.scale, shuffle, norm, tool

study = Fit
"""


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Loads a study file from a new folder each time, as after a move and in a new process."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    folders = (tmp_path / str(number) for number in range(9))

    def load(text=FILE, weights="one", hidden="SIGN = 1"):
        ((folder := next(folders)) / "lib").mkdir(parents=True)
        for name, content in {"mine.py": text, "weights.pt": weights, "lib/hidden.py": hidden}.items():
            (folder / name).write_text(content)
        random.random(), np.random.random()
        return code_of(load_study_file(folder / "mine.py")).digest

    return load


def test_when_and_where_a_file_runs_is_no_change(saved):
    assert saved() == saved()


def test_what_a_file_says_and_names_counts(saved):
    edits = [FILE.replace("31", "0"), FILE.replace("32", "0"), FILE.replace("False", "True")]
    digests = [saved(), saved(weights="two"), saved(hidden="SIGN = -1"), *map(saved, edits)]
    assert len(set(digests)) == len(digests)


def test_a_weights_file_that_a_field_names_is_part_of_the_key(tmp_path):
    class Loading(Stage):
        file: str

    stage, identities = Loading(file=str(tmp_path / "weights.pt")), []
    for content in ("one", "other"):
        (tmp_path / "weights.pt").write_text(content)
        identities.append(stage.identity())
    assert identities[0] != identities[1]
