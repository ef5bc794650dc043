"""Data sets that are open, so that the rows of a paper read, check and split each one once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from orchestrator.core.store import Store
from orchestrator.data.dataset import Dataset
from orchestrator.data.folds import Fold, make_folds
from orchestrator.data.locate import locate

DEMO = "demo"


class Opened:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._folds: dict[tuple[str, ...], list[Fold]] = {}

    def folds(self, names: Sequence[str] | None) -> list[Fold]:
        key = tuple(names or ())
        if key not in self._folds:
            self._folds[key] = make_folds(self.dataset, names)
        return self._folds[key]

    @cached_property
    def images_fingerprint(self) -> str:
        assert self.dataset.images
        return self.dataset.images.fingerprint()


class Shelf:
    def __init__(self) -> None:
        self._opened: dict[tuple[str | None, Path | None, bool], Opened] = {}

    def open(
        self,
        benchmark: str | None,
        data: str | Path | None,
        store: Store,
        *,
        need_images: bool,
        dry: bool,
        yes: bool,
    ) -> Opened:
        """`data` is a path or, unless a folder has that name, the word demo. A `dry` run writes nothing."""
        path = None if data is None else Path(data).expanduser()
        if path == Path(DEMO) and benchmark in (None, DEMO) and not path.exists():
            benchmark, path = DEMO, None
        key = benchmark, path, need_images and path is None  # only a download depends on what is needed
        if key not in self._opened:
            self._opened[key] = Opened(
                locate(benchmark, path, need_images=need_images, fetch=not dry, assume_yes=yes)
            )
        return self._opened[key]
