"""A quick share of the random calls. `make conformance` runs many more."""

import pytest

from tests.support.random_calls import check


@pytest.mark.parametrize("seed", range(10))
def test_gives_eagers_answer_or_a_reason(seed):
    check(seed)
