"""List a workspace's studies, or free the files that nothing needs."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from orchestrator.cli.command import run_command
from orchestrator.cli.flags import add_workspace_flag
from orchestrator.core.errors import UserError


def show(arguments: Namespace) -> None:
    from orchestrator.cli.housekeeping import print_inventory
    from orchestrator.core.store import Store
    from orchestrator.housekeeping.inventory import take_inventory

    if arguments.yes:
        raise UserError("--yes goes only with --clean.")
    inventory = take_inventory(Store(arguments.workspace))
    if arguments.json:
        print(json.dumps(asdict(inventory)))
    else:
        print_inventory(inventory)


def clean(arguments: Namespace) -> None:
    from orchestrator.cli.housekeeping import print_leftovers, total_size
    from orchestrator.core.store import Store
    from orchestrator.housekeeping.cleaning import find_leftovers, free

    store = Store(arguments.workspace)
    leftovers = find_leftovers(store)
    if not leftovers:
        print("There is nothing to free.")
        return
    print_leftovers(leftovers)
    if arguments.yes or _confirmed(f"Free {total_size(leftovers)}? [y/N] "):
        print(f"Freed {total_size(free(store, leftovers))}.")
    else:
        print(f"Nothing was deleted. Add --yes to free {total_size(leftovers)}.")


def _confirmed(question: str) -> bool:
    try:
        return sys.stdin.isatty() and input(question).strip().lower() in ("y", "yes")
    except EOFError:
        return False


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.workspace", description=__doc__, allow_abbrev=False)
    add_workspace_flag(parser)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--json", action="store_true", help="print the list as one JSON object")
    what.add_argument("--clean", action="store_true", help="show what is unneeded, and ask before freeing it")
    parser.add_argument("--yes", action="store_true", help="with --clean, do not ask")
    arguments = parser.parse_args()
    run_command(lambda: clean(arguments) if arguments.clean else show(arguments))


if __name__ == "__main__":
    main()
