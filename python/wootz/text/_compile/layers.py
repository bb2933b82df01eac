"""The attention, the masks and the experts that a model is given while it is traced."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface

from wootz._errors import WootzNotImplementedError, WootzValueError

IMPLEMENTATION = "wootz_text"

_library = torch.library.Library("wootz", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    "sequence_attention(Tensor query, Tensor key, Tensor value, Tensor? sinks, float scale, "
    "int window, int chunk, float softcap) -> Tensor"
)
_library.define(  # type: ignore[no-untyped-call]
    "expert_matmul(Tensor rows, Tensor matrices, Tensor experts) -> Tensor"
)


def _fake_attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Tensor:
    return query.new_empty(*query.shape[:2], value.shape[2])


def _fake_experts(rows: Tensor, matrices: Tensor, experts: Tensor) -> Tensor:
    return rows.new_empty(rows.shape[0], matrices.shape[2])


torch.library.register_fake("wootz::sequence_attention", _fake_attention)
torch.library.register_fake("wootz::expert_matmul", _fake_experts)


@dataclass(frozen=True)
class _Reach:
    window: int = 0
    chunk: int = 0


def _mask(config: Any, local_size: int | None = None, **arguments: Any) -> Tensor:
    """A stand-in that says which keys a query sees. Whatever is computed from it no longer does."""
    if "allow_is_bidirectional_skip" in arguments:
        raise WootzValueError("it is no decoder: its tokens see those after them")
    if arguments.get("use_vmap"):
        raise WootzNotImplementedError("it has an attention mask of its own")
    reach = _Reach(window=local_size or 0)
    if local_size and local_size == getattr(config, "attention_chunk_size", None):
        if local_size == getattr(config, "sliding_window", None):
            raise WootzNotImplementedError("it has windows and chunks of the same size")
        reach = _Reach(chunk=local_size)
    mask = torch.zeros(1, 1, 1, 1)
    mask.wootz_reach = reach  # type: ignore[attr-defined]
    return mask


_WITHOUT_EFFECT = {
    "dropout",
    "position_ids",
    "position_embeddings",
    "cache_position",
    "use_cache",
    "cache",
    "past_key_values",
    "return_dict",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
}


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Tensors are [batch, heads, tokens, features], and the result has its tokens before heads."""
    if unknown := [
        x for x, given in others.items() if given is not None and x not in _WITHOUT_EFFECT
    ]:
        raise WootzNotImplementedError(f"its attention takes '{unknown[0]}'")
    if attention_mask is None:
        if not (getattr(module, "is_causal", True) if is_causal is None else is_causal):
            raise WootzValueError("it is no decoder: its tokens see those after them")
        reach = _Reach(window=sliding_window or 0)
    elif (reach := getattr(attention_mask, "wootz_reach", None)) is None:  # type: ignore[assignment]
        raise WootzNotImplementedError("it adds a mask or a bias of its own to its attention")
    result = torch.ops.wootz.sequence_attention(
        *(x.transpose(1, 2).flatten(0, 1) for x in (query, key, value)),
        s_aux if s_aux is not None else sinks,
        float(query.shape[-1] ** -0.5 if scaling is None else scaling),
        reach.window,
        reach.chunk,
        float(softcap or 0),
    )
    return result.unflatten(0, (query.shape[0], query.shape[2])), None


def _mix_experts(self: Any, hidden: Tensor, chosen: Tensor, shares: Tensor) -> Any:
    """Each token has a row for each of its experts, and the rows of an expert are neighbours."""
    experts, order = chosen.flatten().sort(stable=True)

    def project(rows: Tensor, name: str) -> Any:
        matrices = getattr(self, name)
        rows = torch.ops.wootz.expert_matmul(
            rows, matrices if self.is_transposed else matrices.transpose(1, 2), experts
        )
        return rows + getattr(self, f"{name}_bias")[experts] if self.has_bias else rows

    rows = hidden.index_select(0, order // chosen.shape[1])
    if self.has_gate:
        rows = self._apply_gate(project(rows, "gate_up_proj"))
    else:
        rows = self.act_fn(project(rows, "up_proj"))
    rows = project(rows, "down_proj")
    if getattr(self, "has_post_expert_norm", False):
        rows = self._apply_post_expert_norm(rows, experts)
    places = torch.zeros_like(order).scatter(0, order, torch.arange(order.shape[0]))
    return (rows.index_select(0, places).unflatten(0, chosen.shape) * shares[..., None]).sum(1)


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)
ExpertsInterface.register(IMPLEMENTATION, _mix_experts)
