import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data that ZSL_TEST_DATA names. Tests that need it skip without it."""
    folder = os.environ.get("ZSL_TEST_DATA")
    if not folder:
        pytest.skip("ZSL_TEST_DATA is not set")
    return Path(folder).resolve()
