"""A workspace's contents, for a terminal."""

from collections.abc import Sequence

from rich import box
from rich.filesize import decimal
from rich.table import Column, Table

from orchestrator.display.console import plain_console
from orchestrator.housekeeping.cleaning import Leftover
from orchestrator.housekeeping.inventory import Inventory, StudySummary

LARGEST_SHOWN = 3  # of each kind


def _table(*headings: str) -> Table:
    """Cells wrap, since a name or version that was cut short could not be typed."""
    columns = [Column(heading, overflow="fold") for heading in headings]
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)


def total_size(leftovers: Sequence[Leftover]) -> str:
    return decimal(sum(leftover.bytes for leftover in leftovers))


def _trials(entry: StudySummary) -> str:
    lines = [f"{entry.trials} training"]
    if entry.failed_trials:
        lines.append(f"({entry.failed_trials} failed)")
    if entry.threshold_trials:
        lines.append(f"{entry.threshold_trials} threshold")
    return "\n".join(lines)


def print_inventory(inventory: Inventory) -> None:
    console = plain_console()
    table = _table("study@version", "state", "folds", "trials", "seeds", "by", "val", "test", "disk")
    for each in inventory.studies:
        name = "\n  ".join([f"{each.study}@{each.version}", *each.differs])
        progress = each.state, f"{each.folds_done}/{each.folds_begun}", _trials(each), str(each.seeds or "-")
        scores = ("-" if score is None else f"{score:.1f}" for score in (each.validation, each.test))
        table.add_row(name, *progress, each.objective, *scores, decimal(each.bytes))
    console.print(table if inventory.studies else "There is no study yet.")
    console.print("\nA result that several studies use counts for each; images and frozen features for none.")
    console.print("Folders: " + ", ".join(f"{name} {decimal(n)}" for name, n in inventory.folders.items()))


def print_leftovers(leftovers: Sequence[Leftover]) -> None:
    table = _table("unneeded", "count", "size", "the largest")
    for kind in dict.fromkeys(leftover.kind for leftover in leftovers):
        group = sorted((each for each in leftovers if each.kind == kind), key=lambda each: -each.bytes)
        largest = "\n".join(each.name for each in group[:LARGEST_SHOWN])
        table.add_row(kind, str(len(group)), total_size(group), largest)
    plain_console().print(table)
