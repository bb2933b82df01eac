"""Continues a text with pretrained GPT-2, from one .wootz file with a static cache."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from static_cache import AttentionCache, export_decoder, greedy, with_cache
from torch import Tensor

import wootz

MODEL = "openai-community/gpt2"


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


def save(gpt2: Any, length: int, path: Path, target: str | None = None) -> None:
    wootz.compile(export_decoder(CachedGpt2(gpt2, length), length)).save(path, target)


def generate(model: wootz.Model, prompt: list[int], length: int, end: int | None) -> list[int]:
    model.reset()
    return greedy(with_cache(model), prompt, length, end)


def generate_in_pytorch(gpt2: Any, prompt: list[int], length: int) -> list[int]:
    tokens = torch.tensor([prompt])
    tokens = gpt2.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_length=length,
        do_sample=False,
        pad_token_id=gpt2.config.eos_token_id,
    )
    return list(tokens[0, len(prompt) :].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The finest steel of the ancient world was")
    parser.add_argument("--length", type=int, default=64, help="tokens in all, at most 1024")
    arguments = parser.parse_args()
    if not arguments.prompt:
        parser.error("the prompt is empty")
    transformers.logging.disable_progress_bar()

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    gpt2 = transformers.GPT2LMHeadModel.from_pretrained(MODEL).eval().requires_grad_(False)
    prompt, length = tokenizer.encode(arguments.prompt), arguments.length
    if not len(prompt) < length <= gpt2.config.n_positions:
        parser.error(f"--length must be above the prompt's {len(prompt)} tokens, and at most 1024")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gpt2.wootz"
        save(gpt2, length, path)
        print(f"Saved {path.stat().st_size / 1e6:.0f} MB.")
        model = wootz.load(path)

    start = time.perf_counter()
    tokens = generate(model, prompt, length, gpt2.config.eos_token_id)
    middle = time.perf_counter()
    expected = generate_in_pytorch(gpt2, prompt, length)
    ours, theirs = middle - start, time.perf_counter() - middle
    print(f"\n{tokenizer.decode(prompt + tokens)}\n")
    if tokens != expected:
        raise SystemExit(f"PyTorch wrote something else: {tokenizer.decode(expected)}")
    print(f"The same {len(tokens)} tokens as PyTorch, in {ours:.2f} s against {theirs:.2f} s.")


if __name__ == "__main__":
    main()
