"""Unpacking an archive that nobody vouches for. Only plain files are written, and only inside the folder."""

import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from orchestrator.core.errors import UserError

# Images and features hardly compress: real archives expand less than twofold, with under 200,000 members.
MAX_EXPANSION = 20
ALWAYS_ALLOWED_BYTES = 100_000_000
MAX_MEMBERS = 2_000_000
_DAMAGE = (
    tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError,
    NotImplementedError, FileExistsError, NotADirectoryError, IsADirectoryError,
)  # fmt: skip


class ArchiveError(UserError):
    """The archive is damaged, unsafe or not the expected one."""


def unpack(
    archive: Path,
    folder: str,
    target: Path,
    report: Callable[[int, int | None], None] = lambda done, total: None,
    finish: Callable[[Path], None] = lambda tree: None,
) -> None:
    """Make the archive's `folder` appear as `target`, whole or not at all. `finish` sees it just before."""
    staging = target.with_name(f".{target.name}.unpacking")
    shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
    staging.mkdir(parents=True)
    size = archive.stat().st_size
    try:
        with archive.open("rb") as stream:
            extract = _extract_zip if archive.suffix == ".zip" else _extract_tar
            extract(stream, _Writer(archive, staging, lambda: report(stream.tell(), size)))
        if not (staging / folder).is_dir():
            raise ArchiveError(f"{archive} is not the expected archive: it has no folder {folder}/.")
        finish(staging / folder)
        (staging / folder).rename(target)
        report(size, size)
    except _DAMAGE as error:
        cause = str(error).splitlines()[0].rstrip(":") if str(error) else "it is cut short"
        raise ArchiveError(f"{archive} is damaged or not an archive ({cause}).") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


class _Writer:
    def __init__(self, archive: Path, root: Path, on_progress: Callable[[], None]) -> None:
        self.archive, self.root, self.on_progress = archive, root, on_progress
        self.limit = max(MAX_EXPANSION * archive.stat().st_size, ALWAYS_ALLOWED_BYTES)
        self.bytes = self.members = 0

    def admit(self, name: str, size: int, plain: bool) -> None:
        self.bytes += max(size, 0)
        self.members += 1
        path = PureWindowsPath(name)  # the stricter reading: either slash, and drives
        if path.anchor or ".." in path.parts:
            raise self.refusal(f"{name!r} would be written outside the folder")
        if not plain:
            raise self.refusal(f"{name!r} is a link, a device or encrypted")
        if self.bytes > self.limit:
            raise self.refusal(f"it expands to more than the limit of {self.limit:,} bytes")
        if self.members > MAX_MEMBERS:
            raise self.refusal(f"it has more than the limit of {MAX_MEMBERS:,} members")

    def refusal(self, reason: str) -> ArchiveError:
        return ArchiveError(f"{self.archive} was not unpacked: {reason}.")

    def write(self, name: str, content: IO[bytes]) -> None:
        file = self.root / PurePosixPath(name.replace("\\", "/"))
        file.parent.mkdir(parents=True, exist_ok=True)
        with content, file.open("wb") as copy:
            shutil.copyfileobj(content, copy)
        self.on_progress()


def _extract_zip(stream: IO[bytes], writer: _Writer) -> None:
    with zipfile.ZipFile(stream) as archive:
        # Declared sizes can be trusted: zipfile never yields more than a member declares.
        for member in archive.infolist():
            encrypted = member.flag_bits & 1
            plain = not stat.S_ISLNK(member.external_attr >> 16) and not encrypted
            writer.admit(member.filename, member.file_size, plain)
        for member in archive.infolist():
            if not member.is_dir():
                writer.write(member.filename, archive.open(member))


def _extract_tar(stream: IO[bytes], writer: _Writer) -> None:
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            writer.admit(member.name, member.size, member.isfile() or member.isdir())
            if content := archive.extractfile(member):
                writer.write(member.name, content)
        # gzip checks its CRC only at the end of the stream, which tarfile stops short of.
        archive.fileobj.read(1 << 20)
