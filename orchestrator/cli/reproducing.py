"""The two modes of `reproduce`, with their output."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.table import Table

from orchestrator.core.errors import SweepFailed, UserError
from orchestrator.core.index import find_paper
from orchestrator.core.options import Options
from orchestrator.core.result import Result
from orchestrator.core.store import Store
from orchestrator.data.opening import DatasetCache
from orchestrator.display.console import plain_console
from orchestrator.display.progress import watching
from orchestrator.display.summary import print_fetched, print_opener, print_plans, print_result, print_results
from orchestrator.reports.build import check_paper_report, write_report
from orchestrator.reports.folder import ReportFolder
from orchestrator.reports.reproduced import record_reproduced
from orchestrator.reproduction.paper import Selection, resolve_rows
from orchestrator.reproduction.replay import compare, read_replay, resolve_replay
from orchestrator.search.execution import plan_studies, run_studies
from orchestrator.search.fetching import finish_fetching
from orchestrator.search.resolved import ResolvedStudy


def _run(options: Options, resolved: Sequence[ResolvedStudy], as_json: bool) -> list[Result | SweepFailed]:
    with watching(options, as_json=as_json) as progress:
        return run_studies(resolved, progress)


def _report_folder(arguments: Namespace, options: Options) -> Path:
    if arguments.out:
        return Path(arguments.out).expanduser()
    return ReportFolder.first_free(Store(options.workspace).local_folder / "reports" / arguments.paper).path


def run_paper(arguments: Namespace, options: Options) -> None:
    out = _report_folder(arguments, options)
    check_paper_report(out, arguments.paper, arguments.table)
    selection = Selection(find_paper(arguments.paper), arguments.table, arguments.rows, arguments.datasets)
    datasets = DatasetCache(fetch_only=arguments.fetch)
    resolved, skipped = resolve_rows(
        selection, options, dry=arguments.plan or arguments.fetch, datasets=datasets
    )
    for reason in skipped.values():
        plain_console(stderr=True).print(f"Left out: {reason}")
    if arguments.fetch:
        print_fetched(finish_fetching(resolved), as_json=arguments.json)
        return
    if arguments.plan:
        print_plans(plan_studies(resolved), as_json=arguments.json, many=True)
        return
    ended = dict(
        zip((study.name for study in resolved), _run(options, resolved, arguments.json), strict=True)
    )
    results = {name: each for name, each in ended.items() if isinstance(each, Result)}
    failed = {name: str(each) for name, each in ended.items() if name not in results}
    store, console = resolved[0].store, plain_console(stderr=arguments.json)
    files: list[Path] = []
    problems = [f"{name}: {error}" for name, error in failed.items()]
    if results:
        print_results(console, results)
        folders = [study.folder for study in resolved if study.name in results]
        record_reproduced(store, arguments.paper, selection.paper.pick_tables(arguments.table))
        try:
            files = write_report(store, out, studies=folders, paper=arguments.paper, tables=arguments.table)
            console.print(f"Tables and figures: {out}")
        except UserError as error:  # such as a file that appeared while the rows ran
            problems.append(
                f"{error}\nThe results are stored, so the same command will only write the report."
            )
        print_opener(console, next(iter(results.values())))
    if arguments.json:
        studies = {name: result.model_dump() for name, result in results.items()}
        ends = {"studies": studies, "skipped": skipped, "failed": failed}
        print(json.dumps({"paper": arguments.paper, **ends, "report": [str(file) for file in files]}))
    if problems:
        raise (SweepFailed if failed else UserError)("\n".join(problems))


def run_replay(arguments: Namespace, options: Options) -> None:
    replay = read_replay(arguments.source, Store(options.workspace))
    datasets = DatasetCache(fetch_only=arguments.fetch)
    study = resolve_replay(replay, options, dry=arguments.plan or arguments.fetch, datasets=datasets)
    if arguments.fetch:
        print_fetched(finish_fetching([study]), as_json=arguments.json)
        return
    if arguments.plan:
        print_plans(plan_studies([study]), as_json=arguments.json)
        return
    (result,) = _run(options, [study], arguments.json)
    if isinstance(result, SweepFailed):
        raise result
    comparison, console = compare(replay, study, result), plain_console(stderr=arguments.json)
    print_result(console, result)
    table = Table("fold", "score", "before", "now", "change", box=box.SIMPLE_HEAD, pad_edge=False)
    for fold, before in comparison.before.items():
        for name, now in comparison.now[fold].items():
            if name in before:
                table.add_row(fold, name, f"{before[name]:.2f}", f"{now:.2f}", f"{now - before[name]:+.2f}")
    console.print(f"\nAgainst {replay.study}, over the seeds that both have:", style="bold")
    console.print(table)
    for what, (old, new) in comparison.differences.items():
        console.print(f"Differs in {what}: {old} -> {new}")
    if not comparison.differences:
        console.print("The data, code, versions and settings are the same.")
    if arguments.json:
        print(json.dumps({**result.model_dump(), "replay": asdict(comparison)}))
