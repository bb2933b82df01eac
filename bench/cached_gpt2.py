"""GPT-2 with a static cache as its state, so that `wootz.load` can time a step of decoding."""

from typing import Any

import torch
from static_cache import AttentionCache
from torch import Tensor


class CachedGpt2(torch.nn.Module):
    """Takes new tokens [1, count] and their positions [count], and gives the next one's logits."""

    def __init__(self, gpt2: Any, length: int) -> None:
        super().__init__()
        self.gpt2 = gpt2
        config = gpt2.config
        self.caches: Any = torch.nn.ModuleList(
            AttentionCache(config.n_head, length, config.n_embd) for _ in range(config.n_layer)
        )

    def forward(self, tokens: Tensor, positions: Tensor) -> Any:
        body = self.gpt2.transformer
        hidden = body.wte(tokens) + body.wpe(positions)
        for block, cache in zip(body.h, self.caches, strict=True):
            queries, keys, values = block.attn.c_attn(block.ln_1(hidden)).chunk(3, dim=-1)
            cache.write(positions, keys, values)
            hidden = hidden + block.attn.c_proj(cache.attend(queries, positions))
            hidden = hidden + block.mlp(block.ln_2(hidden))
        return self.gpt2.lm_head(body.ln_f(hidden[0, -1]))
