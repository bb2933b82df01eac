"""Sparse products beside the dense kernel and PyTorch's."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.nn import functional

import wootz
from bench.runtime import median_seconds
from wootz import sparse

SIZE = 4096
MOST_ERROR = 1e-5

Call = Callable[[], torch.Tensor]


@dataclass
class Case:
    """Calls that take turns. Each of ours is checked, and compared with each peer."""

    name: str
    expected: torch.Tensor
    ours: dict[str, Call]
    peers: dict[str, Call]
    goals: dict[str, float] = field(default_factory=dict)  # least ratios of a peer's time to ours


def compiled(weight: torch.Tensor, x: torch.Tensor) -> Call:
    layer = torch.nn.Linear(SIZE, SIZE, bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    return partial(wootz.compile(layer, (x,)), x)


def block_mask(size: int, block: int, density: float) -> torch.Tensor:
    side = size // block
    grid = (torch.randperm(side * side) < density * side * side).view(side, side)
    return grid.repeat_interleave(block, 0).repeat_interleave(block, 1)


def semi_structured(dense: torch.Tensor) -> Iterator[Case]:
    groups = dense.view(-1, 4)
    weight = groups.scatter(1, groups.abs().topk(2, largest=False).indices, 0).view_as(dense)
    x = torch.randn(1, SIZE)
    ours: dict[str, Call] = {
        "compiled": compiled(weight, x),
        "sparse.linear": partial(sparse.linear, x, sparse.to_semi_structured(weight)),
    }
    yield Case("2:4, batch 1", x @ weight.T, ours, {"dense": compiled(dense, x)}, {"dense": 1.5})


def compressed_rows(dense: torch.Tensor) -> Iterator[Case]:
    for name, block, density, batch, goals in [
        ("BSR 32x32, 90% zeros, batch 128", 32, 0.1, 128, {"dense": 6.0, "torch": 1.0}),
        ("BSR 32x32, 90% zeros, batch 1", 32, 0.1, 1, {}),
        ("CSR, 99% zeros, batch 128", 1, 0.01, 128, {}),
    ]:
        weight = dense * block_mask(SIZE, block, density)
        theirs = weight.to_sparse_bsr((block, block)) if block > 1 else weight.to_sparse_csr()
        matrix = sparse.to_bsr(theirs) if block > 1 else sparse.to_csr(theirs)
        x = torch.randn(batch, SIZE)
        columns = x.T.contiguous()
        ours = {"compiled": compiled(weight, x)} if block > 1 else {}
        ours["sparse.linear"] = partial(sparse.linear, x, matrix)
        ours["sparse.mm"] = transposed(partial(sparse.mm, matrix, columns))
        peers: dict[str, Call] = {
            "dense": compiled(dense, x),
            "torch": partial(torch.mm, theirs, columns),
        }
        yield Case(name, x @ weight.T, ours, peers, goals)


def transposed(call: Call) -> Call:
    return lambda: call().T


def attention(_: torch.Tensor) -> Iterator[Case]:
    length = SIZE // 2
    blocks = torch.arange(length) // 32
    mask = block_mask(length, 32, 0.1) | (blocks[:, None] == blocks)
    q, k, v = torch.randn(3, 1, 4, length, 64)
    peer = partial(functional.scaled_dot_product_attention, q, k, v, mask)
    ours: dict[str, Call] = {
        "sparse.attention": partial(sparse.attention, q, k, v, sparse.to_bsr(mask, 32))
    }
    name = f"attention, 4 heads, {length} keys, {mask.float().mean():.0%} seen"
    yield Case(name, peer(), ours, {"torch": peer})


def report(case: Case) -> None:
    for name, call in case.ours.items():
        error = (call() - case.expected).norm() / case.expected.norm()
        assert error <= MOST_ERROR, f"{case.name}: {name} has an error of {error}"
    calls = case.ours | case.peers
    seconds = dict(zip(calls, median_seconds(*calls.values()), strict=True))
    print(case.name)
    for name in calls:
        line = f"  {name:18}{seconds[name] * 1e3:8.2f} ms"
        for peer in case.peers if name in case.ours else ():
            ratio, goal = seconds[peer] / seconds[name], case.goals.get(peer, 0)
            line += f"{ratio:8.2f}x {peer}{f' (below the goal of {goal})' if ratio < goal else ''}"
        print(line)


def main() -> None:
    warnings.filterwarnings("ignore", "Sparse")  # PyTorch calls its layouts beta
    torch.manual_seed(0)
    print(f"{wootz.CPU().name}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    dense = torch.randn(SIZE, SIZE)
    for cases in [semi_structured, compressed_rows, attention]:
        for case in cases(dense):
            report(case)


if __name__ == "__main__":
    main()
