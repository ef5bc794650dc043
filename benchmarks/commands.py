"""Time every command that a user calls, on generated data of the benchmarks' shapes."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# rows, classes, attributes, width (None for images) and domains
SHAPES = {
    "cub": (11_788, 200, 312, 2048, 1),
    "sun": (14_340, 717, 102, 2048, 1),
    "awa2": (37_322, 50, 85, 2048, 1),
    "cub10": (117_880, 200, 312, 2048, 1),
    "domainnet": (586_575, 345, 300, 2048, 6),
    "images": (586_575, 345, 300, None, 6),
}
# So that what is timed is the handling of the files.
TINY_BACKBONE = ["--set", "backbone.name=tiny", "backbone.image_size=16"]
# Between them these have every stage; the other studies are settings of theirs.
METHODS = [
    *("dsen", "best", "eszsl", "sae", "cav", "cmt", "sync", "kl", "cdl", "psr", "sezsl", "dsen_fsl"),
    *("fgn", "devise", "ale", "spnet", "cocoa"),
]
METHODS_ON_DOMAINS = ["spnet_dann", "spnet_epifcr", "cumix"]


def timed(title: str, module: str, *arguments: object) -> None:
    command = [sys.executable, "-m", f"orchestrator.{module}", *map(str, arguments)]
    started = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        if status and "--typo" not in arguments:
            errors.seek(0)
            sys.exit(f"{title} ended with wait status {status}:\n{errors.read().decode()}")
    print(
        f"  {title:<16}{time.perf_counter() - started:7.2f} s {usage.ru_maxrss / 2**20:6.1f} GiB", flush=True
    )


def time_shape(name: str, methods: list[str] | None, folder: Path) -> None:
    print(name, SHAPES[name])
    (data := folder / "data").mkdir()
    # In a process of its own, since children inherit the high-water mark of our memory.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(_write, data, name).result()
    has_domains, workspace = SHAPES[name][-1] > 1, ["--workspace", folder / "runs"]
    on_images = SHAPES[name][-2] is None
    first, *others = methods or (METHODS[:2] if on_images else METHODS + METHODS_ON_DOMAINS * has_domains)
    budget = ["--frozen", "--preset", "quick", "--trials", 0, "--seeds", 1, "--local"]
    options = [
        "--data",
        data,
        *workspace,
        *budget,
        *["--folds", "d0"] * has_domains,
        *TINY_BACKBONE * on_images,
    ]
    timed("prepare", "prepare", data)
    timed("plan", "sweep", "--study", first, *options, "--plan")
    timed(first, "sweep", "--study", first, *options)
    timed("cached rerun", "sweep", "--study", first, *options)
    timed("report", "report", *workspace, "--studies", f"{first}_data", "--out", folder / "report")
    timed("workspace", "workspace", *workspace)
    model = next(folder.glob(f"runs/models/{first}_data/*"))
    inputs = data / ("d0" if on_images else "features.npy")
    timed("predict", "predict", "--model", model, inputs, "--csv", "--top", 1)
    for method in others:
        timed(method, "sweep", "--study", method, *options)


def _write(data: Path, name: str) -> None:
    from benchmarks.generated import write_domains, write_features

    rows, classes, attributes, width, domains = SHAPES[name]
    if width:
        write_features(data, rows, classes, attributes, width, domains)
    else:
        write_domains(data, rows, classes, attributes, domains)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--methods", nargs="+", help="the other commands are timed on the first")
    arguments = parser.parse_args()
    for flag in ("--help", "--list", "--typo"):
        timed(flag, "sweep", flag)
    for name in arguments.shapes:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            time_shape(name, arguments.methods, Path(folder))


if __name__ == "__main__":
    main()
