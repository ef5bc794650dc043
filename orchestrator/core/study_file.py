"""Loading a user's study file as a new process would, however long this one has been running."""

import importlib
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.core.code.modules import package_of, user_modules
from orchestrator.core.errors import UserError

_last_loaded: dict[Path, float] = {}  # when a study file was last loaded from each folder


def load_study_file(file: Path) -> Any:
    """The file's `study`: a Study, or a function that gives one."""
    _open_folder(file.parent)
    module = ModuleType(f"study_file_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except ImportError as error:
        if package_of(error.name or "") == "models" and any(file.parent.glob("models*")):
            raise UserError(
                f"{file} cannot import your own `models` ({error}): zsl-orchestrator has a package of that "
                "name. Rename yours."
            ) from None
        raise
    if not hasattr(module, "study"):
        raise UserError(f"{file} must define `study`: a Study, or a function from a Situation to a Study")
    return module.study


def _open_folder(folder: Path) -> None:
    """Let imports find the folder's modules as they are now, and not as Python remembers them."""
    importlib.invalidate_caches()
    others = _last_loaded.keys() - {folder}
    own = user_modules([folder])
    stale = {
        name
        for name in user_modules(others).keys() - own.keys()
        if PathFinder.find_spec(package_of(name), [str(folder)])  # another study's helper of the same name
    }
    since = _last_loaded.get(folder, time.time())
    if any(not file.exists() or file.stat().st_ctime > since for file in own.values()):
        stale.update(own)  # all of them, since they hold each other's functions
    for name in stale:
        del sys.modules[name]
    _last_loaded[folder] = time.time()
    # After everything but the folders of other study files.
    places = [index for index, entry in enumerate(sys.path) if Path(entry) in others]
    place = min(places, default=len(sys.path))
    if str(folder) not in sys.path[:place]:
        sys.path.insert(place, str(folder))
