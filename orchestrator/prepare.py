"""Fetch a benchmark, or check any data set, and summarise it."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.core.errors import UserError, unknown

NAMES = ("cub", "sun", "awa2", "apy", "domainnet", "demo")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m orchestrator.prepare", description=__doc__)
    parser.add_argument("data", metavar="NAME|PATH", help=f"one of {', '.join(NAMES)}, or a folder to check")
    parser.add_argument(
        "--features-only", action="store_true", help="fetch no images (DomainNet has nothing else)"
    )
    parser.add_argument(
        "--data-dir", type=Path, metavar="DIR", help="where benchmarks go (default: $ZSL_DATA_DIR, or ./data)"
    )
    parser.add_argument(
        "--mirror",
        "--archives",
        metavar="URL|DIR",
        help="an address or folder that has the files under their published names (default: $ZSL_MIRROR)",
    )
    parser.add_argument("--yes", action="store_true", help="do not ask before a large download")
    return parser


def _prepare(arguments: argparse.Namespace) -> None:
    name = arguments.data if arguments.data in NAMES else None
    path = None if name else Path(arguments.data).expanduser()
    if path and not path.exists() and arguments.data.isalnum():
        raise unknown("benchmark or folder", arguments.data, NAMES)

    # Imported late, so that --help answers at once.
    from orchestrator.data.locate import locate
    from orchestrator.data.summary import check, summarise

    dataset = locate(
        name,
        path,
        need_images=not arguments.features_only,
        assume_yes=arguments.yes,
        data_dir=arguments.data_dir,
        mirror=arguments.mirror,
    )
    print(summarise(dataset), flush=True)
    check(dataset)
    print("No problems found.")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        _prepare(_parser().parse_args(argv))
    except UserError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command continues from here.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
