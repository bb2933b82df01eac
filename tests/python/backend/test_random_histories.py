"""A quick share of the random training steps and weight changes. `make conformance` runs more."""

import pytest

from tests.support import random_training, random_weight_changes


@pytest.mark.parametrize("seed", range(4))
def test_training_agrees_with_eager(seed: int) -> None:
    random_training.check(seed)


@pytest.mark.parametrize("seed", range(4))
def test_a_frozen_model_agrees_with_eager(seed: int) -> None:
    random_weight_changes.check(seed)
