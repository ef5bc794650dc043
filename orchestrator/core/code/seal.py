"""For maintainers: list the modules under models/ as shipped, and say which edits change numbers."""

import json
from argparse import ArgumentParser
from collections.abc import Sequence

from orchestrator.core.code.shipped import LIST_FILE, ShippedModule, read_list, source_digest


def sealed(new_numbers: Sequence[str] = ()) -> dict[str, ShippedModule]:
    """The list for the files as they are now, with a new revision for each module in `new_numbers`."""
    before, now = read_list(), {}
    for file in sorted(LIST_FILE.parent.rglob("*.py")):
        name = ".".join(file.relative_to(LIST_FILE.parents[1]).with_suffix("").parts)
        name = name.removesuffix(".__init__")
        revision = before[name].revision if name in before else 0
        if name in new_numbers:
            revision += 1
        now[name] = ShippedModule(source=source_digest(file.read_bytes()), revision=revision)
    return now


def main() -> None:
    parser = ArgumentParser(prog="python -m orchestrator.core.code.seal", description=__doc__)
    verdict = parser.add_mutually_exclusive_group(required=True)
    verdict.add_argument("--same-numbers", action="store_true", help="no edit can change a result")
    verdict.add_argument(
        "--new-numbers", nargs="+", default=[], metavar="MODULE", help="these do, as in models.best"
    )
    new_numbers = parser.parse_args().new_numbers
    listed = sealed(new_numbers)
    if strays := set(new_numbers) - set(listed):
        parser.error(f"there is no module {min(strays)}")
    lines = [f' "{name}": {json.dumps(each.model_dump())}' for name, each in listed.items()]
    LIST_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
