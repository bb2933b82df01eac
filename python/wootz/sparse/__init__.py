"""Sparse matrices (BSR, CSR and 2:4) and the products on them, with `torch.sparse`'s meanings.

Dense operands are Buffers, NumPy arrays or torch tensors, and a dense result is of the first one's
kind. Axes before the last two are a batch, and broadcast. Nothing here needs torch.
"""

from wootz.sparse._conversions import to_bsr, to_csr, to_dense, to_semi_structured
from wootz.sparse._from_arrays import sparse_bsr_tensor, sparse_csr_tensor
from wootz.sparse._operations import addmm, attention, linear, mm, sampled_addmm, softmax
from wootz.sparse._tensors import SemiStructuredTensor, SparseTensor

__all__ = [
    "SemiStructuredTensor",
    "SparseTensor",
    "addmm",
    "attention",
    "linear",
    "mm",
    "sampled_addmm",
    "softmax",
    "sparse_bsr_tensor",
    "sparse_csr_tensor",
    "to_bsr",
    "to_csr",
    "to_dense",
    "to_semi_structured",
]
