"""Which version of each stage's code a workspace's results count as."""

import time
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from orchestrator.core.code.identity import Code, code_of
from orchestrator.core.code.modules import class_name
from orchestrator.core.errors import UserError
from orchestrator.core.stage import Stage
from orchestrator.core.store import Store, slug

OnCodeChange = Literal["stop", "recompute", "keep"]


class CodeRecord(BaseModel):
    """Stored under a digest of a stage's code."""

    revision: str
    time: float  # when it last became the revision in use
    parts: dict[str, str] = {}
    written: str | None = None  # the code's own part of the digest; release 0.1.0 had other digests, and none


class Revisions:
    """A revision is part of every key.

    Recomputing starts a new revision and leaves the old results in place, where undoing the edit finds them.
    """

    def __init__(self, store: Store, stages: Iterable[tuple[str, Stage]], on_change: OnCodeChange) -> None:
        self._store = store
        self.codes: dict[type[Stage], Code] = {}
        self._revisions: dict[type[Stage], str] = {}
        self._unrecorded: set[type[Stage]] = set()
        changed = []
        for name, stage in stages:
            kind = type(stage)
            self.codes[kind] = code = code_of(kind)
            known = self._records(kind)
            if code.edited_files:
                raise UserError(
                    f"{code.edited_files[0]} has been edited since Python imported it, so {name} would run "
                    "the old code. Reload that module, or restart Python."
                )
            latest = max(known.values(), key=lambda each: each.time, default=None)
            if latest is None or known.get(code.digest) is not latest:
                self._unrecorded.add(kind)
            record = known.get(code.digest) or _released_record(code, known)
            if record is None and latest:
                changed.append(f"{name} ({class_name(kind)}){_cause(code, known, latest)}")
                if on_change == "keep":
                    record = latest
            self._revisions[kind] = record.revision if record else code.digest
        if changed and on_change == "stop":
            raise UserError(
                f"These stages' code has changed since their results were stored: {', '.join(changed)}.\n"
                "Add --on-code-change recompute to start afresh (the old results stay), or "
                "--on-code-change keep if the edit cannot affect results."
            )

    def _records(self, kind: type[Stage]) -> dict[str, CodeRecord]:
        folder = _folder(kind)
        return {
            file.removesuffix(".json"): CodeRecord(**self._store.read_json(f"{folder}/{file}"))
            for file in self._store.files(folder)
        }

    def __getitem__(self, stage: Stage) -> str:
        return self._revisions[type(stage)]

    def record(self, kind: type[Stage]) -> None:
        """Called once the stage has a result, so that mending code that never ran asks no questions."""
        if kind in self._unrecorded:
            code = self.codes[kind]
            record = CodeRecord(
                revision=self._revisions[kind], time=time.time(), written=code.written, parts=code.parts
            )
            self._store.write_json(f"{_folder(kind)}/{code.digest}.json", record.model_dump())
            self._unrecorded.remove(kind)


def _folder(kind: type[Stage]) -> str:
    return f"code/{slug(class_name(kind).replace('.', '-'))}"


def _released_record(code: Code, known: dict[str, CodeRecord]) -> CodeRecord | None:
    """The record that release 0.1.0 made of this code.

    Its digests missed some edits, so each is trusted only until a digest of today's has taken it over.
    """
    taken_over = {record.revision for record in known.values() if record.written}
    for recorded, record in known.items():
        if record.revision not in taken_over and not code.revisions and code.was_released_as(recorded):
            return record
    return None


def _cause(code: Code, known: dict[str, CodeRecord], latest: CodeRecord) -> str:
    unedited = any(
        record.written == code.written if record.written else code.was_released_as(recorded)
        for recorded, record in known.items()
    )
    if unedited and code.revisions:
        return ", whose numbers this release changes"
    differing = [name for name, part in code.parts.items() if latest.parts.get(name) != part]
    return f" in {' and '.join(differing[:3])}" if latest.parts and differing else ""
