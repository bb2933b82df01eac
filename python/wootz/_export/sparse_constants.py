"""Lets a module multiply by a sparse matrix that it holds, which an export cannot store."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, cast
from unittest import mock

import torch
from torch import Tensor

from wootz._errors import WootzNotImplementedError

_PRODUCTS = {"_sparse_mm", "mm", "matmul", "spmm", "dsmm", "mv", "__matmul__"}
_ADDED_PRODUCTS = {"_sparse_addmm", "addmm"}


class _SparseMatrix:
    """Stands in for the matrix. A row of a product is a weighted bag of the dense side's rows."""

    def __init__(self, name: str, matrix: Tensor) -> None:
        rows = matrix.to_sparse(layout=torch.sparse_coo).coalesce().to_sparse_csr()
        self._name = name
        self._parts = [x.clone() for x in (rows.col_indices(), rows.crow_indices(), rows.values())]
        self.shape, self.dtype, self.device = matrix.shape, matrix.dtype, matrix.device
        self.layout, self.is_sparse, self.ndim = matrix.layout, matrix.is_sparse, 2

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __matmul__(self, dense: Tensor) -> Tensor:
        if dense.ndim == 1:
            return (self @ dense[:, None])[:, 0]
        torch._check(  # type: ignore[no-untyped-call]
            dense.shape[0] == self.shape[1],
            lambda: f"{self._name!r} has {self.shape[1]} columns, but got {dense.shape[0]} rows",
        )
        columns, starts, values = self._parts
        return torch.nn.functional.embedding_bag(
            columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True
        )

    mm = matmul = mv = __matmul__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        raise self._refusal(f".{name}")

    def _refusal(self, use: str) -> Exception:
        return WootzNotImplementedError(
            f"the sparse {self._name!r} can only be the left side of a product, not take {use}"
        )

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Tensor:
        name, options = function.__name__, {"beta": 1, "alpha": 1, **(kwargs or {})}
        kinds = [isinstance(x, cls) for x in args]

        if name in _PRODUCTS and kinds == [True, False] and not kwargs:
            product = args[0] @ args[1]
        elif name in _ADDED_PRODUCTS and kinds == [False, True, False] and len(options) == 2:
            product = (args[1] @ args[2]) * options["alpha"]
            product = product + args[0] * options["beta"] if options["beta"] else product
        else:
            raise next(x for x in (*args, *options.values()) if isinstance(x, cls))._refusal(name)
        return cast("Tensor", product)


def _is_sparse_matrix(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.layout != torch.strided
        and value.ndim == 2
        and value.dense_dim() == 0
    )


@contextmanager
def sparse_matrices_replaced(module: torch.nn.Module) -> Iterator[None]:
    with ExitStack() as changes:
        for path, owner in module.named_modules():
            for table in (vars(owner), owner._buffers, owner._parameters):
                for name in [x for x, value in table.items() if _is_sparse_matrix(value)]:
                    stand_in = _SparseMatrix(f"{path}.{name}".lstrip("."), table[name].detach())
                    changes.enter_context(mock.patch.dict(table))
                    del table[name]
                    changes.enter_context(mock.patch.dict(vars(owner), {name: stand_in}))
        yield
