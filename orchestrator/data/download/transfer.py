"""One file over HTTP, resumed and verified. A library's error is never quoted: it may hold a secret."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3

from orchestrator.core.errors import UserError
from orchestrator.core.hashing import digest
from orchestrator.data.download.catalogue import Download

CONNECT_SECONDS, READ_SECONDS = 4, 20
FRUITLESS_ATTEMPTS = 3
RETRY_SECONDS = 1.0
MAX_OVERSIZE = 20  # times a rough size; it stops a server that never ends its answer
CHUNK_BYTES = 1 << 16
USER_AGENT = "zsl-orchestrator"  # some servers refuse the default name of a library

Report = Callable[[int, int | None], None]  # bytes so far, and in all if known


class TransferError(UserError):
    """The server did not deliver the file."""


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def mismatch(file: Path, item: Download) -> str | None:
    """How the file differs from the published one, if it does."""
    size = file.stat().st_size
    if item.exact and size != item.size:
        return f"it has {size:,} bytes, not the published {item.size:,}"
    if item.checksum:
        algorithm, _, expected = item.checksum.partition(":")
        with file.open("rb") as stream:
            found = hashlib.file_digest(stream, algorithm).hexdigest()
        if found != expected:
            return f"its {algorithm} checksum is {found}, not the published {expected}"
    return None


def transfer(item: Download, url: str, destination: Path, report: Report) -> None:
    """`destination` appears only when it is whole and verified."""
    shown = without_credentials(url)
    # Without a checksum, two servers may hold different files, whose parts must not be joined.
    tag = "" if item.checksum else f".{digest(shown)}"
    part = destination.with_name(f"{destination.name}{tag}.part")
    part.touch()
    try:
        resumed = part.stat().st_size > 0
        _complete(item, url, part, report)
        problem = mismatch(part, item)
        if problem and resumed:  # the fault may lie in what an earlier run left
            part.write_bytes(b"")
            _complete(item, url, part, report)
            problem = mismatch(part, item)
        if problem:
            part.unlink()
            raise TransferError(f"{shown} is not the expected file: {problem}. It was discarded.")
        part.replace(destination)
    finally:
        if part.exists() and not part.stat().st_size:
            part.unlink()


def _complete(item: Download, url: str, part: Path, report: Report) -> None:
    start = furthest = part.stat().st_size
    fruitless = 0
    while True:
        try:
            if _continue(item, url, part, report):
                return
            cause = "the server kept failing or cutting the transfer short"
        except urllib3.exceptions.HTTPError:
            cause = "the connection kept breaking"
        except requests.RequestException as error:
            cause = f"the server cannot be reached ({type(error).__name__})"
            if furthest == start:  # offline, most likely: say so at once
                fruitless = FRUITLESS_ATTEMPTS
        size = part.stat().st_size
        fruitless = 0 if size > furthest else fruitless + 1
        furthest = max(furthest, size)
        if fruitless >= FRUITLESS_ATTEMPTS:
            kept = f" The {size:,} bytes so far are kept for the next run." if size else ""
            raise TransferError(f"Could not download {without_credentials(url)}: {cause}.{kept}")
        time.sleep(RETRY_SECONDS * fruitless)


def _continue(item: Download, url: str, part: Path, report: Report) -> bool:
    """One request for the rest of the file. Says whether the file is now whole."""
    have = part.stat().st_size
    if item.exact and have == item.size:
        return True
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
    with requests.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, READ_SECONDS)) as response:
        schemes = {urlsplit(each.url).scheme for each in [*response.history, response]}
        if not item.checksum and url.startswith("https:") and "http" in schemes:
            raise TransferError(
                f"{without_credentials(url)} redirects to plain http, where anyone could replace the file."
            )
        status = response.status_code
        span, _, length = response.headers.get("Content-Range", "").partition("/")
        if status == 416 and length == str(have):
            return True
        if status == 416 or (status == 206 and not span.startswith(f"bytes {have}-")):
            part.write_bytes(b"")
            return False
        if status >= 500:
            return False
        if status not in (200, 206):
            raise TransferError(
                f"Could not download {without_credentials(url)}: the server answered {status}."
            )
        if status == 200:  # the whole file, whatever was asked for
            have, length = 0, response.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else item.size if item.exact else None
        limit = item.size if item.exact else item.size * MAX_OVERSIZE
        with part.open("ab" if have else "wb") as file:
            # Undecoded, because some servers label a .tar.gz as a gzip-encoded .tar.
            for chunk in response.raw.stream(CHUNK_BYTES, decode_content=False):
                have += file.write(chunk)
                if max(have, total or 0) > limit:
                    file.truncate(0)
                    raise TransferError(
                        f"{without_credentials(url)} is not the expected file: it is over {limit:,} bytes."
                    )
                report(have, total)
    return total is None or have >= total
