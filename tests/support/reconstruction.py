"""Eigenvectors and singular vectors have no one sign, and eigenvalues no one order. Such results
are compared by what they determine: the values, the matrix, and the vectors' lengths and angles.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _in_order(values: Tensor) -> list[Tensor]:
    """Along a line in the complex plane on which no two are likely to tie."""
    return [values.gather(-1, (values.real + values.imag * 0.618).argsort())]


def _of_eig(values: Tensor, vectors: Tensor) -> list[Tensor]:
    matrix = torch.linalg.solve(vectors, vectors * values[..., None, :], left=False)
    return [*_in_order(values), matrix, torch.linalg.vector_norm(vectors, dim=-2)]


def _of_eigh(values: Tensor, vectors: Tensor) -> list[Tensor]:
    if vectors.ndim < 2:
        return [values, vectors]
    return [values, vectors * values[..., None, :] @ vectors.mT, vectors.mT @ vectors]


def _of_svd(u: Tensor, values: Tensor, vh: Tensor) -> list[Tensor]:
    if u.ndim < 2:
        return [u, values, vh]
    k = values.shape[-1]
    return [values, u[..., :k] * values[..., None, :] @ vh[..., :k, :], u.mT @ u, vh @ vh.mT]


def _of_older_svd(u: Tensor, values: Tensor, v: Tensor) -> list[Tensor]:
    return _of_svd(u, values, v.mT)


# The number of results, and what they determine.
_FORMS: dict[str, tuple[int, Callable[..., list[Tensor]]]] = {
    "linalg_eig": (2, _of_eig),
    "linalg_eigvals": (1, _in_order),
    "linalg_eigh": (2, _of_eigh),
    "linalg_svd": (3, _of_svd),
    "svd": (3, _of_older_svd),
    "svd_lowrank": (3, _of_older_svd),
    "pca_lowrank": (3, _of_older_svd),
}


def determined_by(function: str, results: Sequence[Any]) -> list[Any]:
    """`function` is ATen's name or OpInfo's. Results that are determined stay as they are."""
    form = _FORMS.get(function.lstrip("_").replace(".", "_"))
    if form is None:
        return list(results)
    count, determine = form
    own = results[0].real.dtype
    wide = [x.to(torch.promote_types(x.dtype, torch.float64)) for x in results[:count]]
    # The parts of a complex number are judged apart, with the allowance for eager's rounding.
    parts = [
        torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in determine(*wide)
    ]
    return [*(x.to(own) for x in parts), *results[count:]]
