"""`make test-distributed` and `make test-hosts` run these tests. Each starts a job of two ranks."""

import os

import pytest

# Those run within a job, on each of its ranks.
collect_ignore = [] if "RANK" in os.environ else ["ranks"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", os.fspath(tmp_path / "cache"))
    return tmp_path / "cache"
