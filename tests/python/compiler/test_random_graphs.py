"""A quick share of the random programs. `make conformance` runs many more."""

import pytest

from tests.support.random_graphs import check


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_eager(seed):
    check(seed)
