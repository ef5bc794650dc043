"""Models on the Hugging Face hub, for machines that may be offline."""

from contextlib import suppress
from pathlib import Path

import requests

from orchestrator.core.errors import UserError

CONNECT_SECONDS = 5
FETCH_ADVICE = (
    "If this machine is offline, first run the sweep's command with --fetch on one that is online "
    "and shares its files, such as a login node."
)


def cached_file(repository: str, *names: str) -> Path | None:
    """The first of the named files that this machine has. Its folder is named after the commit."""
    from huggingface_hub import try_to_load_from_cache

    for name in names:
        with suppress(ValueError):  # not a name on the hub
            if isinstance(file := try_to_load_from_cache(repository, name), str):
                return Path(file)
    return None


def require_hub(lacking: str) -> None:
    """Raise UserError if the hub is out of reach. Its own client would take minutes to give up."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        cause = "HF_HUB_OFFLINE forbids downloads"
    elif not _connects(constants.ENDPOINT):
        cause = "the Hugging Face hub cannot be reached"
    else:
        return
    raise UserError(f"{constants.HF_HUB_CACHE} lacks {lacking}, and {cause}.\n{FETCH_ADVICE}")


def _connects(url: str) -> bool:
    try:
        requests.head(url, timeout=CONNECT_SECONDS)
    except (requests.ReadTimeout, requests.exceptions.SSLError):
        pass  # something is there, and the hub's client has its own limits and certificates
    except requests.ConnectionError:
        return False
    return True
