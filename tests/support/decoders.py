"""Small language models with random weights, and eager's logits for them."""

# ruff: noqa: C408  (the dicts here hold keyword arguments)

from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers

VOCABULARY = 131
PLAIN = dict(
    vocab_size=VOCABULARY,
    hidden_size=48,
    intermediate_size=80,
    num_hidden_layers=2,
    num_attention_heads=4,
    max_position_embeddings=700,
    initializer_range=0.15,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=None,
)
GROUPED = PLAIN | dict(num_key_value_heads=2, head_dim=12)
WINDOW = GROUPED | dict(sliding_window=9)
MIXED = WINDOW | dict(layer_types=["sliding_attention", "full_attention"])
EXPERTS = dict(num_experts_per_tok=2, moe_intermediate_size=40)
LATENT = PLAIN | dict(
    num_key_value_heads=4,
    kv_lora_rank=16,
    q_lora_rank=24,
    qk_rope_head_dim=8,
    qk_nope_head_dim=12,
    v_head_dim=10,
)
ROUTED = EXPERTS | dict(n_routed_experts=4, n_group=2, topk_group=1, first_k_dense_replace=1)
MAMBA = dict(mamba_n_heads=6, mamba_d_head=16, mamba_d_state=8, mamba_n_groups=1)
DELTA = GROUPED | dict(
    layer_types=["linear_attention", "full_attention"],
    linear_key_head_dim=8,
    linear_value_head_dim=8,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
)

ARCHITECTURES: dict[str, dict[str, Any]] = {
    "llama": GROUPED,
    "gpt2": PLAIN,
    "gpt_neox": PLAIN,
    "gpt_bigcode": PLAIN,
    "opt": PLAIN | dict(ffn_dim=80, word_embed_proj_dim=32, init_std=0.15),
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "phi": GROUPED | dict(partial_rotary_factor=1 / 3),
    "phi3": GROUPED,
    "gemma": GROUPED,
    "olmo2": GROUPED,
    "granite": GROUPED | dict(attention_multiplier=0.2, logits_scaling=2.0),
    "cohere": GROUPED,
    "stablelm": GROUPED | dict(partial_rotary_factor=0.5),
    "smollm3": GROUPED | dict(no_rope_layer_interval=2),
    "glm4": GROUPED | dict(head_dim=16),
    # Windows, caps and sinks.
    "mistral": WINDOW,
    "starcoder2": WINDOW,
    "gemma2": MIXED | dict(attn_logit_softcapping=0.7, query_pre_attn_scalar=12),
    "gemma3_text": MIXED | dict(query_pre_attn_scalar=12),
    "cohere2": MIXED,
    "gpt_oss": MIXED | dict(num_local_experts=4, num_experts_per_tok=2),
    "llama4_text": GROUPED
    | dict(
        attention_chunk_size=10,
        floor_scale=8,
        no_rope_layer_interval=2,
        num_local_experts=2,
        intermediate_size_mlp=80,
    ),
    # Experts, and latent attention.
    "mixtral": GROUPED | dict(num_local_experts=4, num_experts_per_tok=2),
    "qwen2_moe": GROUPED | EXPERTS | dict(num_experts=5, shared_expert_intermediate_size=32),
    "qwen3_moe": GROUPED | EXPERTS | dict(num_experts=6),
    "olmoe": PLAIN | dict(num_experts=4, num_experts_per_tok=2),
    "granitemoe": GROUPED | dict(num_local_experts=4, num_experts_per_tok=2),
    "deepseek_v2": LATENT | ROUTED,
    "deepseek_v3": LATENT | ROUTED,
    # Convolutions and recurrences.
    "lfm2": GROUPED | dict(layer_types=["conv", "full_attention"]),
    "mamba": PLAIN | dict(state_size=4),
    "mamba2": PLAIN | dict(num_heads=6, head_dim=16, state_size=8, n_groups=1),
    "jamba": GROUPED
    | dict(attn_layer_period=2, attn_layer_offset=1, num_experts=3, mamba_d_state=4),
    "bamba": GROUPED | MAMBA | dict(attn_layer_indices=[1]),
    "falcon_h1": GROUPED | MAMBA | dict(mamba_d_ssm=96),
    "qwen3_next": DELTA
    | EXPERTS
    | dict(num_experts=4, shared_expert_intermediate_size=32, head_dim=16),
    "qwen3_5_text": DELTA | dict(head_dim=32),
}


def decoder(kind: str, **changes: Any) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **ARCHITECTURES.get(kind, PLAIN) | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    # Fresh biases, gains and sinks are all alike, which would hide a mistake with them.
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval().requires_grad_(False)


CHAT_TEMPLATE = (
    "{% for x in messages %}<|start|>{{ x.role }}\n{{ x.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def byte_tokenizer() -> Any:
    """Most of its tokens are single bytes, so a random model often writes parts of characters."""
    library = tokenizers.ByteLevelBPETokenizer()
    text = ["the finest steel was made in the south, and then it was sold in the west"]
    library.train_from_iterator(text, special_tokens=["<|start|>", "<|end|>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(library.to_str()),
        eos_token="<|end|>",
        chat_template=CHAT_TEMPLATE,
    )


def chat_model(**changes: Any) -> tuple[Any, Any]:
    """A model and its tokenizer."""
    tokenizer = byte_tokenizer()
    ends = dict(bos_token_id=None, eos_token_id=tokenizer.eos_token_id)
    return decoder("llama", vocab_size=len(tokenizer), **ends | changes), tokenizer


def save_chat_model(folder: Path, dtype: torch.dtype = torch.bfloat16, **changes: Any) -> Path:
    model, tokenizer = chat_model(**changes)
    model.to(dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def eager_tokens(model: Any, prompt: list[int], **keywords: Any) -> list[int]:
    """The greedy ones that follow."""
    ids = torch.tensor([prompt])
    ids = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **keywords)
    return list(ids[0, len(prompt) :].tolist())


def some_tokens(count: int, seed: int = 0) -> list[int]:
    return np.random.default_rng(seed).integers(2, VOCABULARY, count).tolist()


def eager_logits(model: Any, tokens: list[int]) -> np.ndarray:
    """After each token."""
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float().numpy()


def error_of(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
