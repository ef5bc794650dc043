"""The workspace: files on a local path or at any `pyarrow.fs` address.

Object stores have no append, rename or lock, so everything here is a whole file that appears at once.
"""

import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

from pyarrow import ArrowException, fs

from orchestrator.core.errors import StorageError, UserError
from orchestrator.core.hashing import digest
from orchestrator.core.outages import Outage, side_by_side, waits_out_outages

FORMAT_VERSION = 1
MARKER = "workspace.json"
BYTES_A_REQUEST = 16 << 20

# pyarrow raises a plain OSError whatever S3 answers, so only the text tells a failure that may pass.
SERVER_IS_FAILING = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT|NO_SUCH_UPLOAD"
    r"|UNKNOWN \(HTTP status (408|429|500|502|503|504)\))"
)
NO_CONNECTION = "AWS Error NETWORK_CONNECTION"

Content = bytes | Iterable[bytes]  # of a file, whole or in pieces
Value = TypeVar("Value")


def redact(text: str) -> str:
    """The text without the credentials of any address in it."""
    # A password may hold any sign, a slash included, but an @ in a path ends no credentials.
    text = re.sub(r"(?<=://)(?:[^\s/]*:\S*|[^\s/]*)@", "", text)
    return re.sub(
        r"(?i)([?&][\w-]*(?:key|secret|token|password|pwd|signature)[\w-]*=)[^&\s'\"]*", r"\1***", text
    )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """For the few files that must be on this machine's own disk."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from None


def slug(name: str) -> str:
    """A folder name for any text: readable, and different for different texts."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:60]
    return safe if safe == name and name else f"{safe}-{digest(name)[:6]}"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "zsl-orchestrator"


class Store:
    def __init__(self, address: str | Path) -> None:
        address = str(address).removeprefix("file://")
        self.is_local = "://" not in address
        self.address = str(Path(address).expanduser().absolute()) if self.is_local else address
        # Until it has, a server that cannot be reached is taken for a wrong address.
        self.has_answered = False

    def __str__(self) -> str:
        return self.address if self.is_local else redact(self.address.replace(" ", "%20"))

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self.address == other.address

    def __hash__(self) -> int:
        return hash(self.address)

    def __reduce__(self) -> tuple[Callable[[str, bool], "Store"], tuple[str, bool]]:
        return _received, (self.address, self.has_answered)

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        if self.is_local:
            return fs.LocalFileSystem(), self.address
        address = self.address
        if address.startswith("s3://") and "allow_delayed_open=" not in address:
            # A small file is then written with one request, and not three.
            address += ("&" if "?" in address else "?") + "allow_delayed_open=true"
        filesystem, root = fs.FileSystem.from_uri(address)
        return filesystem, root.rstrip("/")

    @property
    def local_folder(self) -> Path:
        """For what needs a real disk: the workspace itself, or this node's cache of a remote one."""
        if self.is_local:
            return Path(self.address)
        return cache_folder() / slug(str(self).split("://")[1].split("?")[0] + digest(str(self))[:6])

    @contextmanager
    def _access(self, verb: str, name: str) -> Iterator[tuple[fs.FileSystem, str]]:
        try:
            filesystem, root = self._root
            yield filesystem, f"{root}/{name}"
        except (OSError, ArrowException) as error:
            cause = redact(str(error).replace(self.address, str(self)))
            may_pass = SERVER_IS_FAILING.search(cause) or (self.has_answered and NO_CONNECTION in cause)
            kind = Outage if may_pass else StorageError
            raise kind(f"Cannot {verb} {name} in the workspace {self}: {cause}") from None
        self.has_answered = True

    def check_version(self) -> None:
        marker = self.read_json(MARKER)
        if marker is not None and marker.get("format") != FORMAT_VERSION:
            raise UserError(
                f"The workspace {self} has format {marker.get('format')}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade zsl-orchestrator, or name another --workspace."
            )

    def check_usable(self) -> None:
        """Raise UserError unless this is a workspace, or a place where one can be made."""
        self.check_version()
        if self.size(MARKER) is not None:
            return
        names = sorted(entry.base_name for entry in self._entries("") if not _is_clutter(entry.base_name))
        # A sweep that started at the same moment writes the marker before anything else.
        if names and self.size(MARKER) is None:
            raise UserError(
                f"{self} is not a workspace, and already holds other files, such as {names[0]}. "
                "Name a new or empty folder with --workspace."
            )

    def create(self) -> None:
        self.check_usable()
        if self.size(MARKER) is None:
            self.write_json(MARKER, {"format": FORMAT_VERSION})

    @waits_out_outages
    def size(self, name: str) -> int | None:
        with self._access("look up", name) as (filesystem, path):
            return filesystem.get_file_info(path).size

    @waits_out_outages
    def files(self, folder: str, *, hidden: bool = False) -> dict[str, int]:
        """The size of every file below `folder`, by relative name. Locks and partial writes are `hidden`."""
        with self._access("list", folder) as (filesystem, path):
            found = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return {
            entry.path[len(path.rstrip("/")) + 1 :]: entry.size
            for entry in sorted(found, key=lambda entry: entry.path)
            if entry.is_file and (hidden or not entry.base_name.startswith("."))
        }

    def folders(self, folder: str) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(folder) if not entry.is_file)

    def refresh(self, folder: str) -> None:
        """Notice what other nodes have added. NFS remembers a name as missing until its folder is opened."""
        if self.is_local:
            with suppress(OSError):
                os.scandir(Path(self.address, folder)).close()

    @waits_out_outages
    def _entries(self, folder: str) -> list[fs.FileInfo]:
        with self._access("list", folder) as (filesystem, path):
            return filesystem.get_file_info(fs.FileSelector(path.rstrip("/"), allow_not_found=True))

    @waits_out_outages
    def read(self, name: str) -> bytes | None:
        with (
            self._access("read", name) as (filesystem, path),
            suppress(FileNotFoundError),
            filesystem.open_input_file(path) as file,  # a stream would make a request for every 256 KB
        ):
            return file.read()
        return None

    def read_json(self, name: str) -> Any:
        previous = None
        while (content := self.read(name)) is not None:
            with suppress(ValueError):
                return json.loads(content)
            # pyarrow asks S3 for the size first, so a file that has just been replaced may be cut short.
            if content == previous:
                raise StorageError(f"{name} in the workspace {self} is damaged. Delete it and run again.")
            previous = content
        return None

    def fetch_each(self, fetch: Callable[[str], Value], names: Iterable[str]) -> list[Value]:
        """Call a function that reads this store for each name: at the same time, if the store is remote."""
        return [fetch(name) for name in names] if self.is_local else side_by_side(fetch, names)

    def write(self, name: str, content: Content) -> int:
        """Gives the size."""
        if self.is_local:
            with (
                self._access("write", name) as (_, path),
                _replacing(Path(path)) as partial,
                partial.open("wb") as file,
            ):
                size = sum(map(file.write, [content] if isinstance(content, bytes) else content))
                file.flush()
                os.fsync(file.fileno())
            return size
        if isinstance(content, bytes):
            return self._upload(name, io.BytesIO(content))
        # Pieces come only once, and an upload may have to be repeated.
        with writing(self.local_folder):
            self.local_folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.local_folder) as whole:
                whole.writelines(content)
                whole.flush()
                return self._upload(name, whole)

    @waits_out_outages
    def _upload(self, name: str, source: IO[bytes]) -> int:
        def send() -> None:
            with filesystem.open_output_stream(path, compression=None) as stream:
                shutil.copyfileobj(source, stream, BYTES_A_REQUEST)

        source.seek(0)
        # A stream that an interrupt leaves open is stored as it is. No interrupt reaches a thread.
        with self._access("write", name) as (filesystem, path), ThreadPoolExecutor(1) as thread:
            thread.submit(send).result()
        return source.tell()

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, ensure_ascii=False, allow_nan=False, indent=1).encode())

    @waits_out_outages
    def copy(self, source: str, name: str) -> None:
        """For immutable files. On a disk the copy is a hard link where it can be, and takes no room."""
        with self._access("write", name) as (filesystem, path):
            original = f"{self._root[1]}/{source}"
            if not self.is_local:
                filesystem.copy_file(original, path)
                return
            with _replacing(Path(path)) as partial:
                try:
                    partial.hardlink_to(original)
                except OSError:
                    filesystem.copy_file(original, str(partial))

    def link(self, source: str, name: str) -> None:
        """As `copy`, but a symbolic link where it can be, which takes no room in a copied workspace."""
        if self.is_local:
            link, original = Path(self.address, name), Path(self.address, source)
            with suppress(OSError), _replacing(link) as partial:
                partial.symlink_to(os.path.relpath(original, link.parent))
            if link.is_symlink() and link.resolve() == original.resolve():
                return
        self.copy(source, name)

    def address_of(self, name: str) -> str:
        """The address of a folder in the workspace, with any credentials."""
        root, mark, query = (self.address, "", "") if self.is_local else self.address.partition("?")
        return f"{root.rstrip('/')}/{name}{mark}{query}"

    def describe(self, name: str) -> str:
        """The same, without credentials."""
        return str(Store(self.address_of(name)))

    @waits_out_outages
    def delete(self, name: str) -> None:
        with self._access("delete", name) as (filesystem, path), suppress(FileNotFoundError):
            filesystem.delete_file(path)

    @waits_out_outages
    def delete_folder(self, name: str) -> None:
        with self._access("delete", name) as (filesystem, path), suppress(FileNotFoundError):
            filesystem.delete_dir(path)

    @waits_out_outages
    def local_path(self, name: str, size: int | None = None) -> Path:
        """A path that can be memory-mapped. A remote file, which must be immutable, reaches a node once."""
        from filelock import FileLock

        target = self.local_folder / name

        def is_whole() -> bool:
            return target.exists() and size in (None, target.stat().st_size)

        if not self.is_local and not is_whole():
            with self._access("fetch", name) as (filesystem, path):
                target.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(f"{target}.lock"):
                    if not is_whole():
                        _download(filesystem, path, target)
        return target


@cache
def _received(address: str, has_answered: bool) -> Store:
    """A store that came from another process. A worker's jobs share one, and so its open connections."""
    store = Store(address)
    store.has_answered = has_answered
    return store


def _is_clutter(name: str) -> bool:
    """Whether a folder with only such entries counts as empty. One is a marker that is being written."""
    return name in (".DS_Store", ".gitignore", ".gitkeep", "lost+found") or name.startswith(f".{MARKER}.")


def _download(filesystem: fs.FileSystem, path: str, target: Path) -> None:
    with (
        filesystem.open_input_file(path) as source,
        _replacing(target) as partial,
        partial.open("wb") as file,
    ):
        shutil.copyfileobj(source, file, BYTES_A_REQUEST)


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
