"""Bringing a benchmark's missing files into the data folder: from the authors, a mirror, or files at hand."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from orchestrator.core.errors import UserError
from orchestrator.core.hashing import file_digest
from orchestrator.data.download import catalogue
from orchestrator.data.download.catalogue import Download
from orchestrator.data.download.hub import FETCH_ADVICE
from orchestrator.data.download.transfer import Report, TransferError, mismatch, transfer, without_credentials
from orchestrator.data.download.unpacking import ArchiveError, unpack
from orchestrator.data.sources.xlsa17_features import write_receipts

ASK_ABOVE_BYTES = 1_000_000_000


class Fetcher:
    """`mirror` is an address or a folder that holds the files side by side, under their published names."""

    def __init__(self, root: Path, mirror: str | None = None) -> None:
        self.root, self.archives = root, root / "archives"
        self.shelves = [self.archives, root]
        self.mirror = None
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        if mirror and "://" in mirror:
            self.mirror = _checked_address(mirror)
        elif mirror:
            self.shelves.insert(0, _checked_folder(mirror))

    def missing(self, items: Sequence[Download]) -> list[Download]:
        return [item for item in items if not (self.root / item.target).exists()]

    def describe(self, benchmark: str, items: Sequence[Download]) -> str:
        facts = catalogue.BENCHMARKS[benchmark]
        lines = [f"{benchmark}: {facts.credit}.", f"Terms: {facts.terms}."]
        for item in items:
            origin = self._at_hand(item) or without_credentials(self._address(item))
            lines.append(
                f"  {item.name} ({'' if item.exact else 'about '}{decimal(item.size)}) from {origin}"
            )
        lines.append(
            f"About {decimal(self._to_download(items))} to download, and "
            f"{decimal(sum(item.size for item in items))} more once unpacked in {self.root}."
        )
        return "\n".join(lines)

    def fetch(self, benchmark: str, items: Sequence[Download], *, assume_yes: bool = False) -> None:
        self.console.print(self.describe(benchmark, items))
        if self._to_download(items) > ASK_ABOVE_BYTES and not assume_yes and sys.stdin and sys.stdin.isatty():
            self.console.print("Download? [y/N] ", end="")
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise UserError("Nothing was downloaded.")
        try:
            self.archives.mkdir(parents=True, exist_ok=True)
            with self._locked():
                # Files at hand go first, so that being offline does not hold them up.
                for item in sorted(self.missing(items), key=lambda item: self._at_hand(item) is None):
                    self._install(item)
        except TransferError as error:
            raise UserError(f"{error}\n{self._by_hand(items)}") from None
        except OSError as error:
            raise UserError(
                f"Cannot fetch {benchmark}: {error.strerror or error} ({error.filename or self.root}). "
                "The same command continues from here; ZSL_DATA_DIR chooses another folder."
            ) from error

    def _install(self, item: Download) -> None:
        target, file = self.root / item.target, self._at_hand(item)
        downloaded = self.archives / item.name
        # Kept on disk, so that the origin is still known after an interruption.
        from_authors = self.archives / f"{item.name}.official"
        if file is None:
            with self._progress(f"Downloading {item.name}") as report:
                transfer(item, self._address(item), downloaded, report)
            if item == catalogue.XLSA17 and not self.mirror:
                from_authors.write_text(file_digest(downloaded))
        elif problem := mismatch(file, item):
            raise UserError(f"{file} is not the expected file: {problem}. Replace or remove it.")
        source = file or downloaded
        target.parent.mkdir(parents=True, exist_ok=True)
        if item.folder is None:
            shutil.copyfile(source, target.with_name(f".{target.name}.part")).replace(target)
            return
        official = from_authors.is_file() and from_authors.read_text() == file_digest(source)
        try:
            with self._progress(f"Unpacking {item.name}") as report:
                unpack(source, item.folder, target, report, write_receipts if official else lambda tree: None)
        except ArchiveError as error:
            if file:
                raise UserError(f"{error} Replace or remove it.") from error
            rejected = downloaded.replace(self.archives / f"{item.name}.rejected")
            raise TransferError(f"{error} It was set aside as {rejected.name}.") from error

    def _at_hand(self, item: Download) -> Path | None:
        return next(
            (datasets / item.name for datasets in self.shelves if (datasets / item.name).is_file()), None
        )

    def _to_download(self, items: Sequence[Download]) -> int:
        return sum(item.size for item in items if not self._at_hand(item))

    def _address(self, item: Download) -> str:
        if not self.mirror:
            return item.url
        parts = urlsplit(self.mirror)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{item.name}").geturl()

    def _by_hand(self, items: Sequence[Download]) -> str:
        lines = [f"  {item.name}  {item.url}" for item in self.missing(items) if not self._at_hand(item)]
        advice = f"Put these files in {self.archives}, or name a mirror in ZSL_MIRROR, and run this again:"
        return "\n".join([advice, *lines, FETCH_ADVICE])

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = FileLock(self.archives / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self.console.print(f"Waiting for another process that is fetching into {self.root}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _progress(self, title: str) -> Iterator[Report]:
        columns = (TextColumn(title, markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn())
        with Progress(*columns, console=self.console, redirect_stdout=False) as progress:
            task = progress.add_task(title, total=None)
            yield lambda done, total: progress.update(task, completed=done, total=total)


def _checked_address(mirror: str) -> str:
    try:
        parts = urlsplit(mirror)
        # An @ after the host means that a password has spilt into the parts that are printed.
        spilt = "@" in parts.path + parts.query + parts.fragment
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not spilt:
            return mirror
    except ValueError:
        pass
    raise UserError(
        "The mirror must be a folder or an address like https://[user:password@]host/path, "
        "with any @ / ? # in its credentials percent-encoded."
    )


def _checked_folder(mirror: str) -> Path:
    folder = Path(mirror).expanduser()
    if not folder.is_dir():
        shown = "" if "@" in mirror or "?" in mirror else f" {mirror}"
        raise UserError(f"The mirror{shown} is neither a folder nor an http(s):// address.")
    return folder.resolve()
