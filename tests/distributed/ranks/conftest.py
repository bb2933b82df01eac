"""Every rank of a job of two runs these tests, in the same order. `jobs.RANK_TESTS` starts them."""

import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist


@pytest.fixture(scope="session", autouse=True)
def process_group():
    dist.init_process_group("gloo", timeout=timedelta(minutes=15))
    yield
    torch.compiler.reset()
    # A rank that ends closes its connections, and pytest may then remove its temporary folders.
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def fresh_dynamo_and_no_warnings():
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning)
        # Dynamo provokes this one itself, and hides it unless it is an error.
        warnings.filterwarnings("ignore", "The .grad attribute of a Tensor that is not a leaf")
        yield


@pytest.fixture
def shared_folder(tmp_path_factory):
    """One folder for both ranks."""
    folders = [tmp_path_factory.mktemp("shared") if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(folders)
    return folders[0]
