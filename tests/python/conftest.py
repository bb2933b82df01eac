"""Keeps the tests apart from the user's cache. pyproject.toml finds the build."""

import os
from collections.abc import Iterator

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WOOTZ_CACHE_DIR", os.fspath(tmp_path_factory.mktemp("cache")))
        yield
