"""wootz.sparse against eager PyTorch."""

import math
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import wootz
from tests.support.harness import run_python
from tests.support.sparse_matrices import block_mask, block_sparse, two_of_four
from wootz import sparse

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

FLOATS = [torch.float32, torch.bfloat16]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compress(dense, block):
    if block == "2:4":
        return sparse.to_semi_structured(dense)
    return sparse.to_csr(dense) if block == (1, 1) else sparse.to_bsr(dense, block)


def make(shape, block, dtype=torch.float32):
    dense = two_of_four(shape, dtype) if block == "2:4" else block_sparse(shape, block, dtype)
    return dense, compress(dense, block)


def assert_matches(actual, function, *operands):
    """The oracle computes in float64, and rounds once."""
    expected = function(*(x.double() for x in operands)).to(operands[0].dtype)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def assert_same_arrays(ours, theirs):
    for name in ["crow_indices", "col_indices", "values"]:
        torch.testing.assert_close(getattr(ours, name)(), getattr(theirs, name)(), rtol=0, atol=0)
    assert ours.shape == theirs.shape


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64, torch.int16, torch.bool])
@pytest.mark.parametrize("block", [(1, 1), (2, 3)])
def test_conversions_give_torchs_arrays(dtype, block):
    dense = (block_sparse((8, 12), block) * 9).to(dtype)
    theirs = dense.to_sparse_csr() if block == (1, 1) else dense.to_sparse_bsr(block)
    others = [dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_csc(), sparse.to_csr(dense)]
    for source in [dense, dense.T.contiguous().T, theirs, *others]:
        ours = compress(source, block)
        assert_same_arrays(ours, theirs)
        assert torch.equal(sparse.to_dense(ours), dense)
    assert ours.to_torch().layout == theirs.layout
    assert_same_arrays(ours.to_torch(), theirs)
    assert torch.equal(ours.to_torch(torch.sparse_coo).to_dense(), dense)
    assert_same_arrays(pickle.loads(pickle.dumps(ours)), theirs)


def test_batches_convert():
    equal_counts = block_sparse((8, 12), (4, 2)) * torch.randn(2, 3, 1, 1)
    theirs = equal_counts.to_sparse_bsr((4, 2))
    arrays = theirs.crow_indices().int(), theirs.col_indices().int(), theirs.values()
    for ours in [
        sparse.to_bsr(theirs),
        sparse.to_bsr(equal_counts.to_sparse_bsc((4, 2))),
        sparse.sparse_bsr_tensor(*arrays, theirs.shape),
    ]:
        assert_same_arrays(ours, theirs)
        assert_same_arrays(ours.to_torch(), theirs)

    dense, uneven = make((2, 3, 8, 12), (4, 2))
    assert_same_arrays(sparse.to_bsr(dense.to_sparse(), (4, 2)), uneven)
    assert torch.equal(sparse.to_bsr(uneven, (2, 6)).to_dense(), dense)
    assert torch.equal(uneven.to_torch(torch.sparse_coo).to_dense(), dense)
    with pytest.raises(ValueError, match=r"as many entries in each matrix.*matrix \[\d, \d\]"):
        uneven.to_torch()


def test_what_counts_as_an_entry():
    assert sparse.to_csr(torch.tensor([[-0.0, math.nan, 1e-45, 0]])).col_indices().tolist() == [
        1,
        2,
    ]
    repeated = torch.sparse_coo_tensor([[1, 0, 1, 1], [2, 1, 2, 0]], [1.0, 2, 3, 0], (2, 3))
    assert_same_arrays(sparse.to_csr(repeated), repeated.coalesce().to_sparse_csr())
    assert sparse.sparse_csr_tensor([0, 1, 2], [4, 0], [1.0, 2.0]).shape == (2, 5)


def test_indices_cannot_change_after_their_check():
    columns = np.array([1, 0], np.int32)
    matrix = sparse.sparse_csr_tensor([0, 1, 2], columns, np.array([2.0, 3.0]))
    columns[:] = matrix.col_indices()[:] = 99
    matrix.values()[0] = 5
    assert matrix.to_dense().tolist() == [[0, 5], [3, 0]]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64])
def test_semi_structured_keeps_every_pattern(dtype):
    patterns = [bits for bits in range(16) if bits.bit_count() <= 2]
    mask = torch.tensor([[bits >> i & 1 for bits in patterns for i in range(4)]]).bool()
    dense = torch.where(mask, torch.randn(2, 19, 44), 0).to(dtype)
    dense[0, 0, 4], dense[1, 3, 8] = math.nan, math.inf
    restored = sparse.to_dense(sparse.to_semi_structured(dense))
    torch.testing.assert_close(restored, dense, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "block", "right", "dtype"),
    [
        ((64, 96), (32, 32), (96, 50), torch.float32),
        ((64, 96), (16, 16), (96, 33), torch.bfloat16),
        ((28, 30), (14, 5), (30, 9), torch.float16),
        ((24, 33), (12, 11), (33, 3), torch.bfloat16),
        ((24, 32), (2, 16), (32,), torch.float32),
        ((2, 1, 12, 9), (4, 3), (3, 9, 20), torch.float64),
        ((12, 8), (4, 4), (2, 8, 300), torch.float32),
        ((19, 40), (1, 1), (40, 77), torch.float32),
        ((3, 19, 40), (1, 1), (40,), torch.bfloat16),
        ((37, 76), "2:4", (76,), torch.float32),
        ((32, 64), "2:4", (64, 1), torch.bfloat16),
        ((2, 1, 21, 12), "2:4", (3, 12, 7), torch.float32),
        ((2, 21, 44), "2:4", (44, 40), torch.bfloat16),
    ],
)
def test_mm(shape, block, right, dtype):
    dense, matrix = make(shape, block, dtype)
    x = torch.randn(right, dtype=dtype)
    assert_matches(sparse.mm(matrix, x), torch.matmul, dense, x)


@pytest.mark.parametrize("block", [(8, 4), (1, 1), "2:4"])
def test_linear_and_addmm(block):
    dense, weight = make((24, 40), block)
    bias = torch.randn(24)
    for x in [torch.randn(40), torch.randn(3, 6, 40)]:
        assert_matches(sparse.linear(x, weight, bias), functional.linear, x, dense, bias)
    x, addend = torch.randn(10, 40).T, torch.randn(24, 1)
    actual = sparse.addmm(addend, weight, x, beta=0.5, alpha=-2)
    assert_matches(actual, lambda *args: torch.addmm(*args, beta=0.5, alpha=-2), addend, dense, x)
    assert_matches(sparse.addmm(addend * math.nan, weight, x, beta=0), torch.mm, dense, x)


@pytest.mark.parametrize("target", ["x86-64", "native:emulate=x86-64-v4"])
def test_other_vector_widths(target, monkeypatch):
    monkeypatch.setenv("WOOTZ_TARGET", target)
    rows = 8 * len(target)  # so that the targets share no compilation
    for block, columns in [((8, 20), 21), ((8, 20), 2), ("2:4", 1), ("2:4", 5)]:
        dense, matrix = make((rows, 60), block)
        x = torch.randn(60, columns)
        assert_matches(sparse.mm(matrix, x), torch.mm, dense, x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "block", "batch"), [((2, 9, 11), (1, 1), ()), ((14, 40), (7, 20), (2,))]
)
def test_sampled_addmm(shape, block, batch, dtype):
    mask = block_mask(shape, block, 0.7)
    dense = torch.where(mask, torch.randn(shape), 0).to(dtype)
    left, right = torch.randn(*batch, shape[-2], 19).to(dtype), torch.randn(19, shape[-1]).to(dtype)
    result = sparse.sampled_addmm(compress(dense, block), left, right, beta=2, alpha=0.5)
    assert_matches(
        result.to_dense(), lambda x, a, b: (2 * x + 0.5 * a @ b) * mask, dense, left, right
    )
    assert_same_arrays(result, compress(result.to_dense(), block))


def test_torchs_own_sparse_operators_agree():
    dense, left, right = block_sparse((9, 11), (1, 1)), torch.randn(9, 5), torch.randn(5, 11)
    csr = dense.to_sparse_csr()
    torch.testing.assert_close(sparse.mm(dense.to_sparse(), right.T), torch.sparse.mm(csr, right.T))
    torch.testing.assert_close(
        sparse.sampled_addmm(csr, left, right).to_torch(),
        torch.sparse.sampled_addmm(csr, left, right),
    )
    for dim in [0, 1]:
        torch.testing.assert_close(
            sparse.softmax(csr, dim).to_torch(torch.sparse_coo),
            torch.sparse.softmax(dense.to_sparse(), dim),
        )


@pytest.mark.parametrize(
    ("block", "dim", "dtype"),
    [((4, 10), -1, torch.float32), ((4, 10), -2, torch.bfloat16), ((1, 1), 2, torch.bfloat16)],
)
def test_softmax(block, dim, dtype):
    mask = block_mask((3, 12, 30), block)
    dense = torch.where(mask, torch.randn(3, 12, 30) * 300, 0).to(dtype)
    actual = sparse.softmax(compress(dense, block), dim).to_dense()
    assert_matches(actual, lambda x: x.where(mask, -math.inf).softmax(dim).where(mask, 0), dense)


@pytest.mark.parametrize(
    ("mask_batch", "block", "is_causal", "dtype"),
    [
        ((), (16, 16), False, torch.float32),
        ((3,), (8, 16), True, torch.bfloat16),
        ((2, 1), (1, 1), True, torch.float32),
    ],
)
def test_attention(mask_batch, block, is_causal, dtype):
    shape = (*mask_batch, 48, 64)
    mask = block_mask(shape, block) & (torch.rand(shape) < 0.8)
    mask[..., 20, :] = False  # within blocks that are stored
    q, k, v = (
        torch.randn(2, *sizes).to(dtype) for sizes in [(3, 48, 20), (1, 64, 20), (3, 64, 24)]
    )
    actual = sparse.attention(q, k, v, compress(mask, block), is_causal=is_causal)
    seen = mask.tril() if is_causal else mask
    assert_matches(actual, lambda *x: functional.scaled_dot_product_attention(*x, seen), q, k, v)
    assert not actual[..., [0, 20], :].any()


def test_what_is_not_stored_is_not_multiplied():
    dense, x = block_sparse((8, 8), (4, 4)), torch.randn(8, 9)
    dense[4:, :4], dense[:, 4:] = 1, 0
    expected = dense @ x
    x[4:] = math.nan
    torch.testing.assert_close(sparse.mm(sparse.to_bsr(dense, 4), x), expected)


@pytest.mark.parametrize("shape", [(4, 8), (0, 8), (4, 0), (0, 4, 8)])
def test_nothing_stored(shape):
    dense, x = torch.zeros(shape), torch.randn(shape[-1], 3)
    for block in [(2, 2), "2:4"]:
        matrix = compress(dense, block)
        assert torch.equal(matrix.to_dense(), dense)
        assert torch.equal(sparse.mm(matrix, x), dense @ x)
    matrix, q = sparse.to_csr(dense), torch.randn(shape[-2], 3)
    assert torch.equal(sparse.softmax(matrix).to_dense(), dense)
    assert torch.equal(sparse.sampled_addmm(matrix, q, x.T).to_dense(), dense)
    assert torch.equal(sparse.attention(q, x, x, matrix), dense @ x)


def test_one_block():
    dense, x = torch.randn(4, 4), torch.randn(4, 9)
    assert_matches(sparse.mm(sparse.to_bsr(dense, 4), x), torch.mm, dense, x)


def test_a_new_pattern_compiles_nothing(tmp_path, monkeypatch):
    x = torch.randn(13, 6)
    for count in [32, 47, 63]:
        dense = torch.randn(7, 13) * (torch.randperm(91) < count).view(7, 13)
        monkeypatch.setenv("WOOTZ_DUMP", str(tmp_path / str(count)))
        assert_matches(sparse.mm(sparse.to_csr(dense), x), torch.mm, dense, x)
    assert [path.name for path in tmp_path.iterdir()] == ["32"]


def test_results_are_of_the_operands_kind_without_torch():
    script = """
import sys, numpy as np, wootz
matrix = wootz.sparse.to_csr(np.eye(3) * 2)
assert wootz.sparse.mm(matrix, np.ones(3)).tolist() == [2, 2, 2]
with wootz.Stream("cpu"):
    result = wootz.sparse.mm(matrix, wootz.ops.neg(np.ones(3)))
assert isinstance(result, wootz.Buffer) and result.to_numpy().tolist() == [-2, -2, -2]
assert isinstance(matrix.to_dense(), np.ndarray) and "torch" not in sys.modules
"""
    run_python("-c", script)


def csr_of(rows, columns, size=(2, 4)):
    return sparse.sparse_csr_tensor(rows, columns, torch.ones(np.shape(columns)), size)


def crowded():
    dense = torch.zeros(2, 5, 16)
    dense[1, 3, 9:12] = 1
    return dense


ONES = torch.ones(4, 4)
BAD_CALLS = [
    (lambda: sparse.to_semi_structured(crowded()), ValueError, r"row 3 of matrix \[1\].* 8 to 11"),
    (lambda: sparse.to_semi_structured(torch.zeros(4, 6)), ValueError, r"groups of 4.*\[4, 6\]"),
    (lambda: sparse.to_semi_structured(ONES.int()), TypeError, "floats, got int32"),
    (lambda: sparse.to_bsr(torch.ones(10, 8), 4), ValueError, "block row 2 would have 2 of its 4"),
    (lambda: sparse.to_bsr(ONES.to_sparse(), (2, 3)), ValueError, "block column 1 would have 1"),
    (lambda: sparse.to_bsr(ONES, 0), ValueError, "positive"),
    (lambda: sparse.to_bsr(ONES, 2.0), TypeError, "blocksize must be integers"),
    (lambda: sparse.to_bsr(ONES), TypeError, "needs a blocksize"),
    (lambda: sparse.to_csr(torch.ones(3)), ValueError, "two axes"),
    (lambda: sparse.to_csr(ONES.cfloat()), TypeError, "complex64"),
    (lambda: sparse.to_csr(torch.ones(2, 2, 2).to_sparse(2)), ValueError, "no dense axes"),
    (lambda: csr_of([0, 1, 3], [3, 2, 1]), ValueError, "row 1 has index 1 after 2"),
    (lambda: csr_of([0, 2, 3], [3, 3, 1]), ValueError, "row 0 has index 3 after 3"),
    (lambda: csr_of([0, 1, 3], [3, 2, 4]), IndexError, "row 1 has index 4.* 4 columns"),
    (lambda: csr_of([0, 1, 3], [-1, 2, 3]), IndexError, "row 0 has index -1"),
    (lambda: csr_of([[0, 1], [0, 1]], [[0], [7]], (2, 1, 4)), IndexError, r"0 of matrix \[1\]"),
    (lambda: csr_of([1, 1, 2], [0, 1]), ValueError, "row 0 starts at 1"),
    (lambda: csr_of([0, 2, 1], [0, 1]), ValueError, "row 1 runs from 2 to 1"),
    (lambda: csr_of([0, 5, 2], [0, 1]), ValueError, "row 0 runs from 0 to 5"),
    (lambda: csr_of([0, 1, 1], [0, 1]), ValueError, "last row, 1, ends at 1, not at nnz = 2"),
    (lambda: csr_of([0, 2], [0, 1]), ValueError, r"\[1, columns\], not \[2, 4\]"),
    (lambda: csr_of([0.0, 1, 2], [0, 1]), TypeError, "crow_indices must be integers"),
    (lambda: sparse.sparse_bsr_tensor([0, 1], [0], ONES), ValueError, r"\[1\] and \[4, 4\]"),
    (
        lambda: sparse.sparse_bsr_tensor([0, 0, 1], [2], ONES[None], (8, 8)),
        IndexError,
        "block row 1 has index 2.* 2 block columns",
    ),
    (
        lambda: sparse.to_csr(torch.sparse_csr_tensor([0, 2], [1, 0], [1.0, 2.0], (1, 2))),
        ValueError,
        "row 0 has index 0 after 1",
    ),
    (
        lambda: sparse.to_csr(torch.sparse_coo_tensor([[0, 1], [0, 5]], [1.0, 2.0], (2, 2))),
        IndexError,
        "entry 1 .* row 1 and column 5",
    ),
    (lambda: sparse.mm(ONES, ONES), TypeError, "mat1 must be a BSR.* got a dense one"),
    (lambda: sparse.mm(ONES.to_sparse(), ONES.to_sparse()), TypeError, "mat2 must be a dense"),
    (lambda: sparse.mm(ONES.to_sparse(), ONES[:3]), ValueError, r"inner.*mat2 float32\[3, 4\]"),
    (lambda: sparse.mm(ONES.to_sparse(), ONES[0, 0]), ValueError, "inner sizes"),
    (lambda: sparse.mm(ONES.to_sparse(), ONES.double()), TypeError, "one float dtype"),
    (lambda: sparse.mm(sparse.to_csr(crowded()), torch.ones(3, 16, 1)), ValueError, "batch axes"),
    (lambda: sparse.linear(ONES, ONES.to_sparse(), ONES[0, :3]), ValueError, r"to \[4, 4\]"),
    (lambda: sparse.addmm(ONES, ONES.to_sparse(), ONES, beta="1"), TypeError, "beta must be"),
    (lambda: sparse.sampled_addmm(ONES.to_sparse(), ONES[:3], ONES), ValueError, "shapes must"),
    (lambda: sparse.softmax(sparse.to_csr(crowded()), 0), ValueError, "last two, not 0"),
    (lambda: sparse.attention(ONES, ONES, ONES[:3], ONES.to_sparse()), ValueError, "shapes must"),
]


@pytest.mark.parametrize(("call", "kind", "message"), BAD_CALLS, ids=[c[2] for c in BAD_CALLS])
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message) as raised:
        call()
    assert isinstance(raised.value, wootz.Error)
