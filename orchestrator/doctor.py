"""Check that this machine or cluster can run sweeps, and print what a bug report needs."""

import sys
from argparse import ArgumentParser, Namespace

from orchestrator.cli.command import run_command
from orchestrator.cli.flags import add_compute_flags
from orchestrator.core.options import Options


def doctor(arguments: Namespace) -> None:
    options = Options("demo", **vars(arguments))
    from orchestrator.checkup.examination import examine

    if problems := examine(options):
        print("Verdict: not ready.", *problems)
        sys.exit(1)
    print("Verdict: ready.")


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.doctor", description=__doc__, allow_abbrev=False)
    add_compute_flags(parser)
    parser.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="also train on images with so many Ray Train workers (default: 2 if there are several GPUs)",
    )
    arguments = parser.parse_args()
    run_command(lambda: doctor(arguments))


if __name__ == "__main__":
    main()
