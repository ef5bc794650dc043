"""Write tables and figures from a workspace's stored results. A sweep may be running."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from orchestrator.cli.command import run_command
from orchestrator.cli.flags import add_workspace_flag, names


def report(arguments: Namespace) -> None:
    from orchestrator.core.store import Store
    from orchestrator.reports.build import write_report
    from orchestrator.reports.studies import choose_studies

    store = Store(arguments.workspace)
    studies = [study.folder for study in choose_studies(store, arguments.studies)]
    out = arguments.out.expanduser()
    files = write_report(store, out, studies=studies, paper=arguments.paper, tables=arguments.table)
    print(f"Wrote {len(files)} files. Open {files[0]}")


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.report", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add_workspace_flag(parser)
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="where to write (default: ./report)")
    add("--paper", type=str.lower, metavar="NAME", help="only this paper's tables and figures: dsen or cocoa")
    add("--table", type=names, action="extend", metavar="N,M", help="only these of its tables")
    add(
        "--studies",
        type=names,
        action="extend",
        metavar="A,B",
        help="only these, each as NAME or NAME@VERSION; differences are from the first (default: all)",
    )
    arguments = parser.parse_args()
    run_command(lambda: report(arguments))


if __name__ == "__main__":
    main()
