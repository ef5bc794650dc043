"""The record of which of the papers' tables `reproduce` has run in a workspace."""

from collections.abc import Iterable

from orchestrator.core.store import Store


def _file(paper: str) -> str:
    return f"reproduced/{paper}.json"


def reproduced_tables(store: Store, paper: str) -> list[str]:
    return store.read_json(_file(paper)) or []


def record_reproduced(store: Store, paper: str, tables: Iterable[str]) -> None:
    store.write_json(_file(paper), sorted({*reproduced_tables(store, paper), *tables}))
