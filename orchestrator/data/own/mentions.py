"""Finding the sample that a line of some other file means, however it spells the path."""

from collections.abc import Sequence
from functools import cached_property

from orchestrator.data.own.sheet import tidy

MAX_ENDING_PARTS = 6
SEVERAL = -1


def folded(path: str) -> str:
    """The one spelling of a path, whichever system wrote it."""
    return tidy(path).replace("\\", "/").removeprefix("./").casefold()


class PathFinder:
    """Each index is made when it is first needed, since there may be half a million paths."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.folded_paths = [folded(path) for path in paths]
        self._by_ending: dict[int, dict[str, int]] = {}

    def find(self, mention: str, folder: str) -> int | None:
        """The position of the path that a file in `folder` gives, in full or by a unique ending."""
        mention = folded(mention)
        if folder and (beside := f"{folded(folder)}/{mention}") in self._by_path:
            return self._by_path[beside]
        if "/" in mention and mention in self._by_path:
            return self._by_path[mention]
        parts = mention.split("/")
        for count in range(min(len(parts), MAX_ENDING_PARTS), 0, -1):
            if (position := self._endings(count).get("/".join(parts[-count:]))) is not None:
                return None if position == SEVERAL else position
        return None

    @cached_property
    def _by_path(self) -> dict[str, int]:
        return {path: position for position, path in enumerate(self.folded_paths)}

    def _endings(self, count: int) -> dict[str, int]:
        """Positions by the last `count` parts of a path, with and without the suffix."""
        if count not in self._by_ending:
            found = self._by_ending[count] = {}
            for position, path in enumerate(self.folded_paths):
                ending = "/".join(path.split("/")[-count:])
                for key in (ending, ending.rpartition(".")[0]):
                    found[key] = SEVERAL if key in found else position
        return self._by_ending[count]
