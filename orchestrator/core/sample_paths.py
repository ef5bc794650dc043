"""The path of each of a data set's samples, kept in the workspace so that predictions can name them."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.core.hashing import content_digest
from orchestrator.core.store import StorageError, Store


def _file(fingerprint: str) -> str:
    return f"paths/{fingerprint}.parquet"


def _utf8(text: str) -> bytes:
    """A file's name may hold bytes that are not UTF-8, which Parquet refuses. They are escaped."""
    return text.encode(errors="backslashreplace")


def save_paths(store: Store, fingerprint: str, paths: Sequence[str] | None) -> None:
    """Store the paths of the data with this fingerprint, unless the workspace has them already.

    No fingerprint covers paths, so files can be renamed at no cost. The latest names replace the stored ones.
    """
    if paths is None:
        return
    file, record = _file(fingerprint), f"paths/{fingerprint}.json"
    digest = content_digest(_utf8("\0".join(paths)))
    if store.read_json(record) == {"digest": digest, "bytes": store.size(file)}:
        return
    sink = pa.BufferOutputStream()
    table = pa.table({"path": pa.array(map(_utf8, paths), pa.large_string())})
    pq.write_table(table, sink, compression="zstd", use_dictionary=False)
    store.write_json(record, {"digest": digest, "bytes": store.write(file, sink.getvalue().to_pybytes())})


def load_paths(store: Store, fingerprint: str) -> pa.ChunkedArray | None:
    """A path for each row of the data set, or None if the workspace has none."""
    content = store.read(_file(fingerprint))
    if content is None:
        return None
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)["path"]
    except (pa.ArrowException, OSError):
        raise StorageError(
            f"{_file(fingerprint)} in the workspace {store} is damaged. Delete it and run the sweep again."
        ) from None
