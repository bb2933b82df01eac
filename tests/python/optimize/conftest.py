import warnings

import pytest
import torch

from wootz._optimize import tracing


@pytest.fixture(autouse=True)
def inference():
    """Whatever is left to PyTorch fails a test that does not expect it."""
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "Wootz")
        yield


@pytest.fixture
def runs(monkeypatch):
    """For each compiled call, its trace and the shapes of its tensors."""
    seen, run = [], tracing.Trace.run

    def noting(trace, call):
        seen.append((trace, [tuple(x.shape) for x in call.leaves if torch.is_tensor(x)]))
        return run(trace, call)

    monkeypatch.setattr(tracing.Trace, "run", noting)
    return seen


@pytest.fixture
def traces(runs):
    """Tells how many have run."""
    return lambda: len({trace for trace, _ in runs})
