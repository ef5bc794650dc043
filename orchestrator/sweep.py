"""Search a study's settings on validation data, then retrain and test the winner."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from orchestrator.cli.command import RESUMABLE, run_command
from orchestrator.cli.flags import add_sweep_flags, sweep_options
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


def sweep(arguments: Namespace) -> None:
    find_study(arguments.study)  # a misspelt name is answered before torch loads
    options = sweep_options(arguments)
    from orchestrator.display.console import plain_console
    from orchestrator.display.progress import watching
    from orchestrator.display.summary import print_fetched, print_plans, print_result
    from orchestrator.search.execution import plan_studies, run_study
    from orchestrator.search.fetching import fetch_study
    from orchestrator.search.resolving import resolve

    if arguments.fetch:
        with redirect_stdout(sys.stderr):
            places = fetch_study(options)
        print_fetched(places, as_json=arguments.json)
        return
    if arguments.plan:
        with redirect_stdout(sys.stderr):
            plans = plan_studies([resolve(options, dry=True)])
        print_plans(plans, as_json=arguments.json)
        return
    with watching(options, as_json=arguments.json) as progress:
        result = run_study(resolve(options), progress)
    print_result(plain_console(stderr=arguments.json), result)
    if arguments.json:
        print(json.dumps(result.model_dump()))


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.sweep", description=__doc__, allow_abbrev=False)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--study", metavar="NAME", help="METHOD_DATASET, a method with --data, or a study file")
    what.add_argument("--list", action="store_true", help="name every study")
    add_sweep_flags(parser)
    arguments = parser.parse_args()
    run_command(
        lambda: list_studies(arguments.json) if arguments.list else sweep(arguments),
        RESUMABLE,
        debug=arguments.debug,
    )


if __name__ == "__main__":
    main()
