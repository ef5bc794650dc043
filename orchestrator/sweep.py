"""Search a study's settings on validation data, then retrain and test the winner."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from orchestrator.cli.command import RESUMABLE, run_command
from orchestrator.cli.flags import MANY_ASSIGNMENTS, add_sweep_flags, by_field, names, sweep_options
from orchestrator.core.index import catalogue, find_study, study_names


def list_studies(as_json: bool) -> None:
    if as_json:
        print(json.dumps({"studies": study_names()}))
        return
    index = catalogue()
    for name, (*_, summary) in index.SPECIAL.items():
        print(f"{name}: {summary}")
    for name, (_, summary) in index.METHODS.items():
        print(f"{name}: {summary}\n    {' '.join(f'{name}_{dataset}' for dataset in index.DATASETS)}")
    print("A method's name alone runs on --data PATH. A path ending in .py is your own study.")


def study_list(text: str) -> list[str]:
    """Names and files between commas. A file's own name may have one too."""
    return [text] if Path(text).expanduser().is_file() else names(text)


def sweep(arguments: Namespace) -> None:
    for name in arguments.study:
        find_study(name)  # a misspelt name is answered before torch loads
    rows = [
        sweep_options(arguments, name, data) for data in arguments.data or [None] for name in arguments.study
    ]
    varied = by_field(arguments.vary)
    from orchestrator.cli.sweeping import run_sweep

    run_sweep(arguments, rows, varied)


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.sweep", description=__doc__, allow_abbrev=False)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "--study",
        type=study_list,
        action="extend",
        metavar="NAME",
        help="METHOD_DATASET, a method with --data, or a study file; several, between commas, run as one job",
    )
    what.add_argument("--list", action="store_true", help="name every study")
    add_sweep_flags(parser)
    parser.add_argument(
        "--vary",
        **MANY_ASSIGNMENTS,
        metavar="STAGE.FIELD=A,B",
        help="test the winning settings with each of these values of a field; it selects nothing",
    )
    arguments = parser.parse_args()
    run_command(
        lambda: list_studies(arguments.json) if arguments.list else sweep(arguments),
        RESUMABLE,
        debug=arguments.debug,
    )


if __name__ == "__main__":
    main()
