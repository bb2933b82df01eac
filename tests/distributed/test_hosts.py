"""A job on two hosts: network namespaces whose only link is a virtual cable between them."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.jobs import EXAMPLE, RANK_TESTS, TORCHRUN, outputs_of, python_process

ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # set aside for examples
CABLE = "cable"


def ip(*arguments):
    result = subprocess.run(["ip", *arguments], capture_output=True, text=True)
    if result.returncode != 0:
        command = " ".join(result.args)
        pytest.fail(f"`{command}`, which needs root, failed: {result.stderr}", pytrace=False)


@pytest.fixture
def hosts():
    names = [f"wootz-{os.getpid()}-{number}" for number in range(2)]
    with ExitStack() as made:
        for name in names:
            ip("netns", "add", name)
            made.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", CABLE, "type", "veth", "peer", CABLE, "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", CABLE)
            for link in ("lo", CABLE):
                ip("-n", name, "link", "set", link, "up")
        yield names


@contextmanager
def job_on(hosts, folder, *arguments):
    """The `torchrun` of each host. Each has a cache of its own."""
    with ExitStack() as running:
        yield [
            running.enter_context(
                python_process(
                    *TORCHRUN,
                    *["--nnodes", 2, "--nproc-per-node", 1, "--node-rank", number],
                    *["--master-addr", ADDRESSES[0], *arguments],
                    prefix=["ip", "netns", "exec", host],
                    GLOO_SOCKET_IFNAME=CABLE,
                    WOOTZ_CACHE_DIR=os.fspath(folder / host),
                )
            )
            for number, host in enumerate(hosts)
        ]


def test_ddp_fsdp_and_tensor_parallelism_follow_eager(hosts, tmp_path):
    with job_on(hosts, tmp_path, *RANK_TESTS, "-k", "test_follows_eager") as launchers:
        for launcher, output in zip(launchers, outputs_of(launchers), strict=True):
            assert launcher.returncode == 0 and "3 passed" in output, output


def test_hosts_that_lose_each_other_end_with_the_timeout(hosts, tmp_path):
    endless = ["tensor", "--steps", 10**9, "--timeout", 60]
    with job_on(hosts, tmp_path, EXAMPLE, *endless) as launchers:
        assert any(line.startswith("step 3:") for line in launchers[0].stdout)
        ip("-n", hosts[1], "link", "set", CABLE, "down")
        for launcher, output in zip(launchers, outputs_of(launchers), strict=True):
            assert launcher.returncode == 1 and "Timed out waiting 60000ms" in output, output
