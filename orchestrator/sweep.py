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
    options = sweep_options(arguments, leave=("list",))
    from orchestrator.api import Sweep
    from orchestrator.cli.console import plain_console
    from orchestrator.cli.progress import watching
    from orchestrator.cli.summary import print_plans, print_result

    if arguments.plan:
        with redirect_stdout(sys.stderr):
            plan = Sweep(**options).plan()
        print_plans([plan], as_json=arguments.json)
        return
    with watching(live=not arguments.local, as_json=arguments.json) as progress:
        result = Sweep(**options).run(progress)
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
    run_command(lambda: list_studies(arguments.json) if arguments.list else sweep(arguments), RESUMABLE)


if __name__ == "__main__":
    main()
