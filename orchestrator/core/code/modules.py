"""Whose a module is: the engine's, a library's, or a method's."""

import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType

ENGINE, BUILT_IN = "orchestrator", "models"
OUR_PACKAGES = (ENGINE, BUILT_IN, "search_spaces")
# Libraries even where they are run from a checkout.
LIBRARIES = ("torch", "torchvision", "timm", "numpy", "ray", "optuna", "mlflow")
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def package_of(module: str) -> str:
    return module.partition(".")[0]


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_installed(path: Path) -> bool:
    in_site = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_site or path.is_relative_to(STANDARD_LIBRARY)


def source_file(module: str) -> Path | None:
    """The Python file of a module that is loaded."""
    loaded = sys.modules.get(module)
    # Through vars, since some libraries' modules compute any attribute that they are asked for.
    file = vars(loaded).get("__file__") if isinstance(loaded, ModuleType) else None
    return Path(file) if isinstance(file, str) and file.endswith(".py") else None


def is_library(package: str) -> bool:
    """Whether a top-level name belongs to Python, to the engine or to an installed library."""
    if package in (ENGINE, *LIBRARIES, *sys.builtin_module_names):
        return True
    if package in ("__main__", *OUR_PACKAGES):
        return False
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
            return any(place == "frozen" or is_installed(Path(place)) for place in places)
    return False


def user_modules(folders: Iterable[Path]) -> dict[str, Path]:
    """The user's loaded modules that lie below these folders, with their files."""
    folders, found = set(folders), {}
    for name, module in list(sys.modules.items()):
        file = source_file(name)
        not_theirs = package_of(name) in ("__main__", *OUR_PACKAGES, *LIBRARIES)
        if file is None or module.__name__ != name or not_theirs:
            continue
        if not folders.isdisjoint(file.parents) and not is_installed(file):
            found[name] = file
    return found
