"""Plans and results, for a terminal. Users' text is never read as markup."""

import shlex
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from orchestrator.core.metrics import Metrics
from orchestrator.core.records import Result
from orchestrator.search.plan import Plan

COLUMNS = {"U": "U", "S": "S", "H": "H", "ZSL": "ZSL", "H_plain": "H, no offset"}


def plain_console(**options: Any) -> Console:
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def show_params(params: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in params.items()
    )


def print_estimate(console: Console, plan: Plan) -> None:
    console.print(f"{plan.study} on {plan.data['name']}; features: {plan.data['features']}", style="bold")
    if plan.changes:
        console.print("This differs from the last study of that name, so it is kept apart from it:")
        for change in plan.changes:
            console.print(f"  {change}")
    if not plan.job_seconds:
        console.print("Nothing is left to train.")
        return
    memory = "GPU memory" if plan.hardware.gpus else "memory a worker"
    console.print(
        f"Estimate on {plan.hardware}: {duration(plan.seconds)} of computing before pruning, "
        f"{decimal(plan.memory)} of {memory}, {decimal(plan.disk)} of disk."
    )


def print_plan(console: Console, plan: Plan) -> None:
    print_estimate(console, plan)
    console.print("Stages: " + " -> ".join(f"{name} ({kind})" for name, kind in plan.stages.items()))
    console.print("Folds: " + ", ".join(plan.folds))
    table = Table("work", "cached", "to run", "searches", box=box.SIMPLE_HEAD)
    for item in plan.items:
        searches = "\n".join(f"{path}: {values}" for path, values in item.searches.items())
        table.add_row(item.title, str(item.cached), str(item.to_run), searches)
    console.print(table)
    for on_images, share in plan.shares.items():
        console.print(f"Jobs on {'images' if on_images else 'features'}: {share}")


def print_result(console: Console, result: Result) -> None:
    columns = [name for name in COLUMNS if name in result.test]
    table = Table("fold", "n", *(COLUMNS[name] for name in columns), box=box.SIMPLE_HEAD, pad_edge=False)

    def add_row(title: str, means: Metrics, halves: dict[str, float | None]) -> None:
        cells = [
            f"{means[name]:.1f}" + (f" ± {halves[name]:.1f}" if halves[name] is not None else "")
            for name in columns
        ]
        table.add_row(title, str(result.seeds), *cells)

    for name, fold in result.folds.items():
        add_row(name, fold.test, fold.interval)
    if len(result.folds) > 1:
        add_row("mean", result.test, result.interval)
    variant = f" ({result.variant} variant)" if result.variant else ""
    spread = "mean of n seeds ± 95% interval" if result.seeds > 1 else "one seed, so no interval"
    console.print(f"\n{result.study}{variant}: test scores in percent, {spread}", style="bold")
    console.print(table)
    trials = ", ".join(f"{count} {state}" for state, count in result.trials.items())
    console.print(f"Chosen by validation {result.objective} (trials: {trials}):")
    for name, fold in result.folds.items():
        console.print(f"  {name}: {show_params(fold.params) or 'the defaults'}")
    console.print(f"Features: {result.data['features']}")
    for note in result.notes:
        console.print(f"Note: {note}")
    uri = result.tracking_uri
    opener = uri if uri.startswith("http") else f"mlflow ui --backend-store-uri {shlex.quote(uri)}"
    console.print(f"Compare runs: {opener}")
