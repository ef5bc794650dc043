"""Opening a data set: one module a layout, each with `recognises(path)` and `read(path)`."""

from pathlib import Path

from orchestrator.core.errors import UserError
from orchestrator.data.dataset import Dataset
from orchestrator.data.sources import domainnet, folders, table, xlsa17

# Plain folders come last, because the other layouts hold folders of images too.
LAYOUTS = (xlsa17, table, domainnet, folders)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar")


def open_dataset(path: Path, benchmark: str | None = None) -> Dataset:
    """Read the folder in whichever layout it has. `benchmark` picks one set where it holds several."""
    path = path.expanduser().resolve()
    if not path.exists():
        raise UserError(f"There is no data at {path}: it does not exist.")
    if not path.is_dir():
        if path.suffix.lower() in ARCHIVE_SUFFIXES:
            raise UserError(f"{path} is an archive. Unpack it and give the folder.")
        raise UserError(f"{path} is a file. Give the data set's folder, perhaps {path.parent}.")
    try:
        return _read(_pick(path, benchmark))
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _pick(path: Path, benchmark: str | None) -> Path:
    sets = xlsa17.sets_below(path)
    if domainnet.recognises(path / "domainnet"):
        sets["domainnet"] = path / "domainnet"
    if not sets or any(layout.recognises(path) for layout in LAYOUTS[:-1]):
        return path
    if benchmark in sets:
        return sets[benchmark]
    if benchmark is None and len(sets) == 1:
        return next(iter(sets.values()))
    problem = f"does not hold {benchmark}" if benchmark else "holds several data sets"
    raise UserError(f"{path} {problem}. Give one of:\n" + "\n".join(f"  {each}" for each in sets.values()))


def _read(path: Path) -> Dataset:
    for layout in LAYOUTS[:-1]:
        if layout.recognises(path):
            return layout.read(path)
    # An archive often unpacks to one folder more than expected, which would pass for a class or a domain.
    inner = [each for each in path.iterdir() if each.is_dir() and not each.name.startswith((".", "__"))]
    if len(inner) == 1 and any(layout.recognises(inner[0]) for layout in LAYOUTS[:-1]):
        return _read(inner[0])
    if folders.recognises(path):
        return folders.read(path)
    raise UserError(
        f"{path} is in no known layout. A data set is a folder with one of:\n"
        "  - samples.csv and classes.csv (or .parquet), with images or features.npy\n"
        "  - images as class/image or domain/class/image\n"
        "  - res101.mat and att_splits.mat, as in xlsa17\n"
        "  - DOMAIN_train.txt and DOMAIN_test.txt for each domain, as in DomainNet"
    )
