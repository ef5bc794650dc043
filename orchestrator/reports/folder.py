"""The folder that a report is written to, in which only our own untouched files are replaced or deleted.

A record in the folder holds a digest of each file that we wrote. Any other file is the user's, and so is
one whose contents no longer match.
"""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter, ValidationError

from orchestrator.core.errors import UserError

RECORD = ".zsl-report.json"
CONFLICTS_SHOWN = 5

# By file, the digests that show it to be ours: one, or while a report is being written, the old and the new.
Record = dict[str, list[str]]
_Name = Annotated[str, StringConstraints(pattern=r"^((tables|figures)/)?[\w-]+\.\w+$")]
_RECORD = TypeAdapter(dict[_Name, list[str]])


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def first_free(cls, path: Path) -> "ReportFolder":
        """`path` or, if that holds files but no record, as after release 0.1.0, `path-2` and so on."""
        numbered = (path.with_name(f"{path.name}-{number}") for number in count(2))
        while path.is_dir() and not (path / RECORD).exists() and any(path.glob("[!.]*")):
            path = next(numbered)
        return cls(path)

    def check(self, patterns: Iterable[str]) -> None:
        """Raise UserError if a report whose files match these glob patterns could not be written."""
        with self._explaining():
            files = [file for pattern in patterns for file in sorted(self.path.glob(pattern))]
            self._refuse_conflicts(
                self._read_record(), [file.relative_to(self.path).as_posix() for file in files]
            )

    def write(self, files: Mapping[str, bytes], *, keep_figures: bool = False) -> None:
        """Replace our earlier report with these files. Nothing is written if one of them is in conflict."""
        with self._explaining():
            before = self._read_record()
            kept = {name: before[name] for name in before if keep_figures and name.startswith("figures/")}
            after = kept | {name: [_digest(content)] for name, content in files.items()}
            meanwhile = {name: [*before.get(name, []), *after.get(name, [])] for name in before | after}
            self._refuse_conflicts(meanwhile, files)
            # The record comes first, so that the next report knows the files of one that was interrupted.
            self._replace(RECORD, _RECORD.dump_json(meanwhile, indent=1))
            for name in before.keys() - after.keys():
                if self._is_ours(before, name):
                    (self.path / name).unlink()
            for name, content in files.items():
                self._replace(name, content)
            self._replace(RECORD, _RECORD.dump_json(after, indent=1))

    def write_once(self, files: Mapping[str, bytes]) -> None:
        """Write into a folder that will never be written to again, and so needs no record."""
        with self._explaining():
            self._refuse_conflicts({}, files)
            for name, content in files.items():
                self._replace(name, content)

    def _read_record(self) -> Record:
        if not (self.path / RECORD).exists():
            return {}
        try:
            return _RECORD.validate_json((self.path / RECORD).read_bytes())
        except ValidationError:
            raise UserError(
                f"{self.path / RECORD} is damaged, so the report's files cannot be told from yours. "
                "Move or delete the folder, or name another with --out."
            ) from None

    def _is_ours(self, record: Record, name: str) -> bool:
        file = self.path / name
        if name not in record or file.is_symlink() or not file.is_file():
            return False
        return _digest(file.read_bytes()) in record[name]

    def _refuse_conflicts(self, record: Record, names: Iterable[str]) -> None:
        for folder in (self.path / "tables", self.path / "figures"):
            nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise UserError(
                    f"Cannot write the report: {nearest} is not a folder that you may write to. "
                    "Name another folder with --out."
                )
        theirs = [
            name for name in names if os.path.lexists(self.path / name) and not self._is_ours(record, name)
        ]
        if theirs:
            raise UserError(self._conflict_message(list(dict.fromkeys(theirs))))

    def _conflict_message(self, names: Sequence[str]) -> str:
        lines = [f"The report would overwrite files that you wrote or edited, so {self.path} is unchanged:"]
        lines += [f"  {self.path / name}" for name in names[:CONFLICTS_SHOWN]]
        if len(names) > CONFLICTS_SHOWN:
            lines.append(f"  and {len(names) - CONFLICTS_SHOWN} more")
        lines.append("Move or delete them, or name another folder with --out.")
        if (self.path / "report.html").exists() and not (self.path / RECORD).exists():
            lines.append(
                "If release 0.1.0 wrote this report, none of its files is on record: move them all, once."
            )
        return "\n".join(lines)

    def _replace(self, name: str, content: bytes) -> None:
        """The file changes at once, since half of one would match no digest."""
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{file.name}.{uuid.uuid4().hex[:8]}")
        try:
            partial.write_bytes(content)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            where = error.filename or self.path
            raise UserError(f"Cannot write the report's {where}: {error.strerror or error}.") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
